"""The part of the kubelet's device plugin API, v1beta1, that we use. Only the fields' numbers are binding."""

import proto

__protobuf__ = proto.module(package="v1beta1")

VERSION = "v1beta1"


class Options(proto.Message):
    get_preferred_allocation_available = proto.Field(proto.BOOL, number=2)


class RegisterRequest(proto.Message):
    version = proto.Field(proto.STRING, number=1)
    endpoint = proto.Field(proto.STRING, number=2)
    resource_name = proto.Field(proto.STRING, number=3)


class Device(proto.Message):
    id = proto.Field(proto.STRING, number=1)
    health = proto.Field(proto.STRING, number=2)


class DeviceList(proto.Message):
    devices = proto.RepeatedField(Device, number=1)


class DeviceIds(proto.Message):
    ids = proto.RepeatedField(proto.STRING, number=1)


class Choice(proto.Message):
    """The devices among which the plugin may choose for one container."""

    available = proto.RepeatedField(proto.STRING, number=1)
    must_include = proto.RepeatedField(proto.STRING, number=2)
    size = proto.Field(proto.INT32, number=3)


class PreferredAllocationRequest(proto.Message):
    containers = proto.RepeatedField(Choice, number=1)


class PreferredAllocationResponse(proto.Message):
    containers = proto.RepeatedField(DeviceIds, number=1)


class AllocateRequest(proto.Message):
    containers = proto.RepeatedField(DeviceIds, number=1)


class Environment(proto.Message):
    variables = proto.MapField(proto.STRING, proto.STRING, number=1)


class AllocateResponse(proto.Message):
    containers = proto.RepeatedField(Environment, number=1)

"""Cambricon's MLUs, under its plugin's `dynamic-smlu` mode.

The plugin is not told its pod. It takes the one pending pod of its node whose flag is `false`, and makes an
instance from that pod's profile, so a pod has one slice. It finishes only on its second Allocate, the kubelet
making one for memory and one for cores. Short of that, it keeps the lock, and its next sweep takes the
instance for an orphan.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extender.devices.locks import NodeLock
from extender.devices.registration import Counted
from extender.devices.slices import SliceRequest, WrittenRequest
from extender.devices.vendors.protocol import Sweep, Vendor
from extender.devices.vendors.sizing import Sizing
from extender.devices.vendors.standard import Standard
from extender.values.objects import Json, annotations_of
from extender.values.requests import ContainerPhase

# The plugin reads the first spelling, and HAMi has written the second since 2.8.
_FLAGS = ("CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED")
_PROFILE = "CAMBRICON_DSMLU_PROFILE"
_INSTANCE = "CAMBRICON_DSMLU_PROFILE_INSTANCE"  # The plugin destroys what this names when the pod goes.


@dataclass(frozen=True)
class Cambricon(Standard):
    def round(
        self, vendor: Vendor, containers: Sequence[WrittenRequest], annotations: Mapping[str, str]
    ) -> list[SliceRequest]:
        for written in containers:
            if written is not containers[0] or written.phase is not ContainerPhase.APP:
                raise written.error("Cambricon's plugin serves one container of a pod, and no init container")
            if written.count > 1:
                raise written.error(
                    f"{vendor.count_resource} must be 1, as Cambricon's plugin slices one MLU"
                )
            if not written.memory_mib:
                raise written.error(
                    f"Cambricon's plugin needs {vendor.memory_resource}, in units of "
                    f"{vendor.memory_factor} MiB, even for a whole MLU"
                )
        return super().round(vendor, containers, annotations)

    def awaits_plugin(self, vendor: Vendor, pod: Json) -> bool:
        flags = {annotations_of(pod).get(flag) for flag in _FLAGS}
        is_pending = (pod.get("status") or {}).get("phase", "Pending") == "Pending"
        return is_pending and "false" in flags and "true" not in flags


CAMBRICON = Vendor(
    type_name="MLU",
    noun="MLU",
    behaviour=Cambricon(
        lock=NodeLock("cambricon.com/dsmlu.lock", expiry_seconds=120, owner_key="vgpu-extender/dsmlu-lock"),
        sizing=Sizing(strict_cores=True),
        counted=Counted("cambricon-mlu", slots=100),
        extra_annotations=(
            (_PROFILE, "{indexes}_{cores}_{memory_units}"),
            *((flag, "false") for flag in _FLAGS),
        ),
    ),
    count_resource="cambricon.com/vmlu",
    memory_resource="cambricon.com/mlu.smlu.vmemory",
    cores_resource="cambricon.com/mlu.smlu.vcore",
    to_allocate_annotation="hami.io/cambricon-mlu-devices-to-allocate",
    allocated_annotation="hami.io/cambricon-mlu-devices-allocated",
    handover_annotations=(*_FLAGS, _PROFILE, _INSTANCE),
    use_uuid_annotation="cambricon.com/use-gpuuuid",
    nouse_uuid_annotation="cambricon.com/nouse-gpuuuid",
    memory_factor=256,
    default_cores=100,
    advertises_count=False,
    sweep=Sweep(_INSTANCE, seconds=65),  # It runs once a minute.
)

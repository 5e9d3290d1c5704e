"""Nodes and bound pods as plain JSON, for the tables that test the plugins and the audit."""

import orjson

from extender.sandbox import hami, instances
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sandbox.plugins.scene import Scene
from extender.sandbox.plugins.slots import serve
from tests.harness import pod

# MiB, cores and size on an A100 of 40 GB.
PROFILES = {"1g.5gb": (4864, 15, 1), "2g.10gb": (9984, 29, 2), "3g.20gb": (20096, 43, 4)}
WAITING = {"phase": "Pending"}
RUNNING = {"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}


def node(kind, *, encoding=None, soft_split=False, **card):
    """Node `a`, with two cards."""
    group = NodeGroup(name="a", kind=kind, encoding=encoding, soft_split=soft_split, cards=[card, card])
    return node_object(group)


def vendor_of(devices):
    return next(each for each in hami.VENDORS if f",{each.type_name}," in devices)


def booked(name, devices, annotations=None, *, init=(), containers=(), terminating=False, **status):
    """A pod that is bound to `a` with this device list."""
    vendor = vendor_of(devices)
    annotations = {vendor.to_allocate: devices, vendor.allocated: devices} | (annotations or {})
    built = pod(name, init=init, containers=containers, annotations=annotations, spec={"nodeName": "a"})
    if terminating:
        built["metadata"]["deletionTimestamp"] = "2026-01-01T00:01:00Z"
    return built | {"status": WAITING | status}


def record(profile, start, container=0, device=0, card="GPU-a-0"):
    where = {"containerIndex": container, "deviceIndex": device, "gpuUUID": card}
    return where | {"profile": profile, "placement": {"start": start, "size": PROFILES[profile][2]}}


def placed(name, *parts, card="GPU-a-0", records=None, annotations=None, **options):
    """A pod of HAMi 2.10, with one `(profile, start)` for each container."""
    devices = "".join(f"{card},NVIDIA,{PROFILES[each][0]},{PROFILES[each][1]}:;" for each, _ in parts)
    if records is None:
        records = [record(*part, container, card=card) for container, part in enumerate(parts)]
    text = records if isinstance(records, str) else orjson.dumps(records).decode()
    return booked(name, devices, {instances.RECORDS: text} | (annotations or {}), **options)


def laid_out(name, suffix, memory=5120, card="GPU-a-0", **options):
    """A pod of HAMi 2.9, with one instance."""
    return booked(name, f"{card}{suffix},NVIDIA,{memory},14:;", **options)


def served(where, subject, *others, count=1):
    """What the node's HAMi plugin writes for the pod's next container."""
    (vendor,) = hami.plugins_on(where).values()
    return serve(Scene.of(where, subject, others), vendor, count)

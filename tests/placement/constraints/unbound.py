"""A cluster with free volumes, storage capacity and disks, and the nodes that Kubernetes allows each pod."""

from extender.placement.constraints.supply import read_capacity
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.values.objects import Key
from tests.harness import pod
from tests.placement.constraints import objects
from tests.placement.constraints.objects import capacity, claim, free_volume, mounting
from tests.placement.constraints.oracle import ZONE, Scene
from tests.placement.constraints.scenes import engine_of

NODES = ("a1", "a2", "b1", "c1")
DRIVER = {"metadata": {"name": "counting.example.com"}, "spec": {"storageCapacity": True}}
CAPACITIES = [
    capacity("a", "counted", "a", "5Gi"),
    capacity("b", "counted", "b", "100Gi", maximumVolumeSize="2Gi"),
    capacity("nowhere", "counted", "", "100Gi"),
    capacity("other", "zonal", "c", "100Gi"),
]


def _asking(size):
    return {"resources": {"requests": {"storage": size}}}


def _disk(kind, **fields):
    return {"volumes": [{"name": "disk", kind: fields}]}


def _iscsi(name, **fields):
    return _disk(
        "iscsi", targetPortal="storage.invalid", iqn=f"iqn.2001-04.com.example:{name}", lun=0, **fields
    )


# By name, a claim's class, what else it asks for, and its nodes.
_CLAIMS = {
    "any": ("local", {}, "a1 a2"),
    "large": ("local", _asking("2Gi"), "a2"),
    "huge": ("local", _asking("9Gi"), ""),
    "block": ("local", {"volumeMode": "Block"}, "b1"),
    "once": ("local", {"accessModes": ["ReadWriteOnce"]}, "c1"),
    "selective": ("local", {"selector": {"matchLabels": {"speed": "high"}}}, "a1"),
    "made-or-found": ("zonal", {}, "b1 c1"),
    "small": ("counted", {}, "a1 a2 b1"),
    "medium": ("counted", _asking("3Gi"), "a1 a2"),
    "too-large": ("counted", _asking("6Gi"), ""),
}
_RESIDENTS = {
    "a1": _iscsi("written"),
    "a2": _iscsi("read", readOnly=True),
    "b1": _disk("rbd", monitors=["one.invalid", "two.invalid"], image="image"),
}
CASES = [
    *((mounting(name), nodes) for name, (_, _, nodes) in _CLAIMS.items()),
    (_iscsi("written", readOnly=True), "a2 b1 c1"),
    (_iscsi("read", readOnly=True), "a1 a2 b1 c1"),
    (_iscsi("read"), "a1 b1 c1"),
    (_disk("rbd", monitors=["two.invalid"], image="image", pool="rbd"), "a1 a2 c1"),
    (_disk("rbd", monitors=["three.invalid"], image="image"), "a1 a2 b1 c1"),
]


def unbound_scene(namespace):
    scene = Scene({namespace: {}})
    for name in NODES:
        scene.nodes[name] = node_object(NodeGroup(name=name, cards=[{}], labels={ZONE: name[0]}))
    classes = [
        objects.local_class("local"),
        objects.storage_class("zonal", zones=["b"]),
        objects.storage_class("counted") | {"provisioner": DRIVER["metadata"]["name"]},
    ]
    volumes = [
        free_volume("fast", "local", "a1", labels={"speed": "high"}),
        free_volume("large", "local", "a2", capacity={"storage": "2Gi"}),
        free_volume("block", "local", "b1", volumeMode="Block"),
        free_volume("once", "local", "c1", accessModes=["ReadWriteOnce"]),
        free_volume("reserved", "local", "c1", claimRef={"namespace": namespace, "name": "expected"}),
        free_volume("outside", "zonal", "c1"),
    ]
    scene.classes = {each["metadata"]["name"]: each for each in classes}
    scene.volumes = {each["metadata"]["name"]: each for each in volumes}
    for name, (class_name, spec, _) in _CLAIMS.items():
        scene.claims[namespace, name] = claim(name, storage_class=class_name)
        scene.claims[namespace, name]["spec"] |= spec
    for node, spec in _RESIDENTS.items():
        scene = scene.with_pod(pod_in(namespace, f"on-{node}", spec), node)
    return scene


def pod_in(namespace, name, spec):
    built = pod(name, spec=spec)
    built["metadata"]["namespace"] = namespace
    return built


def placer_of(scene):
    placer = engine_of(scene).placer
    volumes = placer.checker.volumes
    volumes.reports_capacity[DRIVER["metadata"]["name"]] = True
    volumes.capacities = {Key("", each["metadata"]["name"]): read_capacity(each) for each in CAPACITIES}
    return placer

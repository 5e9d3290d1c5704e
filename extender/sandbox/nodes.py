"""The API objects that a described node's kubelet, plugins and drivers would publish. No I/O."""

from collections.abc import Sequence

import orjson

from extender.sandbox import hami, keys
from extender.sandbox.binaries import KUBERNETES_VERSION
from extender.sandbox.cards import card_records, described_cards
from extender.sandbox.catalogue import Layout
from extender.sandbox.description import NodeGroup
from extender.values.objects import Json
from extender.values.quantities import MIB

DRA_DRIVER = "hami-core-gpu.project-hami.io"

_VENDORS = {"dcu": hami.DCU, "hcu": hami.HCU, "cambricon": hami.CAMBRICON}
# The labels by which the other vendors' plugins select their nodes.
_SELECTORS = {"dcu": "dcu", "hcu": "hcu", "ascend": "ascend", "cambricon": "mlu"}


def objects_of(group: NodeGroup) -> list[Json]:
    """Build the group's Nodes and, for DRA, the DeviceClass and ResourceSlices."""
    objects = [node_object(group, name) for name in group.names]
    if group.kind == "dra":
        objects += [
            _device_class(),
            *(_resource_slice(name, card_records(group, name)) for name in group.names),
        ]
    return objects


def node_object(group: NodeGroup, name: str = "") -> Json:
    """Build the Node called `name`, which is by default the group's own name."""
    name = name or group.name
    cards = card_records(group, name)
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    annotations = {keys.ALLOCATE_SECONDS: str(group.allocate_seconds)} if group.allocate_seconds else {}
    resources = {
        "cpu": group.cpu,
        "memory": group.memory,
        "ephemeral-storage": "1Ti",
        "pods": str(group.pods),
    }
    if cards:
        labels |= _labels(group, cards)
        resources |= _device_resources(group, cards)
        if group.kind not in ("nvidia", "dra", "cambricon"):
            annotations |= _registration(group, _vendor(group, cards), cards)
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "simulated"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": labels | group.labels,
            "annotations": annotations | group.annotations,
        },
        "spec": {"taints": [taint.model_dump() for taint in group.taints]},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [ready],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}", "operatingSystem": "linux"},
        },
    }


def _vendor(group: NodeGroup, cards: Sequence[Json]) -> hami.Vendor:
    if group.kind == "ascend":
        return hami.ASCEND[cards[0]["type"]]
    return _VENDORS.get(group.kind, hami.NVIDIA)


def _device_resources(group: NodeGroup, cards: Sequence[Json]) -> dict[str, str]:
    """Build the resources that the node's plugin advertises to the kubelet."""
    if group.kind == "dra":
        return {}
    if group.kind == "cambricon":
        return {
            hami.MLU_CORES: str(100 * len(cards)),
            hami.MLU_MEMORY: str(sum(card["devmem"] // hami.MLU_UNIT_MIB for card in cards)),
            "cambricon.com/real-mlu-counts": str(len(cards)),
        }
    count = len(cards) if group.kind == "nvidia" else sum(card["count"] for card in cards)
    return {group.count_resource or _vendor(group, cards).count_resource: str(count)}


def _labels(group: NodeGroup, cards: Sequence[Json]) -> dict[str, str]:
    if group.kind in _SELECTORS:
        return {_SELECTORS[group.kind]: "on"}
    # GPU Feature Discovery describes a single model, even on a mixed node.
    first = cards[0]
    return {
        **({} if group.kind == "nvidia" else {"gpu": "on"}),
        "nvidia.com/gpu.product": first["type"].replace(" ", "-"),
        "nvidia.com/gpu.memory": str(first["devmem"]),
        "nvidia.com/gpu.count": str(sum(card["type"] == first["type"] for card in cards)),
    }


def _registration(group: NodeGroup, vendor: hami.Vendor, cards: Sequence[Json]) -> dict[str, str]:
    """Build the annotations in which HAMi's plugin reports a node's cards and their topology."""
    as_json = vendor not in (hami.DCU, hami.HCU) and group.encoding in (None, "json")
    typed = [
        card
        if as_json and card["type"].startswith(vendor.type_name)
        else card | {"type": f"{vendor.type_name}-{card['type']}"}
        for card in cards
    ]
    if as_json:  # Go leaves zero values out.
        text = orjson.dumps([{key: value for key, value in card.items() if value} for card in typed]).decode()
    else:
        fields = hami.COMMA_FIELDS[:7] if group.encoding == "comma7" else hami.COMMA_FIELDS
        rows = (card | {"health": str(card["health"]).lower()} for card in typed)
        text = "".join(",".join(str(row[field]) for field in fields) + ":" for row in rows)
    annotations = {vendor.register: text}
    if group.count_resource:
        annotations[keys.COUNT_RESOURCE] = group.count_resource
    if group.kind == "ascend":
        annotations[hami.SOFT_SPLIT] = str(group.soft_split).lower()
    if layouts := _described_layouts(group, cards):
        annotations[keys.MIG_LAYOUTS] = orjson.dumps(layouts).decode()
    if group.topology:
        uuids = [card["id"] for card in cards]
        scores = [
            {
                "uuid": uuid,
                "score": {peer: score for peer, score in zip(uuids, row, strict=True) if peer != uuid},
            }
            for uuid, row in zip(uuids, group.topology, strict=True)
        ]
        annotations[hami.TOPOLOGY_SCORES] = orjson.dumps(scores).decode()
    return annotations


def _described_layouts(group: NodeGroup, cards: Sequence[Json]) -> dict[str, list[Layout]]:
    """Collect, by UUID, the MIG layouts that the description puts in place of those in HAMi's chart."""
    layouts: dict[str, list[Layout]] = {}
    for card, described in zip(cards, described_cards(group), strict=True):
        for entries in described.mig_layouts or ():
            layout = [entry.memory for entry in entries for _ in range(entry.count)]
            layouts.setdefault(card["id"], []).append(layout)
    return layouts


def _device_class() -> Json:
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": DRA_DRIVER},
        "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{DRA_DRIVER}"'}}]},
    }


def _resource_slice(node: str, cards: Sequence[Json]) -> Json:
    """Build the ResourceSlice in which HAMi's DRA driver publishes a node's healthy cards."""
    devices = [
        {
            "name": f"hami-gpu-{card['index']}",
            "allowMultipleAllocations": True,
            "attributes": {
                "type": {"string": "hami-gpu"},
                "uuid": {"string": card["id"]},
                "minor": {"int": card["index"]},
                "productName": {"string": card["type"]},
            },
            "capacity": {
                "cores": _capacity(card["devcore"], step=1),
                "memory": _capacity(card["devmem"] * MIB, step=MIB),
            },
        }
        for card in cards
        if card["health"]
    ]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-gpus"},
        "spec": {
            "driver": DRA_DRIVER,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": devices,
        },
    }


def _capacity(whole: int, step: int) -> Json:
    valid = {"min": "0", "max": str(whole), "step": str(step)}
    return {"value": str(whole), "requestPolicy": {"default": str(whole), "validRange": valid}}

"""The API objects that a described node's kubelet, plugins and drivers would publish. No I/O."""

from collections.abc import Sequence

import orjson

from extender.sandbox import hami, keys
from extender.sandbox.binaries import KUBERNETES_VERSION
from extender.sandbox.description import NodeGroup
from extender.values.objects import Json
from extender.values.quantities import MIB

DRA_DRIVER = "hami-core-gpu.project-hami.io"

_HYGON = {"dcu": hami.DCU, "hcu": hami.HCU}
_COMMA_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")


def objects_of(group: NodeGroup) -> list[Json]:
    """Build the group's Nodes and, for DRA, the DeviceClass and ResourceSlices."""
    objects = [node_object(group, name) for name in group.names]
    if group.kind == "dra":
        objects += [_device_class(), *(_resource_slice(name, _cards(group, name)) for name in group.names)]
    return objects


def node_object(group: NodeGroup, name: str = "") -> Json:
    """Build the Node called `name`, which is by default the group's own name."""
    name = name or group.name
    cards = _cards(group, name)
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    annotations = {keys.ALLOCATE_SECONDS: str(group.allocate_seconds)} if group.allocate_seconds else {}
    resources = {
        "cpu": group.cpu,
        "memory": group.memory,
        "ephemeral-storage": "1Ti",
        "pods": str(group.pods),
    }
    if cards:
        vendor = _HYGON.get(group.kind, hami.NVIDIA)
        count_resource = group.count_resource or vendor.count_resource
        labels |= _labels(group, cards)
        if group.kind == "nvidia":
            resources[count_resource] = str(len(cards))
        elif group.kind != "dra":
            resources[count_resource] = str(sum(card["count"] for card in cards))
            annotations |= _registration(group, vendor, cards)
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


def _cards(group: NodeGroup, node: str) -> list[Json]:
    """Build one record for each card, under the field names of HAMi's JSON encoding."""
    if group.kind in _HYGON:
        prefix, model, memory, slots, mode = group.kind.upper(), "K100_AI", 65520, 4, "hami"
    else:
        prefix, model, memory, slots, mode = "GPU", "Tesla T4", 15360, 10, "hami-core"
    return [
        {
            "id": f"{prefix}-{node}-{index}",
            "index": index,
            "count": card.slots or slots,
            "devmem": card.memory or memory,
            "devcore": card.cores,
            "type": card.model or model,
            "numa": card.numa,
            "mode": card.mode or mode,
            "health": card.health,
        }
        for index, card in enumerate(card for card in group.cards for _ in range(card.count))
    ]


def _labels(group: NodeGroup, cards: Sequence[Json]) -> dict[str, str]:
    if group.kind in _HYGON:
        return {group.kind: "on"}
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
    as_json = vendor == hami.NVIDIA and group.encoding in (None, "json")
    typed = [
        card
        if as_json and card["type"].startswith(vendor.type_name)
        else card | {"type": f"{vendor.type_name}-{card['type']}"}
        for card in cards
    ]
    if as_json:  # Go leaves zero values out.
        text = orjson.dumps([{key: value for key, value in card.items() if value} for card in typed]).decode()
    else:
        fields = _COMMA_FIELDS[:7] if group.encoding == "comma7" else _COMMA_FIELDS
        rows = (card | {"health": str(card["health"]).lower()} for card in typed)
        text = "".join(",".join(str(row[field]) for field in fields) + ":" for row in rows)
    annotations = {vendor.register: text}
    if group.count_resource:
        annotations[keys.COUNT_RESOURCE] = group.count_resource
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

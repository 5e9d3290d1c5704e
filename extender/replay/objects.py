"""Node and Pod objects for traces that are not recorded from a cluster."""

from collections.abc import Mapping, Sequence

import orjson

from extender.consolidation.pods import MOVABLE
from extender.devices.vendors.protocol import Vendor
from extender.queueing.keys import QUEUE_NAME
from extender.values.objects import Json

_SPLIT_COUNT = 10  # HAMi's default
_MAX_PODS = 10_000  # Such traces know no limit.


def node_object(
    vendor: Vendor, name: str, cpu_milli: int, memory_mib: int, cards: Sequence[tuple[str, int]]
) -> Json:
    """Build a Node that runs HAMi's plugin. `cards` gives the model and MiB of each card."""
    registered = [
        {
            "id": f"{name}-{index}",
            "index": index,
            "count": _SPLIT_COUNT,
            "devmem": card_mib,
            "devcore": 100,
            "type": f"{vendor.type_name}-{model}",
            "health": True,
        }
        for index, (model, card_mib) in enumerate(cards)
    ]
    allocatable = {"cpu": f"{cpu_milli}m", "memory": f"{memory_mib}Mi", "pods": str(_MAX_PODS)}
    metadata: Json = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    if cards:
        metadata["annotations"] = {vendor.register_annotation: orjson.dumps(registered).decode()}
        metadata["labels"][f"{vendor.count_resource}.product"] = registered[0]["type"]
        allocatable[vendor.count_resource] = str(_SPLIT_COUNT * len(cards))
    return {"metadata": metadata, "status": {"allocatable": allocatable}}


def pod_object(
    name: str,
    cpu_milli: int,
    memory_mib: int,
    limits: Mapping[str, int],
    annotations: Mapping[str, str],
    queue: str,
) -> Json:
    """Build a Pod of one container, which consolidation may move."""
    resources = {
        "requests": {"cpu": f"{cpu_milli}m", "memory": f"{memory_mib}Mi"},
        "limits": {resource: str(amount) for resource, amount in limits.items()},
    }
    return {
        "metadata": {
            "name": name,
            "annotations": {MOVABLE: "true", **annotations},
            "labels": {QUEUE_NAME: queue} if queue else {},
        },
        "spec": {"containers": [{"name": "main", "resources": resources}]},
    }

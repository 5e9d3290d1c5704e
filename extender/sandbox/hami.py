"""HAMi's annotations as its device plugins see them.

Written apart from `extender.devices` on purpose: the sandbox is the independent check of that code.
"""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from extender.sandbox import keys
from extender.values.objects import Json, annotations_of

LOCK = "hami.io/mutex.lock"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
ASSIGNED_NODE = "hami.io/vgpu-node"
TOPOLOGY_SCORES = "hami.io/node-nvidia-score"


class Vendor(NamedTuple):
    """The names and annotation keys that one vendor's plugin uses."""

    type_name: str
    count_resource: str
    register: str
    to_allocate: str
    allocated: str


def _vendor(type_name: str, count_resource: str, annotation_name: str) -> Vendor:
    devices = f"hami.io/{annotation_name}-devices"
    register = f"hami.io/node-{type_name.lower()}-register"
    return Vendor(type_name, count_resource, register, f"{devices}-to-allocate", f"{devices}-allocated")


NVIDIA = _vendor("NVIDIA", "nvidia.com/gpu", "vgpu")
DCU = _vendor("DCU", "hygon.com/dcunum", "dcu")
HCU = _vendor("HCU", "hygon.com/hcunum", "hcu")
VENDORS = (NVIDIA, DCU, HCU)


class Share(NamedTuple):
    """What a card has, or what containers take of it."""

    slots: int = 0
    memory: int = 0
    cores: int = 0


class Slice(NamedTuple):
    """One entry of an allocation annotation: a container's part of one card."""

    uuid: str
    type_name: str
    memory: int
    cores: int


def plugins_on(node: Json) -> dict[str, Vendor]:
    """Find the HAMi plugins of a node, by the resource that each advertises."""
    annotations = annotations_of(node)
    renamed = annotations.get(keys.COUNT_RESOURCE)
    return {renamed or vendor.count_resource: vendor for vendor in VENDORS if vendor.register in annotations}


def registered_cards(node: Json, vendor: Vendor) -> dict[str, Share]:
    """Read a node's cards by UUID, or raise a `ValueError` if the annotation is broken."""
    text = annotations_of(node).get(vendor.register, "")
    try:
        if text.startswith("["):
            return {
                card["id"]: Share(card.get("count", 0), card.get("devmem", 0), card.get("devcore", 0))
                for card in orjson.loads(text)
            }
        rows = [entry.split(",") for entry in text.split(":") if entry]
        return {row[0]: Share(int(row[1]), int(row[2]), int(row[3])) for row in rows}
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"cannot read {vendor.register}: {text!r:.80}") from error


def parse_slots(text: str) -> list[list[Slice]]:
    """Read an allocation annotation as one list for each `;`-separated part, also the empty last one."""
    slots = []
    for part in text.split(";"):
        rows = [entry.split(",") for entry in part.split(":") if entry]
        if any(len(row) != 4 or not (row[2].isdecimal() and row[3].isdecimal()) for row in rows):
            raise ValueError(f"cannot read the device list {text!r:.80}")
        slots.append(
            [Slice(uuid, type_name, int(memory), int(cores)) for uuid, type_name, memory, cores in rows]
        )
    return slots


def format_slots(slots: Sequence[Sequence[Slice]]) -> str:
    return "".join("".join(",".join(map(str, each)) + ":" for each in slot) + ";" for slot in slots)

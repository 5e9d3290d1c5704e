"""HAMi's annotations as its device plugins see them.

Written apart from `extender.devices` on purpose: the sandbox is the independent check of that code.
"""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from extender.sandbox import keys
from extender.sandbox.catalogue import ASCEND_CHIPS
from extender.values.objects import Json, annotations_of
from extender.values.quantities import parse_amount

LOCK = "hami.io/mutex.lock"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
ASSIGNED_NODE = "hami.io/vgpu-node"
TOPOLOGY_SCORES = "hami.io/node-nvidia-score"
COMMA_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
MIG_MODE = "mig"
SOFT_SPLIT = "hami-vnpu-core"  # On an Ascend node.

MLU_LOCK = "cambricon.com/dsmlu.lock"
MLU_ASSIGNED = "CAMBRICON_DSMLU_ASSIGHED"  # The plugin's own spelling.
MLU_PROFILE = "CAMBRICON_DSMLU_PROFILE"
MLU_INSTANCE = "CAMBRICON_DSMLU_PROFILE_INSTANCE"
MLU_CORES = "cambricon.com/mlu.smlu.vcore"
MLU_MEMORY = "cambricon.com/mlu.smlu.vmemory"
MLU_RESOURCES = (MLU_CORES, MLU_MEMORY)
MLU_UNIT_MIB = 256


class Vendor(NamedTuple):
    """The names and annotation keys that one vendor's plugin uses."""

    type_name: str
    count_resource: str
    register: str
    to_allocate: str
    allocated: str


def _vendor(type_name: str, count_resource: str, register: str, annotation_name: str) -> Vendor:
    devices = f"hami.io/{annotation_name}-devices"
    return Vendor(type_name, count_resource, register, f"{devices}-to-allocate", f"{devices}-allocated")


NVIDIA = _vendor("NVIDIA", "nvidia.com/gpu", "hami.io/node-nvidia-register", "vgpu")
DCU = _vendor("DCU", "hygon.com/dcunum", "hami.io/node-dcu-register", "dcu")
HCU = _vendor("HCU", "hygon.com/hcunum", "hami.io/node-hcu-register", "hcu")
ASCEND = {
    word: _vendor(word, f"huawei.com/{word}", f"hami.io/node-register-{word}", word) for word in ASCEND_CHIPS
}
CAMBRICON = _vendor("MLU", "cambricon.com/vmlu", "", "cambricon-mlu")  # Its plugin registers nothing.
VENDORS = (NVIDIA, DCU, HCU, *ASCEND.values(), CAMBRICON)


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

    @property
    def card(self) -> str:
        """The card's UUID, without the suffix that names a MIG instance."""
        return self.uuid.partition("[")[0]


def plugins_on(node: Json) -> dict[str, Vendor]:
    """Find the plugins of a node, by the resources that they advertise."""
    annotations = annotations_of(node)
    renamed = annotations.get(keys.COUNT_RESOURCE)
    plugins = {renamed or each.count_resource: each for each in VENDORS if each.register in annotations}
    for resource in MLU_RESOURCES:
        if resource in node.get("status", {}).get("capacity", {}):
            plugins[resource] = CAMBRICON
    return plugins


def registered_cards(node: Json, vendor: Vendor) -> dict[str, Share]:
    """Read the sizes of a node's cards by UUID, or raise a `ValueError` if the annotation is broken."""
    return {uuid: size_of(card) for uuid, card in card_records(node, vendor).items()}


def size_of(card: Json) -> Share:
    return Share(card.get("count", 0), card.get("devmem", 0), card.get("devcore", 0))


def card_records(node: Json, vendor: Vendor) -> dict[str, Json]:
    """Read a node's cards by UUID, in the form of HAMi's JSON encoding, or raise a `ValueError`."""
    if vendor == CAMBRICON:
        return _counted_cards(node)
    text = annotations_of(node).get(vendor.register, "")
    try:
        if text.startswith("["):
            cards = orjson.loads(text)
        else:
            cards = [_comma_card(entry) for entry in text.split(":") if entry]
        return {card["id"]: card for card in cards}
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"cannot read {vendor.register}: {text!r:.80}") from error


def _comma_card(entry: str) -> Json:
    card = dict(zip(COMMA_FIELDS, entry.split(","), strict=False))
    return {**card, **{field: int(card[field]) for field in ("count", "devmem", "devcore")}}


def _counted_cards(node: Json) -> dict[str, Json]:
    """Work out a node's Cambricon cards from its capacity, under the ids that HAMi makes up for them."""
    capacity = node.get("status", {}).get("capacity", {})
    count = parse_amount(MLU_CORES, capacity.get(MLU_CORES, "0")) // 100
    memory_mib = parse_amount(MLU_MEMORY, capacity.get(MLU_MEMORY, "0")) * MLU_UNIT_MIB
    uuids = [f"{node['metadata']['name']}-cambricon-mlu-{index}" for index in range(count)]
    return {uuid: {"id": uuid, "count": 100, "devmem": memory_mib // count, "devcore": 100} for uuid in uuids}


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

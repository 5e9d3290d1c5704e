"""The cards given to a pod's containers, what they use up, and HAMi's annotation format for them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from extender.devices.cards import MAX_CARDS, MAX_FIGURE, Card
from extender.devices.instances import NO_LAYOUT, PROFILE_NAME, Instance
from extender.devices.vendors.protocol import Vendor
from extender.values.requests import ContainerPhase

# Whoever may edit a pod can forge its allocation. These allow 64 containers with a slice of every card each.
MAX_SLICES = 64 * MAX_CARDS
MAX_ALLOCATION_LENGTH = 2**20

_DEVICE = re.compile(r"([^,\[]++)(\[[^,]*\])?,[^,]*+,(\d{1,10}),(\d{1,10})(?:,.*)?", re.ASCII | re.DOTALL)
# What follows a UUID. The first is HAMi's, and the second is used only in a Workload's status.
_IN_LAYOUT = re.compile(r"\[(\d{1,3})-(\d{1,3})\]", re.ASCII)
_ON_DEMAND = re.compile(rf"\[({PROFILE_NAME})@(\d{{1,3}})\+(\d{{1,3}})\]", re.ASCII)


class AllocationError(ValueError):
    """An allocation annotation cannot be read."""


class Slice(NamedTuple):
    """The part of one card that one container was given."""

    uuid: str
    memory_mib: int
    cores: int
    instance: Instance | None = None


class ContainerSlices(NamedTuple):
    """The slices of one vendor's cards that one container was given."""

    vendor: Vendor
    position: int
    phase: ContainerPhase
    slices: tuple[Slice, ...]


Allocation = tuple[ContainerSlices, ...]
# The position and phase of each container with a vendor's cards.
Asking = Sequence[tuple[int, ContainerPhase]]


class Handover(NamedTuple):
    """All that a vendor's plugin may need to be told about a pod that is being bound."""

    allocation: Allocation  # of that vendor alone, in the order of the containers
    container_count: int
    node: str
    cards: Mapping[str, Card]  # the node's, by UUID
    now: float

    def slices(self) -> Iterator[Slice]:
        for container in self.allocation:
            yield from container.slices


class CardUse(NamedTuple):
    """What all of a pod's containers together take of one card."""

    vendor: Vendor
    uuid: str
    slots: int
    memory_mib: int
    cores: int
    instances: tuple[Instance, ...] = ()  # sorted


def usage_of(allocation: Allocation, *, initialized: bool = False) -> tuple[CardUse, ...]:
    """Work out the most that the pod takes of each card at one time.

    An init container runs only beside the sidecars before it, and counts for nothing once the pod is
    `initialized`. But its MIG instances last as long as the pod, and so do the kubelet's units of memory and
    cores, where it counts those.
    """
    running: dict[str, tuple[int, int, int]] = {}
    peak: dict[str, tuple[Vendor, int, int, int]] = {}
    instances: dict[str, set[Instance]] = {}
    for vendor, _, phase, slices in sorted(allocation, key=lambda each: each.position):
        for uuid, memory_mib, cores, instance in slices:
            lasts = phase is not ContainerPhase.INIT or (instance is not None and instance.is_mig)
            if initialized and not lasts and vendor.advertises_count:
                continue
            slots_before, memory_before, cores_before = running.get(uuid, (0, 0, 0))
            slots, total_mib, total_cores = slots_before + 1, memory_before + memory_mib, cores_before + cores
            if lasts:
                running[uuid] = slots, total_mib, total_cores
            if instance is not None:
                instances.setdefault(uuid, set()).add(instance)
            _, most_slots, most_mib, most_cores = peak.get(uuid) or (vendor, 0, 0, 0)
            peak[uuid] = (
                vendor,
                max(most_slots, slots),
                max(most_mib, total_mib),
                max(most_cores, total_cores),
            )
    usage = []
    for uuid, (vendor, slots, memory_mib, cores) in peak.items():
        # No card has more than MAX_FIGURE of anything, so a forged figure that stops there still fills it.
        figures = slots, min(memory_mib, MAX_FIGURE), min(cores, MAX_FIGURE)
        usage.append(CardUse(vendor, uuid, *figures, tuple(sorted(instances.get(uuid, ())))))
    return tuple(usage)


def encode_slots(allocation: Allocation, container_count: int, encode: Callable[[Slice], str]) -> str:
    """Write one vendor's slices as an allocation annotation.

    It has one `;`-separated slot for each container, init containers first, which is the layout that every
    version of the plugin reads.
    """
    slots = [""] * container_count
    for container in allocation:
        slots[container.position] = "".join(f"{encode(each)}:" for each in container.slices)
    return ";".join(slots) + ";"


def by_vendor(allocation: Allocation) -> dict[Vendor, Allocation]:
    parts: dict[Vendor, Allocation] = {}
    for container in allocation:
        parts[container.vendor] = (*parts.get(container.vendor, ()), container)
    return parts


def encode_allocation(allocation: Allocation, container_count: int) -> dict[Vendor, str]:
    """Write each vendor's slices so that `decode_allocation` gives them back whole, instances included."""
    return {
        vendor: encode_slots(own, container_count, partial(_encode_whole, vendor))
        for vendor, own in by_vendor(allocation).items()
    }


def device_id(given: Slice) -> str:
    """Return what HAMi calls a slice's card: its UUID, and in a MIG layout also the instance."""
    instance = given.instance
    if instance is None or instance.layout == NO_LAYOUT:
        return given.uuid
    return f"{given.uuid}[{instance.layout}-{instance.start}]"


def with_slices_changed(allocation: Allocation, change: Callable[[int, Slice], Slice]) -> Allocation:
    """Apply a function to each slice, in order. It is also given the position of the slice's container."""
    return tuple(
        each._replace(slices=tuple(change(each.position, given) for given in each.slices))
        for each in allocation
    )


def _encode_whole(vendor: Vendor, given: Slice) -> str:
    name, instance = device_id(given), given.instance
    if instance is not None and instance.layout == NO_LAYOUT:
        name += f"[{instance.profile}@{instance.start}+{instance.size}]"
    return f"{name},{vendor.type_name},{given.memory_mib},{given.cores}"


def decode_allocation(vendor: Vendor, text: str, asking: Asking) -> Allocation:
    """Read one vendor's annotation. `asking` lists the containers that ask for that vendor's cards.

    HAMi's releases disagree on empty slots, so slots are paired with containers by order, not by position.
    """
    if len(text) > MAX_ALLOCATION_LENGTH:
        raise AllocationError(f"it is longer than {MAX_ALLOCATION_LENGTH} characters")
    written = list(filter(None, text.split(";")))
    if max(len(written), text.count(":")) > MAX_SLICES:
        raise AllocationError(f"it has more than {MAX_SLICES} entries")
    slots = [slices for slot in written if (slices := tuple(_slices(slot)))]
    if len({each.uuid for slices in slots for each in slices}) > MAX_CARDS:
        raise AllocationError(f"it names more than {MAX_CARDS} cards")
    if not slots:
        raise AllocationError("it names no card")
    if len(slots) != len(asking):
        # Up to 2.8 HAMi left out init containers. Whatever else happened, charging all for life is safe.
        asking = [(position, ContainerPhase.APP) for position in range(len(slots))]
    return tuple(
        ContainerSlices(vendor, *container, slices) for container, slices in zip(asking, slots, strict=True)
    )


def _slices(slot: str) -> Iterable[Slice]:
    """Read one container's part of the annotation, in which each slice ends in a colon."""
    for device in slot.split(":"):
        if not device.strip() or device.startswith(","):  # HAMi 2.5 wrote a filler with no UUID.
            continue
        match = _DEVICE.fullmatch(device)
        if match is None:
            raise AllocationError(f"{device!r:.60} is not uuid,type,MiB,cores")
        figures = min(int(match[3]), MAX_FIGURE), min(int(match[4]), MAX_FIGURE)
        yield Slice(match[1], *figures, _instance(match[2]) if match[2] else None)


def _instance(suffix: str) -> Instance | None:
    """Read what follows a UUID. A slice whose instance is not known takes all of a MIG card."""
    if match := _IN_LAYOUT.fullmatch(suffix):
        instance = Instance(start=int(match[2]), size=1, layout=int(match[1]))
    elif match := _ON_DEMAND.fullmatch(suffix):
        instance = Instance(match[1], int(match[2]), int(match[3]))
    else:
        return None
    return instance if instance.is_valid else None

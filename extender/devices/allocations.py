"""The cards given to a pod's containers, what they use up, and HAMi's annotation format for them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from extender.devices.inventory import MAX_CARDS, MAX_FIGURE
from extender.devices.vendors import Vendor
from extender.values.requests import ContainerPhase

# Whoever may edit a pod can forge its allocation. These allow 64 containers with a slice of every card each.
MAX_SLICES = 64 * MAX_CARDS
MAX_ALLOCATION_LENGTH = 2**20

_DEVICE = re.compile(r"([^,\[]++)(?:\[[^,]*\])?,[^,]*+,(\d{1,10}),(\d{1,10})(?:,.*)?", re.ASCII | re.DOTALL)


class AllocationError(ValueError):
    """An allocation annotation cannot be read."""


class Slice(NamedTuple):
    """The part of one card that one container was given."""

    uuid: str
    memory_mib: int
    cores: int


class ContainerSlices(NamedTuple):
    """The slices of one vendor's cards that one container was given."""

    vendor: Vendor
    position: int
    phase: ContainerPhase
    slices: tuple[Slice, ...]


Allocation = tuple[ContainerSlices, ...]


class CardUse(NamedTuple):
    """What all of a pod's containers together take of one card."""

    vendor: Vendor
    uuid: str
    slots: int
    memory_mib: int
    cores: int


def usage_of(allocation: Allocation, *, initialized: bool = False) -> tuple[CardUse, ...]:
    """Work out the most that the pod takes of each card at one time.

    An init container runs only beside the sidecars before it, and counts for nothing once the pod is
    `initialized`.
    """
    running: dict[str, tuple[int, int, int]] = {}
    peak: dict[str, tuple[Vendor, int, int, int]] = {}
    for vendor, _, phase, slices in sorted(allocation, key=lambda each: each.position):
        if phase is ContainerPhase.INIT and initialized:
            continue
        for uuid, memory_mib, cores in slices:
            slots_before, memory_before, cores_before = running.get(uuid, (0, 0, 0))
            slots, total_mib, total_cores = slots_before + 1, memory_before + memory_mib, cores_before + cores
            if phase is not ContainerPhase.INIT:
                running[uuid] = slots, total_mib, total_cores
            _, most_slots, most_mib, most_cores = peak.get(uuid) or (vendor, 0, 0, 0)
            peak[uuid] = (
                vendor,
                max(most_slots, slots),
                max(most_mib, total_mib),
                max(most_cores, total_cores),
            )
    # No card has more than MAX_FIGURE of anything, so a forged figure that stops there still fills its card.
    return tuple(
        CardUse(vendor, uuid, slots, min(memory_mib, MAX_FIGURE), min(cores, MAX_FIGURE))
        for uuid, (vendor, slots, memory_mib, cores) in peak.items()
    )


def encode_allocation(allocation: Allocation, container_count: int) -> dict[Vendor, str]:
    """Write each vendor's allocation annotation.

    It has one `;`-separated slot for each container, init containers first, which is the layout that every
    version of the plugin reads.
    """
    slots: dict[Vendor, list[str]] = {}
    for vendor, position, _, slices in allocation:
        text = "".join(
            f"{uuid},{vendor.type_name},{memory_mib},{cores}:" for uuid, memory_mib, cores in slices
        )
        slots.setdefault(vendor, [""] * container_count)[position] = text
    return {vendor: ";".join(texts) + ";" for vendor, texts in slots.items()}


def decode_allocation(vendor: Vendor, text: str, asking: Sequence[tuple[int, ContainerPhase]]) -> Allocation:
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
        yield Slice(match[1], min(int(match[2]), MAX_FIGURE), min(int(match[3]), MAX_FIGURE))

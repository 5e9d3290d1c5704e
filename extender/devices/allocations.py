"""The cards given to a pod's containers, what they use up, and HAMi's annotation format for them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from extender.devices.vendors import Vendor
from extender.values.requests import Phase

_DEVICE = re.compile(r"([^,\[]+)(?:\[[^,]*\])?,[^,]*,(\d{1,10}),(\d{1,10})(?:,[^,]*)*", re.ASCII)


class AllocationError(ValueError):
    pass


class Slice(NamedTuple):
    uuid: str
    memory_mib: int
    cores: int


class ContainerSlices(NamedTuple):
    vendor: Vendor
    position: int
    phase: Phase
    slices: tuple[Slice, ...]


Allocation = tuple[ContainerSlices, ...]


class CardUse(NamedTuple):
    vendor: Vendor
    uuid: str
    slots: int
    memory_mib: int
    cores: int


def usage_of(allocation: Allocation, *, initialized: bool = False) -> tuple[CardUse, ...]:
    """Per card, the peak over the pod's life. An init container runs beside earlier sidecars only."""
    running: dict[str, tuple[int, int, int]] = {}
    peak: dict[str, CardUse] = {}
    for vendor, _, phase, slices in sorted(allocation, key=lambda each: each.position):
        if phase is Phase.INIT and initialized:
            continue
        for uuid, memory_mib, cores in slices:
            slots_before, memory_before, cores_before = running.get(uuid, (0, 0, 0))
            total = slots_before + 1, memory_before + memory_mib, cores_before + cores
            if phase is not Phase.INIT:
                running[uuid] = total
            peak[uuid] = CardUse(vendor, uuid, *(map(max, peak[uuid][2:], total) if uuid in peak else total))
    return tuple(peak.values())


def encode_allocation(allocation: Allocation, container_count: int) -> dict[Vendor, str]:
    """One slot per container, init containers first: the layout that every plugin version reads."""
    slots: dict[Vendor, list[str]] = {}
    for vendor, position, _, slices in allocation:
        text = "".join(f"{uuid},{vendor.word},{memory_mib},{cores}:" for uuid, memory_mib, cores in slices)
        slots.setdefault(vendor, [""] * container_count)[position] = text
    return {vendor: ";".join(texts) + ";" for vendor, texts in slots.items()}


def decode_allocation(vendor: Vendor, text: str, asking: Sequence[tuple[int, Phase]]) -> Allocation:
    """Read one vendor's annotation. `asking` lists the containers that ask for that vendor's cards.

    HAMi's releases disagree on empty slots, so slots are paired with containers by order, not by position.
    """
    slots = [slices for slot in text.split(";") if (slices := tuple(_slices(slot)))]
    if not slots:
        raise AllocationError("it names no card")
    if len(slots) != len(asking):
        # Up to 2.8 HAMi left out init containers. Whatever else happened, charging all for life is safe.
        asking = [(position, Phase.APP) for position in range(len(slots))]
    return tuple(
        ContainerSlices(vendor, *container, slices) for container, slices in zip(asking, slots, strict=True)
    )


def _slices(slot: str) -> Iterable[Slice]:
    for device in slot.split(":"):
        if not device.strip() or device.startswith(","):  # HAMi 2.5 wrote a filler with no UUID.
            continue
        match = _DEVICE.fullmatch(device)
        if match is None:
            raise AllocationError(f"{device!r:.60} is not uuid,type,MiB,cores")
        yield Slice(match[1], int(match[2]), int(match[3]))

"""The one rule for whether a card can take a slice. `placement.ledger.columns` has it for all cards."""

from collections.abc import Iterator
from typing import NamedTuple

from extender.devices import mig
from extender.devices.allocations import CardUse, Slice
from extender.devices.cards import Card, CardKind
from extender.devices.instances import ON_DEMAND, UNDIVIDED, Instance, can_join, joined, occupied_by
from extender.devices.slices import SliceRequest

# The instance that spans a card has a little less memory than the card is registered with.
_WHOLE_INSTANCE_PERCENT = 90


class Room(NamedTuple):
    """What is free on a card. It is negative while a preemptor's room is kept beside its victims."""

    slots: int
    memory_mib: int
    cores: int
    occupied: int = 0  # see `devices.instances`; always 0 on a card that has none

    def less(self, kind: CardKind, use: CardUse) -> "Room":
        occupied = joined(self.occupied, occupied_by(use.instances)) if kind.has_instances else 0
        cores = max(use.cores, use.slots * kind.least_cores) if kind.compute_units else use.cores
        return Room(self.slots - use.slots, self.memory_mib - use.memory_mib, self.cores - cores, occupied)

    def less_slice(self, kind: CardKind, given: Slice) -> "Room":
        occupied = 0
        if kind.has_instances:
            occupied = joined(self.occupied, given.instance.occupied if given.instance else UNDIVIDED)
        cores = max(given.cores, kind.least_cores) if kind.compute_units else given.cores
        return Room(self.slots - 1, self.memory_mib - given.memory_mib, self.cores - cores, occupied)


def empty_room(kind: CardKind) -> Room:
    return Room(kind.slots, kind.memory_mib, kind.cores)


def kind_is_eligible(kind: CardKind, wanted: SliceRequest) -> bool:
    """Whether cards of this kind could serve the request, if they had room."""
    return (
        kind.vendor is wanted.vendor
        and not kind.unusable
        and (wanted.whole or not kind.whole_only)
        and wanted.filter.accepts_kind(kind)
    )


def is_eligible(card: Card, wanted: SliceRequest) -> bool:
    """Whether this card could serve the request, if it had room."""
    return kind_is_eligible(card.kind, wanted) and wanted.filter.accepts_uuid(card.uuid)


def has_room(kind: CardKind, room: Room, wanted: SliceRequest) -> bool:
    """Whether a card with this much free can take the slice beside the containers that it has."""
    is_shared = room.slots < kind.slots
    if room.slots < 1 or (is_shared and wanted.filter.mutex):
        return False
    if kind.has_instances and not has_place(kind, room.occupied, wanted):
        return False
    if kind.geometry is not None:  # An instance brings its own memory and cores.
        return True
    memory_mib = wanted.memory_mib or wanted.memory_on(kind.memory_mib)  # A search spends its time here.
    if room.memory_mib < memory_mib or room.cores < wanted.cores:
        return False
    if is_shared and wanted.cores == kind.cores and wanted.has_all_cores:
        return False
    # A container without a compute limit would take from those that have booked all of it.
    return wanted.cores > 0 or room.cores > 0 or kind.cores == 0


def has_place(kind: CardKind, occupied: int, wanted: SliceRequest) -> bool:
    """Whether the slice can be made on a card that has instances, as that is divided now."""
    if kind.geometry is None:
        return can_join(occupied, ON_DEMAND if wanted.template else UNDIVIDED)
    return mig.count_open(kind.geometry, profiles_for(kind, wanted), occupied) > 0


def share_of_count(kind: CardKind, room: Room, wanted: SliceRequest) -> int:
    """Count how many of a container's `count` a card with room can give. Only a MIG card can give several."""
    if kind.geometry is None or wanted.filter.mutex:
        return 1
    instances = mig.count_open(kind.geometry, profiles_for(kind, wanted), room.occupied)
    return min(wanted.count, room.slots, instances)


def profiles_for(kind: CardKind, wanted: SliceRequest, *, or_larger: bool = False) -> range:
    """Return the positions of the MIG profiles that may serve the request. Its cores play no part."""
    if kind.geometry is None:
        return range(0)
    memory_mib, largest = wanted.memory_on(kind.memory_mib), kind.geometry.profiles[-1]
    if not wanted.memory_mib and spans_card(kind, largest):
        memory_mib = min(memory_mib, largest.memory_mib)
    return kind.geometry.holding(memory_mib, or_larger=or_larger or wanted.filter.larger_instances)


def least_given(kind: CardKind, wanted: SliceRequest) -> tuple[int, int] | None:
    """Find the least MiB and the fewest cores that a slice is booked at. None: no profile holds it."""
    if kind.geometry is None:
        return wanted.memory_on(kind.memory_mib), wanted.cores
    profiles = [kind.geometry.profiles[number] for number in profiles_for(kind, wanted)]
    return (profiles[0].memory_mib, min(each.cores for each in profiles)) if profiles else None


def open_profiles(kind: CardKind, room: Room) -> list[mig.Profile]:
    """List the profiles of which a MIG card can make one more instance."""
    geometry = kind.geometry
    if geometry is None or room.slots < 1:
        return []
    profiles = enumerate(geometry.profiles)
    return [each for number, each in profiles if mig.count_open_of(geometry, number, room.occupied)]


def spans_card(kind: CardKind, profile: mig.Profile) -> bool:
    return profile.memory_mib * 100 >= kind.memory_mib * _WHOLE_INSTANCE_PERCENT


def ways_to_cut(card: Card, room: Room, wanted: SliceRequest, count: int) -> Iterator[tuple[Slice, ...]]:
    """Yield the ways in which a card with room can give `count` such slices, best first."""
    kind = card.kind
    if kind.geometry is None:
        yield (only_slice(card, wanted),)
        return
    for places in mig.fillings(kind.geometry, profiles_for(kind, wanted), room.occupied, count):
        yield tuple(Slice(card.uuid, size.memory_mib, size.cores, instance) for size, instance in places)


def serves(card: Card, given: Slice, wanted: SliceRequest) -> bool:
    """Whether a slice of this card is one that the request could have been given."""
    geometry = card.kind.geometry
    if not is_eligible(card, wanted):
        return False
    if geometry is None:
        return given == only_slice(card, wanted)
    profiles = (geometry.profiles[number] for number in profiles_for(card.kind, wanted))
    return any(
        given.instance in each.instances and (given.memory_mib, given.cores) == (each.memory_mib, each.cores)
        for each in profiles
    )


def only_slice(card: Card, wanted: SliceRequest) -> Slice:
    """Return what a card that is not in MIG mode gives for the request."""
    instance = Instance(wanted.template) if wanted.template else None
    return Slice(card.uuid, wanted.memory_on(card.kind.memory_mib), wanted.cores, instance)

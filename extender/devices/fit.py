"""HAMi's rules for whether one card can take one slice. `placement.columns` has them for all cards."""

from typing import NamedTuple

from extender.devices.cards import Card, CardKind
from extender.devices.requests import SliceRequest


class Room(NamedTuple):
    """What is free on a card. It is negative while a preemptor's room is kept beside its victims."""

    slots: int
    memory_mib: int
    cores: int

    def less(self, memory_mib: int, cores: int, slots: int = 1) -> "Room":
        return Room(self.slots - slots, self.memory_mib - memory_mib, self.cores - cores)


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
    if room.slots < 1 or room.memory_mib < wanted.memory_on(kind.memory_mib) or room.cores < wanted.cores:
        return False
    if room.slots < kind.slots and (wanted.filter.mutex or wanted.cores == kind.cores == 100):
        return False
    # A container without a compute limit would take from those that have booked all of it.
    return wanted.cores > 0 or room.cores > 0 or kind.cores == 0

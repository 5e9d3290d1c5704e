"""Nominations: the places that are kept for preemptors while the pods in their way leave."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count, islice
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.ledger.backfill import BackfillWindows
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.entries import BookingState, Entry, NominationOwner, Preemptor
from extender.placement.ledger.ledger import Ledger, RoomChanged
from extender.values.bus import Bus

_MAX_PLACES_FOR_A_POD = 128  # that are considered for its backfill, since filter cannot pause


class BackfillAllowed(NamedTuple):
    """A nomination's room will be complete later than was known, so more work may use it."""

    preemptor: Preemptor


class Nominations:
    """A nomination lies over the bookings that it waits for, so nobody else gets their room as it frees."""

    def __init__(self, ledger: Ledger, bus: Bus, clock: Callable[[], float]) -> None:
        self.backfill = BackfillWindows(clock, self._announce_backfill)
        self._ledger = ledger
        self._bus = bus
        self._owners: dict[Preemptor, list[NominationOwner]] = {}
        self._numbers = count()

    def preemptors(self) -> list[Preemptor]:
        return list(self._owners)

    def of(self, preemptor: Preemptor) -> Sequence[NominationOwner]:
        """Return the owners of a preemptor's places, oldest first."""
        return self._owners.get(preemptor, ())

    def entries_of(self, preemptor: Preemptor, most: int) -> list[Entry]:
        """Return the entries of a preemptor's newest places."""
        entries = (self._ledger.entries.get(owner) for owner in self.of(preemptor)[-most:])
        return [entry for entry in entries if entry is not None]

    def first_places(self, preemptors: Iterable[Preemptor]) -> list[NominationOwner]:
        """List as many of the nominations' places as one pod's decision can take in."""
        return list(islice(chain.from_iterable(map(self.of, preemptors)), _MAX_PLACES_FOR_A_POD))

    def add(self, preemptor: Preemptor, request: PodRequest, placement: Placement) -> None:
        owner = NominationOwner(preemptor, placement.booking.node, next(self._numbers))
        entry = Entry(placement.booking, BookingState.NOMINATED, None, request, placement.allocation)
        self._ledger.book(owner, entry)
        self._owners.setdefault(preemptor, []).append(owner)

    def keep_newest(self, preemptor: Preemptor, places: int) -> None:
        """Release all but the last few places that were added."""
        owners = self._owners.pop(preemptor, [])
        surplus = max(0, len(owners) - places)
        if owners[surplus:]:
            self._owners[preemptor] = owners[surplus:]
        self._ledger.release_gradually(owners[:surplus])

    def drop(self, preemptor: Preemptor) -> None:
        self.backfill.forbid(preemptor)
        if preemptor in self._owners:
            self.keep_newest(preemptor, 0)

    def _announce_backfill(self, preemptor: Preemptor) -> None:
        """Have the Workloads and pods that wait look at a nomination's room again."""
        self._bus.publish(BackfillAllowed(preemptor))
        for node in dict.fromkeys(owner.node for owner in self.first_places([preemptor])):
            self._bus.publish(RoomChanged(node))

"""Nominations: the places that are kept for preemptors while the pods in their way leave."""

from collections.abc import Sequence
from itertools import count

from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.entries import BookingState, Entry, NominationOwner, Preemptor
from extender.placement.ledger.ledger import Ledger


class Nominations:
    """A nomination lies over the bookings that it waits for, so nobody else gets their room as it frees."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._owners: dict[Preemptor, list[NominationOwner]] = {}
        self._numbers = count()

    def preemptors(self) -> list[Preemptor]:
        return list(self._owners)

    def of(self, preemptor: Preemptor) -> Sequence[NominationOwner]:
        """Return the owners of a preemptor's places, oldest first."""
        return self._owners.get(preemptor, ())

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
        if preemptor in self._owners:
            self.keep_newest(preemptor, 0)

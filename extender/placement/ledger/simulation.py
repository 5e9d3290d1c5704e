"""A private copy of the ledger, on which a search tries things out and may pause for as long as it likes."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import BookingState, Entry, Owner, PlannedOwner
from extender.placement.ledger.view import LedgerView
from extender.values.steps import Steps


class _Change(NamedTuple):
    owner: Owner
    entry: Entry
    added: bool


class Simulation(LedgerView):
    """It tells nobody of its changes, and can take them back to a checkpoint.

    Its revisions are negative, and no two simulations of a ledger share one. So a figure that was cached
    for a row at some revision is right wherever that row has that revision.
    """

    def __init__(self, source: LedgerView, revisions: Iterator[int]) -> None:
        super().__init__(revisions)
        self._copy_from(source)
        self.taken_at = source.revision
        self._changes: list[_Change] = []
        self._numbers = count()

    def plan(self, booking: Booking) -> PlannedOwner:
        """Book a place for a pod that the search has placed."""
        owner = PlannedOwner(next(self._numbers))
        self.put_back(owner, Entry(booking, BookingState.HELD))
        return owner

    def put_back(self, owner: Owner, entry: Entry) -> None:
        self._add(owner, entry)
        self._changes.append(_Change(owner, entry, added=True))

    def release(self, owner: Owner, node: str) -> None:
        """Take the owner's booking off the node, if it has one there."""
        if owner in self.entries_on(node):
            self._changes.append(_Change(owner, self._remove(owner, node), added=False))

    def checkpoint(self) -> int:
        return len(self._changes)

    def rollback(self, checkpoint: int) -> Steps[None]:
        """Undo all that has been done since the checkpoint."""
        while len(self._changes) > checkpoint:
            owner, entry, added = self._changes.pop()
            if added:
                self._remove(owner, entry.booking.node)
            else:
                self._add(owner, entry)
            if len(self._changes) % 8 == 0:
                yield 1

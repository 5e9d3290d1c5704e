"""The one live record of nodes, cards and who has booked them.

The ledger checks that a booking's state may change as asked, but not that there is room. Its callers check
that first: `pods`, `holds` and `nominations` each keep the bookings of one kind of owner.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from extender.devices.cards import Node
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.bookings import Booking, cards_still_fit, rooms_left
from extender.placement.ledger.entries import TRANSITIONS, BookingState, Entry, Owner
from extender.placement.ledger.namespace_usage import NamespaceUsage
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.values.bus import Bus
from extender.values.steps import Steps

BOOKINGS_PER_STEP = 32


class RoomChanged(NamedTuple):
    """A node has changed, or a booking has left it, so something that did not fit may fit now."""

    node: str


class Ledger(LedgerView):
    """The live `LedgerView`. It can be changed, and publishes `RoomChanged` when room appears."""

    def __init__(self, bus: Bus) -> None:
        super().__init__(count(1))
        self.entries: dict[Owner, Entry] = {}
        self._bus = bus
        self._nominated_usage = NamespaceUsage()
        self._to_release: deque[Iterator[Owner]] = deque()
        self._table_is_shared = False
        self._simulated_revisions = count(-1, -1)

    def simulate(self) -> Simulation:
        """Return a copy to try things on. Neither sees what the other does afterwards."""
        self._table_is_shared = True
        return Simulation(self, self._simulated_revisions)

    def set_node(self, node: Node) -> None:
        if self.node(node.name) == node:
            return
        self._unshare_table()
        row = self.table.put(node, next(self._revisions))
        self._widen_columns_for(node)
        self._clear_row(row)
        if node.cards:
            self._cards.set_cards(row, node.cards, [self.table.kind_index(card.kind) for card in node.cards])
        self._mark_changed(node.name)
        self._bus.publish(RoomChanged(node.name))

    def remove_node(self, name: str) -> None:
        """Forget a node. Its bookings stay until their owners go, since the node may come back."""
        if name in self.rows:
            self._unshare_table()
            row = self.table.remove(name, next(self._revisions))
            self._clear_row(row)
            self.revision = self.changed_at[row] = self.table.revision
            self._bus.publish(RoomChanged(name))

    def book(self, owner: Owner, entry: Entry, replacing: Owner | None = None) -> None:
        """Record the owner's entry, in place of its last one and of the one that it is `replacing`."""
        earlier = [each for each in dict.fromkeys((replacing, owner)) if each and each in self.entries]
        for each in earlier:
            if entry.state not in TRANSITIONS[self.entries[each].state]:
                raise ValueError(f"{each} cannot go from {self.entries[each].state} to {entry.state}")
        known = self.entries[owner] if earlier == [owner] else None
        if known == entry and known.booking.constraints == entry.booking.constraints:
            return
        if entry.state is BookingState.HELD and replacing in earlier:
            self._count_departure(self.entries[replacing])
        replaced = [self._forget(each) for each in earlier]
        self.entries[owner] = entry
        self._add(owner, entry)
        if entry.state.is_kept:
            self.kept_places[entry.booking.node] += 1
        if entry.state is BookingState.NOMINATED:
            self._nominated_usage.count(entry.booking, 1)
        for booking in replaced:
            if booking != entry.booking:
                self._bus.publish(RoomChanged(booking.node))

    def release(self, owner: Owner) -> None:
        if owner in self.entries:
            self._count_departure(self.entries[owner])
            self._bus.publish(RoomChanged(self._forget(owner).node))

    def release_gradually(self, owners: Iterable[Owner]) -> None:
        """Release the first few now, and leave the rest to `finish_releases`, as there can be thousands."""
        remaining = iter(owners)
        first = list(islice(remaining, BOOKINGS_PER_STEP))
        for owner in first:
            self.release(owner)
        if len(first) == BOOKINGS_PER_STEP:
            self._to_release.append(remaining)

    def finish_releases(self) -> Steps[None]:
        for _ in range(len(self._to_release)):
            for owner in self._to_release[0]:
                self.release(owner)
                yield 1
            self._to_release.popleft()

    def nominated_use(self, namespace: str, vendor: Vendor) -> tuple[int, int]:
        """Return the part of `namespace_use` that is only nominated."""
        return self._nominated_usage.of(namespace, vendor, self.node)

    def is_sound(self, owner: Owner) -> bool:
        """Whether the owner's cards are still there, and no firm booking has taken their room."""
        entry = self.entries.get(owner)
        node = entry and self.node(entry.booking.node)
        if entry is None or node is None:
            return False
        others = self.entries_on(node.name).items()
        firm = [other.booking for each, other in others if other.state.is_firm and each != owner]
        return cards_still_fit(node, rooms_left(node, firm), entry.booking)

    def _count_departure(self, entry: Entry) -> None:
        if entry.state is BookingState.BOUND and (entry.booking.usage or entry.booking.unnamed):
            self.departures += 1

    def _forget(self, owner: Owner) -> Booking:
        entry = self.entries.pop(owner)
        self._remove(owner, entry.booking.node)
        if entry.state.is_kept:
            self.kept_places[entry.booking.node] -= 1
            if not self.kept_places[entry.booking.node]:
                del self.kept_places[entry.booking.node]
        if entry.state is BookingState.NOMINATED:
            self._nominated_usage.count(entry.booking, -1)
        return entry.booking

    def _unshare_table(self) -> None:
        if self._table_is_shared:
            self.table, self._table_is_shared = self.table.copy(), False

    def _clear_row(self, row: int) -> None:
        """Empty the columns of a row whose node has just changed or gone."""
        self._cards.block[:, :, row] = 0
        for column in self._host.values():
            column[row] = 0
        self._unreadable.pop(row, None)
        self._losing_instances.discard(row)

    def _widen_columns_for(self, node: Node) -> None:
        width, rows = self._cards.kind.shape
        more_cards, more_rows = max(0, len(node.cards) - width), len(self.nodes) - rows
        all_fields = any(card.group or card.kind.has_instances for card in node.cards)
        if more_cards or more_rows or (all_fields and self._cards.divisions is None):
            self._cards = self._cards.widened(more_cards, more_rows, all_fields=all_fields)
            self._host = {resource: np.pad(column, (0, more_rows)) for resource, column in self._host.items()}
            self.changed_at = np.pad(self.changed_at, (0, more_rows))
        for resource in node.allocatable.keys() - self._host.keys():
            self._host[resource] = np.zeros(len(self.nodes), np.int64)

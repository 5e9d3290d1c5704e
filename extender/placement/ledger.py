"""The one record of nodes, cards and who has booked them.

Bookings are the truth. A node's columns are derived from all of its bookings whenever one changes, never
adjusted, so they cannot drift, and it does not matter whether a pod or its node is heard of first.
The ledger refuses nothing: callers check first, and `placement.holds` says who may book what.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import CardKind, Node
from extender.devices.requests import HostRequest, PodRequest
from extender.devices.vendors import Vendor
from extender.placement.bookings import Booking, host_left, rooms_left
from extender.placement.columns import FIELDS, Cards, Mask, fixed_fields, free_fields

Amounts = NDArray[np.int64]

_HOST_LIMIT = 2**62
_STALE_ROWS = 32  # The most that a request can be left to bring up to date.
_NO_BOOKINGS: Mapping[str, Booking] = {}


class Ledger:
    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.nodes: list[Node | None] = []  # by row
        self.kinds: list[CardKind | None] = [None]  # only grows
        self.bookings: dict[str, Booking] = {}  # by owner
        # A counter that every change advances, and its value at each row's last change.
        self.revision = 0
        self.nodes_revision = 0
        self.node_changed_at: Amounts = np.zeros(0, np.int64)  # the node itself: cards, labels, taints
        self.changed_at: Amounts = np.zeros(0, np.int64)  # the node or its bookings
        self._cards = Cards(np.zeros((FIELDS, 1, 0), np.int32))
        self._host: dict[str, Amounts] = {}
        self._kind_indexes: dict[CardKind, int] = {}
        self._by_node: dict[str, dict[str, Booking]] = {}
        self._namespace_use: dict[tuple[str, Vendor], tuple[int, int]] = {}
        self._namespace_unnamed: dict[tuple[str, Vendor], Counter[str]] = {}  # cards, by node
        self._unreadable: dict[int, set[Vendor]] = {}
        self._spare_rows: list[int] = []
        self._stale: set[int] = set()
        self._undo: list[tuple[str, Booking | None]] | None = None
        self._listeners: list[Callable[[str], None]] = []

    def on_room(self, listener: Callable[[str], None]) -> None:
        """Name to the listener each node that changed or may have gained room. It must only take note."""
        self._listeners.append(listener)

    def node(self, name: str) -> Node | None:
        row = self.rows.get(name)
        return None if row is None else self.nodes[row]

    def node_at(self, row: int) -> Node:
        node = self.nodes[row]
        if node is None:
            raise LookupError(f"row {row} holds no node")
        return node

    def bookings_on(self, name: str) -> Mapping[str, Booking]:
        return self._by_node.get(name, _NO_BOOKINGS)

    def namespace_use(self, namespace: str, vendor: Vendor) -> tuple[int, int]:
        """MiB and cores. A card under the vendor's own plugin counts in full."""
        memory_mib, cores = self._namespace_use.get((namespace, vendor), (0, 0))
        for name, count in self._namespace_unnamed.get((namespace, vendor), {}).items():
            for card in node.cards if (node := self.node(name)) else ():
                if card.kind.whole_only and card.kind.vendor is vendor:
                    memory_mib += count * card.kind.memory_mib
                    cores += count * card.kind.cores
                    break
        return memory_mib, cores

    @property
    def cards(self) -> Cards:
        self._refresh()
        return self._cards

    def free(self, resource: str) -> Amounts:
        """What is left of a host resource, by row. Negative where plain pods have spoiled a hold."""
        self._refresh()
        return self._host[resource] if resource in self._host else np.zeros(len(self.nodes), np.int64)

    def unreadable_rows(self, request: PodRequest | None = None) -> list[int]:
        """The nodes whose cards, or those that the request needs, are blocked by an unreadable allocation."""
        self._refresh()
        return [
            row
            for row, vendors in self._unreadable.items()
            if request is None or any(wanted.vendor in vendors for wanted in request.slices)
        ]

    def hosts_with_room(self, host: HostRequest) -> Mask:
        mask = np.ones(len(self.nodes), np.bool_)
        for resource, amount in host:
            mask &= self.free(resource) >= min(amount, _HOST_LIMIT)
        return mask

    def set_node(self, node: Node) -> None:
        if self.node(node.name) == node:
            return
        if node.name not in self.rows:
            if not self._spare_rows:
                self._grow(rows=max(16, len(self.nodes) // 8))
            self.rows[node.name] = self._spare_rows.pop()
        self._grow(width=max(0, len(node.cards) - self._cards.kind.shape[0]))
        for resource in node.allocatable.keys() - self._host.keys():
            self._host[resource] = np.zeros(len(self.nodes), np.int64)
        self._write_node(self.rows[node.name], node)
        self._announce(node.name)

    def remove_node(self, name: str) -> None:
        """Its bookings stay until their owners go, since the node may come back."""
        if name in self.rows:
            row = self.rows.pop(name)
            self._write_node(row, None)
            self._spare_rows.append(row)
            self._announce(name)

    def book(self, owner: str, booking: Booking, replacing: str = "") -> None:
        """Record the owner's booking, in place of its last one and of that of `replacing`."""
        if self.bookings.get(owner) == booking and not replacing:
            return
        before = [self._set(replacing, None), self._set(owner, booking)]
        for old in before:
            if old is not None and old != booking:
                self._announce(old.node)

    def release(self, owner: str) -> None:
        if old := self._set(owner, None):
            self._announce(old.node)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo every booking and release made inside, and tell no listener of them. Trials nest."""
        outer = self._undo
        undo = self._undo = []
        try:
            yield
        finally:
            self._undo = None
            for owner, booking in reversed(undo):
                self._set(owner, booking)
            self._undo = outer

    def _set(self, owner: str, booking: Booking | None) -> Booking | None:
        old = self.bookings.pop(owner, None)
        if self._undo is not None:
            self._undo.append((owner, old))
        if old is not None:
            del self._by_node[old.node][owner]
            if not self._by_node[old.node]:
                del self._by_node[old.node]
            self._count(old, -1)
        if booking is not None:
            self.bookings[owner] = self._by_node.setdefault(booking.node, {})[owner] = booking
            self._count(booking, 1)
        return old

    def _count(self, booking: Booking, sign: int) -> None:
        for use in booking.usage:
            memory_mib, cores = self._namespace_use.pop((booking.namespace, use.vendor), (0, 0))
            total = memory_mib + sign * use.memory_mib, cores + sign * use.cores
            if any(total):
                self._namespace_use[booking.namespace, use.vendor] = total
        for vendor, count in booking.unnamed:
            by_node = self._namespace_unnamed.setdefault((booking.namespace, vendor), Counter())
            by_node[booking.node] += sign * count
            if not by_node[booking.node]:
                del by_node[booking.node]
            if not by_node:
                del self._namespace_unnamed[booking.namespace, vendor]
        if booking.node in self.rows:
            self._touch(self.rows[booking.node])

    def _announce(self, name: str) -> None:
        if self._undo is None:
            for listener in self._listeners:
                listener(name)

    def _touch(self, row: int) -> None:
        self.revision += 1
        self.changed_at[row] = self.revision
        self._stale.add(row)
        if len(self._stale) > _STALE_ROWS:
            self._refresh()

    def _write_node(self, row: int, node: Node | None) -> None:
        self.nodes[row] = node
        self._cards.block[:, :, row] = 0
        for column in self._host.values():
            column[row] = 0
        if node is not None and node.cards:
            fixed = [fixed_fields(self._kind_index(card.kind), card) for card in node.cards]
            self._cards.block[:5, : len(fixed), row] = np.array(fixed).T
        self._touch(row)
        self.nodes_revision = self.node_changed_at[row] = self.revision

    def _kind_index(self, kind: CardKind) -> int:
        if kind not in self._kind_indexes:
            self._kind_indexes[kind] = len(self.kinds)
            self.kinds.append(kind)
        return self._kind_indexes[kind]

    def _refresh(self) -> None:
        while self._stale:
            row = self._stale.pop()
            self._unreadable.pop(row, None)
            if (node := self.nodes[row]) is not None:
                bookings = self.bookings_on(node.name).values()
                self._cards.block[5:, : len(node.cards), row] = free_fields(rooms_left(node, bookings))
                if unnamed := {vendor for booking in bookings for vendor, _ in booking.unnamed}:
                    sliced = {card.kind.vendor for card in node.cards if not card.kind.whole_only}
                    if unnamed & sliced:
                        self._unreadable[row] = unnamed & sliced
                for resource, left in host_left(node, bookings).items():
                    self._host[resource][row] = max(-_HOST_LIMIT, min(left, _HOST_LIMIT - 1))

    def _grow(self, rows: int = 0, width: int = 0) -> None:
        if not rows and not width:
            return
        self._cards = Cards(np.pad(self._cards.block, ((0, 0), (0, width), (0, rows))))
        self._host = {resource: np.pad(column, (0, rows)) for resource, column in self._host.items()}
        self.changed_at = np.pad(self.changed_at, (0, rows))
        self.node_changed_at = np.pad(self.node_changed_at, (0, rows))
        self._spare_rows += reversed(range(len(self.nodes), len(self.nodes) + rows))
        self.nodes += [None] * rows

"""What placement reads: nodes, their bookings, and the columns that are derived from those.

Bookings are the truth. A node's columns are derived from all of its bookings whenever one changes, never
adjusted, so they cannot drift, and it does not matter whether a pod or its node is heard of first.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import CardKind, Node
from extender.devices.fit import Room
from extender.devices.instances import NO_LAYOUT
from extender.devices.requests import HostRequest, PodRequest
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.anti_affinity import AntiAffinityIndex, Namespaces
from extender.placement.ledger.bookings import Booking, host_left, rooms_left, with_a_core_kept
from extender.placement.ledger.columns import FIELDS, Amounts, Cards, Mask
from extender.placement.ledger.entries import BookingState, Entry, Owner
from extender.placement.ledger.namespace_usage import NamespaceUsage
from extender.placement.ledger.node_table import NodeTable
from extender.values.pod_rules import NO_RULES
from extender.values.steps import WorkLimitError, run_to_end, within_budget

HOST_LIMIT = 2**62  # Larger amounts are cut to this, so that they fit a column.

_STALE_ROWS = 32  # The most that a request can be left to bring up to date.
_WORK_TO_FIND_TERMS = 10
_NO_ENTRIES: Mapping[Owner, Entry] = {}


class LedgerView:
    """The part that the live `Ledger` and a `Simulation` of it have in common."""

    def __init__(self, revisions: Iterator[int]) -> None:
        """`revisions` numbers the changes."""
        self.table = NodeTable()
        self.revision = 0
        self.changed_at: Amounts = np.zeros(0, np.int64)  # by row, the revision of its node or bookings
        self.namespaces = Namespaces()
        self.anti_affinity = AntiAffinityIndex()
        self.kept_places: Counter[str] = Counter()  # holds and nominations by node, in the live ledger only
        self.departures = 0  # counts the pods with cards that have ended, in the live ledger only
        self._revisions = revisions
        self._cards = Cards(np.zeros((FIELDS, 1, 0), np.int32))
        self._host: dict[str, Amounts] = {}
        # A node's entries are replaced as a whole, never edited, so that a simulation can share them.
        self._by_node: dict[str, Mapping[Owner, Entry]] = {}
        self._namespace_usage = NamespaceUsage()
        self._unreadable: dict[int, set[Vendor]] = {}
        self._losing_instances: set[int] = set()
        self._stale: set[int] = set()

    @property
    def rows(self) -> Mapping[str, int]:
        return self.table.rows

    @property
    def nodes(self) -> list[Node | None]:
        return self.table.nodes

    @property
    def kinds(self) -> list[CardKind | None]:
        return self.table.kinds

    @property
    def cards(self) -> Cards:
        self._refresh()
        return self._cards

    @property
    def scan_work(self) -> int:
        """The units of work that one pass over the columns is reported as."""
        return 1 + len(self.nodes) // 1000

    def node(self, name: str) -> Node | None:
        row = self.table.rows.get(name)
        return None if row is None else self.table.nodes[row]

    def node_at(self, row: int) -> Node:
        node = self.table.nodes[row]
        if node is None:
            raise LookupError(f"row {row} holds no node")
        return node

    def distinct_kinds(self, numbers: NDArray[np.integer]) -> dict[int, CardKind]:
        """Return, by number, the kinds of card in a part of `cards.kind`."""
        present = np.flatnonzero(np.bincount(numbers.ravel())).tolist()
        return {number: kind for number in present if (kind := self.kinds[number]) is not None}

    def entries_on(self, name: str) -> Mapping[Owner, Entry]:
        """Return a node's entries, oldest first. Later changes leave the result as it is."""
        return self._by_node.get(name, _NO_ENTRIES)

    def bookings_on(self, name: str) -> list[Booking]:
        return [entry.booking for entry in self.entries_on(name).values()]

    def rooms_at(self, row: int) -> list[Room]:
        """Return what is free on each of a node's cards."""
        return self.cards.rooms(row, len(self.node_at(row).cards))

    def namespace_use(self, namespace: str, vendor: Vendor) -> tuple[int, int]:
        """Return the MiB and cores that a namespace has booked of a vendor's cards."""
        return self._namespace_usage.of(namespace, vendor, self.node)

    def free(self, resource: str) -> Amounts:
        """Return what is left of a host resource, by row. It is negative where a hold has been spoiled."""
        self._refresh()
        return self._host[resource] if resource in self._host else np.zeros(len(self.nodes), np.int64)

    def allocatable(self, resource: str) -> Amounts:
        """Return what each row has of a host resource when it is empty."""
        amounts = (min(node.allocatable.get(resource, 0), HOST_LIMIT) if node else 0 for node in self.nodes)
        return np.fromiter(amounts, np.int64, len(self.nodes))

    def hosts_with_room(self, host: HostRequest) -> Mask:
        """Mark the rows that have the cpu, memory and other plain resources free."""
        mask = np.ones(len(self.nodes), np.bool_)
        for resource, amount in host:
            mask &= self.free(resource) >= min(amount, HOST_LIMIT)
            if amount and resource not in self._host:
                break
        return mask

    def host_has_room(self, row: int, host: HostRequest) -> bool:
        return all(self.free(resource)[row] >= min(amount, HOST_LIMIT) for resource, amount in host)

    def unreadable_rows(self, request: PodRequest) -> list[int]:
        """List the nodes on which an unreadable allocation blocks cards that the request needs."""
        self._refresh()
        vendors = {wanted.vendor for wanted in request.slices}
        return [row for row, blocked in self._unreadable.items() if not blocked.isdisjoint(vendors)]

    def instances_leaving_until(self, name: str) -> float:
        """Return until when a terminating pod may keep an instance that the node's plugin made for it.

        HAMi 2.10's plugin tries to destroy such an instance before it makes another, and fails the new pod
        if it is still in use.
        """
        until = 0.0
        for entry in self.entries_on(name).values():
            if entry.leaving_until > until:
                instances = (each for use in entry.booking.usage for each in use.instances)
                if any(each.is_mig and each.layout == NO_LAYOUT for each in instances):
                    until = entry.leaving_until
        return until

    def rows_losing_instances(self) -> Collection[int]:
        """List the rows that have an `instances_leaving_until`."""
        self._refresh()
        return self._losing_instances

    def constrains(self, request: PodRequest) -> bool:
        """Whether the pod has hard constraints, or some booking's anti-affinity may keep it away.

        If not, its labels make no difference to where it fits. True does not prove that they do.
        """
        pod = request.constraints
        if pod is None or pod.rules is not NO_RULES:
            return pod is not None
        if not self.anti_affinity.bookings:
            return False
        try:
            steps = self.anti_affinity.matching(pod, self.namespaces)
            return bool(run_to_end(within_budget(steps, _WORK_TO_FIND_TERMS)))
        except WorkLimitError:
            return True

    def _copy_from(self, other: "LedgerView") -> None:
        """Become a copy. The table of nodes and each node's entries are shared."""
        self._cards = other.cards.copy()
        self._host = {resource: column.copy() for resource, column in other._host.items()}
        self.table = other.table
        self.revision = other.revision
        self.changed_at = other.changed_at.copy()
        self._by_node = other._by_node.copy()
        self._namespace_usage = other._namespace_usage.copy()
        self._unreadable = other._unreadable.copy()
        self._losing_instances = other._losing_instances.copy()
        self.namespaces = other.namespaces
        self.anti_affinity = other.anti_affinity.copy()

    def _add(self, owner: Owner, entry: Entry) -> None:
        name = entry.booking.node
        self._by_node[name] = {**self.entries_on(name), owner: entry}
        self._count(entry.booking, 1)
        self._mark_changed(name)

    def _remove(self, owner: Owner, name: str) -> Entry:
        entries = dict(self._by_node.pop(name))
        entry = entries.pop(owner)
        if entries:
            self._by_node[name] = entries
        self._count(entry.booking, -1)
        self._mark_changed(name)
        return entry

    def _count(self, booking: Booking, sign: int) -> None:
        self._namespace_usage.count(booking, sign)
        if booking.constraints is not None and booking.constraints.rules.anti_affinity:
            self.anti_affinity.count(booking.constraints.rules.anti_affinity, sign)

    def _mark_changed(self, name: str) -> None:
        self.revision = next(self._revisions)
        row = self.table.rows.get(name)
        if row is not None:
            self.changed_at[row] = self.revision
            self._stale.add(row)
            if len(self._stale) > _STALE_ROWS:
                self._refresh()

    def _refresh(self) -> None:
        """Derive the columns of the rows that have changed."""
        while self._stale:
            row = self._stale.pop()
            self._unreadable.pop(row, None)
            self._losing_instances.discard(row)
            node = self.table.nodes[row]
            if node is None:
                continue
            bookings = [
                with_a_core_kept(node, entry.booking)
                if entry.state is BookingState.NOMINATED
                else entry.booking
                for entry in self.entries_on(node.name).values()
            ]
            self._cards.set_rooms(row, node.cards, rooms_left(node, bookings))
            if self._cards.divisions and self.instances_leaving_until(node.name):
                self._losing_instances.add(row)
            if unnamed := {vendor for booking in bookings for vendor, _ in booking.unnamed}:
                sliced = {card.kind.vendor for card in node.cards if not card.kind.is_chosen_by_plugin}
                if unnamed & sliced:
                    self._unreadable[row] = unnamed & sliced
            for resource, left in host_left(node, bookings).items():
                self._host[resource][row] = max(-HOST_LIMIT, min(left, HOST_LIMIT - 1))

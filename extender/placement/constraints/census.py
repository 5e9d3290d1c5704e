"""Counting on each node the bookings that a constraint cares about.

Nothing is counted until a constraint asks, so pods without any cost nothing here. A count is then kept with
the revision of its row, and only the rows that have changed since are counted again.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from extender.placement.constraints import domains
from extender.placement.constraints.domains import Domains
from extender.placement.constraints.queries import (
    Among,
    Index,
    KeptForOthers,
    Query,
    Scope,
    features_of,
    includes,
)
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.columns import Amounts, Mask
from extender.placement.ledger.entries import Entry, Owner
from extender.placement.ledger.view import HOST_LIMIT, LedgerView
from extender.values.steps import Steps

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_TALLIES_KEPT = 160  # enough for the most terms in the most pod sets
_INDEXES_KEPT = 16
_TOPOLOGIES_KEPT = 32
_FEW_ROWS = 8  # For so few, counting is cheaper than looking up where to count.
_COMPARISONS_PER_UNIT_OF_WORK = 100
_COMPARISONS_PER_STEP = 1000
_NEVER = np.iinfo(np.int64).min  # No row has this revision.


class _Tally:
    """One query's count for each row."""

    def __init__(self, counts: Amounts, revisions: Amounts) -> None:
        self.counts = counts
        self.revisions = revisions

    def resize(self, rows: int) -> None:
        self.counts, self.revisions = _resized(self.counts, rows, 0), _resized(self.revisions, rows, _NEVER)

    def for_rows(self, rows: int) -> "_Tally":
        """Return a copy for a ledger with this many rows."""
        return _Tally(_resized(self.counts, rows, 0), _resized(self.revisions, rows, _NEVER))


class _RowIndex:
    """The rows of the live ledger, by the features that their bookings have."""

    def __init__(self, ledger: LedgerView, index: Index | str) -> None:
        self.rows: dict[Hashable, set[int]] = {}
        self._ledger = ledger
        self._index = index
        self._features: dict[int, frozenset[Hashable]] = {}
        self._revisions: Amounts = np.zeros(0, np.int64)

    def refresh(self) -> Steps[None]:
        return _visit_changed_rows(self._ledger, self._current_revisions, self._index_row)

    def _current_revisions(self) -> Amounts:
        if len(self._revisions) != len(self._ledger.nodes):
            self._revisions = _resized(self._revisions, len(self._ledger.nodes), 0)
        return self._revisions

    def _index_row(self, row: int) -> int:
        found = [
            feature
            for _, entry in _entries_at(self._ledger, row)
            for feature in features_of(entry.booking, self._index)
        ]
        before, features = self._features.pop(row, frozenset()), frozenset(found)
        if features:
            self._features[row] = features
        for feature in features - before:
            self.rows.setdefault(feature, set()).add(row)
        for feature in before - features:
            self.rows[feature].remove(row)
            if not self.rows[feature]:
                del self.rows[feature]
        return len(found) + len(before) + len(_entries_at(self._ledger, row))


class Census:
    """The counts of the live ledger. A result is shared, and is good only until the ledger changes."""

    def __init__(self, ledger: LedgerView) -> None:
        self.ledger = ledger
        self._tallies: OrderedDict[tuple[Query, Scope, int], _Tally] = OrderedDict()
        self._indexes: OrderedDict[Index | str, _RowIndex] = OrderedDict()
        self._topologies: OrderedDict[tuple[str, int], Domains] = OrderedDict()

    def domains(self, topology_key: str) -> Steps[Domains]:
        key = topology_key, self.ledger.table.revision
        if key not in self._topologies:
            yield 2 * self.ledger.scan_work
        table = self.ledger.table
        key = topology_key, table.revision
        return _kept(self._topologies, key, lambda: domains.by_label(table, topology_key), _TOPOLOGIES_KEPT)

    def count(self, query: Query, scope: Scope) -> Steps[Amounts]:
        """Count by row what the query finds among the entries in the scope."""
        return (yield from self._tally(query, scope)).counts

    def _tally(self, query: Query, scope: Scope) -> Steps[_Tally]:
        key = query, scope, self.ledger.namespaces.revision
        tally = self._tallies.get(key) or (yield from self._new_tally(query, scope))
        _kept(self._tallies, key, lambda: tally, _TALLIES_KEPT)

        def revisions() -> Amounts:
            if len(tally.counts) != len(self.ledger.nodes):
                tally.resize(len(self.ledger.nodes))
            return tally.revisions

        def count_row(row: int) -> int:
            entries, namespaces = _entries_at(self.ledger, row), self.ledger.namespaces.labels
            bookings = [entry.booking for owner, entry in entries if self._includes(scope, owner, entry)]
            total = sum([query.amount(booking, namespaces) for booking in bookings])
            tally.counts[row] = min(total, HOST_LIMIT)
            return len(entries) + len(bookings) * query.size

        if np.count_nonzero(revisions() != self.ledger.changed_at) > _FEW_ROWS:
            possible = yield from self._possible_rows(query, scope)
            if possible is not None:
                revisions()[~possible] = self.ledger.changed_at[~possible]
                tally.counts[~possible] = 0
        yield from _visit_changed_rows(self.ledger, revisions, count_row)
        return tally

    def _new_tally(self, query: Query, scope: Scope) -> Steps[_Tally]:
        yield 1
        return _Tally(np.zeros(0, np.int64), np.zeros(0, np.int64))

    def _includes(self, scope: Scope, owner: Owner, entry: Entry) -> bool:
        return includes(scope, owner, entry)

    def _possible_rows(self, query: Query, scope: Scope) -> Steps[Mask | None]:
        """Mark the rows outside which the count is 0, if that is known."""
        if scope is Among.PLANNED:
            return self._mask([])
        if scope is Among.HELD or isinstance(scope, KeptForOthers):
            return self._rows_with_kept_places()
        if (lookup := query.lookup) is None:
            return None
        index = _kept(self._indexes, lookup.by, lambda: _RowIndex(self.ledger, lookup.by), _INDEXES_KEPT)
        yield from index.refresh()
        return self._mask(set().union(*map(index.rows.__getitem__, index.rows.keys() & lookup.features)))

    def _rows_with_kept_places(self) -> Mask:
        rows = self.ledger.rows
        return self._mask(map(rows.__getitem__, rows.keys() & self.ledger.kept_places.keys()))

    def _mask(self, rows: Iterable[int]) -> Mask:
        mask = np.zeros(len(self.ledger.nodes), np.bool_)
        mask[np.fromiter(rows, np.intp)] = True
        return mask


class SimulatedCensus(Census):
    """The counts of a simulation. Each begins as the live ledger's, since most rows are the same in both."""

    def __init__(self, ledger: LedgerView, live: Census) -> None:
        super().__init__(ledger)
        self._live = live
        self._topologies = live._topologies

    def _new_tally(self, query: Query, scope: Scope) -> Steps[_Tally]:
        return (yield from self._live._tally(query, scope)).for_rows(len(self.ledger.nodes))

    def _possible_rows(self, query: Query, scope: Scope) -> Steps[Mask | None]:
        yield 1
        return None


class ProposedCensus(SimulatedCensus):
    """The counts of the live ledger as they would be with a plan booked, and with some entries gone."""

    def __init__(
        self,
        live: Census,
        plan: Sequence[tuple[Booking, Amounts]],
        is_gone: Callable[[Owner, Entry], bool],
        *,
        pods_go: bool,
    ) -> None:
        """`plan` has one booking for each pod set, with its count of pods by row.

        Without `pods_go`, only holds and nominations can be gone.
        """
        super().__init__(live.ledger, live)
        self._plan = plan
        self._is_gone = is_gone
        self._pods_go = pods_go

    def count(self, query: Query, scope: Scope) -> Steps[Amounts]:
        counts = yield from super().count(query, scope)
        for booking, pods in self._plan:
            counts = counts + pods * query.amount(booking, self.ledger.namespaces.labels)
        return counts

    def _new_tally(self, query: Query, scope: Scope) -> Steps[_Tally]:
        tally = yield from super()._new_tally(query, scope)
        may_differ = tally.counts > 0
        if not self._pods_go:
            may_differ &= self._rows_with_kept_places()
        tally.revisions[may_differ] = _NEVER
        return tally

    def _includes(self, scope: Scope, owner: Owner, entry: Entry) -> bool:
        return includes(scope, owner, entry) and not self._is_gone(owner, entry)


def _visit_changed_rows(
    ledger: LedgerView, revisions: Callable[[], Amounts], visit: Callable[[int], int]
) -> Steps[None]:
    """Visit the rows whose `revisions` are not the ledger's. `visit` returns the comparisons that it made.

    The ledger may change during a pause, so this goes on until it has got through them all without one.
    """
    comparisons, has_paused = 0, True
    while has_paused:
        has_paused = False
        for row in np.flatnonzero(revisions() != ledger.changed_at).tolist():
            if comparisons >= _COMPARISONS_PER_STEP:
                yield comparisons // _COMPARISONS_PER_UNIT_OF_WORK
                comparisons, has_paused = 0, True
            revisions()[row] = ledger.changed_at[row]
            comparisons += 4 + visit(row)


def _entries_at(ledger: LedgerView, row: int) -> Collection[tuple[Owner, Entry]]:
    node = ledger.nodes[row]
    return ledger.entries_on(node.name).items() if node else ()


def _resized(column: Amounts, rows: int, filler: int) -> Amounts:
    return np.concatenate([column[:rows], np.full(max(0, rows - len(column)), filler, np.int64)])


def _kept(cache: OrderedDict[K, V], key: K, make: Callable[[], V], most: int) -> V:
    """Return a cache's value, made now if need be, and drop the one that has been unused for longest."""
    value = cache[key] = cache.pop(key) if key in cache else make()
    if len(cache) > most:
        cache.popitem(last=False)
    return value

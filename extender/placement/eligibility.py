"""Which nodes and cards a pod may use, whatever is booked on them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from itertools import product

import numpy as np

from extender.devices.fit import kind_is_eligible
from extender.devices.slices import SliceRequest
from extender.placement.ledger.columns import Mask
from extender.placement.ledger.node_table import NodeTable, RowSet
from extender.placement.ledger.view import LedgerView
from extender.values.selectors import AffinityTerm, NodeRules, Requirement, Selector, Toleration, equal_to

_KEPT = 256


class Eligibility:
    """Works out masks from the nodes alone, and keeps them until a node changes.

    The masks are shared, so callers must not change them.
    """

    def __init__(self, ledger: LedgerView) -> None:
        self._ledger = ledger
        self._masks: OrderedDict[Hashable, tuple[int, Mask]] = OrderedDict()  # with the table's revision

    def on(self, ledger: LedgerView) -> "Eligibility":
        """Return the same for a simulation of the ledger, sharing the masks that both work out."""
        other = Eligibility(ledger)
        other._masks = self._masks
        return other

    def cards(self, wanted: SliceRequest) -> Mask:
        """Mark, by [card, node], the cards that could serve the request if they had room."""
        return self._cached((wanted.vendor, wanted.whole, wanted.filter), lambda: self._cards(wanted))

    def kinds_present(self) -> Mask:
        """Mark, by their index, the kinds of which some node has a card."""
        ledger = self._ledger
        return self._cached(
            "kinds", lambda: np.bincount(ledger.cards.kind.ravel(), minlength=len(ledger.kinds)) > 0
        )

    def named(self, uuids: frozenset[str]) -> Mask:
        """Mark, by [card, node], the cards with these UUIDs."""
        return self._cached(uuids, lambda: self._named(uuids))

    def nodes(self, rules: NodeRules) -> Mask:
        """Mark the rows that a pod's selector, required affinity and tolerations allow."""
        return self._cached_rows(rules, lambda _: self.rows_allowed(rules))

    def rows_allowed(self, rules: NodeRules) -> RowSet:
        """Find the same as a set of rows, afresh."""
        table = self._ledger.table
        return _selected(table, rules) & ~_tainted(table, rules.tolerations, soft=False)

    def selected(self, rules: NodeRules) -> Mask:
        """Mark the rows that a pod's selector and required affinity allow, whatever their taints."""
        return self._cached_rows(("selected", rules), lambda table: _selected(table, rules))

    def with_labels(self, keys: tuple[str, ...]) -> Mask:
        """Mark the rows that have all these labels, whatever their values."""
        selector = tuple(Requirement(key, "Exists") for key in keys)
        return self._cached_rows(("keys", keys), lambda table: _matching_all(table, selector, _by_label))

    def labelled(self, labels: Mapping[str, str]) -> Mask:
        table = self._ledger.table
        return table.mask_of(_matching_all(table, equal_to(labels), _by_label))

    def matching(self, term: AffinityTerm) -> Mask:
        table = self._ledger.table
        return table.mask_of(_matching_term(table, term))

    def softly_tainted(self, tolerations: tuple[Toleration, ...]) -> Mask:
        """Mark the rows with a PreferNoSchedule taint that is not tolerated."""
        return self._cached_rows(("soft", tolerations), lambda table: _tainted(table, tolerations, soft=True))

    def _cards(self, wanted: SliceRequest) -> Mask:
        by_kind = [kind is not None and kind_is_eligible(kind, wanted) for kind in self._ledger.kinds]
        mask: Mask = np.array(by_kind).take(self._ledger.cards.kind)
        if wanted.filter.use_uuids:
            mask &= self.named(wanted.filter.use_uuids)
        if wanted.filter.nouse_uuids:
            mask &= ~self.named(wanted.filter.nouse_uuids)
        return mask

    def _named(self, uuids: frozenset[str]) -> Mask:
        cell_of_card = self._ledger.table.cell_of_card
        cells = np.array([cell_of_card[uuid] for uuid in uuids if uuid in cell_of_card], np.intp)
        positions, rows = cells.reshape(-1, 2).T
        mask = np.zeros(self._ledger.cards.kind.shape, np.bool_)
        mask[positions, rows] = True
        return mask

    def _cached_rows(self, key: Hashable, work_out: Callable[[NodeTable], RowSet]) -> Mask:
        table = self._ledger.table
        return self._cached(key, lambda: table.mask_of(work_out(table)))

    def _cached(self, key: Hashable, work_out: Callable[[], Mask]) -> Mask:
        revision = self._ledger.table.revision
        kept = self._masks.pop(key, None)
        if kept is None or kept[0] != revision:
            kept = revision, work_out()
        self._masks[key] = kept
        if len(self._masks) > _KEPT:
            self._masks.popitem(last=False)
        return kept[1]


def _selected(table: NodeTable, rules: NodeRules) -> RowSet:
    in_any_term = 0 if rules.terms else table.in_use
    for term in rules.terms:
        in_any_term |= _matching_term(table, term)
    return in_any_term & _matching_all(table, rules.selector, _by_label)


def _matching_term(table: NodeTable, term: AffinityTerm) -> RowSet:
    if not (term.labels or term.fields):  # Kubernetes lets an empty term match nothing.
        return 0
    return _matching_all(table, term.labels, _by_label) & _matching_all(table, term.fields, _by_name)


def _matching_all(
    table: NodeTable, selector: Selector, matching: Callable[[NodeTable, Requirement], RowSet]
) -> RowSet:
    rows = table.in_use
    for requirement in selector:
        rows &= matching(table, requirement)
    return rows


def _by_label(table: NodeTable, requirement: Requirement) -> RowSet:
    """Find the rows for which `Requirement.matches` holds, without visiting each node."""
    key, operator, values = requirement
    rows = 0
    if operator in ("In", "NotIn"):
        for value in values:
            rows |= table.with_label_value.get((key, value), 0)
    elif operator in ("Exists", "DoesNotExist"):
        rows = table.with_label.get(key, 0)
    elif operator in ("Gt", "Lt") and values and values[0].removeprefix("-").isdecimal():
        bound = int(values[0][:64])
        rows = (
            table.with_number_above(key, bound) if operator == "Gt" else table.with_number_below(key, bound)
        )
    return ~rows if operator in ("NotIn", "DoesNotExist") else rows


def _by_name(table: NodeTable, requirement: Requirement) -> RowSet:
    """Find the rows that match a field. Kubernetes allows only `metadata.name`, with In or NotIn."""
    rows = 0
    for name in requirement.values if requirement.key == "metadata.name" else ():
        if name in table.rows:
            rows |= 1 << table.rows[name]
    return ~rows if requirement.operator == "NotIn" else rows


def _tainted(table: NodeTable, tolerations: tuple[Toleration, ...], *, soft: bool) -> RowSet:
    """Find the rows with a taint that is not tolerated, without comparing each taint with each toleration."""
    by_value: dict[tuple[str, str | None], list[Toleration]] = {}  # None stands for any value
    for toleration in dict.fromkeys(tolerations):
        value = None if toleration.operator == "Exists" else toleration.value
        by_value.setdefault((toleration.key, value), []).append(toleration)
    rows = 0
    for taint, having in table.with_taint.items():
        if (taint.effect == "PreferNoSchedule") == soft:
            relevant = product((taint.key, ""), (taint.value, None))
            if not any(each.tolerates(taint) for pair in relevant for each in by_value.get(pair, ())):
                rows |= having
    return rows

"""Finding the holds and the planned places that pods could no longer take, because of a hard constraint."""

from collections import Counter
from collections.abc import Callable, Mapping, Sized
from itertools import compress
from operator import attrgetter

import numpy as np

from extender.devices.requests import PodRequest
from extender.placement.constraints.census import ProposedCensus
from extender.placement.constraints.checker import if_quick
from extender.placement.constraints.checks import QuotaLimit
from extender.placement.constraints.queries import Among
from extender.placement.ledger.columns import Amounts, Mask
from extender.placement.ledger.entries import Entry, Owner
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import Plan, PodSet
from extender.placement.search.replicas import replica_needs
from extender.values.selectors import NodeRules
from extender.values.steps import Steps

_NAME, _BOOKING = attrgetter("pod_set.name"), attrgetter("placement.booking")
_NODE = attrgetter("placement.booking.node")


def holds_to_move(placer: Placer[Simulation], missing: PodSet, holds: Amounts) -> Steps[Amounts]:
    """Count by row those of a pod set's holds that must move. `missing` has its pods that have no place."""
    to_move = np.zeros_like(holds)
    # A nomination lies over the holds that it waits for, and a move cures no ResourceQuota.
    for check in (yield from placer.checker.checks(missing.request, missing.rules, Among.EXPECTED)):
        if not isinstance(check, QuotaLimit):
            to_move = np.maximum(to_move, holds * check.broken(holds))
    needs = None if to_move.any() else (yield from replica_needs(placer, missing))
    if needs is not None:
        lacking = sum(group.pods for group in needs.unserved) - missing.pods
        spare = np.minimum(needs.spare_holds, holds)
        to_move = np.clip(lacking - (np.cumsum(spare) - spare), 0, spare)
    return to_move


def holds_by_row(ledger: LedgerView, by_node: Mapping[str, Sized]) -> Amounts:
    return _by_row(ledger, dict(zip(by_node, map(len, by_node.values()), strict=True)))


class LivePlan:
    """Compares a plan with the live ledger while a commit books it, node by node."""

    def __init__(
        self,
        placer: Placer[Ledger],
        plan: Plan,
        requests: Mapping[str, PodRequest],
        rules: Mapping[str, NodeRules],
    ) -> None:
        """`requests` and `rules` are by pod set."""
        self._placer = placer
        self._plan = plan
        self._requests = requests
        self._rules = rules
        self._broken: Mask | None = None
        self._checked_at = -1  # the ledger's revision
        self._last_row = -1
        self._is_too_slow = False

    def is_broken_on(self, row: int, is_gone: Callable[[Owner, Entry], bool], *, pods_go: bool) -> bool:
        """Whether the plan's pods on a node would break a constraint, with the whole plan booked.

        It takes one short step. If that is not enough, the plan passes, and `HoldRepair` finds any fault.
        """
        ledger = self._placer.ledger
        if self._is_too_slow or not any(map(self._placer.checker.applies_to, self._requests.values())):
            return False
        # Booking the plan's own pods on the last node has changed nothing that was not counted.
        changed = np.flatnonzero(ledger.changed_at > self._checked_at)
        if self._broken is None or (changed != self._last_row).any():
            self._broken = if_quick(self._broken_rows(is_gone, pods_go=pods_go))
            self._is_too_slow = self._broken is None
        self._checked_at, self._last_row = ledger.revision, row
        return self._broken is not None and bool(self._broken[row])

    def _broken_rows(self, is_gone: Callable[[Owner, Entry], bool], *, pods_go: bool) -> Steps[Mask]:
        placer, plan = self._placer, self._plan
        yield len(plan) // 1000
        names, own = list(map(_NAME, plan)), set(map(id, map(_BOOKING, plan)))
        examples = dict(zip(names, map(_BOOKING, plan), strict=True))
        places = {
            name: _by_row(placer.ledger, Counter(map(_NODE, compress(plan, map(name.__eq__, names)))))
            for name in examples
        }
        census = ProposedCensus(
            placer.checker.census,
            [(examples[name], pods) for name, pods in places.items()],
            lambda owner, entry: id(entry.booking) in own or is_gone(owner, entry),
            pods_go=pods_go,
        )
        checker = placer.checker.on(census, placer.eligibility)
        broken = np.zeros(len(placer.ledger.nodes), np.bool_)
        for name, pods in places.items():
            for check in (yield from checker.checks(self._requests[name], self._rules[name])):
                broken |= check.broken(pods)
        return broken


def _by_row(ledger: LedgerView, by_node: Mapping[str, int]) -> Amounts:
    counts = np.zeros(len(ledger.nodes), np.int64)
    names = list(by_node.keys() & ledger.rows.keys())
    counts[list(map(ledger.rows.__getitem__, names))] = list(map(by_node.__getitem__, names))
    return counts

"""One pod tried on many nodes at once, each container taking its cheapest cards."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.columns import Cards, Floats, Mask, Rows, per_node
from extender.placement.ledger.view import LedgerView
from extender.placement.search.containers import packing_order
from extender.values.requests import ContainerPhase

CardCosts = Callable[[Cards, SliceRequest], Floats]


class GreedyFit:
    """Gives a pod its cards on each of `rows`, on a copy of their columns and without backtracking.

    Policies score nodes by the result, and it proves most fits without the exact search. Its columns are
    indexed like `rows`. Nothing is computed until it is asked for.
    """

    def __init__(
        self,
        ledger: LedgerView,
        eligibility: Eligibility,
        request: PodRequest,
        rows: Rows,
        card_costs: CardCosts,
        card_policy: object = None,
    ) -> None:
        self.ledger = ledger
        self.request = request
        self.rows = rows
        self.card_policy = card_policy  # whose `card_costs` they are
        self._eligibility = eligibility
        self._card_costs = card_costs

    def on(self, rows: Rows) -> "GreedyFit":
        """Return the same for other rows."""
        return GreedyFit(
            self.ledger, self._eligibility, self.request, rows, self._card_costs, self.card_policy
        )

    @cached_property
    def before(self) -> Cards:
        return self.ledger.cards.take(self.rows)

    @property
    def after(self) -> Cards:
        """The cards once the pod is past its init containers, each container having taken its cheapest."""
        return self._greedy[0]

    @property
    def placed(self) -> Mask:
        """Where that greedy order served every container. NUMA binding and init containers are left out."""
        return self._greedy[1]

    def eligible(self, wanted: SliceRequest) -> Mask:
        return self._eligibility.cards(wanted).take(self.rows, axis=1)

    @cached_property
    def _greedy(self) -> tuple[Cards, Mask]:
        cards = self.before.copy()
        placed = np.ones(len(self.rows), np.bool_)
        for wanted in packing_order(self.request):
            if wanted.phase is not ContainerPhase.INIT:
                candidates = self.eligible(wanted) & cards.with_room(wanted)
                placed &= per_node(candidates) >= wanted.count
                cards.give(cheapest(self._card_costs(cards, wanted), candidates, wanted.count), wanted)
        return cards, placed


def steady_slices(request: PodRequest) -> list[SliceRequest]:
    """List the slices that the pod has once it runs, largest first, or else its largest init container's."""
    slices = packing_order(request)
    return [wanted for wanted in slices if wanted.phase is not ContainerPhase.INIT] or slices[:1]


def cheapest(costs: Floats, candidates: Mask, count: int) -> Mask:
    """Mark each node's `count` cheapest candidates. Ties go to the first card."""
    costs = np.where(candidates, costs + np.arange(len(costs))[:, None] * 1e-9, np.inf)
    limit = costs.min(axis=0) if count == 1 else np.sort(costs, axis=0)[min(count, len(costs)) - 1]
    chosen: Mask = candidates & (costs <= limit)
    return chosen

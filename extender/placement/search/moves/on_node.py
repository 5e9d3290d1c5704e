"""Choosing the nodes on which to make room for one pod, and the pods that must leave one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from extender.devices.cards import Node
from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Booking, host_fits, rooms_left
from extender.placement.ledger.columns import Rows
from extender.placement.ledger.entries import Owner, PodOwner
from extender.placement.ledger.view import HOST_LIMIT, LedgerView
from extender.placement.placer import Placer
from extender.placement.search.containers import StepCounter, fits
from extender.placement.search.counting import counted_slices, worth_missing
from extender.placement.search.pod_sets import PodSet
from extender.values.selectors import NodeRules
from extender.values.steps import Steps

_SETS_TRIED = 150  # on one node, beyond one for each candidate
_STEPS_PER_UNIT_OF_WORK = 20


@dataclass(frozen=True, eq=False)
class Candidate:
    """A running pod that could be moved."""

    owner: PodOwner
    booking: Booking
    request: PodRequest
    rules: NodeRules
    cost: float  # of moving it


def nearest_to_fitting(placer: Placer[LedgerView], pod_set: PodSet) -> Rows:
    """List the allowed rows whose cards are large enough for a pod, those that lack the least first.

    What a node lacks is measured in cards, and its cpu and memory count as one card each.
    """
    ledger, rows = placer.ledger, np.flatnonzero(pod_set.allowed)
    lacking = np.zeros(len(rows))
    for wanted in counted_slices(pod_set.request):
        lacking += worth_missing(ledger, placer.eligibility, wanted).take(rows)
    for resource in ("cpu", "memory"):
        if amount := min(pod_set.request.amount(resource), HOST_LIMIT):
            lacking += np.maximum(1 - ledger.free(resource).take(rows) / amount, 0)
    order = np.argsort(lacking, kind="stable")
    return rows[order[np.isfinite(lacking[order])]]


class RoomOnNode:
    """Answers whether a pod would fit one node if some of the pods there had left."""

    def __init__(self, node: Node, bookings: dict[Owner, Booking], request: PodRequest) -> None:
        """`bookings` are those that stay unless they are moved."""
        self._node = node
        self._bookings = bookings
        self._request = request

    def fits_without(self, gone: Sequence[Candidate]) -> Steps[bool]:
        owners = {candidate.owner for candidate in gone}
        staying = [booking for owner, booking in self._bookings.items() if owner not in owners]
        counter = StepCounter()
        has_room = host_fits(self._node, staying, self._request.host) and fits(
            self._node, rooms_left(self._node, staying), self._request, counter=counter
        )
        yield 1 + (len(self._bookings) + counter.steps) // _STEPS_PER_UNIT_OF_WORK
        return has_room

    def cheapest_to_move(
        self, candidates: Sequence[Candidate], most: int, cheaper_than: float
    ) -> Steps[tuple[Candidate, ...] | None]:
        """Find the cheapest set of at most so many candidates whose leaving lets the pod fit.

        The pod must fit once all of them have left. Each is decided on in turn, the costliest first, and is
        left where it is if possible. Those choices are then revised until `_SETS_TRIED` have been tried.
        """
        ordered = sorted(candidates, key=lambda candidate: -candidate.cost)
        best = None
        # Each item has how many are decided, those of them that move, and their cost.
        open_choices: list[tuple[int, tuple[Candidate, ...], float]] = [(0, (), 0.0)]
        tries_left = len(ordered) + _SETS_TRIED
        while open_choices and tries_left:
            decided, moving, cost = open_choices.pop()
            if cost >= cheaper_than:
                continue
            if decided == len(ordered):
                best, cheaper_than = moving, cost
                continue
            candidate, undecided = ordered[decided], ordered[decided + 1 :]
            if len(moving) < most:
                open_choices.append((decided + 1, (*moving, candidate), cost + candidate.cost))
            if (yield from self.fits_without([*moving, *undecided])):
                open_choices.append((decided + 1, moving, cost))
            tries_left -= 1
        return best

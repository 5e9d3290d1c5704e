"""What filter and bind decide for one pod. Both work on the live ledger, and book before they return."""

import heapq
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from extender.devices.fit import serves
from extender.devices.requests import PodRequest
from extender.placement.diagnosis import group_by_refusal
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.columns import Floats, Mask, Rows
from extender.placement.ledger.entries import NominationOwner, Owner, PodSetKey
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.pods import PodBookings
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.refusals import Cause, Refusal
from extender.placement.search.feasibility import Feasibility
from extender.values.selectors import AffinityTerm, Toleration

# Only the heaviest of a pod's preferred terms go into our guess of the node that will win. A wrong guess
# does no harm, since bind checks the node that was really chosen.
MAX_PREFERRED_TERMS = 100


@dataclass(frozen=True, slots=True)
class PendingPod:
    """A pod that kube-scheduler asks about."""

    uid: str
    namespace: str
    request: PodRequest
    pod_set: PodSetKey | None = None
    # What kube-scheduler will add to our scores, so that we can assume the node that is going to win.
    preferred: tuple[tuple[int, AffinityTerm], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    time_limit: int | None = None  # the most seconds for which it will keep its cards, if it declares that


class Decision(NamedTuple):
    """Which of the offered nodes can take a pod, and where it is expected to go."""

    fitting: Mask  # like the rows offered
    placement: Placement | None  # on the node expected to win
    costs: Floats | None  # like the rows that fit; None if the winner needed no comparison
    refusals: list[tuple[Refusal, Rows]]  # positions in the rows offered
    taken_over: Owner | None  # the booking that the placement replaces


class _KeptPlace(NamedTuple):
    """A soft booking that a pod may take over."""

    owner: Owner
    placement: Placement
    position: int | None  # of its node in the rows offered
    intact: bool  # Its node is offered, and the pod can have its very cards.


def _with_quota_use_of(kept: Placement, placement: Placement) -> Placement:
    """Let a pod count for ResourceQuotas as its hold did, until the watch shows it on its node."""
    before, pod = kept.booking.constraints, placement.booking.constraints
    if before is None or pod is None:
        return placement
    constraints = replace(pod, quota_use=before.quota_use)
    return placement._replace(booking=replace(placement.booking, constraints=constraints))


class PodScheduler:
    """Chooses among the nodes that kube-scheduler offers, starting from any place kept for the pod."""

    def __init__(self, placer: Placer[Ledger], pods: PodBookings) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._pods = pods
        self._nominations = pods.nominations
        self._backfill = pods.nominations.backfill

    def feasibility(self, pod: PendingPod, rows: Rows) -> Feasibility | None:
        """Find only which nodes fit. None if kept places matter to the pod, which takes a whole decision."""
        if self._pods.kept_for(pod.uid, pod.pod_set) or self.clear_of_holds(pod) is not None:
            return None
        if self.places_to_backfill(pod):
            return None
        return self._placer.feasibility(pod.request, rows, pod.namespace)

    def places_to_backfill(self, pod: PendingPod) -> list[NominationOwner]:
        """List the nominated places that look free to the pod. A queued pod goes by its Workload."""
        if pod.pod_set is not None:
            preemptors = self._backfill.backfilled_by(pod.pod_set.workload)
        else:
            preemptors = self._backfill.open_to(pod.uid, pod.time_limit)
        return self._nominations.first_places(preemptors) if preemptors and pod.request.slices else []

    def note_backfill(self, pod: PendingPod, node: str) -> None:
        """Tell the nominations whose room the pod uses, if any, that it has just been booked on this node."""
        if pod.time_limit is None or pod.pod_set is not None:
            return
        self._backfill.remove_backfiller(pod.uid)
        for preemptor in {owner.preemptor for owner in self.places_to_backfill(pod) if owner.node == node}:
            self._backfill.add_backfiller(preemptor, pod.uid, pod.time_limit)

    def clear_of_holds(self, pod: PendingPod) -> Mask | None:
        """Mark the rows on which the pod would spoil no place that is kept for another. None: all."""
        return self._placer.checker.clear_of_holds(pod.request, pod.pod_set)

    def filter(
        self,
        pod: PendingPod,
        rows: Rows,
        now: float,
        *,
        explain_all: bool = False,
        found: Feasibility | None = None,
    ) -> Decision:
        """Decide, and assume the pod on the node that is expected to win."""
        decision = self.consider(pod, rows, explain_all=explain_all, found=found)
        if self._pods.is_firm(pod.uid):
            return decision  # A Binding is under way or done, and a repeated call must not undo it.
        if decision.placement is None:
            self._pods.withdraw(pod.uid)
        else:
            self._pods.assume(pod.uid, pod.request, decision.placement, pod.pod_set, decision.taken_over, now)
            self.note_backfill(pod, decision.placement.booking.node)
        return decision

    def commit(self, pod: PendingPod, node: str) -> Placement | Refusal:
        """Check the node that was really chosen, and make the pod's booking on it firm."""
        if node not in self._ledger.rows:
            self._pods.withdraw(pod.uid)
            return Refusal(Cause.UNKNOWN_NODE)
        decision = self.consider(pod, np.array([self._ledger.rows[node]]))
        if decision.placement is None:
            self._pods.withdraw(pod.uid)
            return decision.refusals[0][0] if decision.refusals else Refusal(Cause.SEARCH_LIMIT)
        self._pods.commit(pod.uid, decision.placement.booking, pod.pod_set, decision.taken_over)
        self.note_backfill(pod, node)
        return decision.placement

    def consider(
        self, pod: PendingPod, rows: Rows, *, explain_all: bool = False, found: Feasibility | None = None
    ) -> Decision:
        """Decide without booking. Refusals are explained if no node fits, or with `explain_all`.

        `found` is the result of `feasibility`, if the ledger has not changed since.
        """
        request, kept = pod.request, self._kept_place(pod, rows)
        placer = self._placer_for(pod, kept, rows)
        fitting, undecided, _ = found or placer.feasibility(request, rows, pod.namespace)
        comparable = True
        if kept is not None and kept.intact and not fitting[kept.position]:
            fitting[kept.position] = True  # A nomination may lie over the place, and does not displace it.
            comparable = False
        lacks_cards, refusals = ~fitting, []
        if ruled_out := self._ruled_out_by_holds(pod, rows, kept):
            cause, closed = ruled_out
            fitting, lacks_cards = fitting & ~closed, lacks_cards & ~closed
            refusals.append((Refusal(cause), np.flatnonzero(closed)))
        if (explain_all or not fitting.any()) and len(refused := np.flatnonzero(lacks_cards)):
            groups = group_by_refusal(placer, request, rows[refused], pod.namespace, undecided[refused])
            refusals += [(refusal, refused[positions]) for refusal, positions in groups]
        placement = costs = None
        if fitting.any():
            kept_row = None
            if kept is not None and kept.position is not None and fitting[kept.position]:
                kept_row = int(rows[kept.position])
            row, costs = self._winner(placer, pod, rows[fitting], kept_row, comparable=comparable)
            if kept is not None and kept.intact and row == kept_row:
                booking = replace(kept.placement.booking, host=request.host, constraints=request.constraints)
                placement = kept.placement._replace(booking=booking)
            else:
                placement = placer.place_on(row, request, pod.namespace)
            if kept is not None and placement is not None and pod.namespace in placer.quotas.enforced:
                placement = _with_quota_use_of(kept.placement, placement)
        return Decision(fitting, placement, costs, refusals, kept.owner if kept else None)

    def _ruled_out_by_holds(
        self, pod: PendingPod, rows: Rows, kept: _KeptPlace | None
    ) -> tuple[Cause, Mask] | None:
        """Mark those of the rows that holds rule out. kube-scheduler has judged the pods that it can see.

        The place that is kept for the pod itself is never ruled out, so two holds cannot block each other.
        """
        if kept is not None and kept.intact and pod.pod_set and pod.request.pod_rules.depend_on_order:
            # Anywhere else it could draw the rest of its gang to a domain that has no room for them.
            cause, closed = Cause.HELD_ELSEWHERE, np.ones(len(rows), np.bool_)
        elif (clear := self.clear_of_holds(pod)) is not None:
            cause, closed = Cause.IN_THE_WAY_OF_A_HOLD, ~clear[rows]
        else:
            return None
        if kept is not None and kept.position is not None:
            closed[kept.position] = False
        return (cause, closed) if closed.any() else None

    def _placer_for(self, pod: PendingPod, kept: _KeptPlace | None, rows: Rows) -> Placer[LedgerView]:
        """Return a placer to which the pod's kept place, and any that it may backfill, look free."""
        if kept is not None and kept.intact and len(rows) == 1:
            return self._placer
        to_backfill = self.places_to_backfill(pod)
        if kept is None and not to_backfill:
            return self._placer
        placer = self._placer.simulate()
        if kept is not None:
            placer.ledger.release(kept.owner, kept.placement.booking.node)
        for owner in to_backfill:
            placer.ledger.release(owner, owner.node)
        return placer

    def _kept_place(self, pod: PendingPod, rows: Rows) -> _KeptPlace | None:
        """Choose what the pod takes over, on an offered node if possible."""
        by_node = self._pods.kept_for(pod.uid, pod.pod_set)
        if not by_node:
            return None
        positions = np.full(len(self._ledger.nodes) + 1, -1)  # The last is for nodes that are gone.
        positions[rows] = np.arange(len(rows))
        offered = (name for name in by_node if positions[self._ledger.rows.get(name, -1)] >= 0)
        name = next(offered, None)
        owner = next(iter(by_node[name or next(iter(by_node))]))
        placement = self._ledger.entries[owner].placement
        if name is None:
            return _KeptPlace(owner, placement, None, intact=False)
        position = int(positions[self._ledger.rows[name]])
        is_too_late = self._backfill.is_too_late(pod.uid, pod.time_limit)
        return _KeptPlace(owner, placement, position, not is_too_late and self._serves(owner, pod.request))

    def _serves(self, owner: Owner, request: PodRequest) -> bool:
        """Whether the pod can have the very cards of a booking, which may have been made for another pod."""
        entry = self._ledger.entries[owner]
        if (
            entry.request is None
            or entry.request.slices != request.slices
            or not self._ledger.is_sound(owner)
        ):
            return False
        cards = {
            card.uuid: card for card in self._ledger.node_at(self._ledger.rows[entry.booking.node]).cards
        }
        named = [wanted for wanted in request.slices if wanted.vendor not in dict(entry.booking.unnamed)]
        given = {(each.vendor, each.position): each.slices for each in entry.allocation}
        for wanted in named:
            slices = given.get((wanted.vendor, wanted.position), ())
            if len(slices) != wanted.count or not all(
                serves(cards[each.uuid], each, wanted) for each in slices
            ):
                return False
        return len(named) == len(given)

    def _winner(
        self,
        placer: Placer[LedgerView],
        pod: PendingPod,
        rows: Rows,
        kept_row: int | None,
        *,
        comparable: bool,
    ) -> tuple[int, Floats | None]:
        """Choose among rows that fit. Without `comparable`, the policy cannot score the kept place's row."""
        if len(rows) == 1:
            return int(rows[0]), None
        favoured = self._favoured(pod, rows)
        if kept_row is not None:
            # Staying put keeps the plan that the whole Workload was admitted on.
            stays = not pod.request.preferences.node_policy and kept_row in rows[favoured]
            if stays or not comparable:
                return kept_row, None
        costs = placer.costs(pod.request, rows)
        return placer.best(pod.request, rows[favoured], costs[favoured]), costs

    def _favoured(self, pod: PendingPod, rows: Rows) -> Mask:
        """Mark the nodes that kube-scheduler's NodeAffinity and TaintToleration scores put first."""
        eligibility = self._placer.eligibility
        points = 300.0 * ~eligibility.softly_tainted(pod.tolerations)[rows]
        if pod.preferred:
            weights = np.zeros(len(self._ledger.nodes), np.int32)
            for weight, term in heapq.nlargest(MAX_PREFERRED_TERMS, pod.preferred, key=itemgetter(0)):
                weights[eligibility.matching(term)] += weight
            points += 200 * weights[rows] / max(weights[rows].max(), 1)
        favoured: Mask = points == points.max()
        return favoured

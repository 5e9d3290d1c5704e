"""What filter and bind decide for one pod. Both book their result before they return."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from extender.devices.cards import Node
from extender.devices.fit import is_eligible
from extender.devices.requests import PodRequest, SliceRequest
from extender.placement.bookings import Placement
from extender.placement.columns import Floats, Mask, Rows
from extender.placement.holds import Hold, Holds, PodSetKey
from extender.placement.placer import Placer
from extender.placement.refusals import Refusal, Refusals
from extender.values.selectors import AffinityTerm, NodeRules, Toleration


@dataclass(frozen=True, slots=True)
class PendingPod:
    uid: str
    namespace: str
    request: PodRequest
    pod_set: PodSetKey | None = None
    # What kube-scheduler will add to our scores, so that we can hold the node that is going to win.
    preferred: tuple[tuple[int, AffinityTerm], ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class Decision(NamedTuple):
    fitting: Mask  # like the rows offered
    placement: Placement | None  # on the node expected to win
    costs: Floats | None  # like the rows that fit; None if the winner needed no comparison
    refusals: list[tuple[Refusal, Rows]]  # positions in the rows offered
    taken_over: str  # the owner of the hold that the placement replaces


class Decider:
    def __init__(self, placer: Placer, holds: Holds) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._holds = holds
        self.refusals = Refusals(placer)

    def fitting(self, pod: PendingPod, rows: Rows) -> Mask | None:
        """The first step of `filter`, to be passed to it. None if the pod has a hold to take over."""
        if any(self._holds.available_to(pod.uid, pod.pod_set)):
            return None
        return self._placer.fitting(pod.request, rows, pod.namespace)

    def filter(
        self,
        pod: PendingPod,
        rows: Rows,
        now: float,
        *,
        explain_all: bool = False,
        fitting: Mask | None = None,
    ) -> Decision:
        decision = self.consider(pod, rows, explain_all=explain_all, fitting=fitting)
        if self._holds.is_firm(pod.uid):
            return decision  # A Binding is under way or done, and a repeated call must not undo it.
        if decision.placement is None:
            self._holds.withdraw(pod.uid)
        else:
            self._holds.hold(
                Hold(pod.uid, pod.request, decision.placement), pod.pod_set, now, decision.taken_over
            )
        return decision

    def commit(self, pod: PendingPod, node: str) -> Placement | Refusal:
        if node not in self._ledger.rows:
            self._holds.withdraw(pod.uid)
            return Refusal("node unregistered: it is not known to vgpu-extender")
        decision = self.consider(pod, np.array([self._ledger.rows[node]]))
        if decision.placement is None:
            self._holds.withdraw(pod.uid)
            return decision.refusals[0][0]
        self._holds.commit(pod.uid, decision.placement.booking, pod.pod_set, decision.taken_over)
        return decision.placement

    def consider(
        self, pod: PendingPod, rows: Rows, *, explain_all: bool = False, fitting: Mask | None = None
    ) -> Decision:
        """Decide without booking. Refusals are explained if no node fits, or with `explain_all`."""
        placer, request = self._placer, pod.request
        hold, position = self._hold_among(pod, rows)
        intact = hold is not None and position is not None and self._serves(hold, request)
        with self._ledger.trial():
            if hold is not None:
                self._ledger.release(hold.owner)
            mask = placer.fitting(request, rows, pod.namespace) if fitting is None else fitting
            held_row = int(rows[position]) if position is not None and (intact or mask[position]) else None
            scored = rows[mask]
            if intact:
                mask[position] = True  # A claim may lie over the hold, and does not displace it.
            refused = np.flatnonzero(~mask) if explain_all or not mask.any() else rows[:0]
            groups = self.refusals.explain(request, rows[refused], pod.namespace) if len(refused) else ()
            refusals = [(refusal, refused[positions]) for refusal, positions in groups]
            placement = costs = None
            if mask.any():
                row, costs = self._winner(pod, rows[mask], held_row, comparable=len(scored) == mask.sum())
                keep = hold is not None and intact and row == held_row
                placement = hold.placement if hold and keep else placer.place_on(row, request, pod.namespace)
        if placement is not None and placement.booking.host != request.host:
            placement = placement._replace(booking=replace(placement.booking, host=request.host))
        return Decision(mask, placement, costs, refusals, hold.owner if hold else "")

    def has_room(self, pod: PendingPod, rows: Rows) -> bool:
        """Whether `consider` would find a node, for less work."""
        fitting = self.fitting(pod, rows)
        return self.consider(pod, rows).placement is not None if fitting is None else bool(fitting.any())

    def _hold_among(self, pod: PendingPod, rows: Rows) -> tuple[Hold | None, int | None]:
        """The hold to take over, on an offered node if there is one, and that node's position."""
        first = None
        passed = set()
        for hold in self._holds.available_to(pod.uid, pod.pod_set):
            first = first or hold
            row = self._ledger.rows.get(hold.placement.booking.node, -1)
            if row not in passed and len(positions := np.flatnonzero(rows == row)):
                return hold, int(positions[0])
            passed.add(row)
        return first, None

    def _serves(self, hold: Hold, request: PodRequest) -> bool:
        """Whether the pod can have the very cards of the hold, which may have been made for another pod."""
        if hold.request.slices != request.slices or not self._holds.is_sound(hold.owner):
            return False
        booking, allocation = hold.placement
        cards = {card.uuid: card for card in self._ledger.node_at(self._ledger.rows[booking.node]).cards}
        named = [wanted for wanted in request.slices if wanted.vendor not in dict(booking.unnamed)]
        given = {(each.vendor, each.position): each.slices for each in allocation}

        def served(wanted: SliceRequest) -> bool:
            slices = given.get((wanted.vendor, wanted.position), ())
            return len(slices) == wanted.count and all(
                is_eligible(cards[uuid], wanted)
                and size == [wanted.memory_on(cards[uuid].kind.memory_mib), wanted.cores]
                for uuid, *size in slices
            )

        return len(named) == len(given) and all(map(served, named))

    def _winner(
        self, pod: PendingPod, rows: Rows, held_row: int | None, *, comparable: bool
    ) -> tuple[int, Floats | None]:
        if len(rows) == 1:
            return int(rows[0]), None
        favoured = self._favoured(pod, rows)
        # Staying put keeps the plan that the whole Workload was admitted on.
        stays = (
            held_row is not None and not pod.request.preferences.node_policy and held_row in rows[favoured]
        )
        if held_row is not None and (stays or not comparable):
            return held_row, None
        costs = self._placer.costs(pod.request, rows)
        return self._placer.best(pod.request, rows[favoured], costs[favoured]), costs

    def _favoured(self, pod: PendingPod, rows: Rows) -> Mask:
        """The nodes that kube-scheduler's NodeAffinity and TaintToleration scores put first."""
        where = self._placer.eligibility.nodes_where
        rules = NodeRules(tolerations=pod.tolerations)
        points = 300.0 * where(("soft", rules), lambda node: not rules.untolerated(node.soft_taints))[rows]
        if pod.preferred:
            weights = np.zeros(len(rows))
            for weight, term in pod.preferred:
                weights += weight * where(term, partial(_matches, term))[rows]
            points += 200 * weights / max(weights.max(), 1)
        favoured: Mask = points == points.max()
        return favoured


def _matches(term: AffinityTerm, node: Node) -> bool:
    return term.matches(node.name, node.labels)

"""Which running pods may be moved now, and what moving each would cost."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from typing import NamedTuple

from extender.consolidation.limits import Limits
from extender.consolidation.pods import CardPod
from extender.consolidation.queued_pods import QueuedPods
from extender.devices.cards import Node
from extender.placement.ledger.entries import BookingState, Entry, Owner, PodOwner
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.worth import cards_worth
from extender.placement.placer import Placer
from extender.placement.search.gangs import rows_with_room
from extender.placement.search.moves.on_node import Candidate
from extender.placement.search.moves.search import RunningPods
from extender.placement.search.pod_sets import PodSet
from extender.values.steps import Steps

# Costs are in card-seconds. A pod that starts again from the beginning loses its cards' worth times its age.
_RESTART_SECONDS = 600  # what any move costs, for one card and again for the pod's own cards' worth
_OLDEST = 4 * 3600  # Older pods count as this old, so that a long enough wait moves any.
_SMALL_LOSS = 300  # It is accepted for any work that waits.
_LOSS_PER_WAIT = 0.5  # and this much more, for each card-second that the work has waited


class _Priced(NamedTuple):
    candidate: Candidate
    loss: float  # of the work that its pod has done


class Candidates:
    """Implements `RunningPods` for one round of searches, during which it keeps its answers.

    Those can be out of date. The search still finds each new place itself, and a commit checks them all.
    """

    def __init__(
        self,
        placer: Placer[Ledger],
        holds: Holds,
        pods: Mapping[str, CardPod],
        queued: QueuedPods,
        limits: Limits,
        now: float,
        moving_out: Collection[Owner] = (),
    ) -> None:
        """`moving_out` are the pods and holds that count as leaving already."""
        self._placer = placer
        self._holds = holds
        self._pods = pods
        self._queued = queued
        self._limits = limits
        self._now = now
        self._moving_out = moving_out
        self._most_loss = math.inf
        self._by_node: dict[str, tuple[Mapping[Owner, Entry], list[_Priced]]] = {}
        self._has_room: dict[Hashable, bool] = {}  # for each kind of pod

    def for_wait(self, card_seconds: float) -> RunningPods:
        """Return the candidates for work that has waited so long. A longer wait justifies a greater loss."""
        limited = copy(self)
        limited._most_loss = _SMALL_LOSS + _LOSS_PER_WAIT * card_seconds
        return limited

    def candidates_on(self, simulation: Simulation, node: str) -> Steps[Sequence[Candidate]]:
        entries = simulation.entries_on(node)
        if node not in self._by_node or self._by_node[node][0] is not entries:
            self._by_node[node] = entries, self._price(simulation.node_at(simulation.rows[node]), entries)
        yield 1 + len(entries) // 16
        candidates = []
        for candidate, loss in self._by_node[node][1]:
            if loss <= self._most_loss and (yield from self._fits_somewhere(candidate)):
                candidates.append(candidate)
        return candidates

    def leaving(self, simulation: Simulation, node: str) -> Sequence[Owner]:
        leaving = []
        for owner, entry in simulation.entries_on(node).items():
            # The room of a pod whose Workload goes on passes to its replacement.
            frees_room = entry.leaving_until > self._now and entry.pod_set not in self._holds.pod_sets
            if (isinstance(owner, PodOwner) and frees_room) or owner in self._moving_out:
                leaving.append(owner)
        return leaving

    def may_move(self, pod: CardPod, entry: Entry) -> bool:
        is_running = entry.state is BookingState.BOUND and not entry.leaving_until and not entry.disowned
        if not (pod.is_movable and is_running) or self._limits.is_resting(pod.uid):
            return False
        return pod.pod_set is None or self._queued.would_be_replaced(pod)

    def _price(self, node: Node, entries: Mapping[Owner, Entry]) -> list[_Priced]:
        priced = []
        for owner, entry in entries.items():
            pod = self._pods.get(owner.uid) if isinstance(owner, PodOwner) else None
            if pod is not None and self.may_move(pod, entry):
                worth = cards_worth(node, entry.booking)
                loss = 0 if pod.is_serving else worth * min(max(self._now - pod.since, 0), _OLDEST)
                cost = _RESTART_SECONDS * (1 + worth) + loss
                candidate = Candidate(PodOwner(pod.uid), entry.booking, pod.request, pod.rules, cost)
                priced.append(_Priced(candidate, loss))
        return priced

    def _fits_somewhere(self, pod: Candidate) -> Steps[bool]:
        """Whether any node has room for another such pod. In a full cluster that rules out most."""
        kind = pod.request, pod.rules
        if (has_room := self._has_room.get(kind)) is None:
            placer = self._placer
            pod_set = PodSet("", pod.request, 1, placer.eligibility.nodes(pod.rules))
            has_room = self._has_room[kind] = bool(len((yield from rows_with_room(placer, pod_set, ""))))
        return has_room

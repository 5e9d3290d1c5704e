"""Which running pods may be moved now, and what moving each would cost."""

from collections.abc import Collection, Hashable, Mapping, Sequence

from extender.consolidation.limits import Limits
from extender.consolidation.pods import CardPod
from extender.consolidation.queued_pods import QueuedPods
from extender.placement.ledger.entries import BookingState, Entry, Owner, PodOwner
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.worth import cards_worth
from extender.placement.placer import Placer
from extender.placement.search.gangs import rows_with_room
from extender.placement.search.moves.on_node import Candidate
from extender.placement.search.pod_sets import PodSet
from extender.values.steps import Steps

_COST_OF_ANY_MOVE = 1.0  # in cards, so that fewer moves are better than smaller ones
_COST_DOUBLES_AFTER = 20 * 60  # seconds of running, since a moved pod may have to start its work again
_OLDEST = 4 * 3600  # Beyond this age all pods count alike.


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
        evicted_next: Collection[str] = (),
    ) -> None:
        """`evicted_next` are the UIDs of pods that count as leaving already."""
        self._placer = placer
        self._holds = holds
        self._pods = pods
        self._queued = queued
        self._limits = limits
        self._now = now
        self._evicted_next = evicted_next
        self._by_node: dict[str, tuple[Mapping[Owner, Entry], list[Candidate]]] = {}
        self._has_room: dict[Hashable, bool] = {}  # for each kind of pod

    def candidates_on(self, simulation: Simulation, node: str) -> Steps[Sequence[Candidate]]:
        entries = simulation.entries_on(node)
        if node in self._by_node and self._by_node[node][0] is entries:
            return self._by_node[node][1]
        candidates = []
        for owner, entry in entries.items():
            pod = self._pods.get(owner.uid) if isinstance(owner, PodOwner) else None
            if pod is not None and self.may_move(pod, entry) and (yield from self._fits_somewhere(pod)):
                worth = cards_worth(simulation.node_at(simulation.rows[node]), entry.booking)
                age = min(max(self._now - pod.since, 0), _OLDEST)
                cost = (_COST_OF_ANY_MOVE + worth) * (1 + age / _COST_DOUBLES_AFTER)
                candidates.append(Candidate(PodOwner(pod.uid), entry.booking, pod.request, pod.rules, cost))
        yield 1 + len(entries) // 8
        self._by_node[node] = entries, candidates
        return candidates

    def leaving(self, simulation: Simulation, node: str) -> Sequence[PodOwner]:
        leaving = []
        for owner, entry in simulation.entries_on(node).items():
            if isinstance(owner, PodOwner):
                # The room of a pod whose Workload goes on passes to its replacement.
                frees_room = entry.leaving_until > self._now and entry.pod_set not in self._holds.pod_sets
                if frees_room or owner.uid in self._evicted_next:
                    leaving.append(owner)
        return leaving

    def may_move(self, pod: CardPod, entry: Entry) -> bool:
        is_running = entry.state is BookingState.BOUND and not entry.leaving_until and not entry.disowned
        if not (pod.is_movable and is_running) or self._limits.is_resting(pod.uid):
            return False
        return pod.pod_set is None or self._queued.would_be_replaced(pod)

    def _fits_somewhere(self, pod: CardPod) -> Steps[bool]:
        """Whether any node has room for another such pod. In a full cluster that rules out most."""
        kind = pod.request, pod.rules
        if kind not in self._has_room:
            placer = self._placer
            pod_set = PodSet("", pod.request, 1, placer.eligibility.nodes(pod.rules))
            self._has_room[kind] = bool(len((yield from rows_with_room(placer, pod_set, ""))))
        return self._has_room[kind]

"""Consolidation as a whole. The server, the replay and the tests all drive it alike:

    for work in run_to_end(consolidator.begin_round()):
        proposal = run_to_end(consolidator.propose(work))
        if proposal and consolidator.is_within_rate_limit(proposal):
            run_to_end(consolidator.commit(proposal))
    for plan, move in consolidator.due_evictions():
        ...  # Evict the pod, and call `note_refusal` if that fails.
    consolidator.end_finished_plans()

The driver also passes on every pod with cards (`set_pod`), and every Workload that the manager has been given
(`workload_seen`).
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from extender.consolidation.candidates import Candidates
from extender.consolidation.kept_room import KeptRoom, Proposal
from extender.consolidation.limits import History, Limits
from extender.consolidation.moves import Move, MoveState, NewPlaces
from extender.consolidation.pods import CardPod
from extender.consolidation.queued_pods import QueuedPods
from extender.consolidation.settings import ConsolidationSettings
from extender.consolidation.waiting import Waiting, WaitingWork, turn_of
from extender.placement.ledger.entries import Owner, PodOwner
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.pods import PodBookings
from extender.placement.placer import Placer
from extender.placement.search.moves.search import MoveSearch, PlannedMove
from extender.queueing.admission.judge import Judge
from extender.queueing.admission.snapshot import Snapshots
from extender.queueing.keys import GROUP
from extender.queueing.manager import QueueManager
from extender.queueing.model.real_pods import DryRunState
from extender.queueing.model.workloads import object_key
from extender.queueing.notices import DryRunNeeded
from extender.values.bus import Bus, SetAside
from extender.values.objects import Key
from extender.values.steps import Steps, WorkLimitError, in_batches, sort_in_steps, within_budget

SEARCHES_PER_ROUND = 16
WORK_PER_SEARCH = 40_000  # in the units of `values.steps`
MAX_MOVES_UNDER_WAY = 256
START_SECONDS = 120  # that room is kept for after the last pod in its way should have gone
_LONGEST_PAUSE = 60


@dataclass(eq=False)
class MovePlan:
    """The moves that make room for one pod or Workload."""

    work: WaitingWork
    moves: list[Move]
    deadline: float  # when to give up whatever is still kept


class Consolidator:
    """Finds moves, holds their places, and follows them to their end. It evicts nobody itself."""

    def __init__(
        self,
        settings: ConsolidationSettings,
        placer: Placer[Ledger],
        holds: Holds,
        bookings: PodBookings,
        manager: QueueManager,
        judge: Judge,
        bus: Bus,
        clock: Callable[[], float],
    ) -> None:
        self.settings = settings
        self.plans: list[MovePlan] = []
        self.pods: dict[str, CardPod] = {}  # by UID
        self.waiting_pods: dict[str, CardPod] = {}  # those of them that wait
        self.limits = limits = Limits(settings, clock)
        self._queued = queued = QueuedPods(manager, bus, clock)
        snapshots = Snapshots(placer, bookings.nominations, manager)
        self._waiting = Waiting(placer, holds, bookings, manager, judge, snapshots, queued, self.waiting_pods)
        self._room = KeptRoom(placer, bookings.nominations, manager, queued, self._waiting)
        self.new_places = NewPlaces(placer.ledger, bookings, manager, queued, limits)
        self._placer = placer
        self._holds = holds
        self._bookings = bookings
        self._manager = manager
        self._bus = bus
        self._clock = clock
        self._candidates = self._new_candidates()
        self._searched_at: dict[str, float] = {}  # by the UID of work that waits

    # What the API server shows.

    def set_pod(self, uid: str, pod: CardPod | None) -> None:
        """Record a pod, once the ledger has taken it in. None: it has ended, or has begun to terminate."""
        is_new = self.pods.pop(uid, None) is None
        self.waiting_pods.pop(uid, None)
        if pod is None:
            return
        self.pods[uid] = pod
        if pod.is_waiting:
            self.waiting_pods[uid] = pod
        if pod.is_waiting or (is_new and self._bookings.entry(uid) is not None):
            self.new_places.offer_to_pod(uid, pod.controller, pod.request)

    def workload_seen(self, key: Key) -> None:
        entry = self._manager.entries.get(key)
        if entry is not None and (pod := self.pods.get(entry.workload.job_uid)) is not None:
            self.new_places.offer_to_workload(key, pod.controller)

    # Finding moves.

    def begin_round(self, most: int = SEARCHES_PER_ROUND) -> Steps[list[WaitingWork]]:
        """List the work to search for, in its order. If too much waits, it takes turns."""
        now = self._clock()
        self._candidates = self._new_candidates()
        waiting = yield from self._waiting.since(now - self.settings.wait_seconds, self.limits)
        searched_at = {work.uid: self._searched_at.get(work.uid, -math.inf) for work in waiting}
        due = [work for work in waiting if now - searched_at[work.uid] >= _pause_after(now - work.since)]
        due = yield from sort_in_steps(due, key=lambda work: (searched_at[work.uid], turn_of(work)))
        self._searched_at = searched_at | {work.uid: now for work in due[:most]}
        return sorted(due[:most], key=turn_of)

    def propose(self, work: WaitingWork) -> Steps[Proposal | None]:
        """Find the least moves that let work start. None: no moves would, or it needs none."""
        proposal = yield from self._search(work, self._candidates, self.settings.moves_per_minute)
        if proposal is None or not proposal.found.moves:
            return None
        workload = proposal.judged.workload
        if workload is not None and workload.dry_run is not DryRunState.ENDED:
            self._bus.publish(DryRunNeeded(object_key(workload.key)))
            return None
        return proposal

    def is_within_rate_limit(self, proposal: Proposal) -> bool:
        under_way = sum(len(plan.moves) for plan in self.plans)
        return len(proposal.found.moves) <= min(self.limits.moves_left(), MAX_MOVES_UNDER_WAY - under_way)

    def protect(self, uid: str, seconds: float) -> None:
        """Leave a pod out of the searches for a while, because its disruption budget forbids an eviction."""
        self.limits.rest(uid, seconds)
        self._candidates = self._new_candidates()

    def commit(self, proposal: Proposal) -> Steps[MovePlan | None]:
        """Hold the new places and keep the room. None: the cluster has changed, and nothing is held."""
        plan, is_whole = MovePlan(proposal.work, [], self._deadline(proposal)), False
        try:
            for planned in proposal.found.moves:
                if (move := self._hold(planned)) is None:
                    return None
                plan.moves.append(move)
                yield 2
            is_whole = yield from self._room.keep(proposal)
        finally:
            for move in () if is_whole else plan.moves:
                self.new_places.release(move)
        if not is_whole:
            return None
        self.plans.append(plan)
        self.limits.rest(plan.work.uid)
        for move in plan.moves:
            self.limits.count_move()
            self.limits.rest(move.uid)
        return plan

    # Following them.

    def due_evictions(self) -> Iterator[tuple[MovePlan, Move]]:
        """Yield the pods to evict, each only if its move is still of use when its turn comes.

        The pod counts as evicted from then on, since its replacement can come sooner than the API's answer.
        """
        for plan in list(self.plans):
            for move in list(plan.moves):
                if move in plan.moves and move.state is MoveState.HELD:
                    self._review(plan)
                    if move in plan.moves:
                        self.new_places.expect_replacement(move)
                        yield plan, move

    def note_refusal(self, plan: MovePlan, move: Move) -> None:
        """Give a plan up, because one of its pods could not be evicted."""
        self._drop(plan, move)
        self._room.release(plan.work)
        self._review(plan)

    def end_finished_plans(self) -> None:
        """Forget the plans for which nothing is kept any more, and give up those that are overdue."""
        for plan in list(self.plans):
            self._review(plan)
            is_kept = self._room.is_kept(plan.work)
            if self._clock() < plan.deadline and (is_kept or any(map(self.new_places.is_held, plan.moves))):
                continue
            if is_kept:
                self.limits.count_failure(plan.work.uid)
            self._end(plan)

    def is_making_room_for(self, uid: str) -> bool:
        return any(plan.work.uid == uid for plan in self.plans)

    # Changes of leader.

    def take_over(self, plans: Sequence[MovePlan], history: History, *, admitting: bool) -> Steps[None]:
        """Go on with an earlier leader's plans. It must end before any pod or Workload is given cards."""
        self._queued.is_admitting = admitting
        self.limits.history = history
        self.plans = [plan for plan in plans if plan.deadline > self._clock()]
        for plan in self.plans:
            moves, plan.moves = plan.moves, []
            for move in moves:
                if self._hold_again(move):
                    plan.moves.append(move)
                yield 2
        for plan in self.plans:
            candidates = self._new_candidates(self._moving_out(plan))
            proposal = yield from self._search(plan.work, candidates, most_moves=0)
            if proposal is not None:
                yield from self._room.keep(proposal)
        if self.new_places.awaits_replacement():
            yield from self._offer_to_all()

    def step_down(self) -> Steps[None]:
        for plan in list(self.plans):
            self._end(plan)
            yield len(plan.moves)

    def _moving_out(self, plan: MovePlan) -> set[Owner]:
        """Return what a plan's moves will take off their old nodes.

        Besides each pod, that is the hold which a takeover has restored for the replacement of an evicted
        one. The replacement will take the new place instead.
        """
        owners: set[Owner] = {PodOwner(move.uid) for move in plan.moves}
        for move in plan.moves:
            if move.state is not MoveState.HELD and move.pod_set is not None:
                holds = self._holds.by_node(move.pod_set).get(move.old_node, ())
                if hold := next((each for each in holds if each not in owners), None):
                    owners.add(hold)
        return owners

    def _new_candidates(self, moving_out: Collection[Owner] = ()) -> Candidates:
        return Candidates(
            self._placer, self._holds, self.pods, self._queued, self.limits, self._clock(), moving_out
        )

    def _search(self, work: WaitingWork, candidates: Candidates, most_moves: int) -> Steps[Proposal | None]:
        """Try each way in which work could start. If that takes too long or fails, the work rests."""

        def try_each_way() -> Steps[Proposal | None]:
            judged = yield from self._waiting.ways(work)
            if judged is None:
                return None
            for pod_sets, admission in judged.ways:
                cards = sum(each.pods * wanted.count for each in pod_sets for wanted in each.request.slices)
                running = candidates.for_wait(cards * (self._clock() - work.since))
                search = MoveSearch(judged.placer, work.key.namespace, running, most_moves)
                if found := (yield from search.run(pod_sets)):
                    return Proposal(work, judged, admission, found)
            return None

        try:
            return (yield from within_budget(try_each_way(), WORK_PER_SEARCH))
        except WorkLimitError:
            pass
        except Exception as error:
            api_version, kind = (f"{GROUP}/v1beta2", "Workload") if work.is_workload else ("v1", "Pod")
            self._bus.publish(SetAside(api_version, kind, object_key(work.key), work.uid, error))
        self.limits.rest(work.uid)
        return None

    def _deadline(self, proposal: Proposal) -> float:
        now, found = self._clock(), proposal.found
        moving = filter(None, (self.pods.get(move.pod.owner.uid) for move in found.moves))
        leaving = filter(None, (self._placer.ledger.entries.get(owner) for owner in found.gone))
        ends = [*(now + pod.grace_seconds for pod in moving), *(entry.leaving_until for entry in leaving)]
        return max(ends, default=now) + START_SECONDS

    def _hold(self, planned: PlannedMove) -> Move | None:
        uid, place = planned.pod.owner.uid, planned.placement.booking
        pod, entry = self.pods.get(uid), self._bookings.entry(uid)
        if pod is None or entry is None or not self._candidates.may_move(pod, entry):
            return None
        row = self._placer.ledger.rows.get(place.node)
        if row is None or not self._placer.eligibility.nodes(pod.rules)[row]:
            return None
        admission = self._queued.own_admission(pod)
        move = Move(
            pod.key,
            pod.uid,
            pod.controller,
            planned.pod.booking.node,
            place,
            admission,
            pod.pod_set,
            self._clock(),
        )
        return move if self.new_places.hold(move) else None

    def _hold_again(self, move: Move) -> bool:
        """Hold the place of a stored move, which may have got further than was stored."""
        pod = self.pods.get(move.uid)
        if pod is not None and pod.pod_set is not None and not self._queued.would_be_replaced(pod):
            return False
        move.state = MoveState.EVICTED if pod is None else MoveState.HELD
        if pod is None and self.new_places.find_replacement(move, self.pods):
            return True
        return self.new_places.hold(move)

    def _offer_to_all(self) -> Steps[None]:
        for pods in in_batches(list(self.waiting_pods.values())):
            for pod in pods:
                self.new_places.offer_to_pod(pod.uid, pod.controller, pod.request)
            yield 1
        for keys in in_batches(list(self._manager.entries)):
            for key in keys:
                self.workload_seen(key)
            yield 1

    def _review(self, plan: MovePlan) -> None:
        """Drop the moves that have not begun, if they are no longer needed or cannot all be made."""
        for move in [move for move in plan.moves if move.state is MoveState.HELD]:
            if move.uid not in self.pods:  # It has gone by itself.
                self._drop(plan, move)
            elif not (self.pods[move.uid].is_movable and self.new_places.is_held(move)):
                self._room.release(plan.work)
        if not self._room.is_kept(plan.work):
            for move in [move for move in plan.moves if move.state is MoveState.HELD]:
                self._drop(plan, move)

    def _drop(self, plan: MovePlan, move: Move) -> None:
        self.new_places.release(move)
        plan.moves.remove(move)

    def _end(self, plan: MovePlan) -> None:
        self.plans.remove(plan)
        self._room.release(plan.work)
        for move in plan.moves:
            self.new_places.release(move)


def _pause_after(waited: float) -> float:
    """Return the seconds between searches for work that has waited so long. Most of those find nothing."""
    return min(waited / 4, _LONGEST_PAUSE)

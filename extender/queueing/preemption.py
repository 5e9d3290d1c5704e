"""Whom a Workload may evict, by Kueue's rules. `placement.victims` then chooses among them."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

from extender.placement.gangs import Plan, PodSet, Shortfall, place_gang
from extender.placement.placer import Placer
from extender.placement.victims import Victim, choose_victims
from extender.queueing.model.queues import ClusterQueue, Usage
from extender.queueing.model.workloads import Workload
from extender.queueing.quota import Pair, QuotaNode, supposing
from extender.queueing.reservations import Reservation
from extender.queueing.state import Evicted, Queues
from extender.values.objects import Key

_CAUSES = {
    "InClusterQueue": "prioritization in the ClusterQueue",
    "InCohortReclamation": "reclamation within the cohort",
    "InCohortReclaimWhileBorrowing": "reclamation within the cohort while borrowing",
}
_HOST_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


class Outcome(NamedTuple):
    evictions: list[tuple[Reservation, Evicted]]
    awaited: int  # Workloads and pods that must be gone first, those leaving already included
    plan: Plan
    borrowing: int  # once they are gone
    victims: tuple[str, ...] = ()  # their UIDs, for `explain`


def borrowing_of(node: QuotaNode, usage: Usage) -> int:
    """Heights in the tree, added up over the flavors, so that a flavor that need not borrow always counts."""
    heights: dict[str, int] = {}
    for pair, amount in usage.items():
        heights[pair[0]] = max(heights.get(pair[0], 0), node.borrowing_height(pair, amount))
    return sum(heights.values())


def _keys(reservations: Iterable[Reservation]) -> set[Key]:
    return {reservation.workload.key for reservation in reservations}


class Preemptions:
    """For one Workload on one choice of flavors."""

    def __init__(
        self,
        queues: Queues,
        placer: Placer,
        workload: Workload,
        queue: ClusterQueue,
        usage: Usage,
        pod_sets: Sequence[PodSet],
        leaving_pods: Iterable[str],
    ) -> None:
        self._queues = queues
        self._placer = placer
        self._workload = workload
        self._queue = queue
        self._usage = usage
        self._pod_sets = pod_sets
        self._tree = queues.reservations.tree
        self._node = self._tree[queue.name]
        self._path = self._node.path()
        self._height = max((self._node.borrowing_height(*each) for each in usage.items()), default=0)
        self._leaving_pods = [Victim(uid, (uid,), leaving=True) for uid in leaving_pods] if pod_sets else []
        self._reservations: dict[Victim, Reservation] = {}
        self._reclaimed: set[Key] = set()  # those that may go only if the Workload then borrows nothing
        self._passing: list[Reservation] = []  # leaving, or only claiming
        self._waiting_only = False
        asked = [pair for pair, amount in usage.items() if amount]
        short = [pair for pair in asked if usage[pair] > self._node.available(pair)]
        # When only cards are short, another queue is in the way if it borrows them.
        self._contested = short or [pair for pair in asked if pair[1] not in _HOST_RESOURCES] or asked

    def search(self) -> Outcome | None:
        reservations, queue = self._queues.reservations, self._queue
        self._passing = [
            r
            for r in reservations.passing()
            if (node := self._tree.get(r.cluster_queue)) and node.root is self._node.root
        ]
        leaving = [r for r in self._passing if r.evicted]
        own = [r for r in self._staying_in(queue.name) if self._outranks(r)]
        under_nominal = all(
            self._node.used.get(pair, 0) < self._node.total.get(pair, 0) for pair in self._contested
        )
        foreign: list[Reservation] = []
        while_borrowing: list[Reservation] = []
        # Queue by queue, since most have nothing to give and a cohort can have thousands of Workloads.
        for name in reservations.family(queue.name) if queue.reclaim_within_cohort != "Never" else ():
            if name != queue.name and self._borrows(name, self._contested):
                advantage = self._has_advantage(name)
                if advantage or under_nominal or queue.borrow_within_cohort:
                    foreign += (found := [r for r in self._staying_in(name) if self._may_reclaim(r)])
                    while_borrowing += (r for r in found if advantage or self._may_evict_to_borrow(r))
        attempts = [(True, while_borrowing)]
        if len(while_borrowing) < len(foreign):
            attempts.insert(len(attempts) if while_borrowing else 0, (False, foreign))
        for may_borrow, others in attempts:
            self._reclaimed = set() if may_borrow else _keys(foreign) - _keys(while_borrowing)
            if (leaving or own or others or self._leaving_pods) and (
                outcome := self._choose([*leaving, *others, *own])
            ):
                return outcome
        return None

    def is_needless(self) -> bool:
        """Whether the Workload fits as things are, if only by borrowing."""
        namespace = self._workload.key.namespace
        return self.fits(()) and not isinstance(
            place_gang(self._placer, self._pod_sets, namespace), Shortfall
        )

    def search_without_evicting(self) -> Outcome | None:
        """Where the Workload could go if whatever is in its way ended by itself."""
        self._waiting_only = True
        running = [r for r in self._queues.reservations if not r.claim]
        ledger, holds = self._placer.ledger, self._queues.holds
        unqueued = (
            [o for o in ledger.bookings if holds.is_firm(o) and not holds.is_needed(o)]
            if self._pod_sets
            else []
        )
        return self._choose(running, [Victim(owner, (owner,)) for owner in unqueued])

    def allows(self, victims: Sequence[Victim]) -> bool:
        """Another queue gives up Workloads only for as long as it is over its own quota."""
        if self._waiting_only:
            return True
        staying = [r for r in self._reserving(victims) if not r.evicted]
        claims, running = [r for r in staying if r.claim], [r for r in staying if not r.claim]
        # Nobody's work is stopped for quota that their queue has only claimed, or is giving back.
        return self._borrowed_in_turn(claims, [r for r in self._passing if r.evicted]) and (
            self._borrowed_in_turn(running, self._passing)
        )

    def _borrowed_in_turn(self, victims: Sequence[Reservation], uncounted: Sequence[Reservation]) -> bool:
        if all(victim.cluster_queue == self._queue.name for victim in victims):
            return True
        with self._without(uncounted), ExitStack() as stack:
            for victim in victims:
                if victim.cluster_queue != self._queue.name and not self._is_borrowed(victim):
                    return False
                stack.enter_context(self._without([victim]))
        return True

    def fits(self, victims: Sequence[Victim]) -> bool:
        with self._without(reservations := self._reserving(victims)):
            return self._node.fits(self._usage) and (
                self._reclaimed.isdisjoint(_keys(reservations)) or not borrowing_of(self._node, self._usage)
            )

    def _choose(self, reservations: Sequence[Reservation], pods: Sequence[Victim] = ()) -> Outcome | None:
        self._reservations = {}
        lacking = [
            pair
            for pair, amount in self._usage.items()
            if amount > self._node.available(pair)
            or (self._reclaimed and self._node.borrowing_height(pair, amount))
        ]
        for reservation in sorted(reservations, key=lambda r: (self._tier(r), -r.since, -r.workload.arrival)):
            owners = self._queues.owners_of(reservation.workload) if self._pod_sets else ()
            helps = any(map(reservation.usage.get, lacking))
            victim = Victim(
                reservation.workload.uid, owners, self._tier(reservation), reservation.evicted, helps
            )
            self._reservations[victim] = reservation
        candidates = [*self._leaving_pods, *pods, *self._reservations]
        found = choose_victims(self._placer, self._pod_sets, self._workload.key.namespace, candidates, self)
        if found is None or not found.victims:
            return None
        victims = self._reserving(found.victims)
        with self._without(victims):
            borrowing = borrowing_of(self._node, self._usage)
        evictions = [(r, self._eviction(r)) for r in victims if not r.evicted and not self._waiting_only]
        names = tuple(victim.name for victim in found.victims)
        return Outcome(evictions, len(names), found.plan, borrowing, names)

    def _staying_in(self, name: str) -> list[Reservation]:
        return [r for r in self._queues.reservations.of_queue(name) if not r.evicted]

    def _reserving(self, victims: Sequence[Victim]) -> list[Reservation]:
        return [self._reservations[victim] for victim in victims if victim in self._reservations]

    def _without(self, reservations: Sequence[Reservation]) -> AbstractContextManager[None]:
        return supposing(
            ((self._tree[r.cluster_queue], r.usage) for r in reservations if r.cluster_queue in self._tree),
            -1,
        )

    def _tier(self, reservation: Reservation) -> tuple[int, ...]:
        if self._waiting_only:
            return ()
        # Dropping a claim stops nobody's work.
        return (
            not reservation.claim,
            reservation.cluster_queue == self._queue.name,
            reservation.workload.priority,
        )

    def _outranks(self, reservation: Reservation) -> bool:
        policy, other = self._queue.within_cluster_queue, reservation.workload
        if policy == "LowerOrNewerEqualPriority":
            return self._workload.order < other.order
        return policy == "LowerPriority" and other.priority < self._workload.priority

    def _may_reclaim(self, reservation: Reservation) -> bool:
        policy = self._queue.reclaim_within_cohort
        allowed = policy == "Any" or (
            policy == "LowerPriority" and reservation.workload.priority < self._workload.priority
        )
        return allowed and self._is_borrowed(reservation)

    def _may_evict_to_borrow(self, reservation: Reservation) -> bool:
        priority, threshold = reservation.workload.priority, self._queue.max_priority_threshold
        lower = priority < self._workload.priority and (threshold is None or priority <= threshold)
        return self._queue.borrow_within_cohort and lower

    def _is_borrowed(self, reservation: Reservation) -> bool:
        held = [pair for pair in self._contested if reservation.usage.get(pair)]
        return self._borrows(reservation.cluster_queue, held)

    def _borrows(self, name: str, pairs: Sequence[Pair]) -> bool:
        """Whether that queue, and each cohort below the one we share, is over its quota in one of these."""
        node: QuotaNode | None = self._tree[name]
        while node is not None and node not in self._path:
            if not any(map(node.is_borrowing, pairs)):
                return False
            node = node.parent
        return True

    def _has_advantage(self, name: str) -> bool:
        """Whether the Workload fits within the quota of a part of the tree that the queue is outside."""
        return self._path[self._height] not in self._tree[name].path()

    def _eviction(self, victim: Reservation) -> Evicted:
        if victim.cluster_queue == self._queue.name:
            cause = "InClusterQueue"
        elif victim.workload.key not in self._reclaimed and not self._has_advantage(victim.cluster_queue):
            cause = "InCohortReclaimWhileBorrowing"
        else:
            cause = "InCohortReclamation"
        paths = [
            "".join(f"/{node.name}" for node in reversed(self._tree[name].path()))
            for name in (self._queue.name, victim.cluster_queue)
        ]
        return Evicted(
            cause,
            f"Preempted to accommodate a workload "
            f"(UID: {self._workload.uid}, JobUID: {self._workload.job_uid}) "
            f"due to {_CAUSES[cause]}; preemptor path: {paths[0]}; preemptee path: {paths[1]}",
        )

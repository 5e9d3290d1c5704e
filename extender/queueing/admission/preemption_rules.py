"""Kueue's rules for whom a Workload may evict, and the quota side of a search for victims."""

from collections.abc import Collection, Mapping, Sequence

from extender.placement.search.victims.evictions import Victim
from extender.queueing.admission.outcomes import Eviction, PreemptionCause, Target
from extender.queueing.model.queues import ClusterQueue, FlavorResource, Usage
from extender.queueing.model.workloads import Workload, object_key
from extender.queueing.quota.reservations import Reservation, give_back
from extender.queueing.quota.tree import QuotaTree
from extender.values.objects import Key
from extender.values.steps import Steps

_HOST_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


def borrows(quota: QuotaTree, own: str, other: str, pairs: Sequence[FlavorResource]) -> bool:
    """Whether another queue, and each cohort below the one we share, is over its quota in one of these."""
    below_shared = [node for node in quota.queues[other].path if node not in quota.queues[own].path]
    return all(any(quota.is_borrowing(node, pair) for pair in pairs) for node in below_shared)


def policy_allows(queue: ClusterQueue, workload: Workload, victim: Reservation) -> bool:
    """Whether `withinClusterQueue` or `reclaimWithinCohort` lets a Workload evict another, quota aside."""
    if victim.workload.key == object_key(workload.key):  # A top-up never evicts the Workload that it is for.
        return False
    is_own = victim.cluster_queue == queue.name
    match queue.within_cluster_queue if is_own else queue.reclaim_within_cohort:
        case "Any":
            return True
        case "LowerPriority":
            return victim.workload.priority < workload.priority
        case "LowerOrNewerEqualPriority":
            return workload.order < victim.workload.order
        case _:
            return False


class PreemptionPolicy:
    """A ClusterQueue's `preemption`, applied to one Workload that needs this usage."""

    def __init__(self, quota: QuotaTree, queue: ClusterQueue, workload: Workload, usage: Usage) -> None:
        self.quota = quota
        self.queue = queue
        self.usage = usage
        self._workload = workload
        self._path = quota.queues[queue.name].path
        self._height = max((quota.borrowing_height(queue.name, *each) for each in usage.items()), default=0)
        asked = [pair for pair, amount in usage.items() if amount]
        # A recovery asks for no quota, and is judged by what its queue uses already.
        if workload.is_recovery:
            asked = [pair for pair in usage if quota.used(self._path[0], pair)]
            self._height = max((self._height_of_use(pair) for pair in asked), default=0)
        short = [pair for pair in asked if usage[pair] > max(0, quota.available(queue.name, pair))]
        # When only cards are short, another queue is in the way if it borrows them.
        self.contested = short or [pair for pair in asked if pair[1] not in _HOST_RESOURCES] or asked

    def may_reclaim_from(self, name: str) -> bool:
        """Whether another ClusterQueue could have any victims for it."""
        if name == self.queue.name or not borrows(self.quota, self.queue.name, name, self.contested):
            return False
        own = self._path[0]
        under_nominal = all(self.quota.used(own, pair) < own.total.get(pair, 0) for pair in self.contested)
        return under_nominal or self.queue.borrow_within_cohort or self._has_advantage_over(name)

    def may_reclaim(self, reservation: Reservation) -> bool:
        """Whether `reclaimWithinCohort` lets it evict this Workload of another queue."""
        allowed = policy_allows(self.queue, self._workload, reservation)
        if self._workload.is_recovery and self._height:  # No eviction can end its own queue's borrowing.
            allowed = allowed and self.may_evict_while_borrowing(reservation)
        return allowed and self.is_borrowed(self.quota, reservation)

    def may_evict_while_borrowing(self, reservation: Reservation) -> bool:
        """Whether it may evict this Workload of another queue even if it then borrows itself."""
        priority, threshold = reservation.workload.priority, self.queue.max_priority_threshold
        is_lower = priority < self._workload.priority and (threshold is None or priority <= threshold)
        return (self.queue.borrow_within_cohort and is_lower) or self._has_advantage_over(
            reservation.cluster_queue
        )

    def is_borrowed(self, quota: QuotaTree, reservation: Reservation) -> bool:
        """Whether the reservation's queue borrows some of what both Workloads need."""
        return borrows(quota, self.queue.name, reservation.cluster_queue, self._contested_with(reservation))

    def target(self, victim: Reservation, *, reclaimed: bool) -> Target:
        if victim.cluster_queue == self.queue.name:
            cause = PreemptionCause.IN_CLUSTER_QUEUE
        elif reclaimed or self._has_advantage_over(victim.cluster_queue):
            cause = PreemptionCause.IN_COHORT_RECLAMATION
        else:
            cause = PreemptionCause.IN_COHORT_RECLAIM_WHILE_BORROWING
        return Target(victim, self.eviction(victim, cause), reclaimed, self._contested_with(victim))

    def eviction(self, victim: Reservation, cause: PreemptionCause) -> Eviction:
        own, other = (
            tuple(node.name for node in reversed(self.quota.queues[name].path))
            for name in (self.queue.name, victim.cluster_queue)
        )
        return Eviction(cause, self._workload, own, other)

    def _height_of_use(self, pair: FlavorResource) -> int:
        """Count how far up the tree the quota that the queue uses comes from."""
        within = (height for height, node in enumerate(self._path) if not self.quota.is_borrowing(node, pair))
        return next(within, len(self._path) - 1)

    def _contested_with(self, reservation: Reservation) -> list[FlavorResource]:
        return [pair for pair in self.contested if reservation.usage.get(pair)]

    def _has_advantage_over(self, name: str) -> bool:
        """Whether the Workload fits within the quota of a part of the tree that the queue is outside."""
        return self._path[self._height] not in self.quota.queues[name].path


class PreemptionQuota:
    """Follows the quota as victims are evicted and spared. It is the `QuotaRules` of a Workload's search.

    Another queue gives up Workloads only for as long as it is over its own quota. Nobody's work is stopped
    for quota that their queue is giving back or is only nominated for, so that is judged on trees without
    those.
    """

    def __init__(
        self, policy: PreemptionPolicy, reservations: Mapping[Victim, Reservation], reclaimed: Collection[Key]
    ) -> None:
        """`reclaimed` are the Workloads that may go only if the preemptor then borrows nothing."""
        self._policy = policy
        self._reservations = reservations
        self._reclaimed = reclaimed
        self._without_evicted = policy.quota.copy()
        self._only_running = policy.quota.copy()
        self.reset()

    def discount(self, nominated_or_evicted: Sequence[Reservation]) -> Steps[None]:
        """Name the reservations that do not make their queues borrowers. Call it once, before the search."""
        yield from give_back(self._without_evicted, (each for each in nominated_or_evicted if each.evicted))
        yield from give_back(self._only_running, nominated_or_evicted)
        self.reset()

    def reset(self) -> None:
        self._quota = self._policy.quota.copy()
        self._for_nominees = self._without_evicted.copy()
        self._for_running = self._only_running.copy()
        self._reclaimed_count = 0

    def allows(self, victims: Sequence[Victim]) -> bool:
        foreign = [r for r in map(self._reservations.get, victims) if r is not None and self._is_foreign(r)]
        if not foreign:
            return True
        for_nominees, for_running = self._for_nominees.copy(), self._for_running.copy()
        for reservation in foreign:
            quota = for_nominees if reservation.nominated else for_running
            if not self._policy.is_borrowed(quota, reservation):
                return False
            quota.add(reservation.cluster_queue, reservation.usage, -1)
        return True

    def evict(self, victim: Victim) -> None:
        self._count(victim, -1)

    def spare(self, victim: Victim) -> None:
        self._count(victim, 1)

    def fits(self) -> bool:
        name, usage = self._policy.queue.name, self._policy.usage
        return self._quota.fits(name, usage) and not (self._reclaimed_count and self.borrowing())

    def borrowing(self) -> int:
        return self._quota.borrowing(self._policy.queue.name, self._policy.usage)

    def _is_foreign(self, reservation: Reservation) -> bool:
        return reservation.cluster_queue != self._policy.queue.name and not reservation.evicted

    def _count(self, victim: Victim, sign: int) -> None:
        reservation = self._reservations.get(victim)
        if reservation is None:
            return
        self._quota.add(reservation.cluster_queue, reservation.usage, sign)
        if self._is_foreign(reservation):
            quota = self._for_nominees if reservation.nominated else self._for_running
            quota.add(reservation.cluster_queue, reservation.usage, sign)
        if reservation.workload.key in self._reclaimed:
            self._reclaimed_count -= sign


class CollectingQuota(PreemptionQuota):
    """The rules for a Workload that evicts nobody, and so may wait for anyone."""

    def allows(self, victims: Sequence[Victim]) -> bool:
        return True

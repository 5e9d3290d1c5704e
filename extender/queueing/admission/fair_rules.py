"""Fair sharing's rules for whom a Workload may evict from other queues.

Two queues are compared where their paths from the root part: the *sides* are the two children of the lowest
cohort that they share, and may be cohorts themselves.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import Self

from extender.placement.search.victims.evictions import Victim
from extender.queueing.admission.preemption_rules import borrows
from extender.queueing.model.queues import FlavorResource, Usage
from extender.queueing.quota.reservations import Reservation, Reservations
from extender.queueing.quota.shares import Share, share_of
from extender.queueing.quota.tree import QuotaNode, QuotaTree
from extender.queueing.settings import PreemptionStrategy
from extender.values.objects import Key
from extender.values.steps import Steps, sort_in_steps


class FairShares:
    """The shares in a preemptor's cohort, followed as victims go.

    What is evicted already counts for nobody. A nomination counts against the preemptor's side, and against
    another side only when a nomination is to be taken: nobody's work is stopped for quota that is not in use.
    """

    def __init__(self, quota: QuotaTree, queue: str, contested: Sequence[FlavorResource]) -> None:
        """Start from a tree that is this object's own. `read_shares` makes one from the live quota."""
        self.queue = queue
        self.contested = contested
        self.is_within_nominal = False  # with the preemptor, in all that is contested
        self.promised = quota  # with the preemptor and all nominations
        self.running = quota.copy()
        self._path = quota.queues[queue].path
        self._before_victims: QuotaTree | None = None

    def copy(self) -> Self:
        shares = copy(self)
        shares.promised, shares.running = self.promised.copy(), self.running.copy()
        return shares

    def without_credit(self) -> Self:
        """Return a copy in which victims on the preemptor's own side do not lower its share."""
        shares = self.copy()
        shares._before_victims = self.promised.copy()
        return shares

    def count(self, victim: Reservation, sign: int) -> None:
        """Take a victim out with a `sign` of -1, or put it back with 1."""
        self.promised.add(victim.cluster_queue, victim.usage, sign)
        if not victim.nominated:
            self.running.add(victim.cluster_queue, victim.usage, sign)

    def sides(self, other: str) -> tuple[QuotaNode, QuotaNode]:
        """Return the preemptor's side and that of another ClusterQueue in its cohort."""
        pairs = zip(reversed(self._path), reversed(self.promised.queues[other].path), strict=False)
        return next((ours, theirs) for ours, theirs in pairs if ours is not theirs)

    def others_nearest_first(self) -> Steps[list[str]]:
        """List the cohort's other ClusterQueues. Before each come those on the preemptor's side of it."""
        others = (name for name in self.promised.cohort_members(self.queue) if name != self.queue)
        return (yield from sort_in_steps(others, key=lambda name: -len(self.sides(name)[0].path)))

    def may_take_from(self, other: str, at_best: QuotaTree) -> bool:
        """Whether another ClusterQueue could have any victim, by the more lenient strategy.

        `at_best` is the tree without any of the candidates on the preemptor's own side.
        """
        if not borrows(self.promised, self.queue, other, self.contested):
            return False
        ours, theirs = self.sides(other)
        return self.is_within_nominal or share_of(at_best, ours) < share_of(self.promised, theirs)

    def allows(self, victim: Reservation, strategy: PreemptionStrategy) -> bool:
        """Whether this Workload may be evicted next."""
        if victim.cluster_queue == self.queue:
            return True
        return self._is_borrowed(victim) and (self.is_within_nominal or self._passes(victim, strategy))

    def allows_together(self, victims: Iterable[Reservation], strategy: PreemptionStrategy) -> Steps[bool]:
        """Whether exactly these may be evicted. The order in which they were chosen does not matter.

        Each queue must have one victim that was still borrowed when all the rest were gone, and each side
        one that passes the strategy then. Shares only fall as victims go, so the earlier ones passed too.
        """
        after, foreign = self.copy(), []
        cohort = set(self.promised.cohort_members(self.queue))
        for victim in victims:
            if victim.cluster_queue not in cohort:  # The queues have been edited.
                return False
            after.count(victim, -1)
            if victim.cluster_queue != self.queue:
                foreign.append(victim)
            yield 1
        is_borrowed: dict[str, bool] = {}
        passes: dict[QuotaNode, bool] = {}
        # If any running work goes, the nominations of its queue or side went before it.
        queues_stopped = {each.cluster_queue for each in foreign if not each.nominated}
        sides_stopped = {self.sides(name)[1] for name in queues_stopped}
        for victim in foreign:
            name, (_, side) = victim.cluster_queue, self.sides(victim.cluster_queue)
            after.count(victim, 1)
            if not (is_borrowed.get(name) or (victim.nominated and name in queues_stopped)):
                is_borrowed[name] = after._is_own_queue_borrowing(victim) and self._is_borrowed(victim)
            if not (passes.get(side) or (victim.nominated and side in sides_stopped)):
                passes[side] = self.is_within_nominal or after._passes(victim, strategy)
            after.count(victim, -1)
            yield 2
        return all(is_borrowed.values()) and all(passes.values())

    def _is_borrowed(self, victim: Reservation) -> bool:
        return borrows(self._judged_on(victim), self.queue, victim.cluster_queue, self._freed_by(victim))

    def _is_own_queue_borrowing(self, victim: Reservation) -> bool:
        quota = self._judged_on(victim)
        return any(quota.is_borrowing(quota.queues[victim.cluster_queue], p) for p in self._freed_by(victim))

    def _passes(self, victim: Reservation, strategy: PreemptionStrategy) -> bool:
        """Apply a strategy. Unlike Kueue, we never evict between two shares that are and stay equal."""
        ours, theirs = self.sides(victim.cluster_queue)
        quota, own_share = self._judged_on(victim), self._own_share(ours)
        if own_share >= share_of(quota, theirs):
            return False
        if strategy is PreemptionStrategy.LESS_THAN_INITIAL_SHARE:
            return True
        quota.add(victim.cluster_queue, victim.usage, -1)
        final_share = share_of(quota, theirs)
        quota.add(victim.cluster_queue, victim.usage)
        return own_share <= final_share

    def _own_share(self, side: QuotaNode) -> Share:
        return share_of(self._before_victims or self.promised, side)

    def _judged_on(self, victim: Reservation) -> QuotaTree:
        return self.promised if victim.nominated else self.running

    def _freed_by(self, victim: Reservation) -> list[FlavorResource]:
        return [pair for pair in self.contested if victim.usage.get(pair)]


def read_shares(
    reservations: Reservations,
    left_out: Collection[Key],
    queue: str,
    usage: Usage,
    contested: Sequence[FlavorResource],
) -> Steps[FairShares | None]:
    """Work out the shares as they are now, with a preemptor's usage. None: its queue is gone.

    The search and the commit both use this, so that they can disagree only if something has changed.
    """
    if queue not in reservations.tree.queues:
        return None
    shares = FairShares(reservations.tree.copy(), queue, contested)
    for each in reservations.nominated_or_evicted():
        shares.running.add(each.cluster_queue, each.usage, -1)
        if each.evicted or each.workload.key in left_out:
            shares.promised.add(each.cluster_queue, each.usage, -1)
        yield 1
    shares.promised.add(queue, usage)
    own = shares.promised.queues[queue]
    shares.is_within_nominal = not any(shares.promised.is_borrowing(own, pair) for pair in contested)
    return shares


class FairQuota:
    """The `QuotaRules` of a Workload's search under one strategy."""

    def __init__(
        self,
        quota: QuotaTree,
        usage: Usage,
        shares: FairShares,
        strategy: PreemptionStrategy,
        reservations: Mapping[Victim, Reservation],
    ) -> None:
        self._initial_quota = quota
        self._initial_shares = shares
        self._usage = usage
        self._strategy = strategy
        self._reservations = reservations
        self.reset()

    def reset(self) -> None:
        self._quota = self._initial_quota.copy()
        self._shares = self._initial_shares.copy()

    def allows(self, victims: Sequence[Victim]) -> bool:
        staying = [each for each in map(self._reservations.get, victims) if each and not each.evicted]
        counted = []
        for reservation in staying:
            if not self._shares.allows(reservation, self._strategy):
                break
            self._shares.count(reservation, -1)
            counted.append(reservation)
        for reservation in counted:
            self._shares.count(reservation, 1)
        return len(counted) == len(staying)

    def evict(self, victim: Victim) -> None:
        self._count(victim, -1)

    def spare(self, victim: Victim) -> None:
        self._count(victim, 1)

    def fits(self) -> bool:
        return self._quota.fits(self._shares.queue, self._usage)

    def borrowing(self) -> int:
        return self._quota.borrowing(self._shares.queue, self._usage)

    def _count(self, victim: Victim, sign: int) -> None:
        if reservation := self._reservations.get(victim):
            self._quota.add(reservation.cluster_queue, reservation.usage, sign)
            if not reservation.evicted:
                self._shares.count(reservation, sign)

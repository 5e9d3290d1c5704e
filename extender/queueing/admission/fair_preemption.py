"""Finding whom a Workload would evict when fair sharing is on, and checking that again at the commit."""

from collections.abc import Hashable, Mapping, Sequence

from extender.placement.search.victims.evictions import Victim
from extender.placement.search.victims.lacking import worth_lacking
from extender.queueing.admission.fair_rules import FairQuota, FairShares, read_shares
from extender.queueing.admission.fair_victims import FairVictims
from extender.queueing.admission.ordering import Attempt
from extender.queueing.admission.outcomes import Assignment, PreemptionCause, Target
from extender.queueing.admission.preemption import Candidates, PreemptionSearch, Victims
from extender.queueing.admission.preemption_rules import policy_allows
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import Usage
from extender.queueing.quota.preemption_history import likeness_of
from extender.queueing.quota.reservations import Reservation
from extender.queueing.settings import PreemptionStrategy
from extender.values.steps import Steps, in_batches


class FairPreemptionSearch(PreemptionSearch):
    """Takes victims from the queues with the highest shares. Collecting room is as without fair sharing."""

    def could_help(self) -> Steps[bool]:
        gathered = yield from self._gather()
        return gathered is not None and (yield from self._could_help(*gathered))

    def run(self) -> Steps[Victims | None]:
        if (gathered := (yield from self._gather())) is None:
            return None
        shares, victims, reservations = gathered
        if not (yield from self._could_help(*gathered)):
            return None
        worth = yield from worth_lacking(self._snapshot.placer, self._pod_sets)
        orders = []
        for cheapest_first in (True, False) if self._may_need_kueues_order(victims) else (True,):
            orders.append(
                FairVictims(shares, self._snapshot.quota, reservations, cheapest_first=cheapest_first)
            )
            yield from orders[-1].enter(victims)
        for strategy in _strategies(self._manager):
            for order in orders:
                yield from order.take(strategy)
                if not (yield from order.could_free(self._policy.usage, worth)):
                    continue
                if found := (yield from self._search_under(strategy, shares, *(yield from order.in_order()))):
                    return found
        return None

    def _may_need_kueues_order(self, victims: Sequence[Victim]) -> bool:
        """Whether small victims could use up what the shares allow, where a large one frees the quota."""
        is_short = not self._snapshot.quota.fits(self._queue.name, self._policy.usage)
        return is_short and len({victim.worth for victim in victims}) > 1

    def _gather(self) -> Steps[tuple[FairShares, list[Victim], dict[Victim, Reservation]] | None]:
        """Read the shares, and find the candidates with their bookings. None: there are none."""
        name, policy = self._queue.name, self._policy
        shares = yield from read_shares(
            self._reservations, self._snapshot.left_out, name, policy.usage, policy.contested
        )
        if shares is None:
            return None
        candidates = [*(yield from self._leaving()), *(yield from self._evictable(shares))]
        if not candidates and not self._may_wait_for_pods():
            return None
        return shares, *(yield from self._as_victims(Candidates(candidates, set()), collecting=False))

    def _evictable(self, shares: FairShares) -> Steps[list[Reservation]]:
        """Find the candidates of its own queue, and of the others whose shares are high enough."""
        displacers = yield from self._manager.history.displacers_of(self._workload)
        reclaims = self._queue.reclaim_within_cohort != "Never"
        others = (yield from shares.others_nearest_first()) if reclaims else []
        candidates, at_best = [], shares.promised.copy()
        for queue in [shares.queue, *others]:
            yield 1
            if queue not in self._snapshot.quota.queues:  # It was made after the snapshot.
                continue
            if queue != shares.queue and not shares.may_take_from(queue, at_best):
                continue
            for batch in in_batches(self._reservations.of_queue(queue), 8):
                for victim in self._staying(batch):
                    if self._may_evict(victim, shares, displacers):
                        candidates.append(victim)
                        at_best.add(queue, victim.usage, -1)
                yield 1
        return candidates

    def _could_help(
        self, shares: FairShares, victims: list[Victim], reservations: Mapping[Victim, Reservation]
    ) -> Steps[bool]:
        quota = self._rules(shares, _strategies(self._manager)[-1], reservations)
        return (yield from self._victim_search(victims, quota).could_help())

    def _may_evict(self, victim: Reservation, shares: FairShares, displacers: set[Hashable]) -> bool:
        """Whether the queue's policy allows it, and it would not close a circle of preemptions.

        Priority within the queue and the queue's own quota are promises, so for those it may, but only once.
        """
        if not policy_allows(self._queue, self._workload, victim):
            return False
        if not displacers or likeness_of(victim.workload) not in displacers:
            return True
        is_promised = _cause(victim, shares) is not PreemptionCause.IN_COHORT_FAIR_SHARING
        return is_promised and not self._manager.history.has_preempted(self._workload, victim.workload)

    def _search_under(
        self,
        strategy: PreemptionStrategy,
        shares: FairShares,
        victims: list[Victim],
        reservations: Mapping[Victim, Reservation],
    ) -> Steps[Victims | None]:
        """Search under one strategy.

        A victim on the preemptor's own side lowers its share, and so allows others. If it is then spared,
        they are no longer allowed, and a second search goes without such credit.
        """
        for counted in (shares, shares.without_credit()):
            quota = self._rules(counted, strategy, reservations)
            found = yield from self._victim_search(victims, quota).run()
            if found is None or not found.victims:
                return None
            targets = []
            for victim in found.victims:
                quota.evict(victim)
                if (reservation := reservations.get(victim)) and not reservation.evicted:
                    eviction = self._policy.eviction(reservation, _cause(reservation, shares))
                    targets.append(Target(reservation, eviction, False, shares.contested))
                yield 1
            if (yield from shares.allows_together([each.reservation for each in targets], strategy)):
                assignment = Assignment(self._admission, found.plan, quota.borrowing())
                return Victims(assignment, targets, [victim.name for victim in found.victims])
        return None

    def _rules(
        self, shares: FairShares, strategy: PreemptionStrategy, reservations: Mapping[Victim, Reservation]
    ) -> FairQuota:
        return FairQuota(self._snapshot.quota, self._policy.usage, shares, strategy, reservations)


def fair_rules_hold(
    manager: QueueManager, attempt: Attempt, usage: Usage, targets: Sequence[Target]
) -> Steps[bool]:
    """Whether the shares, as they are now, still allow these evictions."""
    if not targets:
        return True
    left_out = {attempt.workload.key, *attempt.left_out}
    shares = yield from read_shares(
        manager.reservations, left_out, attempt.queue.name, usage, targets[0].contested
    )
    victims = [target.reservation for target in targets]
    return shares is not None and (yield from shares.allows_together(victims, _strategies(manager)[-1]))


def _strategies(manager: QueueManager) -> Sequence[PreemptionStrategy]:
    return manager.settings.fair_sharing.strategies if manager.settings.fair_sharing else ()


def _cause(victim: Reservation, shares: FairShares) -> PreemptionCause:
    if victim.cluster_queue == shares.queue:
        return PreemptionCause.IN_CLUSTER_QUEUE
    if shares.is_within_nominal:
        return PreemptionCause.IN_COHORT_RECLAMATION
    return PreemptionCause.IN_COHORT_FAIR_SHARING

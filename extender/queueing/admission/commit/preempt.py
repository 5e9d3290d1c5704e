"""Nominating a Workload that must preempt, and evicting its victims."""

from collections import Counter
from collections.abc import Callable, Sequence

from extender.placement.ledger.bookings import Placement, cards_still_fit, rooms_left
from extender.placement.ledger.entries import NominationOwner, PodOwner, Preemptor
from extender.placement.ledger.ledger import BOOKINGS_PER_STEP, Ledger
from extender.placement.ledger.nominations import Nominations
from extender.placement.placer import Placer
from extender.placement.search.gangs import Plan
from extender.queueing.admission.commit.checks import LiveChecks, batches_by_node
from extender.queueing.admission.fair_preemption import fair_rules_hold
from extender.queueing.admission.ordering import Attempt
from extender.queueing.admission.outcomes import Preempt, Target
from extender.queueing.admission.preemption_rules import borrows
from extender.queueing.entries import Nomination
from extender.queueing.manager import QueueManager
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.tree import QuotaTree
from extender.values.objects import Key
from extender.values.selectors import NodeRules
from extender.values.steps import Steps, in_batches

# A nomination is planned again on the clock, as a victim can get stuck without notice. It does not move in
# between: each move frees room, so nominations could otherwise chase each other for ever.
REPLAN_SECONDS = 10
_PLANS_KEPT = 4  # of a preemptor whose plans keep being overtaken


class PreemptCommitter:
    """Nominates first, and evicts only if the plan still holds then.

    If other pods have overtaken the plan, its places stay nominated while the next one is made. Each new
    plan thus has more room that nobody can disturb, and a busy cluster cannot overtake them all.
    """

    def __init__(
        self,
        placer: Placer[Ledger],
        nominations: Nominations,
        manager: QueueManager,
        clock: Callable[[], float],
    ) -> None:
        self._placer = placer
        self._nominations = nominations
        self._manager = manager
        self._clock = clock

    def commit(self, attempt: Attempt, preempt: Preempt) -> Steps[bool]:
        """Say whether the Workload now only has to wait. If not, it must be judged again."""
        key, assignment = attempt.workload.key, preempt.assignment
        checks = LiveChecks(self._placer, self._manager, attempt, assignment)
        if preempt.collecting and (yield from self._keep_collecting(key, preempt, checks)):
            return True
        moves = yield from self._moves(key, assignment.plan)
        if not checks.is_current():
            return False
        now = self._clock()
        nomination = Nomination(assignment.admission, now, now, preempt.awaited, preempt.collecting)
        self._manager.nominate(key, nomination, goes_last=preempt.collecting and moves)
        places_hold = yield from self._nominate_places(key, preempt, checks, book=moves)
        if not preempt.collecting and not (
            places_hold and (yield from self._rules_hold(attempt, preempt, checks))
        ):
            self._nominations.keep_newest(key, _PLANS_KEPT * len(assignment.plan))
            return False
        self._nominations.keep_newest(key, len(assignment.plan))
        for target in preempt.targets:
            if not checks.is_current():
                return False
            self._evict(attempt.workload, target)
            yield 1
        if not checks.is_current():
            return False
        self._manager.nominate(key, nomination._replace(replan_at=self._clock() + REPLAN_SECONDS))
        return True

    def _keep_collecting(self, key: Key, proposal: Preempt, checks: LiveChecks) -> Steps[bool]:
        """Leave a collecting Workload where it is, unless it would wait for fewer elsewhere. True: it stays.

        A move gives up the room that it has collected, and two that kept moving would both starve.
        """
        entry = self._manager.entries.get(key)
        nomination = entry.nomination if entry else None
        if nomination is None or not nomination.collecting:
            return False
        still_there = 0
        for batch in in_batches(nomination.awaited):
            still_there += sum(map(self._is_still_there, batch))
            yield 1
        waits_for_no_more = 0 < still_there <= len(proposal.awaited)
        if not (waits_for_no_more or self._nominations.backfill.is_worth_keeping(key, proposal.awaited)):
            return False
        rules = list(checks.rules_under(nomination.admission).values())
        for owner in list(self._nominations.of(key)):
            if not self._is_usable(owner, rules):
                return False
            yield 1
        if not checks.is_current() or key not in self._manager.nominated:
            return False
        self._manager.nominate(key, nomination._replace(replan_at=self._clock() + REPLAN_SECONDS))
        return True

    def _is_still_there(self, name: Preemptor) -> bool:
        if isinstance(name, Key):
            return self._manager.reservations.get(name) is not None
        return PodOwner(name) in self._placer.ledger.entries

    def _is_usable(self, owner: NominationOwner, rules: Sequence[NodeRules]) -> bool:
        """Whether a nominated place's cards are still there, on a node that some pod set may use."""
        ledger = self._placer.ledger
        entry, node = ledger.entries.get(owner), ledger.node(owner.node)
        if entry is None or node is None:
            return False
        is_allowed = any(self._placer.eligibility.nodes(each)[ledger.rows[node.name]] for each in rules)
        return is_allowed and cards_still_fit(node, rooms_left(node, ()), entry.booking)

    def _moves(self, key: Key, plan: Plan) -> Steps[bool]:
        """Whether a plan differs from the places that the Workload is nominated for."""
        owners = list(self._nominations.of(key))
        if len(owners) != len(plan):
            return True
        difference: Counter[Placement] = Counter()
        for batch in in_batches(zip(owners, plan, strict=True), BOOKINGS_PER_STEP):
            for owner, planned in batch:
                difference[planned.placement] += 1
                if (entry := self._placer.ledger.entries.get(owner)) is not None:
                    difference[entry.placement] -= 1
            yield 2
        return any(difference.values())

    def _nominate_places(self, key: Key, preempt: Preempt, checks: LiveChecks, *, book: bool) -> Steps[bool]:
        """Nominate the plan's places, and say whether only those who are awaited are in their way.

        Cpu and memory are not checked, since pods without cards can take those at any later moment too.
        """
        awaited, all_free = set(preempt.awaited), True
        for batch in (yield from batches_by_node(preempt.assignment.plan)):
            if not checks.is_current():
                return False
            for pods in batch:
                all_free = all_free and checks.are_free(pods, awaited, check_host=False)
                for pod_set, placement in pods if book else ():
                    self._nominations.add(key, pod_set.request, placement)
            yield BOOKINGS_PER_STEP
        return all_free

    def _rules_hold(self, attempt: Attempt, preempt: Preempt, checks: LiveChecks) -> Steps[bool]:
        """Whether, on the live quota, the targets may still be evicted and would still free enough."""
        if not checks.is_current():
            return False
        name, usage = attempt.queue.name, preempt.assignment.admission.usage()
        targets = {target.reservation.workload.key: target for target in preempt.targets}
        before, after = checks.quota(), checks.quota()
        by_queue: dict[str, list[Target]] = {}
        for key in preempt.awaited:
            reservation = self._manager.reservations.get(key) if isinstance(key, Key) else None
            if reservation is None:
                continue
            after.add(reservation.cluster_queue, reservation.usage, -1)
            if not reservation.evicted:
                target = targets.get(reservation.workload.key)
                if target is None or target.reservation.workload.order != reservation.workload.order:
                    return False
                by_queue.setdefault(reservation.cluster_queue, []).append(
                    target._replace(reservation=reservation)
                )
            yield 1
        reclaims = any(target.reclaimed for own in by_queue.values() for target in own)
        if not after.fits(name, usage) or (reclaims and after.borrowing(name, usage)):
            return False
        if self._manager.settings.fair_sharing is not None:
            victims = [target for own in by_queue.values() for target in own]
            return (yield from fair_rules_hold(self._manager, attempt, usage, victims))
        for other, own in by_queue.items():
            if other != name and not (yield from _borrows_to_the_last(before.copy(), name, other, own)):
                return False
        return True

    def _evict(self, preemptor: Workload, target: Target) -> None:
        workload = target.reservation.workload
        reservation = self._manager.reservations.get(workload.key)
        if reservation is None or reservation.evicted or reservation.workload.uid != workload.uid:
            return
        if self._manager.settings.fair_sharing is not None:
            self._manager.history.add(preemptor, workload)
        if reservation.nominated:
            self._manager.undo(workload.key)
        else:
            self._manager.evict(workload.key, target.eviction)


def _borrows_to_the_last(quota: QuotaTree, own: str, other: str, targets: Sequence[Target]) -> Steps[bool]:
    """Whether another queue would still be borrowing with all of its targets gone but some one."""
    if other not in quota.queues:
        return False
    for target in targets:
        quota.add(other, target.reservation.usage, -1)
        yield 1
    for target in targets:
        quota.add(other, target.reservation.usage)
        if borrows(quota, own, other, target.contested):
            return True
        quota.add(other, target.reservation.usage, -1)
        yield 1
    return False

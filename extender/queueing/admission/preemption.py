"""Finding whom a Workload would evict on one choice of flavors."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.placement.ledger.entries import Owner, Preemptor
from extender.placement.search.gangs import PodSet
from extender.placement.search.victims.evictions import QuotaRules, Victim
from extender.placement.search.victims.search import VictimSearch
from extender.queueing.admission.candidates import BookingFinder, Worths
from extender.queueing.admission.outcomes import Assignment, Target
from extender.queueing.admission.preemption_rules import (
    CollectingQuota,
    PreemptionPolicy,
    PreemptionQuota,
    policy_allows,
)
from extender.queueing.admission.snapshot import Snapshot
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload, object_key
from extender.queueing.quota.reservations import Reservation, give_back
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches, sort_in_steps


class Victims(NamedTuple):
    """A way to make room: see `Preempt`."""

    assignment: Assignment
    targets: Sequence[Target]
    awaited: Sequence[Preemptor]


class Candidates(NamedTuple):
    reservations: list[Reservation]
    reclaimed: set[Key]  # those that may go only if the Workload then borrows nothing


class _Prepared(NamedTuple):
    search: VictimSearch
    quota: PreemptionQuota
    reservations: dict[Victim, Reservation]


class PreemptionSearch:
    """Gathers the candidates by Kueue's rules, and has `VictimSearch` choose among them."""

    def __init__(
        self,
        snapshot: Snapshot,
        manager: QueueManager,
        finder: BookingFinder,
        workload: Workload,
        queue: ClusterQueue,
        admission: Admission,
        pod_sets: Sequence[PodSet],
    ) -> None:
        """`pod_sets` is empty for a queue that admits on quota alone."""
        self._snapshot = snapshot
        self._manager = manager
        self._reservations = manager.reservations
        self._finder = finder
        self._workload = workload
        self._queue = queue
        self._admission = admission
        self._pod_sets = pod_sets
        self._policy = PreemptionPolicy(snapshot.quota, queue, workload, admission.usage())
        self._nominated_or_evicted: list[Reservation] = []
        self._usage_ranks: dict[Key, int] = {}  # by LocalQueue, with admission fair sharing

    def could_help(self) -> Steps[bool]:
        """Whether evictions could be enough, by counting alone."""
        for candidates in (yield from self._candidate_sets()):
            prepared = yield from self._prepare(candidates, collecting=False)
            if (yield from prepared.search.could_help()):
                return True
        return False

    def run(self) -> Steps[Victims | None]:
        for candidates in (yield from self._candidate_sets()):
            if not (yield from self._free_enough_quota(candidates)):
                continue
            if found := (yield from self._search(candidates, collecting=False)):
                return found
        return None

    def collect(self) -> Steps[Victims | None]:
        """Find where the Workload could go if whatever is in its way ended by itself."""
        running, own = [], object_key(self._workload.key)
        for batch in in_batches(self._reservations.all()):
            running += [each for each in batch if not each.nominated and each.workload.key != own]
            yield 1
        return (yield from self._search(Candidates(running, set()), collecting=True))

    def _candidate_sets(self) -> Steps[list[Candidates]]:
        """List the sets of candidates to try. As in Kueue, one lets the Workload borrow and one does not."""
        leaving, own = (yield from self._leaving()), (yield from self._own_candidates())
        while_borrowing, only_reclaimed = yield from self._foreign_candidates()
        sets = [Candidates([*leaving, *while_borrowing, *own], set())]
        if only_reclaimed:
            everyone = Candidates([*sets[0].reservations, *only_reclaimed.values()], set(only_reclaimed))
            sets = [sets[0], everyone] if while_borrowing else [everyone, sets[0]]
        return [each for each in sets if each.reservations or self._may_wait_for_pods()]

    def _free_enough_quota(self, candidates: Candidates) -> Steps[bool]:
        """Whether the Workload would have its quota with all of them gone. If not, no search is set up."""
        quota = self._snapshot.quota.copy()
        yield from give_back(quota, candidates.reservations)
        return quota.fits(self._queue.name, self._policy.usage)

    def _may_wait_for_pods(self) -> bool:
        return bool(self._pod_sets) and self._finder.any_pod_is_leaving()

    def _leaving(self) -> Steps[list[Reservation]]:
        """Find the Workloads of the cohort that have been evicted already."""
        cohort = set(self._snapshot.quota.cohort_members(self._queue.name))
        self._nominated_or_evicted, leaving = [], []
        for batch in in_batches(self._reservations.nominated_or_evicted()):
            in_cohort = [
                each for each in batch if each.cluster_queue in cohort and self._is_in_snapshot(each)
            ]
            self._nominated_or_evicted += in_cohort
            leaving += [each for each in in_cohort if each.evicted]
            yield 1
        return leaving

    def _own_candidates(self) -> Steps[list[Reservation]]:
        own = []
        if self._queue.within_cluster_queue != "Never":
            for batch in in_batches(self._reservations.of_queue(self._queue.name)):
                staying = self._staying(batch)
                own += [each for each in staying if policy_allows(self._queue, self._workload, each)]
                yield 1
        return own

    def _foreign_candidates(self) -> Steps[tuple[list[Reservation], dict[Key, Reservation]]]:
        """Find other queues' candidates: those that may go in any case, and those that are reclaimed."""
        while_borrowing, only_reclaimed = [], {}
        reclaims = self._queue.reclaim_within_cohort != "Never"
        # Queue by queue, since most have nothing to give and a cohort can have thousands of Workloads.
        for name in self._snapshot.quota.cohort_members(self._queue.name) if reclaims else ():
            if not self._policy.may_reclaim_from(name):
                continue
            for batch in in_batches(self._reservations.of_queue(name), 32):
                for reservation in filter(self._policy.may_reclaim, self._staying(batch)):
                    if self._policy.may_evict_while_borrowing(reservation):
                        while_borrowing.append(reservation)
                    else:
                        only_reclaimed[reservation.workload.key] = reservation
                yield 1
        return while_borrowing, only_reclaimed

    def _staying(self, reservations: list[Reservation]) -> list[Reservation]:
        return [each for each in reservations if not each.evicted and self._is_in_snapshot(each)]

    def _is_in_snapshot(self, reservation: Reservation) -> bool:
        return reservation.workload.key not in self._snapshot.left_out

    def _search(self, candidates: Candidates, *, collecting: bool) -> Steps[Victims | None]:
        search, quota, reservations = yield from self._prepare(candidates, collecting=collecting)
        found = yield from search.run()
        if found is None or not found.victims:
            return None
        targets = []
        for victim in found.victims:
            quota.evict(victim)
            reservation = reservations.get(victim)
            if reservation is not None and not reservation.evicted and not collecting:
                reclaimed = reservation.workload.key in candidates.reclaimed
                targets.append(self._policy.target(reservation, reclaimed=reclaimed))
            yield 1
        assignment = Assignment(self._admission, found.plan, quota.borrowing())
        return Victims(assignment, targets, [victim.name for victim in found.victims])

    def _prepare(self, candidates: Candidates, *, collecting: bool) -> Steps[_Prepared]:
        victims, reservations = yield from self._as_victims(candidates, collecting=collecting)
        rules = CollectingQuota if collecting else PreemptionQuota
        quota = rules(self._policy, reservations, candidates.reclaimed)
        yield from quota.discount(self._nominated_or_evicted)
        return _Prepared(self._victim_search(victims, quota), quota, reservations)

    def _victim_search(self, victims: Sequence[Victim], quota: QuotaRules) -> VictimSearch:
        namespace = self._workload.key.namespace
        return VictimSearch(self._snapshot.placer, self._pod_sets, namespace, victims, quota)

    def _as_victims(
        self, candidates: Candidates, *, collecting: bool
    ) -> Steps[tuple[list[Victim], dict[Victim, Reservation]]]:
        """Put the candidates into the order in which they should go, each with its bookings."""
        simulation = self._snapshot.placer.ledger
        if self._manager.consumption is not None and not collecting:
            self._usage_ranks = yield from self._manager.consumption.heaviest_first(candidates.reservations)
        ordered = yield from sort_in_steps(
            candidates.reservations,
            key=lambda each: (self._tier(each, collecting=collecting), -each.since, -each.workload.arrival),
        )
        taken: set[Owner] = set()
        evicted = yield from self._victims(candidates, ordered, taken, evicted=True, collecting=collecting)
        leaving_pods = (yield from self._finder.leaving_pods(simulation, taken)) if self._pod_sets else []
        staying = yield from self._victims(candidates, ordered, taken, evicted=False, collecting=collecting)
        unqueued = []
        if collecting and self._pod_sets:
            unqueued = yield from self._finder.unqueued_pods(simulation, taken)
        return [*leaving_pods, *evicted, *unqueued, *staying], evicted | staying

    def _victims(
        self,
        candidates: Candidates,
        ordered: list[Reservation],
        taken: set[Owner],
        *,
        evicted: bool,
        collecting: bool,
    ) -> Steps[dict[Victim, Reservation]]:
        """Make victims of the reservations that have been `evicted` already, or of the others."""
        quota, name = self._snapshot.quota, self._queue.name
        lacking = [
            pair
            for pair, amount in self._policy.usage.items()
            if amount > quota.available(name, pair)
            or (candidates.reclaimed and quota.borrowing_height(name, pair, amount))
        ]
        victims, worths = {}, Worths(self._snapshot.placer, self._snapshot.flavors)
        for batch in in_batches(ordered, 16):
            for reservation in (each for each in batch if each.evicted == evicted):
                entries = {}
                if self._pod_sets:
                    entries = yield from self._finder.of_workload(
                        self._snapshot.placer.ledger, reservation, taken
                    )
                tier = self._tier(reservation, collecting=collecting)
                frees_quota = any(reservation.usage.get(pair) for pair in lacking)
                # A Workload that collects stops no work, and waits for as few as it can.
                worth = 0 if evicted or collecting else (yield from worths.of(reservation, entries))
                victim = Victim(reservation.workload.key, entries, tier, evicted, frees_quota, worth)
                victims[victim] = reservation
            yield 1
        return victims

    def _tier(self, reservation: Reservation, *, collecting: bool) -> tuple[int, ...]:
        """Rank a candidate. Dropping a nomination stops no work, so those go first; then other queues'."""
        if collecting:
            return ()
        is_own = reservation.cluster_queue == self._queue.name
        usage_rank = self._usage_ranks.get(reservation.workload.queue, 0)
        return not reservation.nominated, is_own, usage_rank, reservation.workload.priority

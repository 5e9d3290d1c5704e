"""Judging one Workload on a snapshot: it fits, it fits once others are gone, or it does not fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from extender.placement.search.gangs import PodSet, Shortfall, count_gang, place_gang
from extender.placement.search.shortages import find_shortage
from extender.queueing.admission.candidates import BookingFinder
from extender.queueing.admission.fair_preemption import FairPreemptionSearch
from extender.queueing.admission.flavors import MAX_OPTIONS, FlavorAssigner, Option
from extender.queueing.admission.outcomes import Assignment, Fit, NoFit, Outcome, Preempt, awaits_nodes
from extender.queueing.admission.preemption import PreemptionSearch, Victims
from extender.queueing.admission.reasons import NoPlace, Reason, TooManyPods, Wake, wake_of
from extender.queueing.admission.snapshot import Snapshot
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue, Usage
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import PodSetSpec, TopUpKind, Workload
from extender.queueing.quota.charges import Charges
from extender.values.steps import Steps

MAX_PODS = 50_000  # that are given places for one Workload
ANY_CHANGE = Wake.SETUP | Wake.QUOTA | Wake.ROOM


class Nominator:
    """Judges one Workload. It changes nothing but its snapshot, and leaves even that as it found it."""

    def __init__(
        self,
        snapshot: Snapshot,
        manager: QueueManager,
        finder: BookingFinder,
        charges: Charges,
        workload: Workload,
        queue: ClusterQueue,
    ) -> None:
        self.snapshot = snapshot
        self._manager = manager
        self._finder = finder
        self._charges = charges
        self._workload = workload
        self._queue = queue
        if workload.top_up is not None and workload.top_up.kind is TopUpKind.FIRST_PLACES:
            # Its nodes may only have yet to register their cards, so nobody is evicted for it.
            self._queue = replace(queue, within_cluster_queue="Never", reclaim_within_cohort="Never")
        self._checks_fit = workload.has_pods and queue.check_fit and charges.settings.check_fit
        self._places_failed = 0

    def nominate(self, nominated_for: Admission | None = None) -> Steps[Outcome]:
        """Try all the pods, and then as many as possible of a Workload that allows partial admission."""
        full = yield from self._judge(self._workload.pod_sets, nominated_for)
        reducible = next((spec for spec in self._workload.pod_sets if spec.min_pods), None)
        if not isinstance(full, NoFit) or reducible is None:
            return full
        return (yield from self._judge_partial(reducible, full, nominated_for))

    def recheck_nomination(self, admission: Admission) -> Steps[Fit | None]:
        """Find whether what the Workload is nominated for is free by now."""
        pairs = zip(self._workload.pod_sets, admission.assignments, strict=True)
        assigner = self.assigner([spec._replace(pods=assignment.pods) for spec, assignment in pairs])

        def check(option: Option) -> Steps[Option | None]:
            if option.admission.assignments[-1] not in admission.assignments:
                return None
            return (yield from self._with_places(None, option))

        options = yield from assigner.options(preempting=False, check=check, is_good_enough=lambda _: True)
        return Fit(self._assignment(options[0])) if options else None

    def collect(self, no_fit: NoFit) -> Steps[Preempt | None]:
        """Find a place that the Workload could collect as other work ends, evicting nobody."""
        if self._too_many_pods(self._workload.pod_sets):
            return None
        for option in (yield from self.assigner(self._workload.pod_sets).options(preempting=True)):
            if found := (yield from self._preemption(option).collect()):
                return Preempt(*found, replace(no_fit, wake=ANY_CHANGE), collecting=True)
        return None

    def assigner(self, specs: Sequence[PodSetSpec]) -> FlavorAssigner:
        return FlavorAssigner(self.snapshot, self._charges, self._queue, specs, self._workload.top_up)

    def to_place(self, option: Option) -> Sequence[PodSet]:
        """List the pod sets that need places before they get quota. With a Topology, all always do."""
        if awaits_nodes(self._manager.catalog, self._workload, self._queue, option.admission):
            return ()
        has_topology = any(pod_set.topology for pod_set in option.pod_sets)
        return option.pod_sets if self._checks_fit or has_topology else ()

    def _judge(self, specs: Sequence[PodSetSpec], nominated_for: Admission | None) -> Steps[Outcome]:
        """Judge the Workload with these counts of pods."""
        queue, assigner = self._queue, self.assigner(specs)
        if too_many := self._too_many_pods(specs):
            return NoFit((too_many,), Wake.SETUP)
        fitting = yield from self._best_fitting_option(assigner)
        if fitting is not None:
            prefers_preemption = queue.preemption_over_borrowing and self._borrowing(fitting)
            if not (queue.preempts and (queue.stop_at_preemption or prefers_preemption)):
                return Fit(self._assignment(fitting))
        no_fit = yield from self._no_fit(assigner)
        if queue.preempts and (found := (yield from self._best_victims(assigner, fitting, nominated_for))):
            return Preempt(*found, replace(no_fit, wake=ANY_CHANGE))
        if fitting is not None:
            return Fit(self._assignment(fitting))
        return replace(no_fit, lent_out=(yield from self._lent_out(assigner)))

    def _judge_partial(
        self, reducible: PodSetSpec, full: NoFit, nominated_for: Admission | None
    ) -> Steps[Outcome]:
        """Find the largest count that gets in. Counting finds the most that could, and that usually does."""

        def with_count(pods: int) -> list[PodSetSpec]:
            return [
                spec._replace(pods=pods) if spec is reducible else spec for spec in self._workload.pod_sets
            ]

        outcomes: dict[int, Outcome] = {}

        def gets_in(pods: int) -> Steps[bool]:
            outcomes[pods] = yield from self._judge(with_count(pods), nominated_for)
            return not isinstance(outcomes[pods], NoFit)

        least = reducible.min_pods or 1
        if least >= reducible.pods:
            return full
        most = yield from largest_passing(
            least, reducible.pods - 1, lambda pods: self._may_fit(with_count(pods))
        )
        most = most or least  # It is tried all the same, to learn what the smallest count waits for.
        pods = most if (yield from gets_in(most)) else (yield from largest_passing(least, most - 1, gets_in))
        best = outcomes[pods or least]
        if isinstance(best, NoFit):
            return replace(full, wake=full.wake | best.wake)
        return replace(best, no_fit=replace(full, wake=ANY_CHANGE)) if isinstance(best, Preempt) else best

    def _may_fit(self, specs: Sequence[PodSetSpec]) -> Steps[bool]:
        """Whether quota and counting allow these counts, if need be with evictions. Nothing is placed."""
        if self._too_many_pods(specs):
            return False
        for option in (yield from self.assigner(specs).options(preempting=self._queue.preempts)):
            pod_sets = self.to_place(option)
            has_quota = self.snapshot.quota.fits(self._queue.name, option.admission.usage())
            if has_quota and not (yield from count_gang(self.snapshot.placer, pod_sets)):
                return True
            if self._queue.preempts and (yield from self._preemption(option).could_help()):
                return True
        return False

    def _too_many_pods(self, specs: Sequence[PodSetSpec]) -> TooManyPods | None:
        pods = sum(spec.pods for spec in specs)
        if pods <= MAX_PODS:
            return None
        has_topology = any(self.snapshot.flavors[name].topology for name in self._queue.flavors)
        return TooManyPods(pods, MAX_PODS) if self._checks_fit or has_topology else None

    def _best_fitting_option(self, assigner: FlavorAssigner) -> Steps[Option | None]:
        """Find the option that needs no eviction and borrows least, as far as the queue looks for one."""
        self._places_failed = 0
        options = yield from assigner.options(
            preempting=False,
            check=partial(self._with_places, assigner.reasons),
            is_good_enough=lambda option: self._queue.stop_at_borrowing or not self._borrowing(option),
        )
        return min(options, key=self._borrowing, default=None)

    def _with_places(self, reasons: dict[Reason, None] | None, option: Option) -> Steps[Option | None]:
        """Give an option its plan. If its pods have no place, add why to the `reasons`."""
        if not self.to_place(option):
            return option._replace(plan=())
        if self._places_failed >= MAX_OPTIONS:
            return None
        placer, namespace = self.snapshot.placer, self._workload.key.namespace
        found = yield from place_gang(placer, option.pod_sets, namespace)
        if not isinstance(found, Shortfall):
            return option._replace(plan=found)
        self._places_failed += 1
        if reasons is not None:
            name, pods = found.pod_set.name, found.pod_set.pods
            shortage = yield from find_shortage(placer, found, namespace)
            flavors, has_quota = self._flavors_to_name(option, name), self._workload.top_up is not None
            reasons[NoPlace(name, flavors, pods, found.room, shortage, has_quota)] = None
        return None

    def _flavors_to_name(self, option: Option, pod_set: str) -> tuple[str, ...]:
        """Choose a pod set's flavors that select nodes, or all of them if none does."""
        assignment = option.admission.assignment_of(pod_set)
        names = tuple(dict.fromkeys(assignment.flavors.values()))
        return tuple(name for name in names if self.snapshot.flavors[name].labels) or names

    def _no_fit(self, assigner: FlavorAssigner) -> Steps[NoFit]:
        wake = Wake.SETUP
        for reason in assigner.reasons:
            wake |= wake_of(reason)
        if self._queue.preempts and wake != Wake.SETUP:
            wake |= ANY_CHANGE  # A preemptor's chances change with every Workload and pod that goes.
        return NoFit(tuple(assigner.reasons), wake, (yield from assigner.requests()))

    def _best_victims(
        self, assigner: FlavorAssigner, fitting: Option | None, nominated_for: Admission | None
    ) -> Steps[Victims | None]:
        """Find the preemption that `flavorFungibility` prefers, if it prefers any to the fitting option."""
        queue = self._queue
        options = yield from assigner.options(preempting=True)
        if fitting is not None and not queue.preemption_over_borrowing:
            options = [option for option in options if option.position < fitting.position]
        searched: dict[tuple[int, ...], Victims | None] = {}
        for option in options:
            if option.admission == nominated_for:
                found = searched[option.position] = yield from self._preemption(option).run()
                if found is not None and not found.targets:
                    return found  # Its victims are leaving, and a better flavor is not worth a second set.
        best = None
        for option in options:
            if fitting is not None and (yield from self._fits_as_it_is(option)):
                continue
            if option.position not in searched:
                searched[option.position] = yield from self._preemption(option).run()
            if (found := searched[option.position]) is None:
                continue
            borrowing = found.assignment.borrowing
            if queue.stop_at_preemption and (queue.stop_at_borrowing or not borrowing):
                return found
            if self._is_better(found, best, fitting):
                best = found
                if not borrowing:
                    break
        return best

    def _is_better(self, found: Victims, best: Victims | None, fitting: Option | None) -> bool:
        if fitting is not None and not self._queue.preemption_over_borrowing:
            return False
        if best is not None:
            return found.assignment.borrowing < best.assignment.borrowing
        return fitting is None or found.assignment.borrowing < self._borrowing(fitting)

    def _fits_as_it_is(self, option: Option) -> Steps[bool]:
        """Whether the option needs no eviction, if only by borrowing."""
        if not self.snapshot.quota.fits(self._queue.name, option.admission.usage()):
            return False
        pod_sets = self.to_place(option)
        found = yield from place_gang(self.snapshot.placer, pod_sets, self._workload.key.namespace)
        return not isinstance(found, Shortfall)

    def _lent_out(self, assigner: FlavorAssigner) -> Steps[Usage | None]:
        """Find the quota that borrowers must leave to a StrictFIFO head, unless it can take that back."""
        queue, quota = self._queue, self.snapshot.quota
        if not (queue.strict_fifo and queue.cohort) or queue.reclaim_within_cohort == "Any":
            return None
        own = quota.queues[queue.name]
        for option in (yield from assigner.options(preempting=True)):
            usage = option.admission.usage()
            is_within_own = all(amount <= own.total.get(pair, 0) for pair, amount in usage.items())
            if is_within_own and not quota.fits(queue.name, usage):
                return usage
        return None

    def _preemption(self, option: Option) -> PreemptionSearch:
        search = PreemptionSearch if self._manager.settings.fair_sharing is None else FairPreemptionSearch
        return search(
            self.snapshot,
            self._manager,
            self._finder,
            self._workload,
            self._queue,
            option.admission,
            self.to_place(option),
        )

    def _borrowing(self, option: Option) -> int:
        return self.snapshot.quota.borrowing(self._queue.name, option.admission.usage())

    def _assignment(self, option: Option) -> Assignment:
        return Assignment(option.admission, option.plan, self._borrowing(option))


def largest_passing(low: int, high: int, test: Callable[[int], Steps[bool]]) -> Steps[int | None]:
    """Find by bisection the largest number from `low` to `high` that passes the test."""
    best = None
    while low <= high:
        middle = (low + high) // 2
        if (yield from test(middle)):
            best, low = middle, middle + 1
        else:
            high = middle - 1
    return best

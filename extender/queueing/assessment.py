"""Judging one Workload: it fits, it fits once others are gone, or it waits. Nothing is changed here."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import dropwhile, islice
from typing import NamedTuple

from extender.placement.gangs import Plan, Shortfall, place_gang
from extender.placement.refusals import Refusals
from extender.queueing.flavors import FlavorSearch, Option, Pricing
from extender.queueing.model.queues import ClusterQueue, Usage
from extender.queueing.model.workloads import Admission, PodSetSpec, Workload
from extender.queueing.pending import Wait
from extender.queueing.preemption import Outcome, Preemptions, borrowing_of
from extender.queueing.shortages import describe_shortfall
from extender.queueing.state import Queues
from extender.values.selectors import matches

MAX_OPTIONS = 32  # choices of flavors compared, each of which costs a placement or a search for victims


class Verdict(NamedTuple):
    admission: Admission | None = None
    plan: Plan = []  # noqa: RUF012 (never changed)
    borrowing: int = 0
    outcome: Outcome | None = None  # set if others must leave first
    wait: Wait | None = None  # set unless it can be admitted now
    owed: Usage | None = None  # quota of its own queue that it lacks only because it is lent out


class Assessor:
    def __init__(
        self, queues: Queues, pricing: Pricing, refusals: Refusals, leaving_pods: Callable[[], Iterable[str]]
    ) -> None:
        self._queues = queues
        self._pricing = pricing
        self._placer = pricing.placer
        self._refusals = refusals
        self._leaving_pods = leaving_pods

    def assess(self, workload: Workload, queue: ClusterQueue, *, starving: bool = False) -> Verdict:
        if not self._selects(queue, workload):
            return Verdict(
                wait=Wait("workload namespace doesn't match ClusterQueue selector", set_aside=True)
            )
        with self._without_claim(workload):
            full = self._with_counts(workload, queue, workload.pod_sets)
            if full.admission is not None:
                return full
            if partial := self._partial(workload, queue):
                return partial._replace(wait=partial.wait and full.wait)
            return (self._collecting(workload, queue, full) if starving else None) or full

    def redeem(self, workload: Workload, queue: ClusterQueue) -> Verdict:
        """Whether what the Workload has claimed is free by now."""
        claimed = self._queues.claims[workload.key].admission
        specs = [s._replace(pods=a.pods) for s, a in zip(workload.pod_sets, claimed.assignments, strict=True)]
        search = FlavorSearch(self._pricing, queue, self._queues.reservations.tree[queue.name], specs)
        with self._without_claim(workload):
            fit = self._fit(workload, queue, search, claimed)[0] if self._selects(queue, workload) else None
        return fit or Verdict()

    def _selects(self, queue: ClusterQueue, workload: Workload) -> bool:
        labels = self._queues.catalog.namespaces.get(workload.key.namespace)
        return queue.namespaces is not None and labels is not None and matches(queue.namespaces, labels)

    def _without_claim(self, workload: Workload) -> ExitStack:
        """Later collectors are left out too. They allowed for this claim, but lie over work that stays."""
        stack = ExitStack()
        queues, ledger = self._queues, self._placer.ledger
        if workload.key in queues.claims:
            stack.enter_context(ledger.trial())
            for key, claim in dropwhile(lambda entry: entry[0] != workload.key, queues.claims.items()):
                if key == workload.key or claim.collecting:
                    stack.callback(queues.reservations.set, key, queues.reservations.get(key))
                    queues.reservations.set(key, None)
                    for owner in queues.holds.claimed(queues.workloads[key].uid):
                        ledger.release(owner)
        return stack

    def _partial(self, workload: Workload, queue: ClusterQueue) -> Verdict | None:
        """The largest count that gets in, by bisection."""
        elastic = next((spec for spec in workload.pod_sets if spec.min_pods), None)
        best = None
        low, high = (elastic.min_pods or 1, elastic.pods - 1) if elastic else (1, 0)
        while low <= high:
            pods = (low + high) // 2
            specs = [spec._replace(pods=pods) if spec is elastic else spec for spec in workload.pod_sets]
            if (verdict := self._with_counts(workload, queue, specs)).admission is not None:
                best, low = verdict, pods + 1
            else:
                high = pods - 1
        return best

    def _with_counts(self, workload: Workload, queue: ClusterQueue, specs: Sequence[PodSetSpec]) -> Verdict:
        search = FlavorSearch(self._pricing, queue, self._queues.reservations.tree[queue.name], specs)
        fit, position, lacks_room = self._fit(workload, queue, search)
        rival = queue.stop_at_preemption or (
            queue.preemption_over_borrowing and fit is not None and fit.borrowing
        )
        if fit is not None and not (queue.preempts and rival):
            return fit
        # A preemptor's chances change with every pod that comes or goes.
        wait = Wait(search.message(), search.requests(), for_cards=lacks_room or queue.preempts)
        if queue.preempts and (found := self._preempting(workload, queue, search, fit, position)):
            return found._replace(wait=wait)
        return fit or Verdict(wait=wait, owed=self._owed(queue, search))

    def _fit(
        self, workload: Workload, queue: ClusterQueue, search: FlavorSearch, only: Admission | None = None
    ) -> tuple[Verdict | None, tuple[int, ...], bool]:
        """The best option that needs no eviction, its position, and whether any was passed over for room."""
        plan: Plan = []
        failures = 0

        def has_place(option: Option) -> bool:
            nonlocal plan, failures
            if only is not None and option.admission.assignments[-1] not in only.assignments:
                return False
            if not self._checks_fit(workload, queue):
                return True
            if failures >= MAX_OPTIONS:
                return False
            found = place_gang(self._placer, option.pod_sets, workload.key.namespace)
            if not isinstance(found, Shortfall):
                plan = found
                return True
            failures += 1
            name = found.pod_set.name
            flavors = [
                f
                for each in option.admission.assignments
                if each.pod_set == name
                for f in each.flavors.values()
            ]
            placer, namespace = self._placer, workload.key.namespace
            search.note(
                name, describe_shortfall(placer, self._refusals, found, self._telling(flavors), namespace)
            )
            return False

        node = self._queues.reservations.tree[queue.name]
        best: tuple[Verdict | None, tuple[int, ...]] = None, ()
        for option in islice(search.options(preempting=False, viable=has_place), MAX_OPTIONS):
            borrowing = borrowing_of(node, option.admission.usage())
            if best[0] is None or borrowing < best[0].borrowing:
                best = Verdict(option.admission, plan, borrowing), option.position
            if not borrowing or queue.stop_at_borrowing:
                break
        return *best, failures > 0

    def _preempting(
        self,
        workload: Workload,
        queue: ClusterQueue,
        search: FlavorSearch,
        fit: Verdict | None,
        position: tuple[int, ...],
    ) -> Verdict | None:
        best = None
        options = [
            option
            for option in islice(search.options(preempting=True), MAX_OPTIONS)
            if fit is None or queue.preemption_over_borrowing or option.position < position
        ]
        # Once its victims are leaving, a better flavor is not worth a second set of them.
        claim = self._queues.claims.get(workload.key)
        for option in options:
            if claim and option.admission == claim.admission:
                outcome = self._preemptions(workload, queue, option).search()
                if outcome is not None and not outcome.evictions:
                    return Verdict(option.admission, outcome.plan, outcome.borrowing, outcome)
        for option in options:
            preemptions = self._preemptions(workload, queue, option)
            outcome = None if fit is not None and preemptions.is_needless() else preemptions.search()
            if outcome is None:
                continue
            found = Verdict(option.admission, outcome.plan, outcome.borrowing, outcome)
            if queue.stop_at_preemption and (queue.stop_at_borrowing or not found.borrowing):
                return found
            rival = best or fit
            if rival is None or (
                found.borrowing < rival.borrowing and (fit is None or queue.preemption_over_borrowing)
            ):
                best = found
                if not found.borrowing:
                    break
        return best

    def _collecting(self, workload: Workload, queue: ClusterQueue, waiting: Verdict) -> Verdict | None:
        search = FlavorSearch(
            self._pricing, queue, self._queues.reservations.tree[queue.name], workload.pod_sets
        )
        for option in islice(search.options(preempting=True), MAX_OPTIONS):
            if (
                outcome := self._preemptions(workload, queue, option).search_without_evicting()
            ) and waiting.wait:
                message = f"{waiting.wait.message}. Collecting room as it frees, after a long wait"
                wait = waiting.wait._replace(message=message, for_cards=True)
                return Verdict(
                    option.admission, outcome.plan, outcome.borrowing, outcome._replace(awaited=0), wait
                )
        return None

    def _owed(self, queue: ClusterQueue, search: FlavorSearch) -> Usage | None:
        """Borrowers must not take what a StrictFIFO head waits for, unless it can take it back."""
        if not (queue.strict_fifo and queue.cohort) or queue.reclaim_within_cohort == "Any":
            return None
        node = self._queues.reservations.tree[queue.name]
        usages = (option.admission.usage() for option in islice(search.options(preempting=True), MAX_OPTIONS))
        return next(
            (usage for usage in usages if not borrowing_of(node, usage) and not node.fits(usage)), None
        )

    def _preemptions(self, workload: Workload, queue: ClusterQueue, option: Option) -> Preemptions:
        pod_sets = option.pod_sets if self._checks_fit(workload, queue) else ()
        usage = option.admission.usage()
        return Preemptions(self._queues, self._placer, workload, queue, usage, pod_sets, self._leaving_pods())

    def _checks_fit(self, workload: Workload, queue: ClusterQueue) -> bool:
        return workload.has_pods and queue.check_fit and self._pricing.settings.check_fit

    def _telling(self, flavors: list[str]) -> list[str]:
        """The flavors to name: those that select nodes, if any do."""
        names = list(dict.fromkeys(flavors))
        return [name for name in names if self._queues.catalog.flavors[name].labels] or names

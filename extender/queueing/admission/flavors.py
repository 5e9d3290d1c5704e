"""The ways in which a Workload could be given flavors, in the order that its ClusterQueue lists them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from extender.placement.search.gangs import Plan, PodSet
from extender.queueing.admission.reasons import (
    AffinityMismatch,
    QuotaShortage,
    Reason,
    UncoveredResource,
    UntoleratedTaint,
)
from extender.queueing.admission.snapshot import Snapshot
from extender.queueing.admission.topology_flavors import TopologyFlavors
from extender.queueing.model.queues import ClusterQueue, Flavor, ResourceGroup, Usage, rules_on
from extender.queueing.model.status import Admission, PodSetAssignment
from extender.queueing.model.workloads import PodSetSpec, TopUp
from extender.queueing.quota.calculator import UsageCalculator
from extender.queueing.quota.charges import Charges
from extender.values.quantities import CARDS
from extender.values.selectors import Selector, matches
from extender.values.steps import Steps

MAX_FLAVORS_TRIED = 512  # for one Workload, over all its pod sets and resource groups
MAX_OPTIONS = 32  # compared, each of which costs a placement or a search for victims


class Option(NamedTuple):
    """Flavors for a Workload's first few pod sets, or for all of them."""

    admission: Admission
    pod_sets: tuple[PodSet, ...]  # with the nodes that the flavors allow
    position: tuple[int, ...]  # in the queue's order of flavors
    plan: Plan = ()


class _Search(NamedTuple):
    preempting: bool
    check: Callable[[Option], Steps[Option | None]] | None
    is_good_enough: Callable[[Option], bool] | None
    found: list[Option]


class FlavorAssigner:
    """Goes depth first through the pod sets and, within each, through the resource groups."""

    def __init__(
        self,
        snapshot: Snapshot,
        charges: Charges,
        queue: ClusterQueue,
        specs: Sequence[PodSetSpec],
        top_up: TopUp | None = None,
    ) -> None:
        self.reasons: dict[Reason, None] = {}  # why flavors were passed over
        self._snapshot = snapshot
        self._calculator = UsageCalculator(snapshot.placer, charges)
        self._ignore_undeclared = charges.settings.ignore_undeclared
        self._queue = queue
        self._specs = specs
        self._top_up = top_up
        self._covered = {resource for group in queue.groups for resource in group.resources}
        self._topologies = TopologyFlavors(snapshot, queue, specs, top_up)
        self._flavors_tried = 0
        self._groups_by_pod_set: dict[str, list[ResourceGroup]] = {}
        self._is_covered: bool | None = None  # None until it is worked out

    def options(
        self,
        *,
        preempting: bool,
        check: Callable[[Option], Steps[Option | None]] | None = None,
        is_good_enough: Callable[[Option], bool] | None = None,
    ) -> Steps[list[Option]]:
        """List the options within the quota that is free or, when `preempting`, that evictions could free.

        `check` sees each option as it grows by a pod set, and can cut that branch by returning None. The
        list ends with the first option that is good enough.
        """
        self._flavors_tried = 0
        search = _Search(preempting, check, is_good_enough, [])
        if self._is_covered is None:
            self._is_covered = self._top_up is not None or (yield from self._covers_all_resources())
        if self._is_covered:
            yield from self._add_pod_set(search, Option(Admission(self._queue.name, ()), (), ()))
        return search.found

    def requests(self) -> Steps[dict[str, dict[str, int]]]:
        """Charge each pod set on the first flavor of each group, for the Workload's status."""
        requests = {}
        for spec in self._specs:
            flavors = [self._snapshot.flavors[group.flavors[0]] for group in self._groups(spec)]
            charge = self._calculator.charge(spec.template, flavors, in_cards=CARDS in self._covered)
            shown = charge.to_cover(self._covered) | self._covered
            counted = (name for name in charge.amounts if name in shown)
            requests[spec.name] = {name: charge.amounts[name] * spec.pods for name in counted}
            yield 1
        return requests

    def _covers_all_resources(self) -> Steps[bool]:
        uncovered = []
        for spec in self._specs:
            charge = self._calculator.resources(spec.template)
            yield 1
            if spec.pods and not self._ignore_undeclared:
                lacking = charge.to_cover(self._covered) - self._covered
                resources = [name for name in lacking if charge.amounts[name]]
                uncovered += [UncoveredResource(spec.name, name) for name in sorted(resources)]
        self.reasons.update(dict.fromkeys(uncovered))
        return not uncovered

    def _groups(self, spec: PodSetSpec) -> list[ResourceGroup]:
        if spec.name not in self._groups_by_pod_set:
            self._groups_by_pod_set[spec.name] = self._find_groups(spec)
        return self._groups_by_pod_set[spec.name]

    def _find_groups(self, spec: PodSetSpec) -> list[ResourceGroup]:
        if self._top_up is not None:
            return _groups_of_admission(self._top_up.admission, spec.name)
        charged = {*self._calculator.resources(spec.template).amounts, "pods"}
        return [group for group in self._queue.groups if not charged.isdisjoint(group.resources)]

    def _add_pod_set(self, search: _Search, option: Option) -> Steps[bool]:
        """Extend an option in every way by the pod sets that it lacks. True ends the search."""
        done = len(option.pod_sets)
        if done == len(self._specs):
            search.found.append(option)
            is_good_enough = search.is_good_enough is not None and search.is_good_enough(option)
            return is_good_enough or len(search.found) == MAX_OPTIONS
        spec = self._specs[done]
        empty = PodSetAssignment(spec.name, spec.pods, {}, {})
        return (yield from self._add_group(search, option, empty, self._groups(spec)))

    def _add_group(
        self, search: _Search, option: Option, assignment: PodSetAssignment, groups: Sequence[ResourceGroup]
    ) -> Steps[bool]:
        """Extend the next pod set's assignment in every way by the groups that it lacks."""
        spec = self._specs[len(option.pod_sets)]
        chosen = [self._snapshot.flavors[name] for name in assignment.flavors.values()]
        if not groups:
            if lacking := self._topologies.lacking(spec, chosen):
                self.reasons[lacking] = None
                return False
            grown: Option | None = self._with_pod_set(option, spec, assignment, chosen)
            if grown is not None and search.check is not None:
                grown = yield from search.check(grown)
            return grown is not None and (yield from self._add_pod_set(search, grown))
        for index, name in enumerate(groups[0].flavors):
            self._flavors_tried += 1
            if self._flavors_tried > MAX_FLAVORS_TRIED:
                return True
            yield 1
            flavor = self._snapshot.flavors[name]
            mismatch = _mismatch(spec, flavor) or self._topologies.mismatch(
                spec, flavor, chosen, option.admission
            )
            if mismatch is not None:
                self.reasons[mismatch] = None
                continue
            in_cards = CARDS in groups[0].resources
            charge = self._calculator.charge(spec.template, [*chosen, flavor], in_cards=in_cards)
            per_pod = {**charge.amounts, "pods": 1}
            pods = spec.pods if self._top_up is None or self._top_up.is_growth else 0  # The rest have quota.
            usage = {each: per_pod[each] * pods for each in groups[0].resources if each in per_pod}
            if self._within_quota(spec.name, name, usage, option.admission.usage(), search.preempting):
                flavors = {**assignment.flavors, **dict.fromkeys(usage, name)}
                further = assignment._replace(flavors=flavors, usage={**assignment.usage, **usage})
                placed = option._replace(position=(*option.position, index))
                if (yield from self._add_group(search, placed, further, groups[1:])):
                    return True
        return False

    def _with_pod_set(
        self, option: Option, spec: PodSetSpec, assignment: PodSetAssignment, flavors: Sequence[Flavor]
    ) -> Option:
        rules = rules_on(spec.rules, flavors)
        allowed = self._snapshot.placer.eligibility.nodes(rules)
        needs = self._topologies.needs(spec, flavors)
        if needs is not None:
            allowed = allowed & self._snapshot.placer.eligibility.with_labels(needs.levels)
        pod_set = PodSet(spec.name, spec.template.request, spec.pods, allowed, rules, topology=needs)
        return option._replace(
            admission=Admission(self._queue.name, (*option.admission.assignments, assignment)),
            pod_sets=(*option.pod_sets, pod_set),
        )

    def _within_quota(
        self, pod_set: str, flavor: str, usage: Mapping[str, int], earlier: Usage, preempting: bool
    ) -> bool:
        quota, within = self._snapshot.quota, True
        for resource, amount in usage.items():
            pair = flavor, resource
            before, available = earlier.get(pair, 0), max(0, quota.available(self._queue.name, pair))
            if not amount or before + amount <= available:
                continue
            maximum = quota.available(self._queue.name, pair, when_idle=True)
            if before + amount > maximum:
                available = 0  # It does not matter, and so must not make the reason a new one.
            elif preempting:
                continue
            self.reasons[QuotaShortage(pod_set, flavor, resource, before, amount, available, maximum)] = None
            within = False
        return within


def _groups_of_admission(admission: Admission, pod_set: str) -> list[ResourceGroup]:
    """Build groups that leave a pod set no choice but the flavors that it has."""
    assignment = admission.assignment_of(pod_set)
    by_flavor: dict[str, list[str]] = {}
    for resource, flavor in assignment.flavors.items():
        by_flavor.setdefault(flavor, []).append(resource)
    return [ResourceGroup(tuple(resources), (flavor,)) for flavor, resources in by_flavor.items()]


def _mismatch(spec: PodSetSpec, flavor: Flavor) -> UntoleratedTaint | AffinityMismatch | None:
    """Find why a flavor's own taints or labels rule it out for a pod set, if they do."""
    if not flavor.taints and not flavor.labels:
        return None
    rules = spec.rules
    if taint := rules.adding({}, flavor.tolerations).untolerated(flavor.taints):
        return UntoleratedTaint(spec.name, flavor.name, taint)

    def agrees(requirements: Selector) -> bool:  # Only the keys that the flavor defines are compared.
        return matches(tuple(each for each in requirements if each.key in flavor.labels), flavor.labels)

    if agrees(rules.selector) and (not rules.terms or any(agrees(term.labels) for term in rules.terms)):
        return None
    return AffinityMismatch(spec.name, flavor.name)

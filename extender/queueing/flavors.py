"""The ways in which a Workload could be given flavors, in the order that its ClusterQueue lists them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from extender.devices.requests import SliceRequest
from extender.placement.gangs import PodSet
from extender.placement.placer import Placer
from extender.queueing.charges import Charge, Charges
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.queues import ClusterQueue, Flavor, ResourceGroup, Usage
from extender.queueing.model.templates import Template
from extender.queueing.model.workloads import Admission, Assignment, PodSetSpec
from extender.queueing.quota import QuotaNode
from extender.queueing.settings import QueueingSettings
from extender.values.quantities import MAX_AMOUNT, format_amount
from extender.values.selectors import NodeRules, Selector, matches

MAX_STEPS = 512  # flavors tried for one Workload, over all its pod sets and resource groups


class Option(NamedTuple):
    admission: Admission
    pod_sets: tuple[PodSet, ...]  # with the nodes that the flavors allow
    position: tuple[int, ...]  # in the queue's order of flavors


class Pricing:
    """A pod's charge on a flavor."""

    def __init__(self, placer: Placer, catalog: Catalog, settings: QueueingSettings) -> None:
        self.placer = placer
        self.catalog = catalog
        self.settings = settings
        self._charges = Charges(settings)
        self._largest = lru_cache(maxsize=4096)(self._largest_card)

    def charge(self, template: Template, flavors: Sequence[str]) -> Charge:
        slices = template.request.slices
        if all(wanted.memory_mib for wanted in slices):
            return self._charges.of_pod(template, (0,) * len(slices))
        rules = self.catalog.rules_on(template.rules, flavors)
        revision = self.placer.ledger.nodes_revision
        return self._charges.of_pod(
            template, tuple(self._largest(wanted, rules, revision) for wanted in slices)
        )

    def resources(self, template: Template) -> Charge:
        """The resources that a pod is charged, with amounts that do not yet depend on any card."""
        return self._charges.of_pod(template, (100,) * len(template.request.slices))

    def _largest_card(self, wanted: SliceRequest, rules: NodeRules, _revision: int) -> int:
        placer = self.placer
        sizes = (placer.ledger.cards.memory_mib * placer.eligibility.cards(wanted)).max(axis=0)
        # Taints come and go, and a pool may be scaled to zero, but neither should make a card free of charge.
        selected = placer.eligibility.nodes_where(
            ("selected", rules), lambda node: rules.selects(node.name, node.labels)
        )
        if selected.any():
            return int(sizes[selected].max())
        labelled = [r.values[0] for r in rules.selector if r.key == f"{wanted.vendor.plain_resource}.memory"]
        return int(labelled[0]) if labelled and labelled[0].isdecimal() else int(sizes.max(initial=0))


class FlavorSearch:
    """Depth first through the pod sets and, within each, the resource groups."""

    def __init__(
        self, pricing: Pricing, queue: ClusterQueue, node: QuotaNode, specs: Sequence[PodSetSpec]
    ) -> None:
        self._pricing = pricing
        self._queue = queue
        self._node = node
        self._specs = specs
        self._covered = {resource for group in queue.groups for resource in group.resources}
        self._steps = 0
        self.clauses: dict[str, set[str]] = {}  # by pod set: why flavors were passed over
        self.lacking: Usage = {}  # what was asked of each quota that fell short

    def requests(self) -> dict[str, dict[str, int]]:
        """By pod set, the charge on the first flavor of each group, for the Workload's status."""
        requests = {}
        for spec in self._specs:
            charge = self._pricing.charge(spec.template, [group.flavors[0] for group in self._groups(spec)])
            counted = (name for name in charge.amounts if name in charge.written or name in self._covered)
            requests[spec.name] = {name: charge.amounts[name] * spec.pods for name in counted}
        return requests

    def options(
        self, *, preempting: bool, viable: Callable[[Option], bool] = lambda _: True
    ) -> Iterator[Option]:
        """Those within the quota that is free or, when `preempting`, that evictions could free.

        `viable` sees each option as it grows by a pod set, and can cut that branch.
        """
        self._steps = 0
        if not self._note_uncovered():
            yield from self._from(Option(Admission(self._queue.name, ()), (), ()), preempting, viable)

    def note(self, pod_set: str, clause: str) -> None:
        self.clauses.setdefault(pod_set, set()).add(clause)

    def message(self) -> str:
        return "; ".join(
            f"couldn't assign flavors to pod set {name}: {', '.join(sorted(clauses))}"
            for name, clauses in self.clauses.items()
        )

    def _note_uncovered(self) -> bool:
        found = False
        for spec in self._specs if not self._pricing.settings.ignore_undeclared else ():
            for resource in self._pricing.resources(spec.template).written - self._covered:
                if spec.pods and self._pricing.resources(spec.template).amounts[resource]:
                    self.note(spec.name, f"resource {resource} unavailable in ClusterQueue")
                    found = True
        return found

    def _groups(self, spec: PodSetSpec) -> list[ResourceGroup]:
        charged = {*self._pricing.resources(spec.template).amounts, "pods"}
        return [group for group in self._queue.groups if not charged.isdisjoint(group.resources)]

    def _from(self, option: Option, preempting: bool, viable: Callable[[Option], bool]) -> Iterator[Option]:
        done = option.admission.assignments
        if len(done) == len(self._specs):
            yield option
            return
        spec = self._specs[len(done)]
        empty = Assignment(spec.name, spec.pods, {}, {})
        earlier = option.admission.usage()
        for assignment, position in self._assignments(
            spec, self._groups(spec), empty, (), earlier, preempting
        ):
            rules = self._pricing.catalog.rules_on(spec.template.rules, assignment.flavors.values())
            allowed = self._pricing.placer.eligibility.nodes(rules)
            grown = Option(
                Admission(self._queue.name, (*done, assignment)),
                (*option.pod_sets, PodSet(spec.name, spec.template.request, spec.pods, allowed)),
                option.position + position,
            )
            if viable(grown):
                yield from self._from(grown, preempting, viable)

    def _assignments(
        self,
        spec: PodSetSpec,
        groups: Sequence[ResourceGroup],
        so_far: Assignment,
        position: tuple[int, ...],
        earlier: Usage,
        preempting: bool,
    ) -> Iterator[tuple[Assignment, tuple[int, ...]]]:
        if not groups:
            yield so_far, position
            return
        for index, name in enumerate(groups[0].flavors):
            self._steps += 1
            if self._steps > MAX_STEPS:
                return
            if clause := _mismatch(self._pricing.catalog.flavors[name], spec.template.rules):
                self.note(spec.name, clause)
                continue
            per_pod = {
                **self._pricing.charge(spec.template, [*so_far.flavors.values(), name]).amounts,
                "pods": 1,
            }
            usage = {
                resource: per_pod[resource] * spec.pods
                for resource in groups[0].resources
                if resource in per_pod
            }
            if self._within_quota(spec.name, name, usage, earlier, preempting):
                flavors = {**so_far.flavors, **dict.fromkeys(usage, name)}
                grown = Assignment(spec.name, spec.pods, flavors, {**so_far.usage, **usage})
                yield from self._assignments(spec, groups[1:], grown, (*position, index), earlier, preempting)

    def _within_quota(
        self, pod_set: str, flavor: str, usage: Mapping[str, int], earlier: Usage, preempting: bool
    ) -> bool:
        within = True
        for resource, amount in usage.items():
            pair = flavor, resource
            before = earlier.get(pair, 0)
            if not amount or before + amount <= (available := max(0, self._node.available(pair))):
                continue
            if before + amount > (most := self._node.available(pair, when_idle=True)):
                figures = [
                    format_amount(resource, min(figure, MAX_AMOUNT)) for figure in (before, amount, most)
                ]
                clause = (
                    f"insufficient quota for {resource} in flavor {flavor}, "
                    f"previously considered podsets requests ({figures[0]}) + "
                    f"current podset request ({figures[1]}) > maximum capacity ({figures[2]})"
                )
            elif preempting:
                continue
            else:
                more = format_amount(resource, before + amount - available)
                clause = f"insufficient unused quota for {resource} in flavor {flavor}, {more} more needed"
            self.note(pod_set, clause)
            self.lacking[pair] = before + amount
            within = False
        return within


def _mismatch(flavor: Flavor, rules: NodeRules) -> str:
    if taint := rules.adding({}, flavor.tolerations).untolerated(flavor.taints):
        return f"untolerated taint {{{taint.key} {taint.value} {taint.effect} <nil>}} in flavor {flavor.name}"

    def agrees(requirements: Selector) -> bool:  # Only the keys that the flavor defines are compared.
        return matches(tuple(each for each in requirements if each.key in flavor.labels), flavor.labels)

    if agrees(rules.selector) and (not rules.terms or any(agrees(term.labels) for term in rules.terms)):
        return ""
    return f"flavor {flavor.name} doesn't match node affinity"

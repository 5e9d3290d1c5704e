"""What one Workload needs of the nodes, for one check, and the verdicts that the planner gives on that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.provisioning.config import RequestConfig
from extender.provisioning.node_shapes import NodeShape
from extender.provisioning.on_order import Growth
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.status import Admission
from extender.queueing.model.templates import Template
from extender.queueing.model.workloads import Workload
from extender.values.objects import Key
from extender.values.selectors import NodeRules
from extender.values.topology import TopologyNeeds, TopologyRequest


class NeededPods(NamedTuple):
    """One pod set, as it has been given quota."""

    name: str
    pods: int
    template: Template
    rules: NodeRules  # with its flavors'
    topology: TopologyNeeds | None = None

    @property
    def request(self) -> PodRequest:
        return self.template.request


class Standing(IntEnum):
    """How far a demand has come. Earlier ones in this list have the first claim to free room."""

    FOUND_ROOM = auto()  # Its check is Ready without a request, and it is about to be given places.
    REQUESTED = auto()
    NEW = auto()
    REFUSED = auto()  # Its nodes may never come, so nobody should wait for them or leave room to it.


@dataclass(frozen=True)
class Demand:
    """The pods of a Workload that has quota and no places."""

    workload: Key
    check: str
    config: RequestConfig
    pod_sets: tuple[NeededPods, ...]
    standing: Standing = Standing.NEW

    @property
    def can_be_split(self) -> bool:
        """Whether some pods may use room that exists, or that others have ordered, and the rest new nodes."""
        is_tied = any(each.topology or each.request.pod_rules.affinity for each in self.pod_sets)
        return self.config.brings_common_nodes and not is_tied


@dataclass(frozen=True)
class HasRoom:
    """All the pods fit the nodes as they are."""


@dataclass(frozen=True)
class SharesNodes:
    """The pods will fit once the nodes have come that were asked for already."""


@dataclass(frozen=True)
class NoNodeHelps:
    """A pod would not fit even a new node."""

    pod_set: str


class OrderedPods(NamedTuple):
    """Pods that the autoscaler is to make room for, by its own rules."""

    pod_set: str
    pods: int
    counts_cards: bool  # It can count their cards too. Otherwise they come with `OrderedCards`.


class OrderedCards(NamedTuple):
    """The cards that pods need, once they are packed."""

    pod_set: str  # whose selectors the nodes must meet
    shape: NodeShape
    copies: int


@dataclass(frozen=True)
class Order:
    """What to ask the autoscaler for."""

    pods: tuple[OrderedPods, ...]
    cards: tuple[OrderedCards, ...] = ()
    # By pod set, the hostnames of the nodes whose room we have judged ourselves. None: they are too many.
    judged_nodes: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    growth: tuple[Growth, ...] = ()  # that other Workloads may count on


Verdict = HasRoom | SharesNodes | NoNodeHelps | Order


def needed_pods(
    workload: Workload, admission: Admission, config: RequestConfig, catalog: Catalog
) -> tuple[NeededPods, ...]:
    """List the pod sets that have pods and use one of the config's `managedResources`."""
    assigned = {each.pod_set: each for each in admission.assignments}
    managed, needed = config.managed_resources, []
    for spec in workload.pod_sets:
        pods = min(spec.pods, assigned[spec.name].pods) if spec.name in assigned else 0
        if pods > 0 and (not managed or managed & _resources_of(spec.template.request)):
            flavors = assigned[spec.name].flavors.values()
            levels = catalog.levels_of(flavors)
            topology = TopologyNeeds(levels, spec.topology or TopologyRequest()) if levels else None
            rules = catalog.rules_on(spec.rules, flavors)
            needed.append(NeededPods(spec.name, pods, spec.template, rules, topology))
    return tuple(needed)


def _resources_of(request: PodRequest) -> set[str]:
    """Name the resources that a pod asks for. A whole card is asked for by its count alone."""
    names = {name for name, _ in request.host}
    for wanted in request.slices:
        if not wanted.whole:
            vendor = wanted.vendor
            names.add(vendor.memory_resource if wanted.memory_mib else vendor.percentage_resource)
            names.update([vendor.cores_resource] if wanted.cores else [])
    return names

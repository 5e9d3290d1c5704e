"""ResourceFlavors, Topologies, ClusterQueues, Cohorts and LocalQueues, as the admission cycle needs them."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.queueing import keys
from extender.queueing.model.card_memory import quotas_in, read_quota
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, annotations_of
from extender.values.quantities import NANOS, parse_nanos
from extender.values.selectors import (
    NodeRules,
    Selector,
    Taint,
    Toleration,
    parse_selector,
    parse_taints,
    parse_tolerations,
)
from extender.values.topology import Levels

FlavorResource = tuple[str, str]  # a flavor's name, and a resource's
Usage = dict[FlavorResource, int]

MAX_CHECKS = 8  # that a Workload's status can list

_AS_WRITTEN = QueueingSettings()  # These know of no card memory, so no quota is converted.


class Quota(NamedTuple):
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceGroup(NamedTuple):
    resources: tuple[str, ...]
    flavors: tuple[str, ...]


@dataclass(frozen=True)
class Flavor:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    tolerations: tuple[Toleration, ...]
    topology: str


@dataclass(frozen=True)
class Cohort:
    name: str
    parent: str
    quotas: Mapping[FlavorResource, Quota]
    weight: float = 1


@dataclass(frozen=True)
class ClusterQueue:
    """The parts of a ClusterQueue's spec that admission reads."""

    name: str
    cohort: str
    groups: tuple[ResourceGroup, ...]
    quotas: Mapping[FlavorResource, Quota]
    namespaces: Selector | None  # None admits no namespace
    strict_fifo: bool
    stop_policy: str
    stop_at_borrowing: bool  # `whenCanBorrow` is MayStopSearch
    stop_at_preemption: bool  # `whenCanPreempt` is
    preemption_over_borrowing: bool
    within_cluster_queue: str
    reclaim_within_cohort: str
    borrow_within_cohort: bool
    max_priority_threshold: int | None
    weight: float
    usage_based: bool  # `admissionScope` asks for admission fair sharing
    check_fit: bool
    terminating: bool
    unsupported: tuple[str, str] | None  # the Active condition's reason, and the field that we lack
    checks: Mapping[str, frozenset[str]] = field(default_factory=dict)  # each one's flavors; none means all

    @property
    def preempts(self) -> bool:
        return (self.within_cluster_queue, self.reclaim_within_cohort) != ("Never", "Never")

    @property
    def flavors(self) -> list[str]:
        return [flavor for group in self.groups for flavor in group.flavors]

    def checks_on(self, flavors: Set[str]) -> list[str]:
        """List the admission checks of a Workload that has been given these flavors."""
        return [name for name, own in self.checks.items() if not own or not own.isdisjoint(flavors)]

    def checks_on_every_flavor(self) -> list[str]:
        """List the admission checks that a waiting Workload is sure to face."""
        return [name for name, own in self.checks.items() if not own or own.issuperset(self.flavors)]


class LocalQueue(NamedTuple):
    cluster_queue: str
    stop_policy: str
    weight: float = 1


def rules_on(rules: NodeRules, flavors: Iterable[Flavor]) -> NodeRules:
    """Return a pod's rules as they are once these flavors' labels and tolerations are injected."""
    for flavor in {flavor.name: flavor for flavor in flavors}.values():
        rules = rules.adding(flavor.labels, flavor.tolerations)
    return rules


def reaches_cycle(name: str, cohorts: Mapping[str, Cohort]) -> bool:
    """Whether following a cohort's parents goes round in a circle."""
    seen = set()
    while name in cohorts and name not in seen:
        seen.add(name)
        name = cohorts[name].parent
    return name in seen


def read_flavor(obj: Json) -> Flavor:
    spec = obj.get("spec") or {}
    return Flavor(
        obj["metadata"]["name"],
        dict(spec.get("nodeLabels") or {}),
        parse_taints(spec.get("nodeTaints")),
        parse_tolerations(spec.get("tolerations")),
        spec.get("topologyName") or "",
    )


def read_topology(obj: Json) -> Levels:
    return tuple(level["nodeLabel"] for level in obj["spec"]["levels"])


def read_cohort(obj: Json, settings: QueueingSettings = _AS_WRITTEN) -> Cohort:
    spec = obj.get("spec") or {}
    parent = spec.get("parentName") or ""
    return Cohort(obj["metadata"]["name"], parent, _quotas(spec, settings), read_weight(spec))


def read_local_queue(obj: Json) -> LocalQueue:
    spec = obj.get("spec") or {}
    return LocalQueue(spec.get("clusterQueue") or "", spec.get("stopPolicy") or "None", read_weight(spec))


def read_cluster_queue(obj: Json, settings: QueueingSettings = _AS_WRITTEN) -> ClusterQueue:
    """Read either version, with or without the API server's defaults, as the replay reads plain files."""
    spec = obj.get("spec") or {}
    fungibility, preemption = spec.get("flavorFungibility") or {}, spec.get("preemption") or {}
    borrow = preemption.get("borrowWithinCohort") or {}
    selector = spec.get("namespaceSelector")
    return ClusterQueue(
        name=obj["metadata"]["name"],
        cohort=spec.get("cohortName") or spec.get("cohort") or "",
        groups=tuple(
            ResourceGroup(
                tuple(group["coveredResources"]), tuple(flavor["name"] for flavor in group["flavors"])
            )
            for group in spec.get("resourceGroups") or ()
        ),
        quotas=_quotas(spec, settings),
        namespaces=None if selector is None else parse_selector(selector),
        strict_fifo=spec.get("queueingStrategy") == "StrictFIFO",
        stop_policy=spec.get("stopPolicy") or "None",
        stop_at_borrowing=fungibility.get("whenCanBorrow") != "TryNextFlavor",
        stop_at_preemption=fungibility.get("whenCanPreempt") in ("MayStopSearch", "Preempt"),
        preemption_over_borrowing=fungibility.get("preference") == "PreemptionOverBorrowing",
        within_cluster_queue=preemption.get("withinClusterQueue") or "Never",
        reclaim_within_cohort=preemption.get("reclaimWithinCohort") or "Never",
        borrow_within_cohort=borrow.get("policy") == "LowerPriority",
        max_priority_threshold=borrow.get("maxPriorityThreshold"),
        weight=read_weight(spec),
        usage_based=is_usage_based(spec),
        check_fit=annotations_of(obj).get(keys.CHECK_FIT, "true").lower() != "false",
        terminating="deletionTimestamp" in obj["metadata"],
        unsupported=_unsupported(obj),
        checks=_checks(spec),
    )


def read_weight(spec: Json) -> float:
    weight = (spec.get("fairSharing") or {}).get("weight")
    return 1 if weight is None else max(0, parse_nanos(weight)) / NANOS


def is_usage_based(spec: Json) -> bool:
    return (spec.get("admissionScope") or {}).get("admissionMode") == "UsageBasedAdmissionFairSharing"


def _quotas(spec: Json, settings: QueueingSettings) -> dict[FlavorResource, Quota]:
    def amount(resource: Json, name: str) -> int | None:
        value = resource.get(name)
        return None if value is None else read_quota(resource["name"], value, settings)

    return {
        (flavor, resource["name"]): Quota(
            amount(resource, "nominalQuota") or 0,
            amount(resource, "borrowingLimit"),
            amount(resource, "lendingLimit"),
        )
        for flavor, resource in quotas_in(spec)
    }


def _checks(spec: Json) -> dict[str, frozenset[str]]:
    checks: dict[str, frozenset[str]] = dict.fromkeys(spec.get("admissionChecks") or (), frozenset())
    for rule in (spec.get("admissionChecksStrategy") or {}).get("admissionChecks") or ():
        checks[rule["name"]] = frozenset(rule.get("onFlavors") or ())
    return checks


def _unsupported(obj: Json) -> tuple[str, str] | None:
    if annotations_of(obj).get(keys.CHECK_FIT, "true").lower() not in ("true", "false"):
        return "InvalidAnnotation", f"the annotation {keys.CHECK_FIT} must be true or false"
    return None

"""A Workload's status as an immutable record. `status_json` reads and writes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self, TypedDict

from extender.queueing.model.queues import Usage
from extender.values.objects import Json
from extender.values.topology import TopologyAssignment


class ConditionType(StrEnum):
    QUOTA_RESERVED = "QuotaReserved"
    ADMITTED = "Admitted"
    PODS_READY = "PodsReady"
    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    REQUEUED = "Requeued"
    DEACTIVATION_TARGET = "DeactivationTarget"
    WAITING_FOR_REPLACEMENT_PODS = "WaitingForReplacementPods"
    SCALE_UP_PENDING = "ScaleUpPending"  # ours: an elastic Workload has more pods than are admitted
    FINISHED = "Finished"


class Condition(NamedTuple):
    status: bool
    reason: str
    message: str
    since: float  # lastTransitionTime
    observed_generation: int


class CheckState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


class CheckStatus(NamedTuple):
    """One entry of `status.admissionChecks`. The check's own controller writes its state."""

    state: CheckState
    message: str
    since: float  # lastTransitionTime
    requeue_after_seconds: int | None = None
    retry_count: int | None = None
    pod_set_updates: Sequence[Json] = ()


class DelayedTopology(StrEnum):
    """Whether a pod set that got its quota before its nodes has been given its domains."""

    PENDING = "Pending"
    READY = "Ready"


class PodSetAssignment(NamedTuple):
    pod_set: str
    pods: int
    flavors: Mapping[str, str]  # by resource
    usage: Mapping[str, int]  # by resource, for all the pods
    topology: TopologyAssignment | None = None
    delayed_topology: DelayedTopology | None = None

    @property
    def has_topology(self) -> bool:
        """Whether the pod set has domains, or is to get them."""
        return self.topology is not None or self.delayed_topology is not None


class Admission(NamedTuple):
    """The quota that a Workload is given: `status.admission`."""

    cluster_queue: str
    assignments: tuple[PodSetAssignment, ...]

    def usage(self) -> Usage:
        """Add up the charge."""
        usage: Usage = {}
        for each in self.assignments:
            for resource, amount in each.usage.items():
                pair = each.flavors.get(resource, ""), resource
                usage[pair] = usage.get(pair, 0) + amount
        return usage

    def pods(self) -> dict[str, int]:
        """Return how many pods of each pod set are admitted."""
        return {each.pod_set: each.pods for each in self.assignments}

    @property
    def has_topology(self) -> bool:
        return any(each.has_topology for each in self.assignments)

    def assignment_of(self, pod_set: str) -> PodSetAssignment:
        return next(each for each in self.assignments if each.pod_set == pod_set)

    def flavors(self) -> set[str]:
        return {flavor for each in self.assignments for flavor in each.flavors.values()}

    def limited_to(self, pods: Mapping[str, int]) -> "Admission":
        """Return the admission for at most this many pods of each pod set."""
        assignments = []
        for each in self.assignments:
            kept = min(each.pods, pods.get(each.pod_set, each.pods))
            usage = {name: amount * kept // (each.pods or 1) for name, amount in each.usage.items()}
            assignments.append(each._replace(pods=kept, usage=usage))
        return Admission(self.cluster_queue, tuple(assignments))

    def plus(self, more: "Admission") -> "Admission":
        """Add an admission of further pods, which is on the same flavors."""
        added = {each.pod_set: each for each in more.assignments}
        assignments = []
        for each in self.assignments:
            other = added[each.pod_set]
            usage = {name: each.usage.get(name, 0) + other.usage.get(name, 0) for name in each.flavors}
            assignments.append(each._replace(pods=each.pods + other.pods, usage=usage))
        return Admission(self.cluster_queue, tuple(assignments))


class HeldCards(TypedDict):
    """One entry of `status.heldCards`. There can be thousands, so they stay in their stored form."""

    podSet: str
    node: str
    devices: dict[str, str]  # HAMi's allocation text, by the vendor's type name


class NominationReason(StrEnum):
    PREEMPTING = "Preempting"
    COLLECTING = "Collecting"
    MOVING = "Moving"


class StoredNomination(NamedTuple):
    """What is kept for a waiting Workload: `status.nomination`."""

    reason: NominationReason
    admission: Admission
    cards: Sequence[HeldCards]
    complete_by: float | None  # by the declared time limits of the work that it waits for


class EvictionKind(NamedTuple):
    reason: str
    underlying_cause: str


@dataclass(frozen=True)
class WorkloadStatus:
    """The parts of a Workload's status that we read or write. A change makes a new one."""

    generation: int = 1  # of the Workload, for the conditions that are set
    conditions: Mapping[ConditionType, Condition] = field(default_factory=dict)
    admission: Admission | None = None
    held_cards: Sequence[HeldCards] = ()
    nomination: StoredNomination | None = None
    resource_requests: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by pod set
    reclaimable_pods: Mapping[str, int] = field(default_factory=dict)  # by pod set
    requeue_count: int = 0
    requeue_at: float | None = None
    evictions: Mapping[EvictionKind, int] = field(default_factory=dict)
    past_execution_seconds: int | None = None  # admitted before the present admission
    admission_checks: Mapping[str, CheckStatus] = field(default_factory=dict)  # by name

    def checks_in(self, state: CheckState) -> dict[str, CheckStatus]:
        return {name: check for name, check in self.admission_checks.items() if check.state is state}

    def is_true(self, kind: ConditionType) -> bool:
        return kind in self.conditions and self.conditions[kind].status

    def is_false(self, kind: ConditionType) -> bool:
        """Whether the condition is there and not true. One that is absent is neither true nor false."""
        return kind in self.conditions and not self.conditions[kind].status

    def reason(self, kind: ConditionType) -> str:
        return self.conditions[kind].reason if kind in self.conditions else ""

    def message(self, kind: ConditionType) -> str:
        return self.conditions[kind].message if kind in self.conditions else ""

    def with_condition(
        self, kind: ConditionType, status: bool, reason: str, message: str, now: float
    ) -> Self:
        """Return a copy with the condition set. Its time changes only if its status does."""
        before = self.conditions.get(kind)
        since = before.since if before is not None and before.status == status else int(now)
        condition = Condition(status, reason, message, since, self.generation)
        return replace(self, conditions={**self.conditions, kind: condition})

    def without_condition(self, kind: ConditionType) -> Self:
        others = {other: condition for other, condition in self.conditions.items() if other != kind}
        return replace(self, conditions=others)

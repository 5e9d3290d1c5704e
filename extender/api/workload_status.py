"""What has been decided about a Workload."""

from typing import Annotated, Literal

from pydantic import Field

from extender.api.fields import BY_NAME, Conditions, Count, Int32, ObjectName, PodSetName, Quantity, Time
from extender.api.flavors import Tolerations
from extender.api.schema import Model, check, checks, keyed_by
from extender.api.topology import TopologyAssignment

MAX_POD_SETS = 18
_PER_POD_SET = Field(max_length=MAX_POD_SETS)


class PodSetAssignment(Model):
    name: PodSetName = "main"
    count: Count | None = None
    """The number of pods that were admitted."""
    flavors: dict[str, ObjectName] | None = None
    """The flavor given for each resource."""
    resource_usage: dict[str, Quantity] | None = None
    """The charge for all of those pods, after transformations."""
    topology_assignment: TopologyAssignment | None = None
    delayed_topology_request: str | None = None
    """Pending while the topology assignment waits for nodes that are being made, and then Ready."""


class Admission(Model):
    """The quota that is reserved. It can be set and cleared.

    In between only its topology can change, and the size of an elastic Workload.
    """

    model_config = checks(
        check(
            "self.clusterQueue == oldSelf.clusterQueue", "field is immutable: it can only be set or cleared"
        )
    )

    cluster_queue: ObjectName
    pod_set_assignments: Annotated[list[PodSetAssignment], _PER_POD_SET, BY_NAME]


class HeldCards(Model):
    pod_set: str
    node: str
    devices: dict[str, str]


class Nomination(Model):
    reason: Literal["Preempting", "Collecting", "Moving"]
    cluster_queue: ObjectName
    pod_set_assignments: Annotated[list[PodSetAssignment], _PER_POD_SET, BY_NAME]
    cards: list[HeldCards] | None = None
    complete_by: Time | None = None
    """When the work that it waits for will have ended, if all of that declares a time limit."""


class PodSetRequest(Model):
    name: PodSetName
    resources: dict[str, Quantity] | None = None


class ReclaimablePods(Model):
    name: PodSetName
    count: Count


class RequeueState(Model):
    count: Count | None = None
    requeue_at: Time | None = None


class Evictions(Model):
    reason: str
    underlying_cause: str
    count: Count


class SchedulingStats(Model):
    evictions: Annotated[list[Evictions], keyed_by("reason", "underlyingCause")] | None = None


class PodSetUpdate(Model):
    name: PodSetName
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: Tolerations | None = None


class AdmissionCheckState(Model):
    name: str
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    message: str
    last_transition_time: Time
    requeue_after_seconds: Count | None = None
    retry_count: Count | None = None
    pod_set_updates: Annotated[list[PodSetUpdate], _PER_POD_SET] | None = None


class PreemptionGateState(Model):
    name: str
    position: Literal["Closed", "Open"]
    last_transition_time: Time


class Named(Model):
    name: str


class WorkloadStatus(Model):
    model_config = checks(
        check(
            "!has(oldSelf.reclaimablePods) || !has(oldSelf.admission) || !has(self.admission)"
            " || oldSelf.reclaimablePods.all(old, old.count == 0 || has(self.reclaimablePods)"
            " && self.reclaimablePods.exists(new, new.name == old.name && new.count >= old.count))",
            "counts can only grow while quota is reserved",
            ".reclaimablePods",
        )
    )

    conditions: Conditions | None = None
    admission: Admission | None = None
    held_cards: list[HeldCards] | None = None
    """The cards that vgpu-extender holds for admitted pods, so that a restart does not lose them."""
    nomination: Nomination | None = None
    """The quota and the cards that vgpu-extender keeps for a waiting Workload while other work leaves."""
    resource_requests: Annotated[list[PodSetRequest], _PER_POD_SET, BY_NAME] | None = None
    """What each pod set of a pending Workload would be charged."""
    reclaimable_pods: Annotated[list[ReclaimablePods], _PER_POD_SET, BY_NAME] | None = None
    """Pods that are no longer needed, and no longer charged."""
    requeue_state: RequeueState | None = None
    """How often the pods failed to become ready in time, and when the next try is due."""
    scheduling_stats: SchedulingStats | None = None
    accumulated_past_execution_time_seconds: Int32 | None = None
    """The time spent admitted before the present admission."""
    accumulated_past_exexcution_time_seconds: Int32 | None = None
    """The v1beta1 spelling of accumulatedPastExecutionTimeSeconds."""
    admission_checks: Annotated[list[AdmissionCheckState], Field(max_length=8), BY_NAME] | None = None
    """The state of each check, which its controller writes. The Workload starts once all are Ready."""
    preemption_gates: Annotated[list[PreemptionGateState], BY_NAME] | None = None
    unhealthy_nodes: Annotated[list[Named], BY_NAME] | None = None
    """Kueue lists the failed nodes of a topology assignment here. It is not used."""
    cluster_name: str | None = None
    nominated_cluster_names: list[str] | None = None

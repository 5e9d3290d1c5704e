"""ClusterQueue, in both versions."""

from typing import Annotated, Literal

from pydantic import Field

from extender.api.fields import BY_NAME, Conditions, Int32, LabelSelector, ObjectName, Quantity, Time
from extender.api.quotas import FairSharing, FairSharingStatus, ResourceGroups, limits_need
from extender.api.schema import Model, check, checks

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
CheckName = Annotated[str, Field(max_length=316)]


class _FlavorFungibility(Model):
    model_config = checks(
        check(
            "!has(self.preference)"
            " || self.whenCanBorrow == 'TryNextFlavor' && self.whenCanPreempt == 'TryNextFlavor'",
            "needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor",
            ".preference",
        )
    )

    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class FlavorFungibility(_FlavorFungibility):
    """Whether to settle for a flavor that needs borrowing or preemption, or to look at the next."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"


class FlavorFungibilityV1Beta1(_FlavorFungibility):
    """When to stop looking for a better flavor. Borrow and Preempt are older words for MayStopSearch."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor", "Borrow"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor", "Preempt"] = "TryNextFlavor"


class BorrowWithinCohort(Model):
    """Whether a Workload that has to borrow may evict those of other ClusterQueues."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None
    """Workloads above this priority are spared."""


class Preemption(Model):
    """Which admitted Workloads a pending one may evict."""

    model_config = checks(
        check(
            "!has(self.borrowWithinCohort)"
            " || self.borrowWithinCohort.policy == 'Never' || self.reclaimWithinCohort != 'Never'",
            "must be Never while reclaimWithinCohort is Never",
            ".borrowWithinCohort.policy",
        )
    )

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    """Applies to Workloads of other ClusterQueues that are over their own quota."""
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class AdmissionCheckRule(Model):
    name: CheckName
    on_flavors: list[ObjectName] | None = None
    """The check applies only to Workloads that get one of these flavors. An empty list means all."""


class AdmissionChecksStrategy(Model):
    """The AdmissionChecks that a Workload must pass between getting its quota and starting."""

    admission_checks: Annotated[list[AdmissionCheckRule], BY_NAME] | None = None


class AdmissionScope(Model):
    """Whether the LocalQueues that have consumed least go first."""

    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class MigrationConstraints(Model):
    last_acceptable_flavor_name: ObjectName | None = None


class Migration(Model):
    mode: Literal["TryPreferredFlavors", "RetainFirstAdmission"]
    constraints: MigrationConstraints | None = None


class ConcurrentAdmissionPolicy(Model):
    """Kept, but concurrent admission is not implemented."""

    migration: Migration


_BoundedGroups = Annotated[
    ResourceGroups,
    check("self.map(g, size(g.flavors)).sum() <= 256", "at most 256 flavors in all"),
    check("self.map(g, size(g.coveredResources)).sum() <= 256", "at most 256 covered resources in all"),
    check(
        "self.all(g, size(g.flavors) * size(g.coveredResources) <= 512)",
        "at most 512 pairs of flavor and resource in a group",
    ),
]


class _Spec(Model):
    resource_groups: _BoundedGroups | None = None
    """The quota, by resource and flavor."""
    namespace_selector: LabelSelector | None = None
    """The namespaces whose Workloads may be admitted. {} selects all; absent selects none."""
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    """Under StrictFIFO a Workload that does not fit blocks those behind it."""
    stop_policy: StopPolicy = "None"
    """Hold admits nothing new. HoldAndDrain also evicts what is admitted."""
    preemption: Preemption = Preemption()
    fair_sharing: FairSharing | None = None
    admission_checks_strategy: AdmissionChecksStrategy | None = None
    admission_scope: AdmissionScope | None = None
    concurrent_admission_policy: ConcurrentAdmissionPolicy | None = None


class ClusterQueueSpec(_Spec):
    model_config = checks(*limits_need("cohortName", "cohort"))

    cohort_name: ObjectName | None = None
    """ClusterQueues that name the same cohort borrow each other's unused quota."""
    flavor_fungibility: FlavorFungibility = FlavorFungibility()


class ClusterQueueSpecV1Beta1(_Spec):
    model_config = checks(
        *limits_need("cohort", "cohort"),
        check(
            "!has(self.admissionChecks) || size(self.admissionChecks) == 0"
            " || !has(self.admissionChecksStrategy)",
            "cannot be set together with admissionChecksStrategy",
            ".admissionChecks",
        ),
    )

    cohort: ObjectName | None = None
    """ClusterQueues that name the same cohort borrow each other's unused quota."""
    flavor_fungibility: FlavorFungibilityV1Beta1 = FlavorFungibilityV1Beta1()
    admission_checks: list[CheckName] | None = None
    """AdmissionChecks that apply on every flavor."""


class ResourceUsage(Model):
    name: str
    total: Quantity | None = None
    borrowed: Quantity | None = None
    """The part of the total that is above the nominal quota. Only ClusterQueues report it."""


class FlavorUsage(Model):
    name: ObjectName
    resources: Annotated[list[ResourceUsage], BY_NAME]


FlavorsUsage = Annotated[list[FlavorUsage], BY_NAME]


class QueueStatus(Model):
    conditions: Conditions | None = None
    pending_workloads: Int32 | None = None
    reserving_workloads: Int32 | None = None
    """Unfinished Workloads that hold quota."""
    admitted_workloads: Int32 | None = None
    """Unfinished Workloads that are admitted."""
    flavors_reservation: FlavorsUsage | None = None
    """The quota that reserving Workloads hold."""
    fair_sharing: FairSharingStatus | None = None


class PendingWorkload(Model):
    name: str
    namespace: str


class PendingWorkloadsStatus(Model):
    """Kept if an older Kueue wrote it."""

    cluster_queue_pending_workload: list[PendingWorkload] | None = None
    last_change_time: Time | None = None


class ClusterQueueStatus(QueueStatus):
    flavors_usage: FlavorsUsage | None = None
    """The quota that admitted Workloads hold."""
    pending_workloads_status: PendingWorkloadsStatus | None = None


class ClusterQueue(Model):
    """A pool of quota, and the rules by which Workloads are admitted to it."""

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus | None = None


class ClusterQueueV1Beta1(Model):
    """A pool of quota, and the rules by which Workloads are admitted to it."""

    spec: ClusterQueueSpecV1Beta1 = ClusterQueueSpecV1Beta1()
    status: ClusterQueueStatus | None = None

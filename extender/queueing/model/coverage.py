"""What we do with each label, annotation, field and feature gate of Kueue v0.19.2.

docs/kueue-coverage.md shows these tables, and a test keeps the two in step. The keys of the Configuration are
in `config/kueue.py`, and every field that is not listed here is honoured.
"""

from collections.abc import Iterator
from enum import Enum
from itertools import chain
from typing import NamedTuple

from extender.queueing.keys import GROUP
from extender.values.objects import Json, annotations_of, labels_of

# For one object. Whoever writes it decides how many keys it has.
MAX_WARNINGS = 8


class Support(Enum):
    HONOURED = "honoured"
    ACCEPTED = "accepted"  # Kueue or we write it, or it asks for nothing.
    WARNING = "warning"  # It is a preference, or Kueue's default feature gates ignore it too.
    REFUSED = "refused"  # Work would run in a way that its author ruled out.


class Coverage(NamedTuple):
    support: Support
    lacking: str = ""  # the feature that it belongs to, if we lack that
    on_pods: bool = False  # It has its effect on a pod or a pod template, and not on the job around it.

    def refusal(self, name: str) -> str:
        return f"{name}: {self.lacking} is not supported"

    def warning(self, name: str) -> str:
        return f"{name} has no effect, because {self.lacking} is not supported"


_TOPOLOGY = "topology-aware scheduling"
_CONCURRENT = "concurrent admission"

_HONOURED = Coverage(Support.HONOURED)
_ACCEPTED = Coverage(Support.ACCEPTED)
_PREFERRED_TOPOLOGY = Coverage(Support.WARNING, _TOPOLOGY, on_pods=True)
_REQUIRED_TOPOLOGY = Coverage(Support.REFUSED, _TOPOLOGY, on_pods=True)


def _keys(coverage: Coverage, names: str) -> dict[str, Coverage]:
    return {f"{GROUP}/{name}": coverage for name in names.split()}


# Stands for every key that begins with it.
PROVISIONING_PREFIX = f"provreq.{GROUP}/"

LABELS_AND_ANNOTATIONS = {
    **_keys(
        _HONOURED,
        """queue-name priority-class max-exec-time-seconds admission-gated-by elastic-job job-min-parallelism
        job-completions-equal-parallelism pod-group-name pod-group-total-count pod-group-fast-admission
        pod-group-serving retriable-in-group prebuilt-workload-name""",
    ),
    **_keys(
        _ACCEPTED,
        """auto-generated cluster-queue-name component-workload-index concurrent-admission-parent
        is-group-workload job-name job-owner-gvk job-owner-name job-uid local-queue-name managed
        multikueue-origin multikueue-origin-uid multikueue-worker-workload-pod pod-group-pod-index
        pod-index-offset pod-suspending-parent podset podset-unconstrained-topology raycluster-generation
        raycluster-podset-replica-sizes role-hash stopping workload workload-slice-name
        workload-slice-replacement-for""",
    ),
    **_keys(
        _PREFERRED_TOPOLOGY,
        "podset-preferred-topology podset-group-name podset-slice-size pod-group-pod-index-label",
    ),
    **_keys(Coverage(Support.WARNING, "boosting a priority"), "priority-boost"),
    **_keys(Coverage(Support.WARNING, "deleting stuck pods by force"), "safe-to-forcefully-delete"),
    **_keys(Coverage(Support.WARNING, _CONCURRENT), "workload-allowed-resource-flavors"),
    PROVISIONING_PREFIX: Coverage(Support.WARNING, "ProvisioningRequest"),
    **_keys(
        _REQUIRED_TOPOLOGY,
        "podset-required-topology podset-slice-required-topology podset-slice-required-topology-constraints",
    ),
}

# The fields of a pod set's `topologyRequest`. Kueue fills in the accepted ones for any job.
TOPOLOGY_REQUEST_FIELDS = {
    **dict.fromkeys(("unconstrained", "podIndexLabel", "subGroupIndexLabel", "subGroupCount"), _ACCEPTED),
    **dict.fromkeys(("preferred", "podSetGroupName", "podSetSliceSize"), _PREFERRED_TOPOLOGY),
    **dict.fromkeys(
        ("required", "podSetSliceRequiredTopology", "podsetSliceRequiredTopologyConstraints"),
        _REQUIRED_TOPOLOGY,
    ),
}

# Other fields of a spec.
FIELDS = {
    "concurrentAdmissionPolicy": Coverage(Support.WARNING, _CONCURRENT),
    "preemptionGates": Coverage(Support.WARNING, "gating preemption"),
    "admissionChecks": Coverage(Support.REFUSED, "checking admissions"),
    "topologyName": Coverage(Support.REFUSED, _TOPOLOGY),
    "managedBy": Coverage(Support.REFUSED, "MultiKueue"),
}

DISABLE_WAIT_GATE = "DisableWaitForPodsReady"  # the only gate that can be switched

_GATES_ALWAYS_ON = """
    AdmissionFairSharing AdmissionGatedBy AssignQueueLabelsForPods ElasticJobsViaWorkloadSlices
    FairSharingPreemptWithinNominal FairSharingPrioritizeNonBorrowing FinishOrphanedWorkloads
    FlavorFungibility HierarchicalCohorts LocalQueueMetrics ManagedJobsNamespaceSelectorAlwaysRespected
    ObjectRetentionPolicies PartialAdmission PrioritySortingWithinCohort PropagateBatchJobLabelsToWorkload
    QuotaCheckStrategy ReclaimablePods SchedulingEquivalenceHashing SkipFinalizersForPodsSuspendedByParent
    WorkloadIdentifierAnnotations WorkloadValidateResourcesAreNonNegative
"""
_GATES_ALWAYS_OFF = """
    ConcurrentAdmission CustomMetricLabels FailureRecoveryPolicy KueueDRAIntegration
    MetricForWorkloadCreationLatency MetricsForCohorts MultiKueue PriorityBoost ShortWorkloadNames
    SparkApplicationIntegration TLSOptions TopologyAwareScheduling UnadmittedWorkloadsExplicitStatus
    UnadmittedWorkloadsObservability VisibilityOnDemand WorkloadPriorityClassDefaulting
"""
# These tune Kueue's own code, or a feature that we lack.
_GATES_NOT_USED = """
    CleanupProvisioningRequestsOnEviction DeferRayServiceFinalizationForRedisCleanup
    ElasticJobsViaWorkloadSlicesWithTAS
    FastQuotaReleaseInPodIntegration FlavorFungibilityPreserveScanProgress
    KueueDRAIntegrationConsumableCapacity KueueDRAIntegrationExtendedResource
    KueueDRAIntegrationPartitionableDevices KueueDRARejectWorkloadsWhenDRADisabled LWSImmutableGroupSize
    MultiKueueAdaptersForCustomJobs MultiKueueAllowInsecureKubeconfigs MultiKueueClusterProfile
    MultiKueueIncrementalDispatcherConfig MultiKueueIncrementalDispatcherRespectConfigOrder
    MultiKueueKubeConfigPathValidation MultiKueueManagerQuotaAutomation MultiKueueOrchestratedPreemption
    MultiKueueRedoAdmissionOnEvictionInWorker MultiKueueRemoteSpecSync MultiKueueWaitForWorkloadAdmitted
    PodIntegrationValidateGroupOwner PrioritizePreemptorWorkloads
    RecomputeAssignmentUponPreemptionTargetsOverlap RejectUpdatesToCQWithInvalidOnFlavors
    RemoveFinalizersWithStrictPatch SchedulerLibraryIntegration SchedulerLongRequeueInterval
    SchedulerTimestampPreemptionBuffer SkipAncestorCheckForDeletedWorkloads
    SkipReassignmentForPodOwnedWorkloads TASAssignmentsEncodingByHostnamePrefix TASBalancedPlacement
    TASCacheNodeMatchResults TASCacheTopologyTree TASCachingRemainingResources TASFailedNodeReplacement
    TASFailedNodeReplacementFailFast TASHandleOverlappingFlavors TASMultiLayerTopology TASProfileMixed
    TASRecomputeAssignmentWithinSchedulingCycle TASReplaceNodeDueToNotReadyOverFixedTime
    TASReplaceNodeOnNodeTaints TASReplaceNodeOnPodTermination TASRespectNodeAffinityPreferred
    TASValidateWorkloadSliceSize ValidateRayAndSparkJobUpdates VectorizedResourceRequests
    WorkloadRequestUseMergePatch WorkloadValidationForPodSetMetadata
"""
# For each other gate, the position that we behave as, if there is one.
FEATURE_GATES: dict[str, bool | None] = {
    **dict.fromkeys(_GATES_ALWAYS_ON.split(), True),
    **dict.fromkeys(_GATES_ALWAYS_OFF.split(), False),
    **dict.fromkeys(_GATES_NOT_USED.split()),
}


def kueue_keys(obj: Json) -> Iterator[tuple[str, Coverage | None]]:
    """Yield an object's labels and annotations in Kueue's domain. One that Kueue lacks comes with None."""
    for key in dict.fromkeys(chain(labels_of(obj), annotations_of(obj))):
        if key.startswith(PROVISIONING_PREFIX):
            yield key, LABELS_AND_ANNOTATIONS[PROVISIONING_PREFIX]
        elif key.startswith(f"{GROUP}/"):
            yield key, LABELS_AND_ANNOTATIONS.get(key)


def key_warnings(obj: Json) -> Iterator[str]:
    """Name an object's labels and annotations that have no effect. Call it for one that was not refused."""
    for key, coverage in kueue_keys(obj):
        if coverage is None:
            yield f"{key} has no effect, because Kueue has no such label or annotation"
        elif coverage.lacking:
            yield coverage.warning(key)

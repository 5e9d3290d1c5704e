"""What we do with each label, annotation, field and feature gate of Kueue v0.19.2.

docs/kueue-coverage.md shows these tables, and a test keeps the two in step. The keys of the Configuration are
in `config/kueue.py`, and every field that is not listed here is honoured.
"""

from collections.abc import Iterator
from enum import Enum
from itertools import chain
from typing import NamedTuple

from extender.queueing.keys import GROUP, PROVISIONING_PREFIX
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

    def refusal(self, name: str) -> str:
        return f"{name}: {self.lacking} is not supported"

    def warning(self, name: str) -> str:
        return f"{name} has no effect, because {self.lacking} is not supported"


_CONCURRENT = "concurrent admission"

_HONOURED = Coverage(Support.HONOURED)
_ACCEPTED = Coverage(Support.ACCEPTED)


def _keys(coverage: Coverage, names: str) -> dict[str, Coverage]:
    return {f"{GROUP}/{name}": coverage for name in names.split()}


# Stands for every key that begins with it.

LABELS_AND_ANNOTATIONS = {
    **_keys(
        _HONOURED,
        """queue-name priority-class max-exec-time-seconds admission-gated-by elastic-job job-min-parallelism
        job-completions-equal-parallelism pod-group-name pod-group-total-count pod-group-fast-admission
        pod-group-serving retriable-in-group prebuilt-workload-name podset-required-topology
        podset-preferred-topology podset-unconstrained-topology podset-slice-required-topology
        podset-slice-size podset-slice-required-topology-constraints podset-group-name pod-group-pod-index
        pod-group-pod-index-label pod-index-offset""",
    ),
    PROVISIONING_PREFIX: _HONOURED,
    **_keys(
        _ACCEPTED,
        """auto-generated cluster-queue-name component-workload-index concurrent-admission-parent
        is-group-workload job-name job-owner-gvk job-owner-name job-uid local-queue-name managed
        multikueue-origin multikueue-origin-uid multikueue-worker-workload-pod pod-suspending-parent podset
        raycluster-generation raycluster-podset-replica-sizes role-hash stopping workload workload-slice-name
        workload-slice-replacement-for""",
    ),
    **_keys(Coverage(Support.WARNING, "boosting a priority"), "priority-boost"),
    **_keys(Coverage(Support.WARNING, "deleting stuck pods by force"), "safe-to-forcefully-delete"),
    **_keys(Coverage(Support.WARNING, _CONCURRENT), "workload-allowed-resource-flavors"),
}

# The fields of a spec that are not honoured.
FIELDS = {
    "concurrentAdmissionPolicy": Coverage(Support.WARNING, _CONCURRENT),
    "preemptionGates": Coverage(Support.WARNING, "gating preemption"),
    "managedBy": Coverage(Support.REFUSED, "MultiKueue"),
}

DISABLE_WAIT_GATE = "DisableWaitForPodsReady"  # the only gate that can be switched

_GATES_ALWAYS_ON = """
    AdmissionFairSharing AdmissionGatedBy AssignQueueLabelsForPods CleanupProvisioningRequestsOnEviction
    ElasticJobsViaWorkloadSlices ElasticJobsViaWorkloadSlicesWithTAS FairSharingPreemptWithinNominal
    FairSharingPrioritizeNonBorrowing FinishOrphanedWorkloads FlavorFungibility HierarchicalCohorts
    LocalQueueMetrics ManagedJobsNamespaceSelectorAlwaysRespected ObjectRetentionPolicies PartialAdmission
    PrioritySortingWithinCohort PropagateBatchJobLabelsToWorkload QuotaCheckStrategy ReclaimablePods
    SchedulingEquivalenceHashing SkipFinalizersForPodsSuspendedByParent TASFailedNodeReplacement
    TASFailedNodeReplacementFailFast TASMultiLayerTopology TopologyAwareScheduling
    WorkloadIdentifierAnnotations WorkloadValidateResourcesAreNonNegative
"""
_GATES_ALWAYS_OFF = """
    ConcurrentAdmission CustomMetricLabels FailureRecoveryPolicy KueueDRAIntegration
    MetricForWorkloadCreationLatency MetricsForCohorts MultiKueue PriorityBoost ShortWorkloadNames
    SparkApplicationIntegration TASBalancedPlacement TLSOptions UnadmittedWorkloadsExplicitStatus
    UnadmittedWorkloadsObservability VisibilityOnDemand WorkloadPriorityClassDefaulting
"""
# These tune Kueue's own code, or a feature that we lack.
_GATES_NOT_USED = """
    DeferRayServiceFinalizationForRedisCleanup FastQuotaReleaseInPodIntegration
    FlavorFungibilityPreserveScanProgress KueueDRAIntegrationConsumableCapacity
    KueueDRAIntegrationExtendedResource KueueDRAIntegrationPartitionableDevices
    KueueDRARejectWorkloadsWhenDRADisabled LWSImmutableGroupSize MultiKueueAdaptersForCustomJobs
    MultiKueueAllowInsecureKubeconfigs MultiKueueClusterProfile MultiKueueIncrementalDispatcherConfig
    MultiKueueIncrementalDispatcherRespectConfigOrder MultiKueueKubeConfigPathValidation
    MultiKueueManagerQuotaAutomation MultiKueueOrchestratedPreemption
    MultiKueueRedoAdmissionOnEvictionInWorker MultiKueueRemoteSpecSync MultiKueueWaitForWorkloadAdmitted
    PodIntegrationValidateGroupOwner PrioritizePreemptorWorkloads
    RecomputeAssignmentUponPreemptionTargetsOverlap RejectUpdatesToCQWithInvalidOnFlavors
    RemoveFinalizersWithStrictPatch SchedulerLibraryIntegration SchedulerLongRequeueInterval
    SchedulerTimestampPreemptionBuffer SkipAncestorCheckForDeletedWorkloads
    SkipReassignmentForPodOwnedWorkloads TASAssignmentsEncodingByHostnamePrefix TASCacheNodeMatchResults
    TASCacheTopologyTree TASCachingRemainingResources TASHandleOverlappingFlavors TASProfileMixed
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

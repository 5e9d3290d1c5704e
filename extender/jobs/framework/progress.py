"""How the progress of a job shows in its Workload's status. Each function returns a new status."""

from collections.abc import Mapping
from dataclasses import replace

from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_changes import WAIT_FOR_RECOVERY


def with_reclaimable_pods(status: WorkloadStatus, counts: Mapping[str, int]) -> WorkloadStatus:
    """Record how many pods of each pod set are no longer needed.

    While the Workload has quota the counts only grow, because what they freed may have been given away.
    """
    reclaimable = dict(counts)
    if status.admission is not None:
        for pod_set, before in status.reclaimable_pods.items():
            reclaimable[pod_set] = max(before, counts.get(pod_set, 0))
    return replace(status, reclaimable_pods=reclaimable)


def with_readiness(status: WorkloadStatus, ready: bool, now: float) -> WorkloadStatus:
    """Set the PodsReady condition, if the job has become ready or has ceased to be."""
    if ready == status.is_true(ConditionType.PODS_READY):
        return status
    if not ready:
        message = "At least one pod has failed, waiting for recovery"
        return status.with_condition(ConditionType.PODS_READY, False, WAIT_FOR_RECOVERY, message, now)
    reason = "Recovered" if status.reason(ConditionType.PODS_READY) == WAIT_FOR_RECOVERY else "Started"
    message = "All pods reached readiness and the workload is running"
    return status.with_condition(ConditionType.PODS_READY, True, reason, message, now)

"""How the progress of a job shows in its Workload's status. Each function returns a new status."""

from collections.abc import Mapping
from dataclasses import replace

from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_changes import WAIT_FOR_RECOVERY, adopt

_ON_HOLD = "OnHold"  # Kueue's reason for a Workload that keeps its place in the queue, but is not tried


def with_hold(status: WorkloadStatus, why: str, now: float) -> WorkloadStatus:
    """Keep a Workload that has no quota from being admitted or, if `why` is empty, stop doing so."""
    kind = ConditionType.QUOTA_RESERVED
    if why and (status.reason(kind), status.message(kind)) != (_ON_HOLD, why):
        return status.with_condition(kind, False, _ON_HOLD, why, now)
    if not why and status.reason(kind) == _ON_HOLD:
        return status.with_condition(kind, False, "Pending", "Waiting for its turn in the ClusterQueue", now)
    return status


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
    if not ready and ConditionType.PODS_READY not in status.conditions:  # Our own admissions have it.
        return adopt(status, now)
    if ready == status.is_true(ConditionType.PODS_READY):
        return status
    if not ready:
        message = "At least one pod has failed, waiting for recovery"
        return status.with_condition(ConditionType.PODS_READY, False, WAIT_FOR_RECOVERY, message, now)
    reason = "Recovered" if status.reason(ConditionType.PODS_READY) == WAIT_FOR_RECOVERY else "Started"
    message = "All pods reached readiness and the workload is running"
    return status.with_condition(ConditionType.PODS_READY, True, reason, message, now)

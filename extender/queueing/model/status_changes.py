"""The changes that a Workload's status goes through, in Kueue's words. Each returns a new status."""

from collections.abc import Sequence
from dataclasses import replace

from extender.queueing.model.admission_checks import reset_checks
from extender.queueing.model.status import (
    Admission,
    CheckState,
    ConditionType,
    EvictionKind,
    HeldCards,
    WorkloadStatus,
)

PREEMPTED = "Preempted"
DEACTIVATED = "Deactivated"
NODE_FAILURES = "NodeFailures"
ADMISSION_CHECK = "AdmissionCheck"
WAIT_FOR_START = "WaitForStart"
WAIT_FOR_RECOVERY = "WaitForRecovery"
# The message of a PodsReady condition whose time is that of our takeover. It keeps a restart from moving it.
ADOPTED = "Not all pods are ready; timed from when vgpu-extender took this Workload over"


def reserve_quota(
    status: WorkloadStatus, admission: Admission, held_cards: Sequence[HeldCards], now: float
) -> WorkloadStatus:
    """Record the quota and the cards that the Workload has been given. It may not start yet."""
    status = replace(status, admission=admission, held_cards=held_cards, resource_requests={})
    message = f"Quota reserved in ClusterQueue {admission.cluster_queue}"
    status = status.with_condition(ConditionType.QUOTA_RESERVED, True, "QuotaReserved", message, now)
    for kind in (ConditionType.EVICTED, ConditionType.PREEMPTED):
        if status.is_true(kind):
            status = status.with_condition(
                kind, False, "QuotaReserved", f"Previously: {status.message(kind)}", now
            )
    return status


def admit(status: WorkloadStatus, now: float) -> WorkloadStatus:
    """Let a Workload that has its quota start."""
    return status.with_condition(ConditionType.ADMITTED, True, "Admitted", "The workload is admitted", now)


def await_pods(status: WorkloadStatus, now: float) -> WorkloadStatus:
    """Record that the pods of an admission have yet to become ready."""
    message = "Not all pods are ready or succeeded"
    return status.with_condition(ConditionType.PODS_READY, False, WAIT_FOR_START, message, now)


def adopt(status: WorkloadStatus, now: float) -> WorkloadStatus:
    """Start the PodsReady clock afresh, for an admission that may have been made without that time limit."""
    kind = ConditionType.PODS_READY
    reason = WAIT_FOR_RECOVERY if status.reason(kind) == WAIT_FOR_RECOVERY else WAIT_FOR_START
    return status.without_condition(kind).with_condition(kind, False, reason, ADOPTED, now)


def evict(status: WorkloadStatus, kind: EvictionKind, message: str, now: float) -> WorkloadStatus:
    """Tell the job to stop. The quota stays until it has: see `release_quota`."""
    reason = kind.reason
    if reason == DEACTIVATED and kind.underlying_cause:
        reason += f"DueTo{kind.underlying_cause}"
    status = status.with_condition(ConditionType.EVICTED, True, reason, message, now)
    status = reset_checks(status, (CheckState.READY, CheckState.RETRY, CheckState.REJECTED), now)
    return replace(status, evictions={**status.evictions, kind: status.evictions.get(kind, 0) + 1})


def release_quota(status: WorkloadStatus, now: float) -> WorkloadStatus:
    """End an eviction: the job has stopped, so its quota and cards go back."""
    reason = status.reason(ConditionType.EVICTED) or "Pending"
    message = status.message(ConditionType.EVICTED)
    # A check that has become Ready since the eviction approves the admission that ends here, not the next.
    status = reset_checks(without_admission(status), (CheckState.READY,), now)
    status = status.with_condition(ConditionType.QUOTA_RESERVED, False, "Pending", message, now)
    if status.is_true(ConditionType.ADMITTED):
        seconds = max(0, int(now - status.conditions[ConditionType.ADMITTED].since))
        status = replace(status, past_execution_seconds=(status.past_execution_seconds or 0) + seconds)
    status = status.with_condition(
        ConditionType.ADMITTED, False, "NoReservation", "The workload has no reservation", now
    )
    if ConditionType.PODS_READY in status.conditions:
        status = await_pods(status, now)
    # Only these go straight back into their queues. `lifecycle` requeues the others.
    at_once = reason in (PREEMPTED, NODE_FAILURES)
    return status.with_condition(ConditionType.REQUEUED, at_once, reason, message, now)


def without_admission(status: WorkloadStatus) -> WorkloadStatus:
    """Remove the admission, and all that describes it."""
    return replace(status, admission=None, held_cards=()).without_condition(ConditionType.SCALE_UP_PENDING)


def finish(status: WorkloadStatus, reason: str, message: str, now: float) -> WorkloadStatus:
    return status.with_condition(ConditionType.FINISHED, True, reason, message, now)

"""How long work can keep its places, by the limits that are enforced on it."""

from extender.queueing.model.status import WorkloadStatus
from extender.values.objects import Json, annotations_of

# On a Workload: its job's `activeDeadlineSeconds`, which begins anew with each admission.
ACTIVE_DEADLINE = "vgpu-extender/active-deadline-seconds"

_DEFAULT_GRACE_SECONDS = 30  # Kubernetes' own
_MAX_SECONDS = 2**63 - 1


def as_seconds(value: object) -> int | None:
    """Read a number of seconds that no schema need have checked. Anything else is no limit."""
    return value if type(value) is int and 0 <= value <= _MAX_SECONDS else None


def workload_limit(workload: Json, status: WorkloadStatus) -> int | None:
    """Work out how long after its admission a Workload's pods are told to stop, at the latest."""
    limits = []
    if maximum := (workload.get("spec") or {}).get("maximumExecutionTimeSeconds"):
        limits.append(max(0, maximum - (status.past_execution_seconds or 0)))
    deadline = annotations_of(workload).get(ACTIVE_DEADLINE, "")
    if deadline.isdecimal() and len(deadline) < 20:
        limits.append(int(deadline))
    return min(limits, default=None)


def with_grace_period(limit: int | None, pod: Json) -> int | None:
    """Add the time that a pod, or one made from a template, keeps its cards after it is told to stop."""
    if limit is None:
        return None
    spec = pod.get("spec")
    grace = as_seconds(spec.get("terminationGracePeriodSeconds")) if isinstance(spec, dict) else None
    return limit + (_DEFAULT_GRACE_SECONDS if grace is None else grace)


def pod_time_limit(pod: Json) -> int | None:
    """Work out how long after its start a pod has given its cards back, at the latest."""
    return with_grace_period(as_seconds(pod["spec"].get("activeDeadlineSeconds")), pod)

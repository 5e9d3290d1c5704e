"""The second step of an eviction: the job has stopped, so its quota and cards go back."""

from extender.values.conditions import find_condition, set_condition
from extender.values.objects import Json
from extender.values.timestamps import parse_time

# v1beta1 misspells the field, and one stored object serves both versions.
PAST_SECONDS = ("accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds")


def release_reservation(workload: Json, now: float) -> None:
    """Change an evicted Workload's status in place."""
    status = workload.setdefault("status", {})
    status.pop("admission", None)
    status.pop("heldCards", None)
    eviction = find_condition(workload, "Evicted") or {}
    reason, message = eviction.get("reason", "Pending"), eviction.get("message", "")
    set_condition(workload, "QuotaReserved", False, "Pending", message, now)

    admitted = find_condition(workload, "Admitted")
    if admitted is not None and admitted["status"] == "True":
        past = max(status.get(field) or 0 for field in PAST_SECONDS)
        spell = max(0, int(now - parse_time(admitted["lastTransitionTime"])))
        status.update(dict.fromkeys(PAST_SECONDS, past + spell))
    set_condition(workload, "Admitted", False, "NoReservation", "The workload has no reservation", now)

    if find_condition(workload, "PodsReady") is not None:
        set_condition(
            workload, "PodsReady", False, "WaitForStart", "Not all pods are ready or succeeded", now
        )
    set_condition(workload, "Requeued", reason == "Preempted", reason, message, now)

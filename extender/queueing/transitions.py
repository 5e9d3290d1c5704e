"""Writing decisions onto a Workload object, in Kueue's words. Each function changes the object in place."""

from collections.abc import Mapping

from extender.queueing.held_cards import encode_held_cards
from extender.queueing.pending import Wait
from extender.queueing.state import Admitted, Evicted
from extender.values.conditions import find_condition, set_condition
from extender.values.events import Event
from extender.values.objects import Json
from extender.values.quantities import MAX_AMOUNT, format_amount
from extender.values.timestamps import parse_time

_MAX_MESSAGE = 32768


def admit(obj: Json, decision: Admitted, now: float) -> list[Event]:
    queue, status = decision.admission.cluster_queue, obj.setdefault("status", {})
    status["admission"] = {
        "clusterQueue": queue,
        "podSetAssignments": [
            {"name": name, "count": pods, "flavors": dict(flavors), "resourceUsage": _quantities(usage)}
            for name, pods, flavors, usage in decision.admission.assignments
        ],
    }
    status.pop("resourceRequests", None)
    status.pop("heldCards", None)
    if decision.plan:
        status["heldCards"] = encode_held_cards(decision.plan)
    requeued = find_condition(obj, "Requeued")
    since = requeued["lastTransitionTime"] if requeued else obj["metadata"]["creationTimestamp"]
    reserved = f"Quota reserved in ClusterQueue {queue}"
    set_condition(obj, "QuotaReserved", True, "QuotaReserved", reserved, now)
    set_condition(obj, "Admitted", True, "Admitted", "The workload is admitted", now)
    for kind in ("Evicted", "Preempted"):
        if (earlier := find_condition(obj, kind)) is not None and earlier["status"] == "True":
            set_condition(obj, kind, False, "QuotaReserved", f"Previously: {earlier['message']}", now)
    return [
        Event(
            "QuotaReserved", f"{reserved}, wait time since queued was {max(0, now - parse_time(since)):.0f}s"
        ),
        Event("Admitted", f"Admitted by ClusterQueue {queue}, wait time since reservation was 0s"),
    ]


def evict(obj: Json, reason: str, message: str, now: float, cause: str = "") -> list[Event]:
    """The first step. The quota stays until the job has stopped: see `queueing.release`."""
    full_reason = f"{reason}DueTo{cause}" if reason == "Deactivated" and cause else reason
    set_condition(obj, "Evicted", True, full_reason, message, now)
    stats = obj["status"].setdefault("schedulingStats", {}).setdefault("evictions", [])
    entry = next(
        (each for each in stats if (each["reason"], each["underlyingCause"]) == (reason, cause)), None
    )
    if entry is None:
        stats.append(entry := {"reason": reason, "underlyingCause": cause, "count": 0})
    entry["count"] += 1
    return [Event(f"EvictedDueTo{full_reason}", message)]


def preempt(obj: Json, decision: Evicted, now: float) -> list[Event]:
    set_condition(obj, "Preempted", True, decision.cause, decision.message, now)
    return [*evict(obj, "Preempted", decision.message, now), Event("Preempted", decision.message)]


def explain(obj: Json, reason: str, wait: Wait, now: float) -> list[Event]:
    message = wait.message[:_MAX_MESSAGE]
    if not set_condition(obj, "QuotaReserved", False, reason, message, now):
        return []
    if wait.requests is not None:
        requests = [
            {"name": name, "resources": _quantities(amounts)} for name, amounts in wait.requests.items()
        ]
        obj["status"]["resourceRequests"] = requests
    return [Event(reason, message, warning=True)]


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {
        resource: format_amount(resource, min(amount, MAX_AMOUNT)) for resource, amount in amounts.items()
    }

"""Reading a Workload object's status into a `WorkloadStatus`, and writing one back."""

from collections.abc import Mapping

from extender.queueing.model.status import (
    Admission,
    CheckState,
    CheckStatus,
    Condition,
    ConditionType,
    DelayedTopology,
    EvictionKind,
    NominationReason,
    PodSetAssignment,
    StoredNomination,
    WorkloadStatus,
)
from extender.queueing.model.topology_json import (
    has_both_spellings,
    read_topology_assignment,
    topology_assignment_json,
)
from extender.values.objects import Json
from extender.values.quantities import MAX_AMOUNT, format_amount, parse_amount
from extender.values.timestamps import format_time, parse_time

# v1beta1 misspells the field, and one stored object serves both versions.
_PAST_SECONDS = ("accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds")
_KNOWN_CONDITIONS = {kind.value: kind for kind in ConditionType}
_DELAYS = {delay.value: delay for delay in DelayedTopology}


def read_status(workload: Json) -> WorkloadStatus:
    status = workload.get("status") or {}
    requeue = status.get("requeueState") or {}
    evictions = (status.get("schedulingStats") or {}).get("evictions") or ()
    past_seconds = [status[name] for name in _PAST_SECONDS if status.get(name) is not None]
    return WorkloadStatus(
        generation=workload["metadata"].get("generation", 1),
        conditions={
            _KNOWN_CONDITIONS[each["type"]]: _read_condition(each)
            for each in status.get("conditions") or ()
            if each["type"] in _KNOWN_CONDITIONS
        },
        admission=_read_admission(workload, status["admission"]) if status.get("admission") else None,
        held_cards=status.get("heldCards") or (),
        nomination=_read_nomination(workload, status["nomination"]) if status.get("nomination") else None,
        resource_requests={
            each["name"]: _read_amounts(each.get("resources"))
            for each in status.get("resourceRequests") or ()
        },
        reclaimable_pods={each["name"]: each["count"] for each in status.get("reclaimablePods") or ()},
        requeue_count=requeue.get("count", 0),
        requeue_at=parse_time(requeue["requeueAt"]) if requeue.get("requeueAt") else None,
        evictions={EvictionKind(e["reason"], e["underlyingCause"]): e["count"] for e in evictions},
        past_execution_seconds=max(past_seconds, default=None),
        admission_checks={each["name"]: _read_check(each) for each in status.get("admissionChecks") or ()},
    )


def write_status(workload: Json, status: WorkloadStatus) -> None:
    """Change the object in place so that it has this status.

    Only the fields that differ are written, so that whatever other controllers put there is kept.
    """
    before = read_status(workload)
    stored = workload["status"] = workload.get("status") or {}
    _write_conditions(stored, before.conditions, status.conditions)
    changes: Json = {}
    if _quota_of(status.admission) != _quota_of(before.admission):
        changes["admission"] = status.admission and _admission_json(status.admission)
    elif status.admission is not None and before.admission is not None:
        _update_topologies(stored["admission"], before.admission, status.admission)
    if status.admission_checks != before.admission_checks:
        changes["admissionChecks"] = _checks_json(stored, before, status) or None
    if list(status.held_cards) != list(before.held_cards):
        # While there is an admission, the webhook takes a missing list for a Go client's and puts it back.
        changes["heldCards"] = list(status.held_cards) if status.admission else None
    if status.nomination != before.nomination:
        changes["nomination"] = status.nomination and _nomination_json(status.nomination)
    if status.resource_requests != before.resource_requests:
        requests = status.resource_requests.items()
        rows = [{"name": name, **_maps(resources=_quantities(amounts))} for name, amounts in requests]
        changes["resourceRequests"] = rows or None
    if status.reclaimable_pods != before.reclaimable_pods:
        counts = sorted(status.reclaimable_pods.items())
        changes["reclaimablePods"] = [{"name": name, "count": count} for name, count in counts] or None
    if (status.requeue_count, status.requeue_at) != (before.requeue_count, before.requeue_at):
        changes["requeueState"] = _requeue_state_json(status) or None
    if status.evictions != before.evictions:
        changes["schedulingStats"] = {"evictions": _evictions_json(status.evictions)}
    if status.past_execution_seconds != before.past_execution_seconds:
        changes |= dict.fromkeys(_PAST_SECONDS, status.past_execution_seconds)
    for name, value in changes.items():
        if value is None:
            stored.pop(name, None)
        else:
            stored[name] = value


def _read_condition(condition: Json) -> Condition:
    return Condition(
        status=condition["status"] == "True",
        reason=condition.get("reason", ""),
        message=condition.get("message", ""),
        since=parse_time(condition["lastTransitionTime"]) if "lastTransitionTime" in condition else 0,
        observed_generation=condition.get("observedGeneration", 0),
    )


def _read_nomination(workload: Json, stored: Json) -> StoredNomination:
    return StoredNomination(
        reason=NominationReason(stored["reason"]),
        admission=_read_admission(workload, stored),
        cards=stored.get("cards") or [],
        complete_by=parse_time(stored["completeBy"]) if "completeBy" in stored else None,
    )


def _nomination_json(nomination: StoredNomination) -> Json:
    stored = {"reason": nomination.reason.value, **_admission_json(nomination.admission)}
    if nomination.cards:
        stored["cards"] = list(nomination.cards)
    if nomination.complete_by is not None:
        stored["completeBy"] = format_time(nomination.complete_by)
    return stored


def _read_admission(workload: Json, admission: Json) -> Admission:
    pod_sets = (workload.get("spec") or {}).get("podSets") or ()
    counts = {each.get("name", "main"): each.get("count", 1) for each in pod_sets}
    assignments = []
    for each in admission.get("podSetAssignments") or ():
        name = each.get("name", "main")
        pods = each.get("count", counts.get(name, 1))
        flavors = dict(each.get("flavors") or {})
        usage = _read_amounts(each.get("resourceUsage"))
        stored = each.get("topologyAssignment")
        topology = read_topology_assignment(stored) if stored else None
        delayed = _DELAYS.get(each.get("delayedTopologyRequest"))
        assignments.append(PodSetAssignment(name, pods, flavors, usage, topology, delayed))
    return Admission(admission["clusterQueue"], tuple(assignments))


def _read_check(check: Json) -> CheckStatus:
    return CheckStatus(
        state=CheckState(check["state"]),
        message=check.get("message", ""),
        since=parse_time(check["lastTransitionTime"]),
        requeue_after_seconds=check.get("requeueAfterSeconds"),
        retry_count=check.get("retryCount"),
        pod_set_updates=check.get("podSetUpdates") or (),
    )


def _read_amounts(quantities: Json | None) -> dict[str, int]:
    return {resource: parse_amount(resource, value) for resource, value in (quantities or {}).items()}


def _write_conditions(
    stored: Json, before: Mapping[ConditionType, Condition], after: Mapping[ConditionType, Condition]
) -> None:
    if before == after:
        return
    by_type = {each["type"]: each for each in stored.get("conditions") or ()}
    for kind in before.keys() - after.keys():
        del by_type[kind]
    for kind, condition in after.items():
        if condition != before.get(kind):
            by_type[kind.value] = {
                "type": kind.value,
                "status": "True" if condition.status else "False",
                "reason": condition.reason,
                "message": condition.message,
                "observedGeneration": condition.observed_generation,
                "lastTransitionTime": format_time(condition.since),
            }
    stored["conditions"] = list(by_type.values())


def _admission_json(admission: Admission) -> Json:
    rows = []
    for each in admission.assignments:
        quota = _maps(flavors=dict(each.flavors), resourceUsage=_quantities(each.usage))
        rows.append({"name": each.pod_set, "count": each.pods, **quota, **_topology_json(each)})
    return {"clusterQueue": admission.cluster_queue, "podSetAssignments": rows}


def _quota_of(admission: Admission | None) -> object:
    """Return all of an admission but its domains."""
    if admission is None:
        return None
    quota = [(each.pod_set, each.pods, each.flavors, each.usage) for each in admission.assignments]
    return admission.cluster_queue, quota


def _update_topologies(stored: Json, before: Admission, after: Admission) -> None:
    """Rewrite the domains alone. The rest may not change, even in how a quantity is spelled."""
    rows = stored.get("podSetAssignments") or ()
    for row, old, new in zip(rows, before.assignments, after.assignments, strict=True):
        if old != new or (new.topology is not None and not has_both_spellings(row["topologyAssignment"])):
            row.update(_topology_json(new))


def _topology_json(assignment: PodSetAssignment) -> Json:
    fields: Json = {}
    if assignment.topology is not None:
        fields["topologyAssignment"] = topology_assignment_json(assignment.topology)
    if assignment.delayed_topology is not None:
        fields["delayedTopologyRequest"] = assignment.delayed_topology.value
    return fields


def _checks_json(stored: Json, before: WorkloadStatus, after: WorkloadStatus) -> list[Json]:
    """List the checks by name. Those that have not changed stay as their controllers wrote them."""
    as_stored = {each["name"]: each for each in stored.get("admissionChecks") or ()}
    return [
        as_stored[name] if check == before.admission_checks.get(name) else _check_json(name, check)
        for name, check in sorted(after.admission_checks.items())
    ]


def _check_json(name: str, check: CheckStatus) -> Json:
    fields = {
        "name": name,
        "state": check.state.value,
        "message": check.message,
        "lastTransitionTime": format_time(check.since),
        "requeueAfterSeconds": check.requeue_after_seconds,
        "retryCount": check.retry_count,
        "podSetUpdates": list(check.pod_set_updates) or None,
    }
    return {field: value for field, value in fields.items() if value is not None}


def _maps(**fields: dict[str, str]) -> Json:
    """Keep the maps that have entries. Go clients leave out the others, so they would count as edits."""
    return {name: entries for name, entries in fields.items() if entries}


def _requeue_state_json(status: WorkloadStatus) -> Json:
    state: Json = {}
    if status.requeue_count:
        state["count"] = status.requeue_count
    if status.requeue_at is not None:
        state["requeueAt"] = format_time(status.requeue_at)
    return state


def _evictions_json(evictions: Mapping[EvictionKind, int]) -> list[Json]:
    return [
        {"reason": kind.reason, "underlyingCause": kind.underlying_cause, "count": count}
        for kind, count in evictions.items()
    ]


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {
        resource: format_amount(resource, min(amount, MAX_AMOUNT)) for resource, amount in amounts.items()
    }

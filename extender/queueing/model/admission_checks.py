"""AdmissionChecks, and what their states in a Workload's status amount to."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from extender.queueing import keys
from extender.queueing.model.status import CheckState, CheckStatus, WorkloadStatus
from extender.values.conditions import is_true
from extender.values.objects import Json, annotations_of
from extender.values.selectors import NodeRules, parse_tolerations

PROVISIONING_CONTROLLER = f"{keys.GROUP}/provisioning-request"
MULTI_KUEUE_CONTROLLER = f"{keys.GROUP}/multikueue"


class AdmissionCheck(NamedTuple):
    controller: str
    active: bool  # as its controller reports
    brings_nodes: bool  # Places are looked for only once it is Ready.


def read_admission_check(obj: Json) -> AdmissionCheck:
    controller = (obj.get("spec") or {}).get("controllerName") or ""
    is_marked = annotations_of(obj).get(keys.BRINGS_NODES) == "true"
    return AdmissionCheck(
        controller, is_true(obj, "Active"), is_marked or controller == PROVISIONING_CONTROLLER
    )


def with_checks(status: WorkloadStatus, names: Collection[str], now: float) -> WorkloadStatus:
    """Make the status list exactly these checks. Those that it has keep their states."""
    if status.admission_checks.keys() == set(names):
        return status
    pending = CheckStatus(CheckState.PENDING, "", int(now))
    return replace(
        status, admission_checks={name: status.admission_checks.get(name, pending) for name in names}
    )


def reset_checks(status: WorkloadStatus, states: Collection[CheckState], now: float) -> WorkloadStatus:
    """Put the checks that are in one of these states back to Pending, and count each Retry."""
    checks = dict(status.admission_checks)
    for name, check in checks.items():
        if check.state in states:
            retries = (check.retry_count or 0) + 1 if check.state is CheckState.RETRY else None
            message = f"Reset to Pending after eviction. Previously: {check.state}"
            checks[name] = CheckStatus(CheckState.PENDING, message, int(now), retry_count=retries)
    return replace(status, admission_checks=checks)


def are_all_ready(status: WorkloadStatus) -> bool:
    return all(check.state is CheckState.READY for check in status.admission_checks.values())


def has_failed_check(status: WorkloadStatus) -> bool:
    return any(
        each.state in (CheckState.RETRY, CheckState.REJECTED) for each in status.admission_checks.values()
    )


def retry_time(checks: Mapping[str, CheckStatus]) -> float:
    """Return when the last of these checks is willing to see the Workload again."""
    return max(check.since + (check.requeue_after_seconds or 0) for check in checks.values())


def rules_added_by_checks(status: WorkloadStatus, pod_set: str) -> NodeRules:
    """Gather the node selectors and tolerations that `podSetUpdates` give to a pod set's pods."""
    rules = NodeRules()
    for check in status.admission_checks.values():
        for update in check.pod_set_updates:
            if update["name"] == pod_set:
                rules = rules.adding(
                    update.get("nodeSelector") or {}, parse_tolerations(update.get("tolerations"))
                )
    return rules

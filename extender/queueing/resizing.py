"""The status of an admitted elastic Workload, whose admission follows its size."""

from dataclasses import replace

from extender.queueing.entries import WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.workloads import top_up_key
from extender.queueing.wording import describe_wait
from extender.values.conditions import MAX_MESSAGE
from extender.values.events import Event

_PENDING = ConditionType.SCALE_UP_PENDING


def resized(
    manager: QueueManager, entry: WorkloadEntry, status: WorkloadStatus, now: float
) -> tuple[WorkloadStatus, Event | None]:
    """Store a growth that was decided on, give back what a shrinking frees, or say why new pods wait."""
    workload = entry.workload
    if entry.growth is not None:
        # With no held cards at all, a restart would take it for one that was admitted on quota alone.
        held_cards = entry.growth.held_cards or status.held_cards
        status = replace(status, admission=entry.growth.admission, held_cards=held_cards)
        pods = sum(entry.growth.admission.pods().values())
        return status.without_condition(_PENDING), Event("ScaledUp", f"{pods} pods are admitted")
    if status.admission is not None:
        status = replace(status, admission=status.admission.limited_to(workload.pods()))
    waiting = sum(workload.unadmitted_pods().values())
    if not waiting:
        return status.without_condition(_PENDING), None
    cause = _why_new_pods_wait(manager, manager.entries.get(top_up_key(workload.key)))
    message = f"{waiting} new pod(s) wait: {cause}"[:MAX_MESSAGE]
    if not cause or status.message(_PENDING) == message:
        return status, None
    return status.with_condition(_PENDING, True, "Pending", message, now), Event(
        _PENDING, message, warning=True
    )


def _why_new_pods_wait(manager: QueueManager, top_up: WorkloadEntry | None) -> str:
    if top_up is None:
        return ""
    if top_up.workload.is_recovery:
        return "admitted pods that have lost their places come first"
    return why_top_up_waits(manager, top_up)


def why_top_up_waits(manager: QueueManager, top_up: WorkloadEntry) -> str:
    """Return the reason, or "" while it has not been tried."""
    if cause := manager.catalog.why_inadmissible(top_up.workload.queue) or top_up.workload.problem:
        return cause
    if top_up.setback is not None:
        return top_up.setback.message
    no_fit = manager.no_fit_of(top_up.workload.key)
    return "" if no_fit is None else describe_wait(no_fit, top_up.nomination)

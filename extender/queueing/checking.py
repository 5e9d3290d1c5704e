"""The status of a Workload whose ClusterQueue has admission checks, or that waits for its places."""

from collections.abc import Mapping

from extender.queueing.entries import WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model.admission_checks import are_all_ready, with_checks
from extender.queueing.model.status import CheckStatus, ConditionType, WorkloadStatus
from extender.queueing.model.workloads import top_up_key
from extender.queueing.resizing import why_top_up_waits
from extender.values.conditions import MAX_MESSAGE

WAITING_FOR_PLACES = "WaitingForPlaces"

_MAX_QUOTED = 2048  # of each check's own message


def with_listed_checks(
    manager: QueueManager, entry: WorkloadEntry, status: WorkloadStatus, now: float
) -> WorkloadStatus:
    """List the checks that the Workload must pass. One that is admitted already gets no new ones."""
    admission, catalog = status.admission, manager.catalog
    name = catalog.cluster_queue_of_workload(entry.workload.queue, admission)
    queue = catalog.cluster_queues.get(name)
    if queue is None or (admission is None and catalog.why_inactive(queue)):
        return status
    names = queue.checks_on(admission.flavors()) if admission else queue.checks_on_every_flavor()
    if status.is_true(ConditionType.ADMITTED):
        names = [name for name in names if name in status.admission_checks]
    return with_checks(status, names, now)


def with_reason_to_wait(
    manager: QueueManager, entry: WorkloadEntry, status: WorkloadStatus, now: float
) -> WorkloadStatus:
    """Say why a Workload that has its quota is not admitted. As in Kueue, mere checks add no condition."""
    top_up = manager.entries.get(top_up_key(entry.workload.key))
    if top_up is not None and (cause := why_top_up_waits(manager, top_up)):
        message = f"The workload has quota, and waits for places: {cause}"[:MAX_MESSAGE]
        return status.with_condition(ConditionType.ADMITTED, False, WAITING_FOR_PLACES, message, now)
    if top_up is None and ConditionType.ADMITTED in status.conditions and not are_all_ready(status):
        message = "The workload has not all checks ready"
        return status.with_condition(ConditionType.ADMITTED, False, "UnsatisfiedChecks", message, now)
    return status


def describe_checks(checks: Mapping[str, CheckStatus]) -> str:
    """Name checks that are all in one state, with their messages, in Kueue's words."""
    parts = []
    for name, check in sorted(checks.items()):
        parts.append(f'"{name}" ({check.message[:_MAX_QUOTED]})' if check.message else f'"{name}"')
    noun = "AdmissionChecks" if len(checks) > 1 else "AdmissionCheck"
    return f"{noun} in {next(iter(checks.values())).state} state: {'; '.join(parts)}"

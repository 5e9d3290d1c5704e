"""The statuses of ClusterQueues, LocalQueues and Cohorts. Each function changes the object in place."""

from extender.queueing.manager import QueueManager
from extender.queueing.model.consumed import consumed_json
from extender.queueing.model.queues import ClusterQueue, Usage
from extender.queueing.quota.reservations import Totals
from extender.queueing.quota.shares import share_of
from extender.values.conditions import set_condition
from extender.values.objects import Json, key_of
from extender.values.quantities import MAX_AMOUNT, format_amount


def _pending_in(queues: QueueManager, cluster_queue: str) -> int:
    return sum(
        count
        for local, count in queues.waiting.items()
        if queues.catalog.cluster_queue_of(local) == cluster_queue
    )


def write_cluster_queue_status(obj: Json, queues: QueueManager, now: float) -> None:
    queue = queues.catalog.cluster_queues[obj["metadata"]["name"]]
    _write_figures(
        obj, queue, queues.reservations.totals(queue.name), _pending_in(queues, queue.name), borrowed=True
    )
    _write_share(obj, queues, is_cohort=False)
    if inactive := queues.catalog.why_inactive(queue):
        set_condition(obj, "Active", False, inactive[0], f"Can't admit new workloads: {inactive[1]}.", now)
    else:
        set_condition(obj, "Active", True, "Ready", "Can admit new workloads", now)


def write_local_queue_status(obj: Json, queues: QueueManager, now: float) -> None:
    key, catalog = key_of(obj), queues.catalog
    queue = catalog.cluster_queues.get(catalog.cluster_queue_of(key))
    _write_figures(obj, queue, queues.reservations.totals(key), queues.waiting[key], borrowed=False)
    if queues.consumption is not None and (consumed := queues.consumption.consumed(key)):
        # Kueue's own CRD requires a `weightedShare`, and Kueue leaves a LocalQueue's at 0.
        obj["status"]["fairSharing"] = {
            "weightedShare": 0,
            "admissionFairSharingStatus": consumed_json(consumed),
        }
    if catalog.local_queues[key].stop_policy != "None":
        set_condition(obj, "Active", False, "Stopped", "LocalQueue is stopped", now)
    elif queue is None or catalog.why_inactive(queue):
        reason = "ClusterQueueDoesNotExist" if queue is None else "ClusterQueueIsInactive"
        set_condition(obj, "Active", False, reason, "Can't submit new workloads to clusterQueue", now)
    else:
        set_condition(obj, "Active", True, "Ready", "Can submit new workloads to localQueue", now)


def write_cohort_status(obj: Json, queues: QueueManager, _now: float) -> None:
    _write_share(obj, queues, is_cohort=True)


def _write_share(obj: Json, queues: QueueManager, *, is_cohort: bool) -> None:
    """Write `status.fairSharing`, or remove it if fair sharing is off or the cohorts form a cycle."""
    (obj.get("status") or {}).pop("fairSharing", None)
    if queues.settings.fair_sharing is None:
        return
    tree = queues.reservations.stored_tree
    if node := (tree.cohorts if is_cohort else tree.queues).get(obj["metadata"]["name"]):
        obj.setdefault("status", {})["fairSharing"] = {"weightedShare": share_of(tree, node).rounded()}


def _write_figures(
    obj: Json, queue: ClusterQueue | None, totals: Totals, pending: int, *, borrowed: bool
) -> None:
    status = obj.setdefault("status", {})
    status |= {
        "pendingWorkloads": pending,
        "reservingWorkloads": totals.reserving,
        "admittedWorkloads": totals.admitted,
    }
    for field, usage in (("flavorsReservation", totals.reserved), ("flavorsUsage", totals.used)):
        status.pop(field, None)
        if queue is not None and queue.groups:
            status[field] = [
                {
                    "name": flavor,
                    "resources": [
                        _row(queue, flavor, name, usage, borrowed) for name in sorted(group.resources)
                    ],
                }
                for group in queue.groups
                for flavor in group.flavors
            ]


def _row(queue: ClusterQueue, flavor: str, resource: str, usage: Usage, borrowed: bool) -> Json:
    total = min(usage.get((flavor, resource), 0), MAX_AMOUNT)
    row = {"name": resource, "total": format_amount(resource, total)}
    if borrowed:
        beyond = max(0, total - queue.quotas[flavor, resource].nominal) if queue.cohort else 0
        row["borrowed"] = format_amount(resource, beyond)
    return row

"""Every card and every queue, as the data that `status --json` prints."""

from collections.abc import Iterator

from extender.devices.cards import Node
from extender.devices.fit import open_profiles
from extender.inspection.listed_cluster import ListedCluster
from extender.inspection.wording import describe_instance
from extender.placement.ledger.bookings import rooms_left
from extender.placement.ledger.entries import PodOwner
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.workloads import Workload
from extender.values.conditions import find_condition
from extender.values.objects import Json
from extender.values.quantities import CARDS, to_number
from extender.values.timestamps import format_time


def status_of(listed: ListedCluster) -> Json:
    ledger, queues = listed.engine.ledger, listed.queues
    nodes = [ledger.node_at(row) for _, row in sorted(ledger.rows.items())]
    waiting: dict[str, list[Workload]] = {}
    for workload in sorted((w for w in listed.workloads if w.waiting), key=lambda w: w.order):
        name = queues.catalog.cluster_queue_of(workload.queue)
        waiting.setdefault(name if name in queues.catalog.cluster_queues else "", []).append(workload)
    return {
        "nodes": [
            {
                "name": node.name,
                "problems": [problem for _, problem in node.problems],
                "cards": list(_cards(listed, node)),
            }
            for node in nodes
            if node.cards or node.problems
        ],
        "clusterQueues": [
            _queue(listed, queue) | {"waiting": [_waiting(listed, w) for w in waiting.get(name, ())]}
            for name, queue in sorted(queues.catalog.cluster_queues.items())
        ],
        "workloadsWithoutQueue": [_waiting(listed, workload) for workload in waiting.get("", ())],
        "unschedulablePods": sorted(
            str(key)
            for key, pod in listed.cluster.pods.items()
            if pod.unschedulable and not pod.finished and (pod.request is None or pod.request.slices)
        ),
    }


def _cards(listed: ListedCluster, node: Node) -> Iterator[Json]:
    ledger = listed.engine.ledger
    slices: dict[str, list[Json]] = {}
    geometries = {card.uuid: card.kind.geometry for card in node.cards}
    for owner, entry in ledger.entries_on(node.name).items():
        pod = listed.pod_keys.get(owner.uid) if isinstance(owner, PodOwner) else None
        has_quota = entry.pod_set is not None and listed.queues.reservations.get(entry.pod_set.workload)
        workload = entry.pod_set.workload if entry.pod_set and has_quota else None
        names = {"pod": pod and str(pod), "workload": workload and str(workload)}
        for use in entry.booking.usage:
            size: Json = {"memoryMiB": use.memory_mib, "cores": use.cores}
            if use.instances:
                size["instances"] = [
                    describe_instance(each, geometries.get(use.uuid)) for each in use.instances
                ]
            slices.setdefault(use.uuid, []).append(names | size)
    for card, room in zip(node.cards, rooms_left(node, ledger.bookings_on(node.name)), strict=True):
        kind = card.kind
        mig = {"openProfiles": [each.name for each in open_profiles(kind, room)]} if kind.geometry else {}
        yield {
            "uuid": card.uuid,
            "index": card.index,
            "type": kind.type,
            "unusable": kind.unusable,
            "memoryMiB": {"used": kind.memory_mib - room.memory_mib, "total": kind.memory_mib},
            "cores": {"used": kind.cores - room.cores, "total": kind.cores},
            "slots": {"used": kind.slots - room.slots, "total": kind.slots},
            "slices": slices.get(card.uuid, []),
            **mig,
        }


def _queue(listed: ListedCluster, queue: ClusterQueue) -> Json:
    totals, inactive = (
        listed.queues.reservations.totals(queue.name),
        listed.queues.catalog.why_inactive(queue),
    )
    return {
        "name": queue.name,
        "cohort": queue.cohort,
        "inactive": inactive[1] if inactive else "",
        "admitted": totals.admitted,
        "awaitingAdmission": totals.reserving - totals.admitted,
        "quotas": [
            {
                "flavor": flavor,
                "resource": resource,
                "used": _figure(resource, totals.reserved.get((flavor, resource), 0)),
                "nominal": _figure(resource, quota.nominal),
            }
            for (flavor, resource), quota in queue.quotas.items()
        ],
    }


def _figure(resource: str, amount: int) -> int | float:
    """Give cards as a fraction. Cpu stays in thousandths, as it was released."""
    return to_number(resource, amount) if resource == CARDS else amount


def _waiting(listed: ListedCluster, workload: Workload) -> Json:
    obj = listed.sync and listed.sync.workloads.get(workload.key)
    written = (find_condition(obj or {}, "QuotaReserved") or {}).get("message", "")
    return {
        "workload": str(workload.key),
        "localQueue": workload.queue.name,
        "priority": workload.priority,
        "pods": sum(spec.pods for spec in workload.pod_sets),
        "queuedAt": format_time(workload.queued_at),
        "reason": listed.queues.catalog.why_inadmissible(workload.queue) or workload.problem or written,
    }

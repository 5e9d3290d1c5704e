"""Kueue's gauges."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from extender.metrics.exposition import Sample, gauge, labels
from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.quota.shares import share_of
from extender.values.objects import Key
from extender.values.quantities import to_number

ROLE = {"replica_role": "leader"}

_GAUGES = {
    "pending_workloads": "Waiting Workloads: active ones have their turn coming, inadmissible ones do not.",
    "reserving_active_workloads": "Unfinished Workloads that have quota.",
    "admitted_active_workloads": "Unfinished Workloads that are admitted.",
    "cluster_queue_status": "1 for the state that a ClusterQueue is in.",
    "cluster_queue_resource_usage": "What admitted Workloads are charged.",
    "cluster_queue_resource_reservation": "What Workloads with quota are charged.",
    "cluster_queue_nominal_quota": "A ClusterQueue's own quota.",
    "cluster_queue_borrowing_limit": "The most that a ClusterQueue may borrow, where that is limited.",
    "cluster_queue_lending_limit": "The most that a ClusterQueue lends, where that is limited.",
    "local_queue_pending_workloads": "Waiting Workloads of a LocalQueue.",
    "local_queue_reserving_active_workloads": "Unfinished Workloads of a LocalQueue that have quota.",
    "local_queue_admitted_active_workloads": "Unfinished Workloads of a LocalQueue that are admitted.",
    "cluster_queue_weighted_share": "A ClusterQueue's share; NaN if it borrows with a weight of 0.",
    "cohort_weighted_share": "A cohort's share; NaN if it borrows with a weight of 0.",
    "local_queue_admission_fair_sharing_usage": "A LocalQueue's weighted usage, entry penalties included.",
}

_Samples = dict[str, list[Sample]]


def queue_gauges(queues: QueueManager) -> Iterator[str]:
    """Yield Kueue's gauges for every ClusterQueue and LocalQueue. An empty piece only offers a pause."""
    samples: _Samples = defaultdict(list)
    catalog = queues.catalog
    in_line: Counter[Key] = Counter()
    for name, queue in list(catalog.cluster_queues.items()):
        pending = None if catalog.why_inactive(queue) else queues.pending.get(name)
        for peers in list(pending.classes.values()) if pending else ():
            if _is_active(queues, queue, peers):
                in_line.update(workload.queue for workload in peers.workloads)
            yield ""
    waiting: Counter[str] = Counter()
    active: Counter[str] = Counter()
    for key, local in list(catalog.local_queues.items()):
        count = queues.waiting.get(key, 0)
        waiting[local.cluster_queue] += count
        active[local.cluster_queue] += (own := min(in_line[key], count))
        text = labels(name=key.name, namespace=key.namespace, **ROLE)
        _add_counts(samples, "local_queue_", text, queues, key, own, count)
        if queues.consumption is not None:
            usage = queues.consumption.usage(key)
            text = labels(name=key.name, namespace=key.namespace, cluster_queue=local.cluster_queue, **ROLE)
            samples["local_queue_admission_fair_sharing_usage"].append(
                (text, "+Inf" if math.isinf(usage) else usage)
            )
        yield ""
    for name, queue in list(catalog.cluster_queues.items()):
        _add_counts(
            samples, "", labels(cluster_queue=name, **ROLE), queues, name, active[name], waiting[name]
        )
        _add_quotas(samples, queues, queue)
        yield ""
    if queues.settings.fair_sharing is not None:
        yield from _add_shares(samples, queues)
    for name, description in _GAUGES.items():
        yield from gauge(f"kueue_{name}", description, samples[name])


def _add_shares(samples: _Samples, queues: QueueManager) -> Iterator[str]:
    tree = queues.reservations.stored_tree
    for kind, nodes in (("cluster_queue", tree.queues), ("cohort", tree.cohorts)):
        for name, node in nodes.items():
            own = {"cohort": node.parent.name if node.parent else ""} | {kind: name}
            share = share_of(tree, node)
            sample: Sample = labels(**own, **ROLE), "NaN" if share.is_infinite else share.thousandths
            samples[f"{kind}_weighted_share"].append(sample)
            yield ""


def _is_active(queues: QueueManager, queue: ClusterQueue, peers: EquivalenceClass) -> bool:
    """Whether Kueue would keep these Workloads in its queue, and not put them aside as inadmissible.

    It keeps those that are yet to be tried, a StrictFIFO queue's blocked head, and one whose victims leave.
    """
    if not peers.inadmissible or peers.no_fit is None:
        return True
    blocks = queue.strict_fifo and peers.no_fit.blocks_strict_fifo
    return blocks or any(first.key in queues.nominated for first in peers.workloads[:1])


def _add_counts(
    samples: _Samples,
    prefix: str,
    text: str,
    queues: QueueManager,
    queue: str | Key,
    active: int,
    waiting: int,
) -> None:
    totals = queues.reservations.totals(queue)
    samples[f"{prefix}pending_workloads"] += [
        (f'{text},status="active"', active),
        (f'{text},status="inadmissible"', waiting - active),
    ]
    samples[f"{prefix}reserving_active_workloads"].append((text, totals.reserving))
    samples[f"{prefix}admitted_active_workloads"].append((text, totals.admitted))


def _add_quotas(samples: _Samples, queues: QueueManager, queue: ClusterQueue) -> None:
    state = (
        "terminating" if queue.terminating else "pending" if queues.catalog.why_inactive(queue) else "active"
    )
    samples["cluster_queue_status"] += [
        (labels(cluster_queue=queue.name, status=each, **ROLE), int(each == state))
        for each in ("pending", "active", "terminating")
    ]
    totals = queues.reservations.totals(queue.name)
    for pair, quota in queue.quotas.items():
        text = labels(cohort=queue.cohort, cluster_queue=queue.name, flavor=pair[0], resource=pair[1], **ROLE)
        amounts = {
            "resource_usage": totals.used.get(pair, 0),
            "resource_reservation": totals.reserved.get(pair, 0),
            "nominal_quota": quota.nominal,
            "borrowing_limit": quota.borrowing_limit,
            "lending_limit": quota.lending_limit,
        }
        for name, amount in amounts.items():
            if amount is not None:
                samples[f"cluster_queue_{name}"].append((text, to_number(pair[1], amount)))

"""One line in the log for each admission and each eviction of a Workload."""

import logging

from extender.queueing.admission.outcomes import Eviction
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_changes import PREEMPTED
from extender.queueing.model.workloads import object_key
from extender.values.objects import Json, Key

log = logging.getLogger(__name__)

_NODES_NAMED = 16  # A gang can have thousands.


def log_admission(key: Key, local_queue: str, cluster_queue: str, status: WorkloadStatus) -> None:
    fields = {"event": "admitted", **_describe(key, local_queue, cluster_queue, status)}
    log.info("admitted Workload %s in ClusterQueue %s", key, cluster_queue, extra={"fields": fields})


def log_eviction(
    key: Key, local_queue: str, cluster_queue: str, status: WorkloadStatus, preemption: Eviction | None
) -> None:
    """`preemption` is what this replica had decided. Another cause may have come first."""
    reason = status.reason(ConditionType.EVICTED)
    fields = {"event": "evicted", **_describe(key, local_queue, cluster_queue, status), "reason": reason}
    if reason == PREEMPTED and preemption is not None and preemption.preemptor is not None:
        fields["cause"] = preemption.cause.value
        fields["preemptor"] = str(object_key(preemption.preemptor.key))
        fields["preemptorClusterQueue"] = preemption.preemptor_path[-1]
    log.info("evicted Workload %s: %s", key, reason, extra={"fields": fields})


def _describe(key: Key, local_queue: str, cluster_queue: str, status: WorkloadStatus) -> Json:
    nodes = sorted({held["node"] for held in status.held_cards})
    return {
        "workload": str(key),
        "localQueue": local_queue,
        "clusterQueue": cluster_queue,
        "pods": sum(status.admission.pods().values()) if status.admission else 0,
        "nodes": nodes[:_NODES_NAMED],
        "nodeCount": len(nodes),
    }

"""Workloads whose evictions another controller ends, in the ways of Kueue's Go library."""

import json
import time

from extender.kube.resources import WORKLOADS
from extender.queueing import keys
from extender.values.timestamps import format_time, parse_time
from tests.controllers.admission import add_queue, start, usage
from tests.controllers.jobs.queues import condition, set_active, workload_of
from tests.harness import pod, until


def admit_foreign_workload(cluster):
    cluster.add_node("a")
    add_queue(cluster)
    owner = {"apiVersion": "example.com/v1", "kind": "Training", "name": "t", "uid": "1"}
    metadata = {"name": "w", "labels": {keys.JOB_NAME: "t"}, "ownerReferences": [owner]}
    pod_sets = [{"template": {"spec": pod("p", gpu=1)["spec"]}}]
    cluster.create(WORKLOADS, {"metadata": metadata, "spec": {"queueName": "q", "podSets": pod_sets}})
    condition(cluster, "t", "Admitted")


def conditions(**reasons):
    """Build the conditions of an eviction that has ended. Only Evicted is true."""
    now = format_time(time.time())
    return [
        {
            "type": kind,
            "status": str(kind == "Evicted"),
            "reason": reason,
            "message": "",
            "lastTransitionTime": now,
        }
        for kind, reason in reasons.items()
    ]


def test_a_server_side_apply_without_the_admission_frees_the_quota(cluster):
    admit_foreign_workload(cluster)
    set_active(cluster, "t", False)
    condition(cluster, "t", "Evicted")
    status = {
        "conditions": conditions(Evicted="Deactivated", QuotaReserved="Pending", Admitted="NoReservation")
    }
    applied = {
        "apiVersion": WORKLOADS.api_version,
        "kind": "Workload",
        "metadata": {"name": "w"},
        "status": status,
    }
    flags = ("--server-side", "--force-conflicts", "--field-manager=kueue-admission", "--subresource=status")
    cluster.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(applied))
    usage(cluster, "q", {})
    until(lambda: not {"admission", "heldCards"} & workload_of(cluster, "t")["status"].keys())
    start(cluster, "next", gpu=1)


def test_a_workload_is_not_admitted_again_before_its_backoff_ends(cluster):
    admit_foreign_workload(cluster)
    requeue_at = int(time.time()) + 3
    ended = conditions(Evicted="PodsReadyTimeout", QuotaReserved="Pending", Admitted="NoReservation")
    backoff = {"count": 1, "requeueAt": format_time(requeue_at)}
    status = {"admission": None, "conditions": ended, "requeueState": backoff}
    cluster.patch(WORKLOADS, "w", {"status": status}, "status")
    assert parse_time(condition(cluster, "t", "Admitted")["lastTransitionTime"]) >= requeue_at

"""However a job goes, its quota comes back and nothing of ours is left behind."""

import pytest

from extender.kube.errors import ApiError
from extender.kube.resources import JOBS, PODS, WORKLOADS
from extender.queueing import keys
from extender.values.conditions import is_true
from tests.controllers.jobs import queues as q
from tests.harness import job, pod, stays, until


def test_a_deleted_job_takes_its_workload_along(cluster):
    q.add_queue(cluster, gpus=2)
    for policy in ("Background", "Foreground"):
        cluster.create(job(policy.lower(), queue="q", gpu=1))
    for policy in ("Background", "Foreground"):
        q.running_pods(cluster, policy.lower(), 1)
        cluster.delete(JOBS, policy.lower(), propagationPolicy=policy)
    q.wait_for_usage(cluster, 0)
    until(lambda: not cluster.items(JOBS) and not cluster.items(WORKLOADS), 45)


def test_an_orphaned_pod_keeps_its_card_until_it_ends(cluster):
    q.add_queue(cluster, gpus=4)
    cluster.create(job("j", queue="q", gpu=4))
    (orphan,) = q.running_pods(cluster, "j", 1)
    cluster.delete(JOBS, "j", propagationPolicy="Orphan")
    assert q.condition(cluster, "j", "Finished")["reason"] == "OwnerNotFound"
    until(lambda: "finalizers" not in q.workload_of(cluster, "j")["metadata"])

    cluster.create(job("next", queue="q", gpu=1))
    q.condition(cluster, "next", "QuotaReserved", "False")
    assert q.is_suspended(cluster, "next")
    cluster.finish(orphan)
    q.running_pods(cluster, "next", 1)


def test_a_job_held_by_a_finalizer_keeps_its_quota_while_its_pod_runs(cluster):
    q.add_queue(cluster, gpus=1)
    held = job("j", queue="q", gpu=1)
    held["metadata"]["finalizers"] = ["example.com/hold"]
    cluster.create(held)
    (running,) = q.running_pods(cluster, "j", 1)
    q.condition(cluster, "j", "PodsReady")
    cluster.delete(JOBS, "j")
    stays(lambda: not is_true(q.workload_of(cluster, "j"), "Finished"), 0.5)
    cluster.finish(running)
    q.wait_for_usage(cluster, 0)
    until(lambda: "finalizers" not in q.workload_of(cluster, "j")["metadata"])


def test_deleting_a_live_workload_stops_the_job_and_queues_it_again(cluster):
    q.add_queue(cluster, gpus=1)
    cluster.create(job("j", queue="q", gpu=1))
    q.running_pods(cluster, "j", 1)
    workload = q.workload_of(cluster, "j")
    cluster.delete(workload)
    assert q.event(cluster, "j", "Stopped")["message"] == "Workload is deleted"
    until(lambda: q.workload_of(cluster, "j")["metadata"]["uid"] != workload["metadata"]["uid"])
    q.condition(cluster, "j", "PodsReady")
    assert "nodeSelector" not in q.workload_of(cluster, "j")["spec"]["podSets"][0]["template"]["spec"]


def test_an_outage_blocks_only_new_queued_work_and_is_caught_up_with(cluster):
    q.add_queue(cluster, gpus=3)
    for name in ("finished", "finishing", "deleted"):
        cluster.create(job(name, queue="q", gpu=1))
    cluster.create(pod("gated", queue="missing"))
    cluster.finish(q.running_pods(cluster, "finished", 1)[0])
    q.condition(cluster, "finished", "Finished")
    (finishing,), _ = q.running_pods(cluster, "finishing", 1), q.running_pods(cluster, "deleted", 1)
    q.workload_of(cluster, "gated")

    cluster.extender.kill()
    with pytest.raises(ApiError, match="failed calling webhook"):
        cluster.create(job("new", queue="q"))
    cluster.create(job("unqueued"))
    q.running_pods(cluster, "unqueued", 1)
    cluster.annotate(JOBS, "finishing", {"note": "an edit that is none of our business"})
    cluster.finish(finishing)
    cluster.delete(JOBS, "deleted")
    cluster.delete(PODS, "gated")
    cluster.gone(PODS, "gated")

    cluster.extender.start()
    q.condition(cluster, "finishing", "Finished")
    q.wait_for_usage(cluster, 0)
    until(lambda: not any("finalizers" in each["metadata"] for each in cluster.items(WORKLOADS)))


def test_a_workload_of_an_unknown_kind_is_left_alone(cluster):
    owner = {"apiVersion": "example.com/v1", "kind": "Job", "name": "j", "uid": "1", "controller": True}
    metadata = {"name": "w", "ownerReferences": [owner], "finalizers": [keys.RESOURCE_IN_USE]}
    template = {"spec": pod("p")["spec"]}
    cluster.create(WORKLOADS, {"metadata": metadata, "spec": {"podSets": [{"template": template}]}})
    cluster.create(job("j", queue="missing"))
    q.workload_of(cluster, "j")
    workload = cluster.get(WORKLOADS, "w")
    assert workload["metadata"]["finalizers"] == [keys.RESOURCE_IN_USE]
    assert not is_true(workload, "Finished")

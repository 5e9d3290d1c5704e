"""A batch Job's life, from suspended to finished."""

import yaml

from extender.jobs.kinds.batch import MIN_PARALLELISM
from extender.kube.resources import JOBS, PODS, PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from extender.queueing import keys
from extender.values.objects import annotations_of, labels_of
from tests.controllers.jobs import queues as q
from tests.harness import job, stays, until
from tests.harness.replicas import LEASE
from tests.server.leases import holding


def test_jobs_of_one_file_run_in_order_and_the_next_starts_when_one_ends(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.kubectl("create", "-f-", stdin=yaml.safe_dump_all(job(name, queue="q", gpu=1) for name in "zxa"))

    (first,), _ = q.running_pods(cluster, "z", 1), q.running_pods(cluster, "x", 1)
    assert q.is_suspended(cluster, "a")
    assert annotations_of(first)[keys.WORKLOAD] == q.workload_of(cluster, "z")["metadata"]["name"]
    assert labels_of(first)[keys.POD_SET] == "main"
    assert first["spec"]["nodeSelector"] == {"pool-a": "yes"}
    assert q.TOLERATION in first["spec"]["tolerations"]
    assert q.condition(cluster, "z", "PodsReady")["reason"] == "Started"
    started = q.event(cluster, "z", "Started")
    assert started["message"] == "Admitted by clusterQueue cq"
    assert started["source"]["component"] == "kueue-job-controller"

    cluster.finish(first)
    assert q.condition(cluster, "z", "Finished")["reason"] == "Succeeded"
    q.running_pods(cluster, "a", 1)
    until(lambda: "finalizers" not in q.workload_of(cluster, "z")["metadata"])


def test_a_backlog_of_jobs_is_admitted_in_order_though_its_workloads_are_created_at_once(cluster):
    q.add_queue(cluster, gpus=3)
    cluster.extender.restart("--lease", LEASE.name, "--lease-identity", "me")
    # The first Workloads inherit these, and are by far the slowest to store. The bulk stays out of the pod
    # template, since a Workload whose dry run is slow may be passed.
    bulk = {f"provreq.kueue.x-k8s.io/p{n}": "" for n in range(5000)}
    names = [f"j{n}" for n in range(12, 0, -1)]
    for name in names:
        obj = job(name, queue="q", gpu=1)
        obj["metadata"]["annotations"] = bulk if name in names[:3] else {}
        cluster.create(obj)
    with holding(cluster, LEASE, "me_1"):
        until(lambda: sum(not q.is_suspended(cluster, name) for name in names) == 3)
        assert [name for name in names if not q.is_suspended(cluster, name)] == names[:3]


def test_a_job_evicted_from_one_flavor_keeps_only_the_selector_of_the_next(cluster):
    q.add_queue(cluster, gpus=1)
    q.add_flavor(cluster, "b")
    cluster.create(job("j", queue="q", gpu=1, spec={"nodeSelector": {"kubernetes.io/os": "linux"}}))
    q.running_pods(cluster, "j", 1)

    q.set_active(cluster, "j", False)
    assert q.condition(cluster, "j", "Admitted", "False")["reason"] == "NoReservation"
    template = cluster.get(JOBS, "j")["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert "tolerations" not in template["spec"]
    assert keys.WORKLOAD not in annotations_of(template)

    q.set_quota(cluster, b=1)
    q.wait_for_usage(cluster, 0)
    q.set_active(cluster, "j", True)
    (pod,) = q.running_pods(cluster, "j", 1)
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "pool-b": "yes"}


def test_a_job_starts_smaller_and_is_restored_when_evicted(cluster):
    q.add_queue(cluster, gpus=2)
    wide = job("j", queue="q", parallelism=4, gpu=1)
    wide["metadata"]["annotations"] = {MIN_PARALLELISM: "2"}
    cluster.create(wide)
    q.running_pods(cluster, "j", 2)
    q.condition(cluster, "j", "PodsReady")
    assert cluster.get(JOBS, "j")["spec"]["parallelism"] == 2

    q.set_active(cluster, "j", False)
    q.condition(cluster, "j", "Admitted", "False")
    assert cluster.get(JOBS, "j")["spec"]["parallelism"] == 4


def test_quota_of_pods_that_are_done_goes_to_the_next_job(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(job("wide", queue="q", parallelism=2, gpu=1))
    cluster.create(job("next", queue="q", gpu=1))
    cluster.finish(q.running_pods(cluster, "wide", 2)[0])
    q.running_pods(cluster, "next", 1)
    assert q.workload_of(cluster, "wide")["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]


def test_an_edit_updates_a_waiting_workload_and_replaces_an_admitted_one(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(job("j", queue="missing", parallelism=3, gpu=1))
    uid = q.workload_of(cluster, "j")["metadata"]["uid"]
    cluster.patch(JOBS, "j", {"metadata": {"labels": {keys.QUEUE_NAME: "q"}}, "spec": {"parallelism": 1}})
    q.running_pods(cluster, "j", 1)
    assert q.workload_of(cluster, "j")["metadata"]["uid"] == uid

    cluster.patch(JOBS, "j", {"spec": {"parallelism": 2}})
    q.running_pods(cluster, "j", 2)
    until(lambda: q.workload_of(cluster, "j")["metadata"]["uid"] != uid)
    q.wait_for_usage(cluster, 2)


def test_a_job_resumed_by_hand_is_suspended_again(cluster):
    cluster.create(job("j", queue="missing"))
    q.workload_of(cluster, "j")
    cluster.patch(JOBS, "j", {"spec": {"suspend": False}})
    assert q.event(cluster, "j", "Stopped")["message"] == "Not admitted by cluster queue"
    assert q.is_suspended(cluster, "j")


def test_a_missing_priority_class_is_reported_and_its_edits_are_followed(cluster):
    cluster.create(job("j", queue="missing", labels={keys.PRIORITY_CLASS: "high"}))
    assert q.event(cluster, "j", "WorkloadPriorityClassNotFound")["type"] == "Warning"
    stays(lambda: not cluster.items(WORKLOADS), 0.2)

    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 100})
    spec = q.workload_of(cluster, "j")["spec"]
    assert spec["priority"] == 100
    assert spec["priorityClassRef"] == {"group": keys.GROUP, "kind": "WorkloadPriorityClass", "name": "high"}
    cluster.patch(WORKLOAD_PRIORITY_CLASSES, "high", {"value": 200})
    until(lambda: q.workload_of(cluster, "j")["spec"]["priority"] == 200)

    cluster.create(PRIORITY_CLASSES, {"metadata": {"name": "pods"}, "value": 7})
    cluster.create(job("k", queue="missing", spec={"priorityClassName": "pods"}))
    spec = q.workload_of(cluster, "k")["spec"]
    assert (spec["priority"], spec["priorityClassSource"]) == (7, "scheduling.k8s.io/priorityclass")
    assert not cluster.items(PODS)

"""Starting and stopping custom jobs, in any order of events."""

import hashlib
import random
from copy import deepcopy

import pytest

from extender.jobs.framework import elastic
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.scope import Scope
from extender.jobs.framework.templates import is_gated
from extender.jobs.kinds import leaderworkerset
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import find_condition, is_true
from extender.values.objects import annotations_of, key_of, labels_of
from extender.values.paths import value_at, values_at
from tests.harness import job
from tests.jobs.custom import READY, Cluster
from tests.jobs.objects import FLAVORS, admit, evict
from tests.kinds import objects as o


def true(condition):
    return {"conditions": [{"type": condition, "status": "True", "message": "said so"}]}


# For each kind: a job, and the statuses with which its operator calls it active and ended.
JOBS = {
    "PyTorchJob": (
        o.kubeflow_job("PyTorchJob"),
        {"replicaStatuses": {"Worker": {"active": 1}}},
        true("Succeeded"),
    ),
    "JobSet": (o.job_set(), {"replicatedJobsStatus": [{"name": "driver", "active": 1}]}, true("Completed")),
    "TrainJob": (o.train_job(), {"jobsStatus": [{"name": "node", "active": 1}]}, true("Complete")),
    "RayJob": (
        o.ray_job(elastic=True),
        {"jobDeploymentStatus": "Initializing"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
    ),
    "RayService": (o.ray_service(elastic=True), true("Ready"), None),
    "AppWrapper": (
        o.app_wrapper(job("x", gpu=1, parallelism=2)),
        true("QuotaReserved"),
        {"phase": "Succeeded"},
    ),
    "declared": (o.declared_job(), {}, {"phase": "Done"}),
}


def started(obj, *others, flavor="a"):
    cluster = Cluster(obj, o.runtime(), *others)
    cluster.settle()
    cluster.put_workload(admit(cluster.workload, flavor))
    cluster.settle()
    return cluster


def admitted_parts(cluster):
    """Return what carries the admission to the pods: templates, or an AppWrapper's podSetInfos."""
    paths = (*cluster.kind.template_paths, *cluster.kind.mark_paths)
    parts = [each for path in paths for _, each in values_at(cluster.stored_job, path)]
    parts = [each if "spec" in each else {"metadata": each, "spec": each} for each in parts]
    return [each for each in parts if keys.WORKLOAD in annotations_of(each)]


def set_status(cluster, status):
    cluster.put(cluster.stored_job | {"status": status})


def has_quota(cluster):
    return "admission" in cluster.workload.get("status", {}) and not is_true(cluster.workload, "Finished")


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", JOBS)
def test_a_job_runs_only_as_admitted_and_keeps_its_quota_while_a_pod_runs(kind, seed):
    """The oracle is the list of pods and the flavor that was last given, which the test keeps itself."""
    obj, active, ended = JOBS[kind]
    chance, cluster = random.Random(seed), Cluster(obj, o.runtime())
    submitted, flavor, has_ended = cluster.stored_job["spec"], "", False
    cluster.settle()
    for number in range(40):
        pods = [each for each in cluster.all("Pod") if not is_gated(each)]
        runs = not cluster.kind.is_suspended(cluster.stored_job)
        match chance.choice(["admit", "admit", "evict", "add", "add", "remove", "remove", "status", "end"]):
            case "admit" if not has_quota(cluster) and not has_ended:
                flavor = chance.choice(["a", "b"])
                cluster.put_workload(admit(cluster.workload, flavor))
            case "evict" if has_quota(cluster):
                cluster.put_workload(evict(cluster.workload))
            case "add" if runs and not has_ended and not pods:
                part = chance.choice(admitted_parts(cluster))
                metadata = {"labels": labels_of(part), "annotations": annotations_of(part)}
                cluster.add_pod(f"p{number}", {"metadata": metadata, "spec": o.template()["spec"]})
            case "remove" if pods:
                cluster.remove("Pod", key_of(pods[0]).name)
            case "status" if not has_ended:
                set_status(cluster, active if runs else {})
            case "end" if runs and ended and number > 20:
                has_ended = True
                set_status(cluster, ended)
        cluster.settle()

        now = cluster.stored_job
        if cluster.all("Pod") or (active and now.get("status") == active):
            assert has_quota(cluster)
        elif has_ended:
            assert find_condition(cluster.workload, "Finished")["reason"] == "Succeeded"
        elif is_true(cluster.workload, "Evicted"):
            assert not has_quota(cluster)
            now["spec"].pop("submitterPodTemplate", None)
            assert now["spec"] == submitted
        if not has_ended:
            may_run = has_quota(cluster) and not is_true(cluster.workload, "Evicted")
            assert cluster.kind.is_suspended(now) != may_run
        if not has_ended and not cluster.kind.is_suspended(now):
            selectors = [each["spec"]["nodeSelector"] for each in admitted_parts(cluster)]
            assert selectors == [FLAVORS[flavor]["nodeLabels"]] * len(cluster.workload["spec"]["podSets"])


@pytest.mark.parametrize("kind", JOBS)
def test_a_running_job_that_is_applied_again_keeps_its_admission(kind):
    cluster = started(JOBS[kind][0])
    again = deepcopy(JOBS[kind][0])
    if kind == "TrainJob":
        again["spec"]["suspend"] = False
    cluster.kind.keep_marks(again, cluster.stored_job)
    assert again["spec"] == cluster.stored_job["spec"]


def test_a_train_job_gets_its_admission_before_it_is_resumed_and_keeps_its_runtimes_tolerations():
    trainer = o.replicated_job("node", pods={"spec": {"tolerations": [{"key": "own"}]}})
    cluster = Cluster(o.train_job(), o.runtime(jobs=[trainer]))
    cluster.settle()
    cluster.put_workload(admit(cluster.workload))
    assert [list(each.body["spec"]) for each in cluster.settle()] == [["runtimePatches"], ["suspend"]]
    assert cluster.events.count("Started") == 1
    assert admitted_parts(cluster)[0]["spec"]["tolerations"] == [{"key": "own"}, *FLAVORS["a"]["tolerations"]]


def test_a_running_train_job_is_judged_by_its_job_set_and_not_by_its_runtime():
    cluster = started(o.train_job(nodes=2))
    cluster.remove("ClusterTrainingRuntime", "torch")
    assert not cluster.settle()
    pods = {"container": "node"}
    cluster.add_child(o.job_set(jobs=[o.replicated_job("node", parallelism=2, pods=pods)], queue=""))
    assert not cluster.settle()
    cluster.add_child(o.job_set(jobs=[o.replicated_job("node", parallelism=5, pods=pods)], queue=""))
    cluster.settle()
    assert cluster.stored_job["spec"]["suspend"]
    assert cluster.workload["spec"]["podSets"][0]["count"] == 5


def test_an_operator_that_respells_quantities_stops_nothing():
    cluster = started(o.kubeflow_job("JAXJob", pods={"cpu": 0.5, "memory": "1024Mi"}))
    respelled = cluster.stored_job
    (container,) = respelled["spec"]["jaxReplicaSpecs"]["Worker"]["template"]["spec"]["containers"]
    container["resources"]["limits"] |= {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": 1}
    cluster.put(respelled)
    assert not cluster.settle()


@pytest.mark.parametrize(
    ("policy", "reclaimable"), [({}, [{"name": "workers", "count": 3}]), ({"maxRestarts": 1}, None)]
)
def test_a_job_set_gives_back_the_pods_of_succeeded_jobs_unless_it_can_restart(policy, reclaimable):
    obj = o.job_set(jobs=[o.replicated_job("workers", replicas=2, parallelism=3)])
    obj["spec"]["failurePolicy"] = policy
    cluster = started(obj)
    set_status(cluster, {"replicatedJobsStatus": [{"name": "workers", "succeeded": 1, "ready": 1}]})
    cluster.settle()
    assert cluster.workload["status"].get("reclaimablePods") == reclaimable
    assert is_true(cluster.workload, "PodsReady")


def test_an_ended_job_is_charged_only_for_the_pods_that_it_has_left_running():
    cluster = started(o.kubeflow_job("PyTorchJob"))
    cluster.add_pod("straggler", admitted_parts(cluster)[1])
    set_status(cluster, true("Failed"))
    cluster.settle()
    done = cluster.workload["status"]["reclaimablePods"]
    assert done == [{"name": "master", "count": 1}, {"name": "worker", "count": 1}]
    cluster.remove("Pod", "straggler")
    cluster.settle()
    finished = find_condition(cluster.workload, "Finished")
    assert (finished["reason"], finished["message"]) == ("Failed", "said so")


def test_a_ray_job_that_kuberay_rejects_gives_its_quota_back():
    cluster = started(o.ray_job())
    set_status(cluster, {"jobDeploymentStatus": "ValidationFailed", "message": "no entrypoint"})
    cluster.settle()
    reserved = find_condition(cluster.workload, "QuotaReserved")
    assert (reserved["reason"], has_quota(cluster)) == ("OnHold", False)
    assert "no entrypoint" in reserved["message"]


def test_kubeflows_scheduling_policy_gives_the_priority_before_the_templates():
    obj = o.kubeflow_job("MPIJob", pods={"spec": {"priorityClassName": "of-the-pods"}})
    obj["spec"]["runPolicy"] = {"schedulingPolicy": {"priorityClass": "of-the-job"}}
    assert Cluster(obj).job().priority_class_name() == "of-the-job"


def as_kueues(cluster, **annotations):
    workload = cluster.workload
    workload["metadata"]["annotations"] = annotations
    return workload


def test_a_job_that_kueue_counts_otherwise_runs_on_until_it_is_edited():
    cluster = started(o.ray_cluster())
    workload = as_kueues(cluster)
    workload["spec"]["podSets"][1]["count"] = 1
    cluster.put_workload(workload)
    assert [each.kind for each in cluster.settle()] == ["Workload"]

    larger = cluster.stored_job
    larger["spec"]["workerGroupSpecs"][0]["replicas"] = 3
    cluster.put(larger)
    cluster.settle()
    assert cluster.stored_job["spec"]["suspend"]


def test_the_pods_on_kueues_earlier_slices_are_counted_and_moved_to_the_last():
    cluster = started(o.ray_cluster(elastic=True))
    cluster.put_workload(as_kueues(cluster, **{elastic.SLICE_NAME: "first"}))
    worker = admitted_parts(cluster)[1]
    for key in (keys.WORKLOAD, elastic.SLICE_NAME):
        mark(worker, "annotations", key, "first")
    cluster.add_pod("running", worker | {"spec": o.template()["spec"]})
    for name in ("second", "third"):
        cluster.add_pod(name, worker, status={"phase": "Pending"})
    cluster.settle()
    pods = {key_of(each).name: each for each in cluster.all("Pod")}
    assert [name for name, each in pods.items() if is_gated(each)] == ["third"]
    assert annotations_of(pods["running"])[keys.WORKLOAD] == key_of(cluster.workload).name


@pytest.mark.parametrize(
    ("runs_unmarked", "child", "is_queued"),
    [
        pytest.param(False, job("x", queue="q"), False, id="a Job of a queued parent"),
        pytest.param(True, job("x", queue="q"), True, id="a Job that was queued singly before"),
        pytest.param(True, o.ray_cluster("x"), False, id="a cluster that never was"),
    ],
)
def test_which_children_are_queued_by_themselves(runs_unmarked, child, is_queued):
    cluster = Cluster(o.ray_job(), suspend=not runs_unmarked)
    cluster.add_child(child)
    (stored_child,) = cluster.all(child["kind"])
    assert cluster.cache.runs_on_others_workload(child["kind"], stored_child) != is_queued
    cluster.settle()
    assert cluster.events == ["NotQueued" if runs_unmarked else "CreatedWorkload"]


def add_member(cluster, name, group_index, leader=""):
    template = deepcopy(cluster.stored_job["spec"]["leaderWorkerTemplate"]["workerTemplate"])
    mark(template, "labels", keys.MANAGED, "true")
    mark(template, "labels", leaderworkerset.NAME_LABEL, "j")
    mark(template, "labels", leaderworkerset.GROUP_INDEX_LABEL, str(group_index))
    mark(template, "annotations", leaderworkerset.LEADER_NAME, leader or None)
    template["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
    cluster.add_pod(name, template, status=READY)


def test_a_replica_group_starts_no_more_pods_than_its_size_and_is_stopped_whole():
    cluster = started(o.leader_worker_set(size=2))
    add_member(cluster, "j-0", 0)
    for name in ("j-0-1", "j-0-2"):
        add_member(cluster, name, 0, leader="j-0")
    add_member(cluster, "j-1", 1)
    cluster.settle()
    pod_sets = [labels_of(each).get(keys.POD_SET) for each in cluster.all("Pod")]
    assert pod_sets == ["leader", "worker", None, None]
    assert is_true(cluster.workload, "PodsReady")

    cluster.put_workload(evict(cluster.workload))
    assert [each.key.name for each in cluster.settle() if each.verb == "delete"] == ["j-0", "j-0-1"]
    assert has_quota(cluster)


def test_a_surge_group_is_queued_while_it_has_a_pod():
    cluster = Cluster(o.leader_worker_set(replicas=1))
    cluster.key = cluster.key._replace(group_index=1)
    assert not cluster.settle()
    add_member(cluster, "j-1", 1)
    cluster.settle()
    # As Kueue's GetWorkloadName hashes "LeaderWorkerSet", its API group, "j-1" and the UID.
    digest = hashlib.sha1(b"LeaderWorkerSet\nleaderworkerset.x-k8s.io\nj-1\nuid-j").hexdigest()
    assert key_of(cluster.workload).name == f"leaderworkerset-j-1-{digest[:5]}"
    cluster.remove("Pod", "j-1")
    cluster.settle()
    assert not cluster.all("Workload")


def test_only_a_leader_worker_set_that_was_marked_is_marked_again_by_an_edit():
    marked = Cluster(o.leader_worker_set()).stored_job
    path = ("spec", "leaderWorkerTemplate", "leaderTemplate", "metadata", "annotations")
    for old, is_marked in ((marked, True), (o.leader_worker_set(), False)):
        edit = o.leader_worker_set(replicas=2)
        leaderworkerset.KIND.keep_marks(edit, old)
        assert bool(value_at(edit, path)) == is_marked


@pytest.mark.parametrize(
    ("pod_sets", "starts"),
    [({"master": 1, "worker": 2}, True), ({"master": 1, "worker": 1}, False), ({"a": 1, "b": 2}, False)],
)
def test_a_custom_job_runs_on_a_prebuilt_workload_that_has_its_pod_sets(pod_sets, starts):
    cluster = Cluster(o.kubeflow_job("PyTorchJob", labels={keys.PREBUILT_WORKLOAD: "w"}))
    assert not cluster.settle()
    recorded = [{"name": name, "count": count, "template": o.template()} for name, count in pod_sets.items()]
    cluster.put_workload(
        admit({"metadata": {"name": "w"}, "spec": {"queueName": "other", "podSets": recorded}})
    )
    cluster.settle()
    assert [each["uid"] for each in cluster.workload["metadata"]["ownerReferences"]] == ["uid-j"]
    assert cluster.kind.is_suspended(cluster.stored_job) != starts
    assert (find_condition(cluster.workload, "Finished") or {}).get("reason") == (
        None if starts else "OutOfSync"
    )


def test_the_jobs_between_a_job_set_and_its_pods_are_known_even_if_jobs_are_not_queued():
    scope = Scope(QueueingSettings(frameworks=frozenset({"pod", "jobset.x-k8s.io/jobset"})), "ours")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": True}
    assert scope.covering_parent({"metadata": {"ownerReferences": [owner]}})
    assert not scope.handles("Job", job("j", queue="q"))

"""Plain pods, Deployments, pod groups and StatefulSets, which all wait behind a gate."""

from extender.kube.resources import PODS, STATEFUL_SETS, WORKLOADS
from extender.queueing import keys
from extender.values.objects import annotations_of, key_of, labels_of
from tests.controllers.jobs import queues as q
from tests.controllers.jobs.queues import member
from tests.harness import deployment, pod, stateful_set, stays, until


def test_a_pod_loses_only_our_gate_and_is_deleted_when_evicted(cluster):
    q.add_queue(cluster, gpus=1)
    other = {"name": "example.com/other"}
    wanted = {"nvidia.com/use-gputype": "T4"}
    cluster.create(pod("p", queue="q", gpu=1, annotations=wanted, spec={"schedulingGates": [other]}))
    until(lambda: cluster.get(PODS, "p")["spec"]["schedulingGates"] == [other])
    workload = q.workload_of(cluster, "p")
    assert wanted.items() <= annotations_of(workload["spec"]["podSets"][0]["template"]).items()
    cluster.patch(PODS, "p", {"spec": {"schedulingGates": None}})
    assert annotations_of(cluster.running("p"))[keys.WORKLOAD] == key_of(workload).name

    q.set_active(cluster, "p", False)
    cluster.gone(PODS, "p")
    q.wait_for_usage(cluster, 0)


def test_a_deployments_pods_are_queued_one_by_one(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(deployment("d", replicas=3, queue="q", gpu=1))
    first, _ = q.running_pods(cluster, "d", 2)
    (waiting,) = until(lambda: [p for p in cluster.items(PODS) if "schedulingGates" in p["spec"]])
    q.workload_of(cluster, key_of(waiting).name)
    cluster.delete(first)
    cluster.running(waiting)


def test_a_group_is_admitted_whole_and_finishes_when_all_have_succeeded(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(member("a", 3))
    cluster.create(member("b", 3))
    stays(lambda: not cluster.items(WORKLOADS), 0.2)
    cluster.create(member("c", 3, {"nvidia.com/use-gputype": "T4"}))
    q.condition(cluster, "g", "QuotaReserved", "False")
    pod_sets = cluster.get(WORKLOADS, "g")["spec"]["podSets"]
    assert sorted(each["count"] for each in pod_sets) == [1, 2]
    assert all(q.is_gated(cluster, name) for name in "abc")

    q.set_quota(cluster, a=3)
    pods = q.running_pods(cluster, "g", 3)
    assert {labels_of(each)[keys.POD_SET] for each in pods} == {each["name"] for each in pod_sets}
    assert {annotations_of(each)[keys.WORKLOAD] for each in pods} == {"g"}
    cluster.create(member("surplus", 3))
    cluster.gone(PODS, "surplus")

    cluster.finish("a", exit_code=1)
    q.condition(cluster, "g", "WaitingForReplacementPods")
    cluster.create(member("again", 3))
    cluster.finish(cluster.running("again"))
    q.wait_for_usage(cluster, 2)
    cluster.finish("b")
    cluster.finish("c")
    assert q.condition(cluster, "g", "Finished")["message"] == "Pods succeeded: 3/3."
    until(lambda: not any("finalizers" in each["metadata"] for each in cluster.items(PODS)))


def test_an_evicted_group_leaves_nothing_behind_and_can_be_submitted_again(cluster):
    q.add_queue(cluster, gpus=2)
    for name in "ab":
        cluster.create(member(name, 2))
    q.running_pods(cluster, "g", 2)
    q.set_active(cluster, "g", False)
    until(lambda: not cluster.items(PODS))
    for name in "ab":
        cluster.create(member(name, 2))
    q.running_pods(cluster, "g", 2)


def test_an_incomplete_group_can_be_deleted(cluster):
    cluster.create(member("a", 2))
    assert "fewer than its 2 pods" in q.event(cluster, "a", "ErrWorkloadCompose")["message"]
    cluster.delete(PODS, "a")
    cluster.gone(PODS, "a")


def test_a_stateful_set_is_reserved_whole_until_it_is_scaled_to_zero(cluster):
    q.add_queue(cluster, gpus=1)
    cluster.create(stateful_set("s", replicas=2, queue="q", gpu=1))
    q.condition(cluster, "s", "QuotaReserved", "False")
    assert until(lambda: q.is_gated(cluster, "s-0"))

    q.set_quota(cluster, a=2)
    pods = q.running_pods(cluster, "s", 2)
    (workload,) = cluster.items(WORKLOADS)
    assert {annotations_of(each)[keys.WORKLOAD] for each in pods} == {key_of(workload).name}
    q.condition(cluster, "s", "PodsReady")

    q.set_active(cluster, "s", False)
    q.condition(cluster, "s", "Admitted", "False")
    until(lambda: q.is_gated(cluster, "s-0"))
    q.set_active(cluster, "s", True)
    q.running_pods(cluster, "s", 2)

    cluster.patch(STATEFUL_SETS, "s", {"spec": {"replicas": 0}})
    until(lambda: not cluster.items(WORKLOADS))
    q.wait_for_usage(cluster, 0)


def test_the_pods_of_an_orphaned_stateful_set_keep_running(cluster):
    q.add_queue(cluster, gpus=1)
    cluster.create(stateful_set("s", queue="q", gpu=1))
    q.running_pods(cluster, "s", 1)
    cluster.delete(STATEFUL_SETS, "s", propagationPolicy="Orphan")
    cluster.gone(STATEFUL_SETS, "s")
    q.wait_for_usage(cluster, 0)
    stays(lambda: "deletionTimestamp" not in cluster.get(PODS, "s-0")["metadata"], 0.5)

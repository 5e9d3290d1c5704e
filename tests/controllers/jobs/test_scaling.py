"""StatefulSets grow and shrink on one Workload, and the replicas that run are never stopped for it."""

from extender.kube.resources import PODS, STATEFUL_SETS, Resource
from extender.queueing import keys
from extender.sandbox.keys import LINGER
from extender.values.conditions import is_true
from tests.controllers.jobs import queues as q
from tests.harness import job, stateful_set, stays, until

AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


def test_kubectl_scale_beyond_the_quota_leaves_the_replicas_running(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(stateful_set("s", replicas=2, queue="q", gpu=1))
    first, workload = q.running_pods(cluster, "s", 2), q.workload_of(cluster, "s")
    cluster.annotate(workload, {keys.ELASTIC_JOB: None})  # as the released version stored it

    cluster.kubectl("scale", "statefulset/s", "--replicas=3")
    assert "quota" in q.condition(cluster, "s", "ScaleUpPending")["message"]
    q.gated_pods(cluster, "s", 1)
    assert q.uids(q.running_pods(cluster, "s", 2)) == q.uids(first)
    q.condition(cluster, "s", "PodsReady")

    cluster.delete(PODS, "s-1")
    until(lambda: cluster.get(PODS, "s-1")["metadata"]["uid"] not in q.uids(first))
    cluster.running("s-1")
    assert q.is_gated(cluster, "s-2")

    q.set_quota(cluster, a=3)
    assert first[0]["metadata"]["uid"] in q.uids(q.running_pods(cluster, "s", 3))
    q.wait_for_usage(cluster, 3)
    assert q.uids(q.workloads_of(cluster, "s")) == q.uids([workload])


def test_a_replica_is_charged_until_it_has_gone_and_an_autoscaler_brings_it_back(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(stateful_set("s", replicas=2, queue="q", gpu=1))
    first, last = q.running_pods(cluster, "s", 2)
    cluster.annotate(last, {LINGER: "true"})
    cluster.create(job("next", queue="q", gpu=1))

    cluster.patch(STATEFUL_SETS, "s", {"spec": {"replicas": 1}})
    until(lambda: cluster.get(last)["metadata"]["deletionTimestamp"])
    stays(lambda: q.is_suspended(cluster, "next"), 0.5)
    cluster.annotate(last, {LINGER: None})
    (of_job,) = q.running_pods(cluster, "next", 1)

    target = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "s"}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2}
    autoscaler = cluster.create(AUTOSCALERS, {"metadata": {"name": "s"}, "spec": spec})
    q.condition(cluster, "s", "ScaleUpPending")
    cluster.delete(autoscaler)
    cluster.finish(of_job)
    assert first["metadata"]["uid"] in q.uids(q.running_pods(cluster, "s", 2))
    assert not is_true(q.workload_of(cluster, "s"), "Evicted")


def test_a_waiting_stateful_set_is_admitted_once_it_is_small_enough(cluster):
    q.add_queue(cluster, gpus=1)
    cluster.create(stateful_set("s", replicas=3, queue="q", gpu=1))
    workload = q.workload_of(cluster, "s")
    cluster.patch(STATEFUL_SETS, "s", {"spec": {"replicas": 1}}, "scale")
    q.running_pods(cluster, "s", 1)
    assert q.uids(q.workloads_of(cluster, "s")) == q.uids([workload])

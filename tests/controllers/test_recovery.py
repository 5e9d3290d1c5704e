"""Admitted work that loses a node or a card."""

import json

import pytest

from extender.devices.vendors.nvidia import NVIDIA
from extender.kube.resources import NODES, PODS, WORKLOAD_PRIORITY_CLASSES
from extender.queueing import keys
from tests.controllers.admission import add_queue, pending, start
from tests.controllers.jobs.queues import condition, event, running_pods, workload_of
from tests.harness import job, until

URGENT = {keys.PRIORITY_CLASS: "urgent"}
CORDON = {"spec": {"unschedulable": True}}


def start_gang(cluster, nodes, **queue):
    """Run an urgent Job with a pod on each node, and return the pod on the first."""
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    add_queue(cluster, **queue)
    for name in nodes:
        cluster.add_node(name)
    cluster.create(job("gang", parallelism=len(nodes), queue="q", labels=URGENT, gpu=1))
    return next(p for p in running_pods(cluster, "gang", len(nodes)) if p["spec"]["nodeName"] == nodes[0])


def runs_on(cluster, nodes):
    until(lambda: {p["spec"]["nodeName"] for p in running_pods(cluster, "gang", len(nodes))} == set(nodes))


def remove(cluster, pod, **options):
    """Delete a pod without its Job counting a failure, after which that would back off for ten seconds."""
    cluster.patch(pod, {"metadata": {"finalizers": None}})
    cluster.delete(pod, **options)


def delete_node(cluster):
    cluster.delete(NODES, "a")


def fail_card(cluster):
    key = NVIDIA.register_annotation
    (card,) = json.loads(cluster.get(NODES, "a")["metadata"]["annotations"][key])
    cluster.annotate(cluster.get(NODES, "a"), {key: json.dumps([card | {"health": False}])})


@pytest.mark.parametrize("mishap", [delete_node, fail_card])
def test_a_gang_gets_the_room_that_frees_before_its_lost_pod_is_gone(cluster, mishap):
    lost = start_gang(cluster, "ab")
    cluster.add_node("c")
    filler = start(cluster, "filler", gpu=1)
    mishap(cluster)
    cluster.create(job("low", queue="q", gpu=1))
    pending(cluster, "low", "insufficient free cards")
    cluster.finish(filler)
    condition(cluster, "filler", "Finished")
    remove(cluster, lost, gracePeriodSeconds=0)
    runs_on(cluster, "bc")
    pending(cluster, "low", "insufficient free cards")


def test_a_drained_job_preempts_and_is_told_whom(cluster):
    drained = start_gang(cluster, "a", preemption={"withinClusterQueue": "LowerPriority"})
    cluster.add_node("b")
    start(cluster, "low", gpu=1)
    cluster.patch(NODES, "a", CORDON)
    remove(cluster, drained)
    runs_on(cluster, "b")
    assert condition(cluster, "low", "Evicted")["reason"] == "Preempted"
    low, gang = (workload_of(cluster, name)["metadata"] for name in ("low", "gang"))
    assert event(cluster, gang["name"], "PreemptedWorkload")["message"].startswith(
        f"Preempted workload {cluster.namespace}/{low['name']} (UID: {low['uid']}) in ClusterQueue q"
    )


@pytest.mark.extender(config={"queueing": {"gangRecoverySeconds": 1}})
def test_a_gang_that_cannot_be_made_whole_gives_its_room_back(cluster):
    drained = start_gang(cluster, "ab")
    cluster.patch(NODES, "a", CORDON)
    remove(cluster, drained)
    low = start(cluster, "low", gpu=1)
    assert condition(cluster, "gang", "Evicted")["reason"] == "NodeFailures"
    assert not cluster.items(PODS, labelSelector="app=gang")
    cluster.finish(low)
    cluster.patch(NODES, "a", {"spec": {"unschedulable": None}})
    runs_on(cluster, "ab")

"""Jobs and pods that name a Workload which somebody else creates."""

import pytest

from extender.jobs.framework.group_keys import IS_GROUP_WORKLOAD
from extender.kube.resources import PODS, WORKLOADS
from extender.queueing import keys
from extender.values.conditions import find_condition, is_true
from extender.values.objects import key_of
from tests.controllers.jobs import queues as q
from tests.harness import job, pod, until

NAMES_IT = {keys.PREBUILT_WORKLOAD: "g"}


def prebuild(api, count, **metadata):
    template = {"spec": pod("p", gpu=1)["spec"]}
    template["spec"]["containers"][0]["resources"]["limits"][q.GPU] = 1
    spec = {"queueName": "q", "podSets": [{"name": "workers", "count": count, "template": template}]}
    api.create(WORKLOADS, {"metadata": {"name": "g", **metadata}, "spec": spec})


def test_a_job_waits_for_its_workload_and_runs_on_it(cluster):
    q.add_queue(cluster, gpus=2)
    owner = cluster.create(job("j", queue="q", gpu=1, parallelism=2, labels=NAMES_IT))
    assert '"g" does not exist yet' in q.event(cluster, "j", "WorkloadNotFound")["message"]
    assert not cluster.items(WORKLOADS)

    prebuild(cluster, 2)
    pods = q.running_pods(cluster, "j", 2)
    (workload,) = cluster.items(WORKLOADS)
    assert [each["uid"] for each in workload["metadata"]["ownerReferences"]] == [owner["metadata"]["uid"]]
    cluster.create(job("second", queue="q", gpu=1, parallelism=2, labels=NAMES_IT))
    q.event(cluster, "second", "WorkloadNotFound")
    for each in pods:
        cluster.finish(each)
    assert q.condition(cluster, "j", "Finished")["reason"] == "Succeeded"
    assert q.is_suspended(cluster, "second")


@pytest.mark.parametrize("kind", ["Job", "pod group"])
def test_a_workload_that_was_admitted_without_a_job_keeps_its_quota_and_gets_cards(cluster, kind):
    q.add_queue(cluster, gpus=2)
    prebuild(cluster, 2, annotations={} if kind == "Job" else {IS_GROUP_WORKLOAD: "true"})
    until(lambda: is_true(cluster.get(WORKLOADS, "g"), "Admitted"))
    cluster.create(job("rival", queue="q", gpu=1))
    q.condition(cluster, "rival", "QuotaReserved", "False")

    # The pods wait for something else, so only their holds can keep a later pod off two of the four cards.
    gates = {"schedulingGates": [{"name": "example.com/data"}]}
    if kind == "Job":
        cluster.create(job("g", queue="q", gpu=1, parallelism=2, labels=NAMES_IT, spec=gates))
    else:
        for member in (q.member(name, 2, annotations=NAMES_IT) for name in "ab"):
            cluster.create(member | {"spec": member["spec"] | gates})
    until(lambda: len(cluster.items(PODS, labelSelector=keys.POD_SET)) == 2)
    cluster.unschedulable(cluster.create(pod("unqueued", gpu=3)))

    for each in cluster.items(PODS, labelSelector=keys.POD_SET):
        cluster.patch(each, {"spec": {"schedulingGates": None}})
    q.running_pods(cluster, "g", 2)
    assert q.is_suspended(cluster, "rival")


def test_a_workload_that_is_smaller_than_its_pod_finishes_out_of_sync(cluster):
    q.add_queue(cluster, gpus=2)
    prebuild(cluster, 1)
    cluster.create(pod("p", queue="q", gpu=2, labels=NAMES_IT))
    assert until(lambda: find_condition(cluster.get(WORKLOADS, "g"), "Finished"))["reason"] == "OutOfSync"
    assert q.is_gated(cluster, "p")
    assert [key_of(each).name for each in cluster.items(WORKLOADS)] == ["g"]

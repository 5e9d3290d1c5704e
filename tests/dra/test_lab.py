"""`mode: dra`, with claims that the real kube-scheduler allocates."""

import json
from pathlib import Path

import pytest

from extender.dra.slices import DRIVER
from extender.kube.errors import ApiError
from extender.kube.resources import (
    CLUSTER_QUEUES,
    JOBS,
    PODS,
    PRIORITY_CLASSES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    WORKLOADS,
)
from extender.queueing import keys
from extender.values.quantities import parse_amount
from tests.controllers.jobs import queues as q
from tests.harness import container, job, pod, stateful_set, stays, until

LAB = Path(__file__).parents[2] / "deploy/examples/lab"

pytestmark = pytest.mark.extender(config={"mode": "dra", "podPreemption": True})


def results(cluster, name):
    """The pool, device, memory and cores of each card that a running pod's claims were given."""
    claims = (
        cluster.get(RESOURCE_CLAIMS, c["resourceClaimName"])
        for c in cluster.running(name)["spec"]["resourceClaims"]
    )
    return sorted(
        (r["pool"], r["device"], r["consumedCapacity"]["memory"], r["consumedCapacity"]["cores"])
        for claim in claims
        for r in claim["status"]["allocation"]["devices"]["results"]
    )


def told(cluster, name, text):
    until(lambda: any(text in event["message"] for event in cluster.events(name)))


def foreign_claim(cluster, name, memory):
    exactly = {"deviceClassName": DRIVER, "capacity": {"requests": {"memory": memory, "cores": "10"}}}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    cluster.create(RESOURCE_CLAIMS, {"metadata": {"name": name}, "spec": spec})
    return cluster.create(pod(name, spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}))


@pytest.mark.extender(config={"mode": "dra"}, kueue=LAB / "config/kueue.yaml")
def test_the_lab_from_step_2_to_step_7(cluster):
    cluster.add_node("t4", kind="dra")
    [published] = cluster.items(RESOURCE_SLICES)
    assert (
        parse_amount("memory", published["spec"]["devices"][0]["capacity"]["memory"]["value"]) == 15 * 2**30
    )
    assert DRIVER in cluster.kubectl("get", "deviceclass")

    def kubectl(verb, file, *more):
        text = (LAB / file).read_text().replace("vgpu-lab", cluster.namespace)
        cluster.kubectl(verb, "-f", "-", *more, stdin=text)

    kubectl("apply", "01-smoke-pod.yaml")
    assert results(cluster, "smoke") == [("t4", "hami-gpu-0", "4Gi", "50")]
    claim = cluster.get(RESOURCE_CLAIMS, f"{cluster.namespace}-smoke-main")
    assert claim["metadata"]["ownerReferences"][0]["uid"] == cluster.get(PODS, "smoke")["metadata"]["uid"]
    kubectl("delete", "01-smoke-pod.yaml")

    kubectl("apply", "02-queues.yaml")
    kubectl("apply", "03-jobs.yaml")
    until(lambda: [cluster.get(JOBS, name)["status"]["ready"] for name in ("first", "second")] == [1, 1])
    message = q.condition(cluster, "third", "QuotaReserved", "False")["message"]
    assert (
        "insufficient unused quota for nvidia.com/total-gpucores in flavor lab-t4, 50 more needed" in message
    )
    assert cluster.get(JOBS, "third")["spec"]["suspend"]
    assert len(cluster.items(PODS)) == len(cluster.items(RESOURCE_CLAIMS)) == 2

    def usage():
        return [
            each["total"]
            for each in cluster.get(CLUSTER_QUEUES, "lab")["status"]["flavorsUsage"][0]["resources"]
        ]

    until(lambda: usage() == ["2", "100", "8192"])
    kubectl("delete", "03-jobs.yaml")
    kubectl("delete", "02-queues.yaml")
    until(lambda: not cluster.items(RESOURCE_CLAIMS) and not cluster.items(WORKLOADS))


def test_requests_become_claims_on_the_cards_that_we_chose(cluster):
    cards = [{"model": "A100", "memory": 40960}, {"model": "A10", "memory": 24576}]
    cluster.add_node("a", kind="dra", cards=cards)
    cluster.create(pod("typed", gpumem=1024, annotations={"nvidia.com/use-gputype": 'a10, x" || true || "'}))
    assert results(cluster, "typed") == [("a", "hami-gpu-1", "1Gi", "0")]
    assert "true" not in str(cluster.get(RESOURCE_CLAIMS, f"{cluster.namespace}-typed-main")["spec"])
    containers = [container("half", gpu=2, gpumem_percentage=50, gpucores=10), container("plain")]
    cluster.create(pod("two.cards-" + "x" * 60, containers=containers))
    assert results(cluster, "two.cards-" + "x" * 60) == [
        ("a", "hami-gpu-0", "20Gi", "10"),
        ("a", "hami-gpu-1", "12Gi", "10"),
    ]

    copy = cluster.get(PODS, "typed")
    del copy["spec"]["nodeName"], copy["status"]
    copy["metadata"] = {"name": "copy", "annotations": copy["metadata"]["annotations"]}
    cluster.create(PODS, copy)
    assert results(cluster, "copy") == [("a", "hami-gpu-1", "1Gi", "0")]
    assert len(cluster.items(RESOURCE_CLAIMS)) == 3


def test_what_a_claim_cannot_express_is_refused_and_nothing_leaks(cluster):
    cluster.add_node("a", kind="dra")
    refused = {
        "init container": pod("p", init=[container("setup", gpu=1)]),
        "only NVIDIA": pod("p", dcu=1),
        "NUMA": pod("p", gpu=2, annotations={"nvidia.com/numa-bind": "true"}),
        "hami-core": pod("p", gpu=1, annotations={"nvidia.com/vgpu-mode": "mig"}),
    }
    for reason, obj in refused.items():
        with pytest.raises(ApiError, match=reason):
            cluster.create(obj)
    cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod("dry", gpu=1)))
    cluster.create(pod("big", gpu=1, gpumem=20000))
    told(cluster, "big", "needs 20000 MiB")
    assert not cluster.items(RESOURCE_CLAIMS)

    cluster.running(cluster.create(pod("orphaned", gpu=1)))
    cluster.extender.kill()
    cluster.kubectl("delete", "pod", "orphaned", "--cascade=orphan")
    cluster.extender.start()
    until(lambda: not cluster.items(RESOURCE_CLAIMS))
    cluster.create(pod("orphaned", gpu=1, gpumem=2048))
    assert results(cluster, "orphaned") == [("a", "hami-gpu-0", "2Gi", "0")]


def test_other_peoples_claims_take_room_from_pods_and_queues(cluster):
    q.add_queue(cluster, gpus=4)
    cluster.add_node("d", kind="dra", labels={"pool-a": "yes"})
    cluster.running(foreign_claim(cluster, "theirs", "12Gi"))
    cluster.extender.restart()
    cluster.create(pod("p", gpu=1, gpumem=4096))
    cluster.create(pod("queued", queue="q", gpu=1))
    told(cluster, "p", "no GPU has 4096 MiB free now")
    assert (
        "the most free on one card is 3072 MiB"
        in q.condition(cluster, "queued", "QuotaReserved", "False")["message"]
    )
    assert len(cluster.items(RESOURCE_CLAIMS)) == 1
    cluster.delete(PODS, "p")
    cluster.delete(PODS, "theirs")
    assert results(cluster, "queued") == [("d", "hami-gpu-0", "15Gi", "100")]
    q.wait_for_usage(cluster, 1)


def test_gangs_get_a_claim_for_each_pod(cluster):
    q.add_queue(cluster, gpus=4)
    cluster.add_node("d", kind="dra", replicas=4, labels={"pool-a": "yes"})
    cluster.create(stateful_set("s", replicas=2, queue="q", gpu=1))
    for name in ("g0", "g1"):
        total = {f"{keys.GROUP}/pod-group-total-count": "2"}
        cluster.create(pod(name, queue="q", gpu=1, labels={keys.POD_GROUP_NAME: "g"}, annotations=total))
    assert len({results(cluster, name)[0][0] for name in ("s-0", "s-1", "g0", "g1")}) == 4
    assert [each["count"] for each in cluster.get(WORKLOADS, "g")["spec"]["podSets"]] == [2]
    q.wait_for_usage(cluster, 4)


def test_every_card_of_a_node_can_be_filled(cluster):
    cluster.add_node("a", kind="dra", cards=3)
    given = [results(cluster, cluster.create(pod(name, gpu=1)))[0][1] for name in ("one", "two", "three")]
    assert given == ["hami-gpu-1", "hami-gpu-2", "hami-gpu-0"]


def test_another_card_is_chosen_when_kube_scheduler_cannot_use_the_first(cluster):
    for name in ("a", "b"):
        cluster.add_node(name, kind="dra")
    first = cluster.running(cluster.create(pod("first", gpu=1, gpumem=1024, labels={"app": "x"})))
    apart = [{"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    cluster.create(pod("second", gpu=1, gpumem=1024, spec={"affinity": affinity}))
    assert cluster.running("second")["spec"]["nodeName"] != first["spec"]["nodeName"]
    assert len(cluster.items(RESOURCE_CLAIMS)) == 2


def test_both_kinds_of_preemption_free_a_claimed_card(cluster):
    q.add_queue(cluster, gpus=4)
    cluster.patch(CLUSTER_QUEUES, "cq", {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})
    cluster.add_node("d", kind="dra", labels={"pool-a": "yes"})
    cluster.create(PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 1000})
    high = {"priorityClassName": "high"}
    low = cluster.running(cluster.create(pod("low", gpu=1, gpumem=8000)))
    cluster.running(cluster.create(pod("high", gpu=1, spec=high)))
    cluster.gone(low)
    cluster.delete(PODS, "high")

    cluster.create(job("low", queue="q", gpu=1, gpumem_percentage=50))
    until(lambda: cluster.get(JOBS, "low")["status"]["ready"])
    cluster.create(job("high", queue="q", gpu=1, spec=high))
    until(lambda: cluster.get(JOBS, "high")["status"]["ready"])
    assert q.condition(cluster, "low", "Evicted")["reason"] == "Preempted"
    stays(lambda: cluster.get(JOBS, "low")["spec"]["suspend"], 0.3)

"""What programs that were written for Kueue do to our objects, and expect of them."""

import json
from copy import deepcopy

from extender.kube.resources import (
    CLUSTER_QUEUES,
    COHORTS,
    JOBS,
    RESOURCE_FLAVORS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
)
from extender.queueing import keys
from extender.sandbox.keys import LINGER
from extender.values.conditions import is_true
from tests.api.objects import make, refusal
from tests.controllers.admission import active, add_flavor, add_queue, pending, start, usage
from tests.controllers.jobs.queues import condition
from tests.harness import job, pod, stays, until
from tests.metrics.test_exported import Scrape
from tests.queueing.objects import GPU, MEMORY, resource_groups
from tests.webhooks.go_templates import AS_GO_WRITES_IT, AS_WRITTEN


def admitted(cluster, template, name="w"):
    spec = {"queueName": "q", "podSets": [{"template": template}]}
    cluster.create(WORKLOADS, {"metadata": {"name": name}, "spec": spec})
    until(lambda: is_true(cluster.get(WORKLOADS, name), "Admitted"))
    return cluster.get(WORKLOADS, name)


def test_a_go_client_writes_back_a_status_without_empty_maps(cluster):
    add_queue(cluster)
    workload = admitted(cluster, {"spec": pod("asks-for-nothing")["spec"]})
    admission = deepcopy(workload["status"]["admission"])
    assert admission["podSetAssignments"] == [{"name": "main", "count": 1}]

    # The released version stored the empty maps.
    workload["status"]["admission"]["podSetAssignments"][0] |= {"flavors": {}, "resourceUsage": {}}
    workload = cluster.replace(workload, "status")
    assert workload["status"]["admission"] != admission
    workload["status"]["admission"] = admission
    assert cluster.replace(workload, "status")["status"]["admission"] == admission


def test_a_go_client_updates_an_admitted_workload_but_cannot_edit_its_pods(cluster):
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": {"cpu": 9, "memory": "9Gi"}})
    workload = admitted(cluster, AS_WRITTEN)
    workload["metadata"]["labels"] = {"owner": "go"}
    workload["spec"]["podSets"][0]["template"] = template = deepcopy(AS_GO_WRITES_IT)
    updated = cluster.replace(workload)
    assert (updated["metadata"]["labels"], updated["metadata"]["generation"]) == ({"owner": "go"}, 1)

    (assignment,) = updated["status"]["admission"]["podSetAssignments"]
    assignment["resourceUsage"] = {"cpu": "0.5", "memory": "1.5Gi"}
    updated = cluster.replace(updated, "status")

    template["spec"]["containers"][0]["image"] = "other"
    updated["spec"]["podSets"][0]["template"] = template
    assert "only the count can change" in refusal(cluster.replace, updated)


def test_cards_stay_held_across_a_restart_after_a_go_client_has_written_the_status(cluster):
    cluster.add_node("a")
    add_queue(cluster)
    cluster.create(job("held", queue="q", gpu=1, spec={"schedulingGates": [{"name": "example.com/wait"}]}))
    condition(cluster, "held", "Admitted")

    def write_back():
        (workload,) = cluster.items(WORKLOADS)
        del workload["status"]["heldCards"]
        return not refusal(cluster.replace, workload, "status")

    until(write_back)
    cluster.extender.restart()
    cluster.create(job("late", queue="q", gpu=1))
    pending(cluster, "late", "insufficient free cards")


def test_a_flavor_and_a_cluster_queue_are_born_with_their_finalizer(cluster):
    for version in ("v1beta1", "v1beta2"):
        flavor = cluster.create(make("ResourceFlavor", name=version, version=version))
        queue = cluster.create(make("ClusterQueue", name=version, version=version))
        assert flavor["metadata"]["finalizers"] == queue["metadata"]["finalizers"] == [keys.RESOURCE_IN_USE]
        active(cluster, CLUSTER_QUEUES, version, "Ready")  # By now the controller has seen both.
        cluster.replace(flavor | {"spec": {"nodeLabels": {"pool": "a"}}})


def test_what_is_created_during_an_outage_gets_its_finalizer_later(cluster):
    cluster.extender.kill()
    assert "finalizers" not in cluster.create(make("ResourceFlavor"))["metadata"]
    cluster.extender.start()
    until(lambda: cluster.get(RESOURCE_FLAVORS, "it")["metadata"]["finalizers"] == [keys.RESOURCE_IN_USE])


def test_a_queue_is_not_written_again_while_its_status_stands(cluster):
    add_queue(cluster)
    active(cluster, CLUSTER_QUEUES, "q", "Ready")
    cluster.annotate(cluster.get(CLUSTER_QUEUES, "q"), {"note": "x"})
    before = cluster.get(CLUSTER_QUEUES, "q")
    add_flavor(cluster, "other")  # That has every ClusterQueue looked at.
    stays(lambda: cluster.get(CLUSTER_QUEUES, "q") == before)


def test_a_quota_of_15gi_is_15360_mib_with_a_warning(cluster):
    cluster.add_node("a", cards=2, memory=32000)
    add_flavor(cluster)
    lent = resource_groups({"any": {MEMORY: "1Gi"}})
    cluster.create(COHORTS, {"metadata": {"name": "pool"}, "spec": {"resourceGroups": lent}})
    add_queue(cluster, quotas={"any": {GPU: 9, MEMORY: "15Gi"}}, cohortName="pool")
    start(cluster, "all", gpu=1, gpumem=15360 + 1024)
    usage(cluster, "q", {("any", MEMORY): "1024"}, "borrowed")
    cluster.create(job("more", queue="q", gpu=1, gpumem=1))
    pending(cluster, "more", f"insufficient unused quota for {MEMORY}")
    assert Scrape(cluster.extender).total("kueue_cluster_queue_nominal_quota", resource=MEMORY) == 15360

    for name, written, amount in (("q", "15Gi", 15360), ("pool", "1Gi", 1024)):
        message = f"{MEMORY} counts MiB, so the nominalQuota {written} in flavor any is taken as {amount}"
        (event,) = until(lambda name=name: cluster.events(name))
        assert (event["type"], event["message"]) == ("Warning", message)
        assert cluster.extender.log().count(message) == 1


def pending_gauge(cluster, queue):
    """The numbers of active and of inadmissible Workloads, on which the two kinds of queue must agree."""
    scrape, states = Scrape(cluster.extender), ("active", "inadmissible")
    counts = [scrape.total("kueue_pending_workloads", cluster_queue=queue, status=each) for each in states]
    local = [scrape.total("kueue_local_queue_pending_workloads", name=queue, status=each) for each in states]
    assert counts == local
    return counts


def test_a_blocked_strict_fifo_head_counts_as_active(cluster):
    cluster.add_node("a", cards=2)
    add_flavor(cluster)
    add_queue(cluster, "strict", {"any": 1}, queueingStrategy="StrictFIFO")
    add_queue(cluster, "best-effort", {"any": 1})
    add_queue(cluster, "closed", {"any": 1}, queueingStrategy="StrictFIFO", namespaceSelector=None)
    for queue, message in (("strict", "quota"), ("best-effort", "quota"), ("closed", "namespace")):
        cluster.create(job(queue, queue=queue, gpu=2))
        pending(cluster, queue, message)
    cluster.create(job("behind", queue="strict", gpu=1))
    until(lambda: pending_gauge(cluster, "strict") == [2, 0])
    until(lambda: pending_gauge(cluster, "best-effort") == [0, 1])
    until(lambda: pending_gauge(cluster, "closed") == [0, 1])


def test_a_preemptor_counts_as_active_while_its_victim_leaves(cluster):
    add_flavor(cluster)
    cluster.add_node("a")
    add_queue(cluster, quotas={"any": 1}, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 9})
    start(cluster, "low", gpu=1, annotations={LINGER: "true"})
    cluster.create(job("high", queue="q", gpu=1, labels={keys.PRIORITY_CLASS: "high"}))
    condition(cluster, "low", "Evicted")
    cluster.delete(JOBS, "low", propagationPolicy="Background")
    until(lambda: pending_gauge(cluster, "q") == [1, 0])
    stays(lambda: pending_gauge(cluster, "q") == [1, 0], 0.5)


def test_kubectl_prints_what_has_no_effect_on_a_queue_or_a_job(cluster):
    def warnings_for(obj):
        return cluster.kubectl(
            "create", "--warnings-as-errors", "-f", "-", stdin=json.dumps(obj), check=False
        )

    spec = {"resourceGroups": resource_groups({"any": {MEMORY: "15Gi"}})}
    queue = {"apiVersion": CLUSTER_QUEUES.api_version, "kind": "ClusterQueue", "metadata": {"name": "q"}}
    assert "15Gi in flavor any is taken as 15360" in warnings_for(queue | {"spec": spec})
    preference = "kueue.x-k8s.io/safe-to-forcefully-delete"
    assert preference in warnings_for(job("j", queue="q", annotations={preference: "true"}))

"""Pools that grow, on the real control plane, with a stand-in for the autoscaler."""

from pathlib import Path

import pytest

from extender.kube.resources import (
    ADMISSION_CHECKS,
    JOBS,
    LOCAL_QUEUES,
    POD_TEMPLATES,
    PODS,
    PROVISIONING_REQUEST_CONFIGS,
    PROVISIONING_REQUESTS,
    RESOURCE_QUOTAS,
    TOPOLOGIES,
    WORKLOADS,
)
from extender.values.conditions import is_true
from extender.values.objects import annotations_of, key_of, labels_of
from tests.controllers.admission import AMPLE, active, add_flavor, add_queue
from tests.controllers.jobs.queues import condition, is_suspended, running_pods, uids, workload_of
from tests.harness import deployment, job, pod, until
from tests.provisioning.autoscaler import Autoscaler
from tests.provisioning.objects import ATOMIC, CHECK_CAPACITY, CONSUMES, REQUEST_CRD, add_check

GUIDE = Path(__file__).parents[2] / "docs" / "autoscaling.md"
TWO_T4 = {"pool": "t4", "nvidia.com/gpu.count": "2", "nvidia.com/gpu.memory": "15360"}
HALF = {"gpu": 1, "gpumem": 7000}  # so a node holds four


@pytest.fixture
def autoscaler(cluster):
    cluster.apply(REQUEST_CRD)
    stand_in = Autoscaler(cluster)
    stand_in.add_group("t4", cards=2)
    return stand_in


def add_growing_queue(cluster, flavor=None, **config):
    add_check(cluster, **config)
    add_flavor(cluster, "t4", nodeLabels=TWO_T4, **flavor or {})
    add_queue(cluster, quotas={"t4": AMPLE}, admissionChecksStrategy={"admissionChecks": [{"name": "grow"}]})
    active(cluster, ADMISSION_CHECKS, "grow", "Active")


def check_in(cluster, name, state, text=""):
    """Wait for the check of a job's Workload to be in a state, and return its entry."""

    def reached():
        (entry,) = workload_of(cluster, name)["status"]["admissionChecks"]
        assert (entry["state"], text in entry["message"]) == (state, True), entry
        return entry

    return until(reached)


def request_of(cluster, name, attempt=1):
    workload = key_of(workload_of(cluster, name)).name
    return until(lambda: cluster.get(PROVISIONING_REQUESTS, f"{workload}-grow-{attempt}"))


def test_a_whole_card_pod_scales_a_pool_from_zero_and_a_slice_does_not(cluster, autoscaler):
    cluster.unschedulable(cluster.create(pod("slice", gpumem=1000, spec={"nodeSelector": {"pool": "t4"}})))
    assert autoscaler.loop() == 0
    cluster.delete(PODS, "slice")
    cluster.unschedulable(cluster.create(pod("whole", gpu=2)))
    assert autoscaler.loop() == 1
    autoscaler.boot()
    cluster.running("whole")

    # Both cards are taken, but the node advertises 18 more slots.
    cluster.unschedulable(cluster.create(pod("next", gpu=1)))
    assert autoscaler.loop() == 0


def test_whole_card_pods_go_on_scaling_a_pool_whose_cards_have_one_slot(cluster, autoscaler):
    autoscaler.groups.clear()
    autoscaler.add_group("unshared", cards=1, slots=1)
    for name in ("first", "second"):
        cluster.unschedulable(cluster.create(pod(name, gpu=1)))
        assert autoscaler.loop() == 1
        autoscaler.boot()
        cluster.running(name)


def test_slices_get_quota_then_nodes_then_places_from_zero_and_beside_full_cards(cluster, autoscaler):
    add_growing_queue(cluster, parameters={"a": "config", "b": "config"})
    first = job("first", parallelism=3, queue="q", **HALF)
    first["metadata"]["annotations"] = {"provreq.kueue.x-k8s.io/b": "job"}
    cluster.create(first)
    request, workload = request_of(cluster, "first"), workload_of(cluster, "first")
    assert is_true(workload, "QuotaReserved")
    assert request["spec"]["parameters"] == {"a": "config", "b": "job"}
    assert labels_of(request) == {"kueue.x-k8s.io/managed": "true"}
    assert [each["uid"] for each in request["metadata"]["ownerReferences"]] == [workload["metadata"]["uid"]]
    template = f"ppt-{key_of(request).name}-main"
    until(
        lambda: (
            cluster.get(POD_TEMPLATES, template)["metadata"]["ownerReferences"][0]["kind"] == request["kind"]
        )
    )

    assert autoscaler.loop() == 1
    check_in(cluster, "first", "Ready")
    assert "waits for places" in condition(cluster, "first", "Admitted", "False")["message"]
    assert is_suspended(cluster, "first")
    autoscaler.boot()
    for each in running_pods(cluster, "first", 3):
        assert annotations_of(each)[CONSUMES] == key_of(request).name
        assert annotations_of(each)["autoscaling.x-k8s.io/provisioning-class-name"] == ATOMIC

    # One pod fits the half card that is left, and five need two nodes. The autoscaler sees 17 free slots on
    # the old node, and 20 on each new one.
    cluster.create(job("second", parallelism=6, queue="q", **HALF))
    request_of(cluster, "second")
    assert autoscaler.loop() == 2
    autoscaler.boot()
    running_pods(cluster, "second", 6)

    cluster.create(job("third", parallelism=3, queue="q", **HALF))
    running_pods(cluster, "third", 3)
    check_in(cluster, "third", "Ready", "not needed")
    assert len(cluster.items(PROVISIONING_REQUESTS)) == 2

    for each in running_pods(cluster, "first", 3):
        cluster.finish(each)
    cluster.gone(request)
    cluster.delete(JOBS, "second")
    until(lambda: not cluster.items(PROVISIONING_REQUESTS))


def test_under_the_recipe_workloads_share_new_nodes_and_a_restart_asks_for_no_others(cluster, autoscaler):
    cluster.apply(GUIDE.read_text().split("```yaml")[1].split("```")[0])
    cluster.create(LOCAL_QUEUES, {"metadata": {"name": "q"}, "spec": {"clusterQueue": "growing"}})
    cluster.create(deployment("serve", replicas=5, queue="q", **HALF))

    def checks_say(*starts):
        checks = [each["status"]["admissionChecks"][0] for each in cluster.items(WORKLOADS)]
        messages = sorted(each["message"] for each in checks)
        assert len(messages) == len(starts), messages
        assert all(map(str.startswith, messages, starts)), messages
        return True

    sharing = ["Waiting for nodes that another Workload"] * 3
    until(lambda: checks_say(*sharing, *["Waiting for the autoscaler"] * 2))
    before = uids(cluster.items(PROVISIONING_REQUESTS))
    cluster.extender.restart()
    assert autoscaler.loop() == 2
    until(lambda: checks_say(*sharing, "ordered", "ordered"))
    # Both Workloads that have a request may take the first node. The last pod still waits for the second.
    autoscaler.boot(1)
    running_pods(cluster, "serve", 4)
    autoscaler.boot()
    running_pods(cluster, "serve", 5)
    assert uids(cluster.items(PROVISIONING_REQUESTS)) == before


def test_a_burst_of_replicas_buys_no_more_nodes_than_it_fills(cluster, autoscaler):
    add_growing_queue(cluster)
    cluster.add_node("old", cards=2, labels=TWO_T4)
    cluster.create(deployment("serve", replicas=16, queue="q", **HALF))

    def answered():
        return sum(bool(each["status"]["admissionChecks"][0]["message"]) for each in cluster.items(WORKLOADS))

    # An answer is not final: a Workload that was to share nodes may yet be the one that asks for them.
    until(lambda: answered() == 16 and len(cluster.items(PROVISIONING_REQUESTS)) >= 3)
    assert autoscaler.loop() == 3
    for running in (8, 12, 16):
        autoscaler.boot(1)
        running_pods(cluster, "serve", running)
    assert len(cluster.items(PROVISIONING_REQUESTS)) == 3


def test_room_for_one_workload_withdraws_one_request_and_leaves_the_others(cluster, autoscaler):
    add_growing_queue(cluster)
    for name in ("a", "b", "c"):
        cluster.create(job(name, parallelism=4, queue="q", **HALF))
        check_in(cluster, name, "Pending", "Waiting for the autoscaler")
    before = uids([request_of(cluster, "b"), request_of(cluster, "c")])

    cluster.add_node("by-hand", cards=2, labels=TWO_T4)
    running_pods(cluster, "a", 4)
    assert uids(cluster.items(PROVISIONING_REQUESTS)) == before


def test_a_failed_request_is_retried_and_then_rejected(cluster, autoscaler):
    retries = {"backoffLimitCount": 1, "backoffBaseSeconds": 1}
    add_growing_queue(
        cluster, provisioningClassName=CHECK_CAPACITY, parameters={"noRetry": "true"}, retryStrategy=retries
    )
    cluster.create(job("j", queue="q", **HALF))
    first = request_of(cluster, "j")
    autoscaler.loop()
    request_of(cluster, "j", attempt=2)
    assert cluster.find(first) is None
    assert check_in(cluster, "j", "Pending")["retryCount"] == 1
    autoscaler.loop()
    until(lambda: workload_of(cluster, "j")["spec"]["active"] is False)
    until(lambda: not cluster.items(PROVISIONING_REQUESTS))
    until(lambda: 'Rejected state: "grow" (no capacity)' in condition(cluster, "j", "Evicted")["message"])


def test_a_gang_that_needs_one_domain_asks_again_when_its_booking_expires(cluster, autoscaler):
    levels = [{"nodeLabel": "pool"}, {"nodeLabel": "kubernetes.io/hostname"}]
    cluster.create(TOPOLOGIES, {"metadata": {"name": "pools"}, "spec": {"levels": levels}})
    add_growing_queue(cluster, {"topologyName": "pools"}, retryStrategy={"backoffBaseSeconds": 0})
    in_one_pool = {"kueue.x-k8s.io/podset-required-topology": "pool"}
    cluster.create(job("j", parallelism=5, queue="q", annotations=in_one_pool, **HALF))
    first = request_of(cluster, "j")
    assert autoscaler.loop() == 2
    check_in(cluster, "j", "Ready")
    autoscaler.report(first, "BookingExpired", "CapacityReservationTimeExpired", "too late")
    request_of(cluster, "j", attempt=2)
    assert autoscaler.loop() == 0  # The nodes are still on their way.
    autoscaler.boot()
    running_pods(cluster, "j", 5)


def test_a_request_shows_its_refusal_follows_its_config_and_yields_to_free_room(cluster, autoscaler):
    add_growing_queue(cluster)
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"count/podtemplates": "0"}}}
    cluster.create(RESOURCE_QUOTAS, quota)
    cluster.patch(
        RESOURCE_QUOTAS, "none", {"status": quota["spec"] | {"used": quota["spec"]["hard"]}}, "status"
    )
    cluster.create(job("j", queue="q", **HALF))
    assert "exceeded quota" in check_in(cluster, "j", "Pending", "Error creating PodTemplate")["message"]
    cluster.delete(RESOURCE_QUOTAS, "none")
    request_of(cluster, "j")

    cluster.patch(PROVISIONING_REQUEST_CONFIGS, "grow", {"spec": {"provisioningClassName": CHECK_CAPACITY}})
    until(lambda: request_of(cluster, "j")["spec"]["provisioningClassName"] == CHECK_CAPACITY)
    assert autoscaler.loop() == 0
    check_in(cluster, "j", "Pending", "no capacity yet")

    cluster.add_node("by-hand", cards=2, labels=TWO_T4)
    assert CONSUMES not in annotations_of(running_pods(cluster, "j", 1)[0])
    assert cluster.items(PROVISIONING_REQUESTS) == []


def test_pods_go_to_the_nodes_that_a_providers_class_names(cluster, autoscaler):
    selector = [{"key": "made-for", "valueFromProvisioningClassDetail": "Batch"}]
    add_growing_queue(
        cluster, provisioningClassName="queued.example.com", podSetUpdates={"nodeSelector": selector}
    )
    cluster.create(job("j", queue="q", **HALF))
    request = request_of(cluster, "j")
    cluster.patch(request, {"metadata": {"annotations": None}})  # Now it is as Kueue would have made it.
    for name in ("a", "b"):
        cluster.add_node(name, cards=2, labels=TWO_T4 | {"made-for": name})
    cluster.patch(request, {"status": {"provisioningClassDetails": {"Batch": "b"}}}, "status")
    autoscaler.report(request, "Provisioned", "Done", "done")
    assert running_pods(cluster, "j", 1)[0]["spec"]["nodeName"] == "b"

    autoscaler.report(request, "CapacityRevoked", "Gone", "the nodes are taken back")
    until(lambda: workload_of(cluster, "j")["spec"]["active"] is False)

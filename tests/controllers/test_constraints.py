"""Admitted work has places on which kube-scheduler's hard constraints let it run."""

from collections import Counter

import pytest

from extender.kube.resources import (
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
    JOBS,
    PERSISTENT_VOLUMES,
    PODS,
    RESOURCE_QUOTAS,
    STORAGE_CLASSES,
    WORKLOAD_PRIORITY_CLASSES,
)
from extender.queueing import keys
from tests.controllers.admission import AMPLE, add_flavor, add_queue, pending, start
from tests.controllers.jobs.queues import condition, running_pods, workload_of
from tests.harness import container, job, pod, stateful_set, until
from tests.placement.constraints import objects
from tests.placement.constraints.objects import HOST, away_from, claim, mounting, near, spread, with_port
from tests.placement.constraints.oracle import ZONE
from tests.placement.constraints.storage import add_bound_claim, remove_storage

GATED = {"schedulingGates": [{"name": "example.com/later"}]}


@pytest.fixture
def storage(cluster):
    yield
    remove_storage(cluster)


def add_nodes(cluster, **cards):
    """The first letter of a node's name is its zone."""
    for name, count in cards.items():
        cluster.add_node(name, cards=count, labels={ZONE: name[0]})


def nodes_of(cluster, app, count):
    return sorted(each["spec"]["nodeName"] for each in running_pods(cluster, app, count))


def test_of_two_pods_with_anti_affinity_none_runs_until_two_nodes_have_room(cluster):
    add_nodes(cluster, a=2)
    add_queue(cluster)
    cluster.create(job("pair", queue="q", parallelism=2, gpu=1, spec=away_from("pair")))
    pending(cluster, "pair", "(room for 1 of 2 pods): node(s) didn't match pod anti-affinity rules")
    assert cluster.get(JOBS, "pair")["spec"]["suspend"]
    assert not cluster.items(PODS)
    add_nodes(cluster, b=1)
    assert nodes_of(cluster, "pair", 2) == ["a", "b"]


@pytest.mark.usefixtures("storage")
def test_a_bound_volume_on_the_second_flavors_node_gets_the_second_flavor(cluster):
    for name in ("first", "second"):
        add_flavor(cluster, name, nodeLabels={"pool": name})
        cluster.add_node(name, labels={"pool": name})
    add_queue(cluster, quotas={"first": AMPLE, "second": AMPLE})
    cluster.create(job("reader", queue="q", gpu=1, spec=mounting("data")))
    pending(cluster, "reader", 'persistentvolumeclaim "data" not found')
    add_bound_claim(cluster, "data", "second")
    assert nodes_of(cluster, "reader", 1) == ["second"]
    (assignment,) = workload_of(cluster, "reader")["status"]["admission"]["podSetAssignments"]
    assert set(assignment["flavors"].values()) == {"second"}


@pytest.mark.usefixtures("storage")
def test_each_replica_of_a_stateful_set_is_held_where_its_volume_is(cluster):
    add_nodes(cluster, a=2, b=1, c=1)
    add_queue(cluster)
    for claim_name, node in (("data-web-0", "c"), ("data-web-1", "b")):
        add_bound_claim(cluster, claim_name, node)
    cluster.create(pod("in-the-way", gpu=1, spec={"nodeSelector": {HOST: "b"}}))
    cluster.running("in-the-way")
    web = stateful_set("web", queue="q", replicas=2, gpu=1)
    web["spec"]["volumeClaimTemplates"] = [claim("data")]
    cluster.create(web)
    pending(cluster, "web", "PersistentVolume's node affinity (claim data-web-1)")
    cluster.finish("in-the-way")
    assert nodes_of(cluster, "web", 2) == ["b", "c"]


def test_a_gang_waits_until_its_spread_can_be_kept(cluster):
    add_nodes(cluster, a1=4, b1=1)
    add_queue(cluster)
    cluster.create(job("wide", queue="q", parallelism=4, gpu=1, spec=spread("wide")))
    pending(cluster, "wide", "(room for 3 of 4 pods): node(s) didn't match pod topology spread constraints")
    add_nodes(cluster, b2=1)
    assert Counter(node[0] for node in nodes_of(cluster, "wide", 4)) == {"a": 2, "b": 2}


def test_a_gang_runs_in_the_zone_with_room_and_another_waits_for_the_pod_that_it_needs(cluster):
    add_nodes(cluster, a1=2, b1=2, b2=1)
    add_queue(cluster)
    cluster.create(job("close", queue="q", parallelism=3, gpu=1, spec=near("close")))
    assert nodes_of(cluster, "close", 3) == ["b1", "b1", "b2"]
    cluster.create(job("client", queue="q", gpu=1, spec=near("cache")))
    pending(cluster, "client", "didn't match pod affinity rules")
    cluster.create(pod("cache", labels={"app": "cache"}, spec={"nodeSelector": {HOST: "a1"}}))
    assert nodes_of(cluster, "client", 1) == ["a1"]


def test_a_held_port_is_kept_from_pods_with_cards_and_the_hold_moves_for_a_plain_pod(cluster):
    add_nodes(cluster, a=2)
    add_queue(cluster)
    serving, on_a = [with_port(container(gpu=1))], {"nodeSelector": {HOST: "a"}}
    cluster.create(job("held", queue="q", containers=serving, spec=GATED))
    (gated,) = until(lambda: cluster.items(PODS, labelSelector="app=held"))
    cluster.create(job("next", queue="q", containers=serving, spec=on_a))
    pending(cluster, "next", "didn't have free ports for the requested pod ports")
    cluster.create(pod("unqueued", containers=serving, spec=on_a))
    cluster.unschedulable("unqueued", "HeldForOthers")

    add_nodes(cluster, b=1)
    cluster.create(pod("plain", containers=[with_port(container())], spec=on_a))
    cluster.running("plain")
    cluster.create(pod("both-cards", gpu=2))  # It can run only once the hold has left.
    cluster.running("both-cards")
    cluster.patch(gated, {"spec": {"schedulingGates": None}})
    assert cluster.running(gated)["spec"]["nodeName"] == "b"


def test_the_victim_is_the_pod_in_the_way_and_not_the_one_that_is_needed(cluster):
    add_nodes(cluster, a1=2, a2=1)
    add_queue(cluster, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 9})
    start(cluster, "rival", gpu=1, spec={"nodeSelector": {HOST: "a2"}})
    cache = start(cluster, "cache", gpu=1)
    affinity = near("cache", HOST)["affinity"] | away_from("rival", ZONE)["affinity"]
    high = {keys.PRIORITY_CLASS: "high"}
    assert (
        start(cluster, "urgent", labels=high, gpu=1, spec={"affinity": affinity})["spec"]["nodeName"] == "a1"
    )
    condition(cluster, "rival", "Preempted")
    pending(cluster, "rival", "didn't satisfy existing pods anti-affinity rules")
    assert running_pods(cluster, "cache", 1)[0]["metadata"]["uid"] == cache["metadata"]["uid"]


def test_a_gang_waits_while_its_namespace_may_not_request_enough_cards(cluster):
    add_nodes(cluster, a=4)
    add_queue(cluster)
    hard = {"requests.nvidia.com/gpu": "2"}
    quota = cluster.create(RESOURCE_QUOTAS, {"metadata": {"name": "cap"}, "spec": {"hard": hard}})
    until(lambda: cluster.get(quota)["status"]["hard"])
    first = start(cluster, "first", gpu=1)
    cluster.create(job("pair", queue="q", parallelism=2, gpu=1))
    pending(cluster, "pair", "(room for 1 of 2 pods): exceeded quota")
    cluster.finish(first)
    running_pods(cluster, "pair", 2)


def test_pods_that_wait_use_a_resource_quota_and_start_although_it_is_full(cluster):
    add_queue(cluster)
    spec = {"hard": {"limits.cpu": "3"}, "scopes": ["NotTerminating"]}
    quota = cluster.create(RESOURCE_QUOTAS, {"metadata": {"name": "cap"}, "spec": spec})
    until(lambda: cluster.get(quota)["status"]["hard"])
    cluster.add_node("a", cards=4)
    elsewhere = {"gpu": 1, "cpu": 1, "spec": {"nodeSelector": {HOST: "b"}}}
    cluster.create(pod("unqueued", cpu=1, spec=GATED))
    cluster.create(pod("plain", queue="q", **elsewhere))
    cluster.create(stateful_set("web", queue="q", replicas=1, **elsewhere))
    until(lambda: len(cluster.items(PODS)) == 3)
    cluster.create(job("late", queue="q", gpu=1, cpu=1))
    pending(cluster, "late", "ResourceQuota limits limits.cpu to 3")
    cluster.add_node("b", cards=2)
    cluster.running("plain")
    running_pods(cluster, "web", 1)
    assert cluster.get(JOBS, "late")["spec"]["suspend"]
    cluster.delete(PODS, "unqueued")
    running_pods(cluster, "late", 1)


@pytest.mark.usefixtures("storage")
def test_ephemeral_volumes_wait_for_a_free_volume_and_for_storage_capacity(cluster):
    add_nodes(cluster, a=2)
    add_queue(cluster)
    driver = {"metadata": {"name": "counting.example.com"}, "spec": {"storageCapacity": True}}
    cluster.create(CSI_DRIVERS, driver)
    cluster.create(STORAGE_CLASSES, objects.local_class("local"))
    cluster.create(
        STORAGE_CLASSES, objects.storage_class("counted") | {"provisioner": "counting.example.com"}
    )
    for name in ("local", "counted"):
        cluster.create(job(name, queue="q", gpu=1, spec=objects.ephemeral(name)))
        pending(cluster, name, "didn't find available persistent volumes to bind (claim scratch)")
    cluster.create(PERSISTENT_VOLUMES, objects.free_volume("disk", "local", "a"))
    condition(cluster, "local", "Admitted")
    cluster.create(CSI_STORAGE_CAPACITIES, objects.capacity("room", "counted", "a", "1Gi"))
    condition(cluster, "counted", "Admitted")

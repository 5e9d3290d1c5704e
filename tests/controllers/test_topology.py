"""Gangs in racks on the real control plane: waiting, preemption, lost nodes, restarts and adoption."""

from dataclasses import replace

from extender.jobs.framework import topology_keys
from extender.kube.resources import CLUSTER_QUEUES, NODES, PODS, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from extender.queueing import keys
from extender.values.objects import key_of
from extender.values.topology import HOSTNAME
from tests.controllers.admission import AMPLE, add_queue, pending, start
from tests.controllers.jobs.queues import condition, event, running_pods, uids, workload_of
from tests.controllers.jobs.racks import RACK, add_racks, pinned_nodes
from tests.harness import job, until
from tests.jobs.topology import INDEX
from tests.queueing.objects import HALF, resource_groups

IN_A_RACK = {topology_keys.REQUIRED: RACK}


def add_sliced_racks(cluster, **nodes_by_rack):
    add_racks(cluster, **nodes_by_rack)
    spec = {
        "resourceGroups": resource_groups({"racks": AMPLE}),
        "preemption": {"withinClusterQueue": "LowerPriority"},
    }
    cluster.patch(CLUSTER_QUEUES, "cq", {"spec": spec})


def gang(name, pods, annotations=IN_A_RACK, **options):
    indexed = {"completionMode": "Indexed", "completions": pods}
    return job(name, queue="q", parallelism=pods, annotations=annotations, job_spec=indexed, **options)


def nodes_of(cluster, name, pods):
    return sorted(each["spec"]["nodeName"] for each in running_pods(cluster, name, pods))


def assignment_of(workload):
    return workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]


def test_slices_of_cards_fill_the_tightest_rack_and_a_larger_gang_is_told_of_the_best(cluster):
    add_sliced_racks(cluster, large="abc", small="de")
    cluster.create(
        gang(
            "g", 4, {**IN_A_RACK, topology_keys.SLICE_LEVEL: HOSTNAME, topology_keys.SLICE_SIZE: "2"}, **HALF
        )
    )
    assert pinned_nodes(cluster, INDEX, 4) == ["d", "d", "e", "e"]
    stored = workload_of(cluster, "g")
    older = cluster.get(replace(WORKLOADS, api_version=f"{keys.GROUP}/v1beta1"), key_of(stored))
    assert assignment_of(older)["domains"] == [{"values": ["d"], "count": 2}, {"values": ["e"], "count": 2}]
    assert assignment_of(stored)["slices"] == [
        {
            "domainCount": 2,
            "valuesPerLevel": [{"individual": {"roots": ["d", "e"]}}],
            "podCounts": {"universal": 2},
        }
    ]
    cluster.create(gang("larger", 8, **HALF))
    pending(cluster, "larger", "the best rack has room for 6 of 8 pods (large)")


def test_preemption_frees_one_whole_rack(cluster):
    add_sliced_racks(cluster, one="ab", two="cd")
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    urgent = {keys.PRIORITY_CLASS: "urgent"}
    for node, labels in (("a", urgent), ("b", None), ("c", None)):
        start(cluster, f"on-{node}", gpu=1, labels=labels, spec={"nodeSelector": {HOSTNAME: node}})
    cluster.create(gang("g", 2, gpu=1, labels=urgent))
    assert nodes_of(cluster, "g", 2) == ["c", "d"]
    assert nodes_of(cluster, "on-b", 1) == ["b"]


def test_a_gang_that_kueue_placed_is_adopted_and_its_lost_node_is_replaced_in_its_rack(cluster):
    add_sliced_racks(cluster, only="ab")
    cluster.create(gang("g", 2, gpu=1))
    before = running_pods(cluster, "g", 2)
    condition(cluster, "g", "PodsReady")
    cluster.extender.kill()
    as_kueue_wrote_it = workload_of(cluster, "g")
    del as_kueue_wrote_it["status"]["heldCards"], assignment_of(as_kueue_wrote_it)["domains"]
    assert "heldCards" not in cluster.replace(as_kueue_wrote_it, "status")["status"]
    cluster.add_node("spare", labels={"pool": "racks", RACK: "only"})
    cluster.add_node("elsewhere", labels={"pool": "racks", RACK: "another"})
    cluster.delete(NODES, "a")
    cluster.extender.start()

    lost, kept = sorted(before, key=lambda each: each["spec"]["nodeName"])
    until(lambda: assignment_of(workload_of(cluster, "g"))["domains"][0]["values"] == ["spare"])
    cluster.patch(lost, {"metadata": {"finalizers": None}})  # Else its Job would back off for ten seconds.
    cluster.delete(lost, gracePeriodSeconds=0)
    until(lambda: pinned_nodes(cluster, INDEX, 2) == ["spare", "b"])
    assert kept["metadata"]["uid"] in uids(cluster.items(PODS))


def test_a_preference_in_a_queue_without_a_topology_is_admitted_with_a_warning(cluster):
    add_queue(cluster)
    cluster.add_node("a")
    start(cluster, "j", gpu=1, annotations={topology_keys.PREFERRED: RACK})
    assert (
        "has no effect"
        in event(cluster, workload_of(cluster, "j")["metadata"]["name"], "NoTopology")["message"]
    )

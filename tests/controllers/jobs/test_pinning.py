"""Pods are pinned to the domains of their ranks, by us and by nobody else."""

import pytest

from extender.jobs.framework import topology_keys
from extender.kube.errors import ForbiddenError
from extender.kube.resources import JOBS, NODES, STATEFUL_SETS
from extender.queueing import keys
from extender.values.objects import annotations_of
from extender.values.topology import HOSTNAME
from tests.controllers.jobs import queues as q
from tests.controllers.jobs.racks import RACK, add_racks, pinned_nodes
from tests.harness import job, pod, stateful_set, until
from tests.jobs.topology import INDEX
from tests.server.accounts import guarded_tenant

IN_A_RACK = {topology_keys.REQUIRED: RACK}
GATE = {"name": keys.TOPOLOGY_GATE}


def indexed_job(pods, job_spec=None, **options):
    job_spec = {"completionMode": "Indexed", "completions": pods} | (job_spec or {})
    return job("j", queue="q", parallelism=pods, gpu=1, annotations=IN_A_RACK, job_spec=job_spec, **options)


def gated_pod_of(workload):
    marks = {"labels": {keys.POD_SET: "main"}, "annotations": {keys.WORKLOAD: workload}}
    return pod("extra", spec={"schedulingGates": [GATE]}, **marks)


def test_the_ranks_of_an_indexed_job_follow_the_domains_and_a_stop_restores_its_template(cluster):
    add_racks(cluster, cards=2, small="a", large="bc")
    submitted = cluster.create(indexed_job(4))
    assert pinned_nodes(cluster, INDEX, 4) == ["b", "b", "c", "c"]
    assert cluster.get(JOBS, "j")["spec"]["template"]["spec"]["schedulingGates"] == [GATE]
    q.set_active(cluster, "j", False)
    until(lambda: cluster.get(JOBS, "j")["spec"] == submitted["spec"])


def test_the_members_of_a_pod_group_and_a_replacement_go_by_the_label_that_they_name(cluster):
    def member(name, rank):
        made = q.member(name, 3, IN_A_RACK | {topology_keys.POD_GROUP_INDEX_SOURCE: "rank"})
        made["metadata"]["labels"]["rank"] = str(rank)
        return made

    add_racks(cluster, only="abc")
    for name, rank in (("x", 2), ("y", 0), ("z", 1)):
        cluster.create(member(name, rank))
    assert pinned_nodes(cluster, "rank", 3) == ["a", "b", "c"]
    cluster.finish("z", exit_code=1)
    cluster.phase("z", "Failed")
    cluster.create(member("again", 1))
    assert cluster.running("again")["spec"]["nodeSelector"][HOSTNAME] == "b"


def test_the_replicas_of_a_stateful_set_go_by_their_ordinals_as_it_grows(cluster):
    add_racks(cluster, only="abc")
    made = stateful_set("s", replicas=2, queue="q", gpu=1, annotations=IN_A_RACK)
    made["spec"] |= {"ordinals": {"start": 5}, "podManagementPolicy": "Parallel"}
    cluster.create(made)
    before = pinned_nodes(cluster, topology_keys.REPLICA_ORDINAL, 2)
    assert before == sorted(before)
    cluster.patch(STATEFUL_SETS, "s", {"spec": {"replicas": 3}})
    assert pinned_nodes(cluster, topology_keys.REPLICA_ORDINAL, 3) == [*before, *set("abc") - set(before)]


def test_a_gate_that_is_left_from_an_earlier_admission_is_lifted(cluster):
    q.add_queue(cluster, gpus=1)
    cluster.create(job("j", queue="q", gpu=1))
    q.condition(cluster, "j", "Admitted")
    cluster.create(gated_pod_of(q.workload_of(cluster, "j")["metadata"]["name"]))
    assert HOSTNAME not in cluster.running("extra")["spec"].get("nodeSelector", {})


def test_a_pod_that_is_pinned_to_a_lost_node_is_replaced_without_failing_its_job(cluster):
    add_racks(cluster, only="abc")
    never = {"name": "example.com/later"}
    cluster.create(indexed_job(2, {"backoffLimit": 0}, spec={"schedulingGates": [never]}))
    first, lost = pinned_nodes(cluster, INDEX, 2, "Pending")
    (spare,) = set("abc") - {first, lost}
    cluster.delete(NODES, lost)
    until(lambda: pinned_nodes(cluster, INDEX, 2, "Pending") == [first, spare])
    assert not cluster.get(JOBS, "j")["status"].get("failed")


def test_a_pod_beyond_the_places_stays_gated_and_a_tenant_cannot_lift_its_gate(cluster):
    add_racks(cluster, only="a")
    tenant = guarded_tenant(cluster)
    cluster.create(pod("first", queue="q", gpu=1))
    first = cluster.running("first")
    assert first["spec"]["nodeSelector"][HOSTNAME] == "a"

    extra = cluster.create(gated_pod_of(annotations_of(first)[keys.WORKLOAD]))
    with pytest.raises(ForbiddenError, match=keys.TOPOLOGY_GATE):
        tenant.patch(extra, {"spec": {"schedulingGates": None}})
    assert cluster.get(extra)["spec"]["schedulingGates"] == [GATE]

"""Each waiting pod goes to the domain of its rank if it can, and no domain is overfilled."""

import pytest

from extender.jobs.framework import topology_keys
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.pinning import writes
from extender.jobs.pinning.plan import PodSetState, plan_pod_set
from extender.jobs.pinning.pods import read_topology_pod
from extender.jobs.pinning.ranks import Numbering, numbering_of
from extender.queueing import keys
from extender.values.steps import run_to_end
from extender.values.timestamps import format_time
from extender.values.topology import HOSTNAME, TopologyAssignment
from tests.harness import pod
from tests.jobs.objects import NOW, patched, stored
from tests.jobs.topology import INDEX
from tests.jobs.topology import started_pod as p


def planned(domains, pods, held=None, in_doubt=None):
    """`domains` has a letter for each rank, and `held` one for each place that the ledger keeps."""
    assignment = TopologyAssignment((HOSTNAME,), ()).with_ranks([(name,) for name in domains])
    state = PodSetState(
        assignment,
        Numbering(INDEX),
        list(filter(None, map(read_topology_pod, pods))),
        None if held is None else {(name,): held.count(name) for name in held},
        {name: (domain,) for name, domain in (in_doubt or {}).items()},
    )
    return run_to_end(plan_pod_set(state, lambda node: {HOSTNAME: node}, NOW))


def pins(*arguments, **options):
    return {each.key.name: name for each, (name,) in planned(*arguments, **options).pins}


def leaving(name, seconds):
    return p(name, 0, on="a", node="a", deletionTimestamp=format_time(NOW + seconds))


CASES = {
    "ranks go in the order of the domains": ("aabc", [p("w", 3), p("x", 1), p("y", 2), p("z", 0)], "caba"),
    "a domain can come twice": ("aba", [p("w", 2), p("x", 1), p("y", 0)], "aba"),
    "a pod does not wait for the lower ranks": ("abc", [p("w", 2)], "c"),
    "pods without a rank fill from the first place": ("abc", [p("w"), p("x")], "ab"),
    "they leave a waiting pod its place": ("ab", [p("w"), p("x", 0)], "ba"),
    "a repeated rank goes nearby": ("abcd", [p("w", 2), p("x", 2), p("y", 1)], "cdb"),
    "the lower place wins a tie": ("abc", [p("w", 1), p("x", 1)], "ba"),
    "a rank that runs is repeated too": ("aab", [p("w", 0, on="a"), p("x", 0), p("y", 1)], "-ba"),
    "a rank beyond the last takes the last free place": ("abc", [p("w", 9), p("x", 2)], "bc"),
    "a full domain sends a pod to the nearest": ("abcd", [p("w", on="d"), p("x", 3)], "-c"),
    "with no free place a pod waits": ("ab", [p("w", on="a"), p("x", 0), p("y", 1)], "--b"),
    "a pod that is bound without a selector counts": ("ab", [p("w", node="a"), p("x", 0)], "-b"),
    "a pod that has ended does not": ("a", [p("w", on="a") | {"status": {"phase": "Failed"}}, p("x")], "-a"),
    "a pod that is leaving does": ("a", [leaving("w", -59), p("x", 0)], "--"),
    "unless it is stuck": ("a", [leaving("w", -61), p("x", 0)], "-a"),
}


@pytest.mark.parametrize(("domains", "pods", "expected"), CASES.values(), ids=CASES)
def test_where_pods_go(domains, pods, expected):
    found = pins(domains, pods)
    assert "".join(found.get(each["metadata"]["name"], "-") for each in pods) == expected


def test_a_domain_takes_no_more_than_it_is_assigned_nor_than_the_ledger_keeps_there():
    pods = [p("w", 0), p("x", 1), p("y", 2)]
    assert pins("aab", pods, held="abb") == {"w": "a", "y": "b"}
    assert pins("aab", pods, held="") == {}


def test_a_write_that_may_have_landed_keeps_its_place():
    assert pins("ab", [p("w", 0), p("x", 1)], in_doubt={"x": "a"}) == {"x": "a", "w": "b"}


def test_a_plan_says_when_a_leaving_pod_will_count_as_stuck():
    assert planned("a", [leaving("w", 30), p("x", 0)]).look_again_at == NOW + 90


@pytest.mark.parametrize(
    ("domains", "pods", "strays"),
    [
        ("ab", [p("w", 0, on="a"), p("x", 1, on="lost")], ["x"]),
        ("ab", [p("w", 0, on="lost", node="lost")], []),
        ("ab", [p("w", 0, on="a"), p("x", 1, on="a")], ["x"]),
        ("ab", [p("w", 0, on="a"), p("x", 1, on="a", node="a")], ["w"]),
        ("a", [leaving("w", 30), p("x", 0, on="a")], []),
    ],
)
def test_a_pinned_pod_without_a_node_is_ended_if_the_assignment_has_no_room_for_it(domains, pods, strays):
    assert [each.key.name for each in planned(domains, pods, held="").strays] == strays


IN_JOBS = {"podIndexLabel": INDEX, "subGroupIndexLabel": "job", "subGroupCount": 2}
GROUPED = {"required": "rack", "podSetGroupName": "g"}
WORKER = topology_keys.LEADER_WORKER_INDEX


@pytest.mark.parametrize(
    ("request_", "labels", "offset", "rank"),
    [
        ({}, {INDEX: "1"}, "", None),
        ({"podIndexLabel": INDEX}, {INDEX: "-1"}, "", None),
        ({"podIndexLabel": INDEX}, {INDEX: "3"}, "1", 2),
        (IN_JOBS, {INDEX: "1", "job": "1"}, "", 4),
        (IN_JOBS, {INDEX: "4", "job": "0"}, "", 1),
        (IN_JOBS, {INDEX: "1"}, "", None),
        (IN_JOBS | {"subGroupCount": 0}, {INDEX: "1", "job": "1"}, "", None),
        (GROUPED | {"podIndexLabel": WORKER}, {WORKER: "1"}, "", 0),
        (GROUPED | IN_JOBS, {INDEX: "0", "job": "0"}, "", 0),
        ({"podIndexLabel": WORKER}, {WORKER: "1"}, "1", 0),
    ],
)
def test_the_rank_of_a_worker(request_, labels, offset, rank):
    pod_sets = [{"name": name, "count": n, "topologyRequest": request_} for name, n in (("a", 1), ("b", 6))]
    workload = read_job_workload(stored({"metadata": {"name": "w"}, "spec": {"podSets": pod_sets}}))
    worker = read_topology_pod(p("p", labels=labels, annotations={topology_keys.INDEX_OFFSET: offset}))
    assert numbering_of(workload, workload.pod_sets[1]).rank_of(worker) == rank


def test_nothing_is_kept_of_a_pod_that_has_no_topology_or_is_not_started():
    unstarted = p("p")
    unstarted["spec"]["schedulingGates"].append({"name": keys.ELASTIC_JOB})
    plain = pod("p", labels={keys.POD_SET: "main"}, annotations={keys.WORKLOAD: "w"})
    assert [read_topology_pod(stored(each)) for each in (pod("p"), plain, unstarted)] == [None] * 3


def test_a_pin_keeps_other_gates_and_selectors_and_leaves_a_pod_that_is_known_again():
    obj, other = p("p"), {"name": "vgpu-extender/claims"}
    del obj["metadata"]["annotations"][topology_keys.REQUIRED]
    obj["spec"] |= {"nodeSelector": {"pool": "a"}, "schedulingGates": [other, {"name": keys.TOPOLOGY_GATE}]}
    write = writes.pin(read_topology_pod(obj), {HOSTNAME: "a"})
    assert write.body["metadata"]["resourceVersion"] == "1"
    pinned = read_topology_pod(patched(obj, write))
    assert (pinned.gates, pinned.selector) == ((other["name"],), {"pool": "a", HOSTNAME: "a"})


def test_a_stray_is_deleted_if_it_has_a_controller_and_fails_otherwise():
    (failing,) = writes.end_stray(read_topology_pod(p("p", on="a")), NOW)
    assert failing.body["status"]["conditions"][0]["reason"] == "UnschedulableOnAssignedNode"
    owned = p("p", on="a", ownerReferences=[{"controller": True}])
    (deletion,) = writes.end_stray(read_topology_pod(owned), NOW)
    assert deletion.body == {"preconditions": {"uid": "uid-p", "resourceVersion": "1"}}

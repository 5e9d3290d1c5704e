"""Moving pods to make room, on the real control plane."""

import json

import pytest

from extender.consolidation.pods import MOVABLE
from extender.devices.keys import NODE_POLICY
from extender.jobs.framework import topology_keys
from extender.kube.resources import DISRUPTION_BUDGETS, PODS
from extender.sandbox.keys import LINGER
from extender.values.objects import key_of
from extender.values.quantities import CARDS
from tests.controllers.admission import add_flavor, add_queue, pending
from tests.controllers.jobs.queues import is_suspended, running_pods
from tests.controllers.jobs.racks import RACK, add_racks
from tests.harness import deployment, job, pod, stays, until
from tests.inspection.commands import run

ON = {"enabled": True, "waitSeconds": 0, "movesPerMinute": 100}
consolidating = pytest.mark.extender(config={"consolidation": ON})


def one_small_pod_on_each_node(cluster, build=deployment, annotations=None, kind="hami", **options):
    """Make two nodes of 8 cards, each with one pod of 2000 MiB, and return the pods by their app."""
    pods = {}
    for node, name in (("a", "x"), ("b", "y")):
        cluster.add_node(node, cards=8, kind=kind)
        spread = {NODE_POLICY: "spread"} | (annotations or {})
        cluster.create(build(name, gpu=1, gpumem=2000, annotations=spread, **options))
        (pods[name],) = running_pods(cluster, name, 1)
        assert node_of(pods[name]) == node
    return pods


def node_of(pod):
    return pod["spec"]["nodeName"]


def moved(cluster, before):
    """Wait until each app has a running pod, and name those whose pod is a new one."""
    after = {name: running_pods(cluster, name, 1)[0] for name in before}
    return {name: node_of(after[name]) for name in before if key_of(after[name]) != key_of(before[name])}


def told(cluster, name, reason):
    return until(lambda: [each["message"] for each in cluster.events(name) if each["reason"] == reason])


def protect(cluster, app):
    spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1}
    created = cluster.create(DISRUPTION_BUDGETS, {"metadata": {"name": app}, "spec": spec})
    until(lambda: cluster.get(created)["status"]["currentHealthy"] == 1)
    return created


def test_nothing_moves_by_default_and_the_dry_run_lists_the_one_move_that_the_budgets_allow(cluster):
    before = one_small_pod_on_each_node(cluster)
    protect(cluster, "x")
    add_queue(cluster)
    cluster.create(job("large", queue="q", gpu=8))
    pending(cluster, "large", "insufficient free cards")
    (plan,) = json.loads(run(cluster.kubeconfig, "moves", "--json"))
    (move,) = plan["moves"]
    assert plan["kind"] == "Workload"
    assert (move["pod"], move["from"], move["to"]) == (str(key_of(before["y"])), "b", "a")
    assert is_suspended(cluster, "large")
    assert moved(cluster, before) == {}


@consolidating
def test_one_pod_moves_and_a_team_with_eight_unused_cards_of_quota_runs(cluster):
    before = one_small_pod_on_each_node(cluster)
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": {CARDS: 8}})
    cluster.create(job("large", queue="q", gpu=8))
    (large,) = running_pods(cluster, "large", 1)
    ((name, new_node),) = moved(cluster, before).items()
    assert node_of(large) == node_of(before[name]) != new_node
    (message,) = told(cluster, key_of(before[name]).name, "Moved")
    assert f"from node {node_of(large)} to node {new_node} to make room for Workload" in message
    (entry,) = cluster.extender.logged("moved")
    assert (entry["pod"], entry["forKind"]) == (str(key_of(before[name])), "Workload")
    assert (entry["fromNode"], entry["toNode"]) == (node_of(large), new_node)


@consolidating
def test_a_pod_moves_only_once_its_budget_allows_and_only_if_it_is_movable(cluster):
    before = one_small_pod_on_each_node(cluster)
    cluster.annotate(before["x"], {MOVABLE: "false"})
    budget = protect(cluster, "y")
    cluster.create(pod("large", gpu=8))
    until(lambda: f"cannot evict {key_of(before['y'])}" in cluster.extender.log())
    assert moved(cluster, before) == {}
    cluster.delete(budget)
    assert node_of(cluster.running("large")) == "b"
    assert moved(cluster, before) == {"y": "a"}
    assert "y-" in told(cluster, "large", "MakingRoom")[0]


@consolidating
def test_a_queued_replacement_gets_the_quota_and_the_room_is_kept_across_a_restart(cluster):
    add_flavor(cluster)
    add_queue(cluster, "serving", quotas={"any": {"nvidia.com/gpu": 2, "nvidia.com/total-gpumem": 4000}})
    add_queue(cluster)
    before = one_small_pod_on_each_node(cluster, annotations={LINGER: "true"}, queue="serving")
    cluster.create(job("older", queue="serving", gpu=1, gpumem=2000))
    pending(cluster, "older", "insufficient unused quota")
    cluster.create(job("large", queue="q", gpu=8))
    pending(cluster, "large", "Pods are being moved to make room")
    (leaving,) = until(
        lambda: [each for each in cluster.items(PODS) if "deletionTimestamp" in each["metadata"]]
    )
    cluster.extender.restart()
    cluster.create(
        pod("intruder", gpu=1, spec={"nodeSelector": {"kubernetes.io/hostname": node_of(leaving)}})
    )
    cluster.unschedulable("intruder", "free now")
    cluster.annotate(leaving, {LINGER: None})
    assert node_of(running_pods(cluster, "large", 1)[0]) == node_of(leaving)
    assert len(moved(cluster, before)) == 1
    stays(lambda: is_suspended(cluster, "older"), 0.3)


@consolidating
def test_a_pod_of_a_queued_job_that_says_so_moves_without_its_workload_being_evicted(cluster):
    add_queue(cluster)
    before = one_small_pod_on_each_node(cluster, job, {MOVABLE: "true"}, queue="q")
    cluster.create(pod("large", gpu=8))
    large = cluster.running("large")
    ((name, new_node),) = moved(cluster, before).items()
    assert node_of(large) != new_node
    assert not is_suspended(cluster, name)


@pytest.mark.extender(config={"mode": "dra", "consolidation": ON})
def test_pods_move_in_dra_mode(cluster):
    before = one_small_pod_on_each_node(cluster, kind="dra")
    cluster.create(pod("large", gpu=8))
    large = cluster.running("large")
    assert list(moved(cluster, before).values()) == [{"a": "b", "b": "a"}[node_of(large)]]


@consolidating
def test_the_moves_for_a_gang_clear_one_rack(cluster):
    add_racks(cluster, first="ab", second="cd")
    for name, node in (("fixed", "a"), ("x", "c")):
        movable = {MOVABLE: str(name == "x").lower()}
        near = {
            "weight": 100,
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
        }
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [near]}}
        cluster.create(deployment(name, gpu=1, gpumem=2000, annotations=movable, spec={"affinity": affinity}))
        assert node_of(running_pods(cluster, name, 1)[0]) == node
    cluster.create(job("gang", parallelism=2, queue="q", gpu=1, annotations={topology_keys.REQUIRED: RACK}))
    assert {node_of(each) for each in running_pods(cluster, "gang", 2)} == {"c", "d"}
    assert node_of(running_pods(cluster, "x", 1)[0]) in "ab"

"""A pool of nodes and namespaces that is ours, beside HAMi's scheduler."""

import pytest

from extender.kube.resources import NAMESPACES, NODES, PODS
from extender.sync.peers import HAMI
from extender.sync.pool import node_selector_of
from extender.values.selectors import equal_to
from tests.harness import container, pod, stays, until
from tests.harness.replicas import obstacle
from tests.scheduler.calls import LOCK, bind, filter_, lock_of, unscheduled

POOL = {"pool": {"nodeSelector": {"scheduler": "new"}, "namespaces": ["team"]}, "allowPrivileged": True}
in_pool = pytest.mark.extender(config=POOL)


@pytest.fixture
def team(cluster):
    """The cluster, seen from the pool's namespace, with a node on each side."""
    cluster.elsewhere = cluster.namespace
    cluster.create(NAMESPACES, {"metadata": {"name": "team"}})
    cluster.namespace = "team"
    cluster.add_node("ours", cards=2, labels={"scheduler": "new"})
    cluster.add_node("theirs", labels={"scheduler": "hami"})
    return cluster


def start_hami(cluster, name, *flags):
    """A pod with the labels and the command line that HAMi's chart gives its scheduler."""
    extender = container("vgpu-scheduler-extender") | {"command": ["scheduler", "-v=4", *flags]}
    obj = pod(name, labels=dict(HAMI.labels), containers=[extender], spec={"nodeName": "theirs"})
    obj["metadata"]["namespace"] = "kube-system"
    return cluster.running(cluster.create(obj))


def refusal(cluster, node, namespace="team"):
    probe = pod("probe", gpu=3)  # It fits nowhere, so asking books nothing.
    probe["metadata"]["namespace"] = namespace
    return filter_(cluster, probe, node)["FailedAndUnresolvableNodes"][node]


@in_pool
def test_we_serve_the_pool_while_hamis_scheduler_serves_the_rest(team):
    start_hami(team, "hami", "--node-label-selector=scheduler=hami")
    team.annotate(NODES, "theirs", {LOCK: "2020-01-01T00:00:00Z,somewhere,expired"})

    for created in (team.create(pod("a", gpu=1)), team.create(pod("b", gpu=1, scheduler="hami-scheduler"))):
        spec = team.running(created)["spec"]
        assert (spec["schedulerName"], spec["nodeName"]) == ("vgpu-extender", "ours")
    team.unschedulable(team.create(pod("c", gpu=1)), "NodeOutsidePool")
    assert "NodeOutsidePool" in bind(team, unscheduled(team, "d", gpu=1), "theirs")
    assert lock_of(team, "theirs") == "expired"

    assert "NamespaceOutsidePool" in refusal(team, "ours", team.elsewhere)
    team.namespace = team.elsewhere
    for_hami = team.create(pod("e", gpu=1, scheduler="hami-scheduler"))
    assert for_hami["spec"]["schedulerName"] == "hami-scheduler"
    assert "nvidia.com/gpucores" not in for_hami["spec"]["containers"][0]["resources"]["limits"]


@in_pool
def test_a_node_that_hamis_scheduler_has_seen_is_ours_only_after_its_restart(team):
    first = start_hami(team, "first", "--node-label-selector=scheduler=hami")
    until(lambda: "NodeOutsidePool" in refusal(team, "theirs"))
    team.patch(NODES, "theirs", {"metadata": {"labels": {"scheduler": "new"}}})
    on_theirs = {"nodeSelector": {"kubernetes.io/hostname": "theirs"}}
    until(lambda: "NodeManagedByHami" in refusal(team, "theirs"))
    team.unschedulable(team.create(pod("p", gpu=1, spec=on_theirs)), "NodeManagedByHami")

    start_hami(team, "second", "--node-label-selector=scheduler=hami")
    team.delete(first)
    assert team.running("p")["spec"]["nodeName"] == "theirs"


@in_pool
def test_nothing_is_bound_while_hamis_scheduler_has_no_selector(team):
    start_hami(team, "hami")
    assert "no --node-label-selector" in until(lambda: obstacle(team.extender))
    team.create(pod("p", gpu=1))
    stays(lambda: "nodeName" not in team.get(PODS, "p")["spec"], 0.3)


@in_pool
def test_allow_privileged_admits_a_pod_with_a_privileged_sidecar(team):
    fuse = container("fuse", sidecar=True) | {"securityContext": {"privileged": True}}
    created = team.create(pod("p", init=[fuse], gpu=1, gpumem=1000))
    assert team.slices(team.running(created)) == [[], [("GPU-ours-0", 1000, 0)]]


def test_a_pod_that_a_pool_left_waiting_is_served_once_the_whole_cluster_is_ours(cluster):
    cluster.add_node("a")
    assert cluster.slices(cluster.running(cluster.create(pod("p", gpu=1, scheduler="vgpu-extender"))))


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        (["--node-label-selector=a=1,b=2"], {"a": "1", "b": "2"}),
        (["--node-label-selector", "a=1", "--node-label-selector=b="], {"a": "1", "b": ""}),
        (["--node-label-selector="], {}),
        (["--node-label-selector=a=$(POOL)"], {}),
        ([], {}),
    ],
)
def test_hamis_flag_is_read_as_pflag_reads_it_or_else_as_every_node(words, labels):
    scheduler = {"spec": {"containers": [{"name": "kube-scheduler"}, {"args": words}]}}
    assert node_selector_of(scheduler) == equal_to(labels)

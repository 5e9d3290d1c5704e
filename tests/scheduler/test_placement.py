"""Pods through the real kube-scheduler, onto cards that the simulated device plugin accepts."""

import pytest

from extender.devices.keys import TOUCHED
from extender.kube.resources import EVENTS, NODES, PODS, RESOURCE_QUOTAS
from extender.sandbox import keys
from tests.harness import container, pod, stays, until

ALLOCATED = "hami.io/vgpu-devices-allocated"


def test_a_slice_is_written_as_the_device_plugin_reads_it(cluster):
    cluster.add_node("a")
    cluster.create(pod("p", init=[container("setup")], gpu=1, gpumem=10000))
    running = cluster.running("p")
    annotations = running["metadata"]["annotations"]
    assert annotations[ALLOCATED] == ";GPU-a-0,NVIDIA,10000,0:;"
    assert (annotations["hami.io/vgpu-node"], annotations["hami.io/bind-phase"]) == ("a", "success")
    assert running["metadata"]["labels"]["hami.io/vgpu-node"] == "a"
    assert running["spec"]["schedulerName"] == "hami-scheduler"
    cluster.create(pod("second", gpu=1, gpumem=6000))
    cluster.unschedulable("second", "no GPU has 6000 MiB free now")


def test_forty_pods_reach_one_node_without_a_failed_attempt(cluster):
    cluster.add_node("a", cards=4)
    names = [cluster.create(pod(f"p{n}", gpu=1, gpumem=1000, gpucores=10)) for n in range(40)]
    for created in names:
        cluster.running(created)
    reasons = {event["reason"] for event in cluster.items(EVENTS)}
    assert "Scheduled" in reasons
    assert "FailedScheduling" not in reasons
    assert not any(TOUCHED in each["metadata"]["annotations"] for each in cluster.items(PODS))


def test_small_pods_leave_a_card_whole(cluster):
    cluster.add_node("a", cards=2)
    for name in ("one", "two"):
        cluster.create(pod(name, gpu=1, gpumem=4000))
    cluster.create(pod("whole", gpu=1))
    [[(whole, *size)]] = cluster.slices(cluster.running("whole"))
    assert size == [15360, 100]
    assert (
        cluster.slices(cluster.running("one"))
        == cluster.slices(cluster.running("two"))
        != [[(whole, 4000, 0)]]
    )


def test_every_encoding_and_both_vendors_are_served(cluster):
    for encoding in ("json", "comma9", "comma7"):
        cluster.add_node(encoding, encoding=encoding)
        cluster.create(pod(encoding, gpu=1))
    cluster.add_node("d", kind="dcu", model="K100_AI", memory=65520)
    cluster.create(pod("dcu", dcu=1, dcumem=2000, dcucores=60))
    assert len({cluster.running(name)["spec"]["nodeName"] for name in ("json", "comma9", "comma7")}) == 3
    annotations = cluster.running("dcu")["metadata"]["annotations"]
    assert annotations["hami.io/dcu-devices-allocated"] == "DCU-d-0,DCU,2000,60:;"


def test_a_preferred_node_beats_packing(cluster):
    cluster.add_node("used")
    cluster.running(cluster.create(pod("first", gpu=1, gpumem=4000)))
    cluster.add_node("empty", labels={"liked": "yes"})
    term = {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    cluster.create(pod("packed", gpu=1, gpumem=4000))
    assert cluster.running("packed")["spec"]["nodeName"] == "used"
    cluster.create(pod("choosy", gpu=1, gpumem=4000, spec={"affinity": {"nodeAffinity": preferred}}))
    assert cluster.running("choosy")["spec"]["nodeName"] == "empty"


def test_an_init_containers_room_comes_back_when_it_ends(cluster):
    cluster.add_node("a")
    init = [container("load", gpu=1, gpumem=12000)]
    cluster.create(pod("p", init=init, gpu=1, gpumem=8000, annotations={keys.STAY_IN_INIT: "true"}))
    until(lambda: cluster.get(PODS, "p")["spec"]["nodeName"])
    cluster.create(pod("next", gpu=1, gpumem=7000))
    cluster.unschedulable("next", "7000 MiB")
    cluster.annotate(PODS, "p", {keys.STAY_IN_INIT: None})
    cluster.running("next")


def test_refusals_give_figures_and_stay_the_same(cluster):
    cluster.add_node("a")
    cluster.create(pod("big", gpu=1, gpumem=20000))
    cluster.create(pod("two", gpu=2, gpumem=100))
    message = cluster.unschedulable("big", "needs 20000 MiB, the node's GPUs have 15360 MiB")
    assert "Preemption is not helpful" in cluster.unschedulable(
        "two", "needs 2 distinct GPUs, the node has 1"
    )
    cluster.running(cluster.create(pod("small", gpu=1, gpumem=100)))
    stays(lambda: cluster.unschedulable("big", "") == message, 0.5)


def test_nodes_with_nvidias_own_plugin_take_whole_cards_only(cluster):
    cluster.add_node("plain", kind="nvidia", cards=2)
    cluster.add_node("new", kind="nvidia", cards=10, labels={"gpu": "on"})
    cluster.create(pod("slice", gpu=1, gpumem=1000))
    assert "has not reported its cards" in cluster.unschedulable("slice", "whole cards only")
    for name in ("one", "two"):
        running = cluster.running(cluster.create(pod(name, gpu=1)))
        assert running["spec"]["nodeName"] == "plain"
        assert not [key for key in running["metadata"].get("annotations", {}) if key.startswith("hami.io/")]
    cluster.create(pod("three", gpu=1))
    cluster.unschedulable("three", "free now")
    assert "hami.io/mutex.lock" not in cluster.get(NODES, "plain")["metadata"].get("annotations", {})


def test_a_long_node_name_binds_without_the_label(cluster):
    name = "n" * 40 + "." + "m" * 40
    cluster.add_node(name, labels={"kubernetes.io/hostname": "short"})
    running = cluster.running(cluster.create(pod("p", gpu=1)))
    assert running["metadata"]["annotations"]["hami.io/vgpu-node"] == name
    assert "hami.io/vgpu-node" not in running["metadata"].get("labels", {})


def test_nodes_that_come_change_and_go_are_followed(cluster):
    register = "hami.io/node-nvidia-register"
    good = cluster.add_node("a", annotations={"hami.io/device-cordon": "GPU-a-0"})["metadata"]["annotations"]
    cluster.add_node("broken")
    cluster.annotate(NODES, "broken", {register: "[{"})
    until(lambda: "node broken: cannot read" in cluster.extender.log())
    cluster.create(pod("p", gpu=1))
    assert f"cannot read the node's {register}" in cluster.unschedulable("p", "CardCordoned")
    cluster.annotate(NODES, "a", {"hami.io/device-cordon": None})
    assert cluster.running("p")["spec"]["nodeName"] == "a"
    cluster.create(pod("q", gpu=1))
    cluster.unschedulable("q", "free now")
    cluster.annotate(NODES, "broken", {register: good[register].replace("GPU-a", "GPU-broken")})
    assert cluster.running("q")["spec"]["nodeName"] == "broken"


@pytest.mark.parametrize("size", [{"gpu": 2, "gpumem": 3000}, {"gpu": 1}], ids=["two slices", "a whole card"])
def test_a_resource_quota_on_card_memory_is_enforced(cluster, size):
    cluster.add_node("a", cards=2)
    hard = {"limits.nvidia.com/gpumem": "4000"}
    quota = cluster.create(RESOURCE_QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": hard}})
    cluster.running(cluster.create(pod("within", gpu=1, gpumem=100, gpucores=1)))
    cluster.delete(cluster.get(PODS, "within"))
    cluster.create(pod("p", **size))
    cluster.unschedulable("p", "ResourceQuota of its namespace (limits.nvidia.com/gpumem: 4000)")
    cluster.delete(quota)
    cluster.running("p")

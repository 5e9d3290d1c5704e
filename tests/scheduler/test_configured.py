"""An extender with renamed resources that also places pods without cards, and edits to its config file."""

from pathlib import Path

import pytest

from extender.kube.resources import NODES
from tests.harness import pod, until

HCU = {
    "resourceCountName": "hygon.com/hcunum",
    "resourceMemoryName": "hygon.com/hcumem",
    "resourceCoreName": "hygon.com/hcucores",
}
pytestmark = pytest.mark.extender(
    config={"routeCpuPods": True, "placement": {"nodePolicy": "binpack"}},
    hami={"nvidia": {"resourceCountName": "nvidia.com/gpualloc"}, "hygon": HCU},
)


def node_of(cluster, name, **options):
    return cluster.running(cluster.create(pod(name, **options)))["spec"]["nodeName"]


def test_renamed_resources_and_annotations_are_served(cluster):
    cluster.add_node("a", count_resource="nvidia.com/gpualloc")
    cluster.add_node("h", kind="hcu")
    cluster.add_node("plain", kind="nvidia")
    sliced = cluster.running(cluster.create(pod("sliced", gpumem=1000)))
    assert sliced["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpualloc"] == "1"
    assert cluster.slices(sliced) == [[("GPU-a-0", 1000, 0)]]
    hcu = cluster.running(
        cluster.create(pod("hcu", limits={"hygon.com/hcunum": 1, "hygon.com/hcumem": 2000}))
    )
    assert hcu["metadata"]["annotations"]["hami.io/hcu-devices-allocated"] == "HCU-h-0,HCU,2000,100:;"
    assert node_of(cluster, "whole", gpu=1) == "plain"


def test_pods_without_cards_are_routed_to_us_and_scored(cluster):
    cluster.add_node("n", replicas=5, cards=0)
    assert len({node_of(cluster, f"p{n}", cpu=4) for n in range(4)}) == 1
    assert cluster.running("p0")["spec"]["schedulerName"] == "hami-scheduler"


def test_an_edit_of_the_policy_applies_at_once_and_an_invalid_one_changes_nothing(cluster):
    cluster.add_node("n", replicas=3, count_resource="nvidia.com/gpualloc")
    assert node_of(cluster, "first", gpumem=100) == node_of(cluster, "packed", gpumem=100)
    used = {cluster.running("first")["spec"]["nodeName"]}
    path = Path(cluster.extender.config[1])
    original = path.read_text()
    try:
        for policy, logged in (("spread", "reloaded the placement"), ("pack", "placement.nodePolicy")):
            path.write_text(original.replace("binpack", policy))
            until(lambda logged=logged: logged in cluster.extender.log())
            used.add(node_of(cluster, policy, gpumem=100))
        assert len(used) == len(cluster.items(NODES))
    finally:
        path.write_text(original)
        until(lambda: cluster.extender.log().count("reloaded the placement") == 2)

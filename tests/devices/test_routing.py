"""Which whole-card pods the webhook sends to us, now that HAMi's file brings in every vendor."""

import pytest

from tests.devices.rig import Rig, limits_of, raw_node, simulated_node
from tests.devices.test_data_vendors import AMD, AMD_MEMORY, NODES, amd_node
from tests.harness import container
from tests.harness.device_config import ALL_VENDORS, chip, settings_with

METAX, NPU = "metax-tech.com/gpu", "huawei.com/Ascend310P"
OWN_PLUGIN, HAMI_PLUGIN = raw_node("own", {AMD: 8}), amd_node(name="hami")


@pytest.mark.parametrize(
    ("nodes", "template", "is_ours"),
    [
        pytest.param([], {"limits": {AMD: 1}}, False, id="a pool at zero"),
        pytest.param([OWN_PLUGIN], {"limits": {AMD: 1}}, False, id="the vendor's own plugin"),
        pytest.param([OWN_PLUGIN, HAMI_PLUGIN], {"limits": {AMD: 1}}, False, id="both plugins"),
        pytest.param([HAMI_PLUGIN], {"limits": {AMD: 1}}, True, id="HAMi's plugin"),
        pytest.param([OWN_PLUGIN], {"limits": {AMD: 1, AMD_MEMORY: 100}}, True, id="a slice"),
        pytest.param([OWN_PLUGIN], {"limits": {AMD: 1}, "gpu": 1}, True, id="with another vendor's card"),
        pytest.param([NODES["metax"]], {"limits": {METAX: 1}}, False, id="counted cards"),
        pytest.param([raw_node("own", {NPU: 10})], {"limits": {NPU: 1}}, False, id="Huawei's own plugin"),
    ],
)
def test_a_whole_card_pod_is_ours_only_where_no_other_plugin_could_be_serving_it(nodes, template, is_ours):
    admitted = Rig(*nodes).admit(**template)
    assert admitted["spec"].get("schedulerName") == ("hami-scheduler" if is_ours else None)


def test_a_pod_that_is_left_to_its_own_plugin_is_neither_changed_nor_refused():
    rig = Rig(raw_node("own", {NPU: 8}), settings=settings_with(config={"routeCpuPods": True}))
    privileged = container(limits={NPU: 1}) | {"securityContext": {"privileged": True}}
    admitted = rig.admit(containers=[privileged], spec={"nodeName": "own"}, annotations={NPU: "Ascend310P-0"})
    assert admitted["metadata"]["annotations"] == {NPU: "Ascend310P-0"}
    assert (limits_of(admitted), admitted["spec"].get("schedulerName")) == ({NPU: "1"}, None)


def test_a_pod_that_becomes_ours_loses_the_allocation_that_it_was_copied_with():
    copied = {"hami.io/amd-devices-allocated": "A0,AMD,1,1:;", "hami.io/amd-cu-allocated": "{}"}
    assert Rig(HAMI_PLUGIN).admit(limits={AMD: 1}, annotations=copied)["metadata"]["annotations"] == {}


def test_an_operator_can_route_them_and_those_on_own_plugin_nodes_get_no_allocation():
    rig = Rig(OWN_PLUGIN, settings=settings_with(config={"routeWholeCards": [AMD]}))
    assert rig.admit(limits={AMD: 8})["spec"]["schedulerName"] == "hami-scheduler"
    assert rig.bind(limits={AMD: 8}) == {}


@pytest.mark.parametrize(
    ("nodes", "hidden_from"),
    [([simulated_node("a", kind="ascend")], ["plain"]), ([], [])],
    ids=["HAMi's plugin", "no Ascend nodes"],
)
def test_overwrite_env_hides_npus_only_from_containers_that_ask_for_none_of_any_chip(nodes, hidden_from):
    chips = [chip(word, 65536, {}, overwriteEnv=True) for word in ("Ascend910B3", "Ascend910B2")]
    rig = Rig(*nodes, settings=settings_with(ALL_VENDORS | {"vnpus": chips}))
    containers = [container("plain"), container("other", limits={"huawei.com/Ascend910B2": 1})]
    hidden = [{"name": "ASCEND_VISIBLE_DEVICES", "value": ""}]
    admitted = rig.admit(containers=containers)["spec"]["containers"]
    assert [each["name"] for each in admitted if each.get("env") == hidden] == hidden_from

"""Quota is charged for the instance or the template that a request is rounded up to."""

import pytest

from extender.queueing.model.templates import TemplateReader
from extender.queueing.quota.calculator import UsageCalculator
from tests.devices.rig import Rig, simulated_node
from tests.devices.test_ascend import SOFT, node, npus
from tests.devices.test_data_vendors import AMD, AMD_CORES, AMD_MEMORY, MT, MT_CORE, MT_MEMORY, NODES
from tests.harness import container, pod

MIG, LAYOUTS, T4 = (
    simulated_node("m", kind="mig"),
    simulated_node("l", kind="mig-layouts"),
    simulated_node("t4"),
)
CARDS = "vgpu-extender/cards"


def charge_on(nodes, template, *, as_pod=False):
    rig = Rig(*nodes)
    obj = rig.admit(**template) if as_pod else pod("p", **template)
    read = TemplateReader(rig.devices).read(obj, "ns", pods_exist=as_pod)
    return UsageCalculator(rig.engine.placer, rig.engine.charges).charge(read, [])


def nvidia(count, memory_mib, cores, thousandths):
    totals = {"nvidia.com/total-gpumem": memory_mib, "nvidia.com/total-gpucores": cores}
    return {"nvidia.com/gpu": count, CARDS: thousandths} | totals


def ascend(count, memory_mib, thousandths, word="Ascend910B3"):
    return {f"huawei.com/{word}": count, f"huawei.com/total-{word}-memory": memory_mib, CARDS: thousandths}


@pytest.mark.parametrize(
    ("nodes", "template", "amounts"),
    [
        pytest.param([MIG], {"gpu": 2, "gpumem": 8000}, nvidia(2, 19968, 58, 580), id="two 2g"),
        pytest.param(
            [MIG], {"gpumem": 100, "gpucores": 90}, nvidia(1, 4864, 15, 142), id="seven fit one card"
        ),
        pytest.param([MIG], {"gpu": 1}, nvidia(1, 40320, 100, 1000), id="a whole card"),
        pytest.param([LAYOUTS], {"gpumem": 8000}, nvidia(1, 10240, 28, 280), id="a layout's 2g"),
        pytest.param([MIG, T4], {"gpumem": 8000}, nvidia(1, 9984, 29, 520), id="the most of either card"),
        pytest.param(
            [MIG, T4],
            {"gpumem": 8000, "gpucores": 10, "annotations": {"nvidia.com/vgpu-mode": "hami-core"}},
            nvidia(1, 8000, 10, 520),
            id="no MIG card will do",
        ),
        pytest.param(
            [MIG],
            {"gpumem": 4000, "init": [container("init", gpumem=19000)]},
            nvidia(2, 24960, 58, 632),
            id="an init container's instance lasts",
        ),
        pytest.param([node()], {"limits": npus(memory=10000)}, ascend(1, 16384, 250), id="a template"),
        pytest.param([node(cards=2)], {"limits": npus(2)}, ascend(2, 131072, 2000), id="whole NPUs"),
        pytest.param(
            [node(soft_split=True)],
            {"limits": npus(memory=10000), "annotations": SOFT},
            ascend(1, 10000, 152),
            id="a soft split",
        ),
        pytest.param(
            [node(cards=2, word="Ascend910C")],
            {"limits": npus(word="Ascend910C")},
            ascend(2, 131072, 2000, "Ascend910C"),
            id="a module",
        ),
        pytest.param(
            [NODES["mthreads"]],
            {"limits": {MT: 1, MT_MEMORY: 2, MT_CORE: 8}},
            {MT: 1, "mthreads.com/total-sgpu-memory": 2, "mthreads.com/total-sgpu-core": 8, CARDS: 500},
            id="sixteenths",
        ),
        pytest.param(
            [NODES["mthreads"]],
            {"limits": {MT: 2}},
            {MT: 2, "mthreads.com/total-sgpu-memory": 192, "mthreads.com/total-sgpu-core": 32, CARDS: 2000},
            id="totals are not multiplied again",
        ),
        pytest.param(
            [NODES["amd"]],
            {"limits": {AMD: 1, AMD_MEMORY: 1000, AMD_CORES: 25}},
            {AMD: 1, "amd.com/total-gpumem": 1000, "amd.com/total-gpucores": 25, CARDS: 250},
            id="percent, not compute units",
        ),
        pytest.param(
            [NODES["amd"]],
            {
                "init": [container("init", limits={AMD: 1, AMD_MEMORY: 1000, AMD_CORES: 25})],
                "limits": {AMD: 1, AMD_MEMORY: 1, AMD_CORES: 5},
            },
            {AMD: 2, "amd.com/total-gpumem": 1001, "amd.com/total-gpucores": 30, CARDS: 300},
            id="an init container's units last",
        ),
        pytest.param(
            [NODES["biren"]],
            {"limits": {"birentech.com/gpu": 2}},
            {"birentech.com/gpu": 2, CARDS: 2000},
            id="a count",
        ),
    ],
)
@pytest.mark.parametrize("as_pod", [False, True], ids=["a template", "a pod"])
def test_the_charge(nodes, template, amounts, as_pod):
    assert charge_on(nodes, template, as_pod=as_pod).amounts == amounts


@pytest.mark.parametrize(("nodes", "limits"), [([node()], npus()), ([NODES["mthreads"]], {MT: 1})])
def test_what_the_webhook_writes_on_a_whole_card_pod_need_not_be_covered(nodes, limits):
    assert charge_on(nodes, {"limits": limits}, as_pod=True).written == {next(iter(limits))}

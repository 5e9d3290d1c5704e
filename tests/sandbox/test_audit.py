"""The auditor finds overcommitted cards and clashing MIG instances, and only those."""

import pytest

from extender.sandbox import hami
from extender.sandbox.audit import audit, find_problems
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.nodes import node_object
from tests.harness import container, pod
from tests.sandbox.scenes import booked, laid_out, node, placed

NODE = node_object(NodeGroup(name="a", cards=[Card(memory=1000, slots=2)]))
INIT, SIDECAR = container("init"), container("side", sidecar=True)
INITIALIZED = {"conditions": [{"type": "Initialized", "status": "True"}]}


def bound(name, *slices, init=(), **status):
    devices = "".join(f"GPU-a-0,NVIDIA,{memory},{cores}:;" for memory, cores in slices)
    built = pod(name, init=init, annotations={hami.NVIDIA.allocated: devices}, spec={"nodeName": "a"})
    return built | {"status": status}


@pytest.mark.parametrize(
    ("pods", "problem"),
    [
        ([bound("p", (500, 50)), bound("q", (500, 50))], None),
        ([bound("p", (500, 0)), bound("q", (501, 0))], "memory: 1001 of 1000 (p 500, q 501)"),
        ([bound("p", (1, 60)), bound("q", (1, 41))], "cores: 101 of 100"),
        ([bound(name, (1, 0)) for name in "pqr"], "slots: 3 of 2"),
        ([bound("p", (900, 0), phase="Succeeded"), bound("q", (900, 0))], None),
        ([bound("p", (900, 0), (600, 0), init=[INIT])], None),
        ([bound("p", (900, 0), (600, 0), init=[SIDECAR])], "memory: 1500"),
        ([bound("p", (200, 0), (900, 0), (100, 0), init=[SIDECAR, INIT])], "memory: 1100"),
        ([bound("p", (900, 0), (600, 0), init=[INIT]), bound("q", (400, 0))], "memory: 1300"),
        ([bound("p", (900, 0), (600, 0), init=[INIT], **INITIALIZED), bound("q", (400, 0))], None),
        ([bound("p", (900, 0), init=[INIT], **INITIALIZED), bound("q", (400, 0))], "memory: 1300"),
    ],
)
def test_usage_is_added_up_per_card(pods, problem):
    found = find_problems([NODE], pods)
    assert [problem in line for line in found] == ([True] if problem else [])


ONE_SLOT = node("mig", slots=1)


@pytest.mark.parametrize(
    ("where", "pods", "problem"),
    [
        (node("mig"), [placed(f"p{start}", ("1g.5gb", start)) for start in range(7)], None),  # 105 cores
        (
            node("mig"),
            [placed("p", ("2g.10gb", 2)), placed("q", ("2g.10gb", 2))],
            "booked twice, for p and q",
        ),
        (node("mig"), [placed("p", ("3g.20gb", 0)), placed("q", ("1g.5gb", 3))], "overlaps 3g.20gb at 0"),
        (node("mig"), [placed("p", ("1g.5gb", 0), phase="Failed"), placed("q", ("1g.5gb", 0))], None),
        (node("mig"), [placed("p", ("1g.5gb", 0), records="{")], "cannot read"),
        (
            node("mig"),
            [
                placed("p", ("1g.5gb", 0), ("1g.5gb", 1), init=[INIT], **INITIALIZED),
                placed("q", ("1g.5gb", 0)),
            ],
            "booked twice",
        ),
        (ONE_SLOT, [placed("p", ("1g.5gb", 0), ("1g.5gb", 1), init=[INIT], **INITIALIZED)], "slots: 2 of 1"),
        (ONE_SLOT, [placed("p", ("1g.5gb", 0), ("1g.5gb", 0), init=[INIT])], None),
        (node("mig-layouts"), [laid_out("p", "[1-0]"), laid_out("q", "[1-1]", 10240)], None),
        (node("mig-layouts"), [laid_out("p", "[0-1]"), laid_out("q", "[0-1]")], "[0-1] is booked twice"),
        (node("mig-layouts"), [laid_out("p", "[0-1]"), laid_out("q", "[1-0]")], "mixed layouts"),
        (node("mig-layouts"), [laid_out("p", "[0-1]"), laid_out("q", "", 40960)], "memory: 46080 of 40960"),
        (node("ascend"), [booked(name, "NPU-a-0,Ascend910B3,32768,0:;") for name in "pq"], None),
        (node("ascend"), [booked(name, "NPU-a-0,Ascend910B3,32768,0:;") for name in "pqr"], "98304 of 65536"),
        (node("cambricon"), [booked(name, "a-cambricon-mlu-1,MLU,256,51:;") for name in "pq"], "102 of 100"),
        (node("cambricon"), [booked("p", "a-cambricon-mlu-1,MLU,24832,1:;")], "24832 of 24576"),
    ],
)
def test_mig_ascend_and_cambricon_cards_are_checked(where, pods, problem):
    found = find_problems([where], pods)
    assert [problem in line for line in found] == ([True] if problem else [])


def test_an_overcommit_that_the_plugin_lets_through_is_caught(api):
    api.add_node("a", memory=1000)
    for name in ("p", "q"):
        api.bind(api.create(pod(name, gpu=1, scheduler="none")), "a", "GPU-a-0,NVIDIA,600,0:;")
        api.running(name)
    (problem,) = audit(api.control_plane.api)
    assert problem.startswith("GPU-a-0 is overcommitted in memory: 1200 of 1000")

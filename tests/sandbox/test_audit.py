"""The auditor finds an overcommitted card, and only that."""

import pytest

from extender.sandbox import hami
from extender.sandbox.audit import audit, find_problems
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.nodes import node_object
from tests.harness import container, pod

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


def test_an_overcommit_that_the_plugin_lets_through_is_caught(api):
    api.add_node("a", memory=1000)
    for name in ("p", "q"):
        api.bind(api.create(pod(name, gpu=1, scheduler="none")), "a", "GPU-a-0,NVIDIA,600,0:;")
        api.running(name)
    (problem,) = audit(api.control_plane.api)
    assert problem.startswith("GPU-a-0 is overcommitted in memory: 1200 of 1000")

"""Moves for a gang that requires a domain free a whole one, or do not happen."""

import pytest

from extender.values.topology import HOSTNAME
from tests.consolidation.world import Moving
from tests.queueing.network_world import RACK, NetworkWorld, checks, slices


class MovingInRacks(Moving, NetworkWorld):
    pass


def scattered(**pods):
    """Return two racks of two cards, and a third with room for small pods. `pods` says which may move."""
    world = MovingInRacks({"b/r1/a": 1, "b/r1/b": 1, "b/r2/c": 1, "b/r2/d": 1, "b/r3/e": 1})
    for host, movable in ({"e": False} | pods).items():
        world.serve(f"on-{host}", host, movable=movable, gpu=1, gpumem=1000)
    return world


@pytest.mark.parametrize(
    "request_", [{"required": RACK}, slices(RACK, 2), {"required": RACK} | slices(HOSTNAME, 1)]
)
def test_the_rack_that_takes_the_fewest_moves_is_cleared(request_):
    world = scattered(a=True, b=True, c=True)
    world.gang("g", 2, request_)
    world.run()
    assert world.consolidate() == ["on-c"]
    world.settle_moves()
    assert world.hosts("g") == {"c": 1, "d": 1}


def test_nothing_moves_if_no_whole_rack_can_be_cleared():
    world = scattered(a=True, b=False, c=False, d=True)
    world.gang("g", 2, {"required": RACK})
    world.run()
    assert world.consolidate() == []


@pytest.mark.parametrize(("names", "moves"), [((), 1), (("approval",), 0)])
def test_a_pod_is_not_moved_if_its_replacement_would_wait_for_a_check(names, moves):
    world = MovingInRacks({"b/r/a": 2}, levels=None)
    world.submit("pod", gpu=1, gpumem=1000)
    world.deploy("pod", "replica-set")
    world.run()
    world.queue("q", **checks(*names))
    world.rack_node("b/r/b", 1)
    world.serve("large", gpu=2)
    assert len(world.consolidate()) == moves

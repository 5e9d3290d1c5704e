"""One event, after each step in turn of the cycle that would admit a Workload.

The state machine mixes many events at random. These try every moment for the few that a commit must notice.
"""

from itertools import count

import pytest

from extender.devices.allocations import CardUse
from extender.devices.vendors.nvidia import NVIDIA
from extender.placement.ledger.bookings import Booking
from extender.queueing.model.phases import Phase
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import Pod, World, key

T4_MIB = 15360


def quota(cards):
    return {"t4": {GPU: cards, MEMORY: cards * T4_MIB}}


def worlds_before_the_decision(nodes):
    """Yield a fresh world for each step that the cycle takes before it admits the gang `w` of two pods."""
    for steps in count():
        world = World()
        for number in range(nodes):
            world.node(f"n{number}")
        world.queue("q", quota(2))
        world.submit("w", pods=2, gpu=1)
        for _ in range(steps):
            world.advance()
        if world.queues.entries[key("w")].phase is Phase.ASSUMED:
            assert steps > 2, "there is no moment between the judgement and the commit"
            return
        yield world


def bind_behind_our_back(world, node):
    (card,) = world.nodes[node].cards
    world.pods[node] = Pod(None, Booking(node, "ns", (), (CardUse(NVIDIA, card.uuid, 1, 9000, 0),)))
    world.show_pod(node)


def lose(world, node):
    world.ledger.remove_node(node)
    del world.nodes[node]


def break_card(world, node):
    world.node(node, [{"memory": T4_MIB, "health": False}])


def relabel(world, node):
    world.node(node, flavor="other")


SPOILERS = [bind_behind_our_back, lose, break_card, relabel]


def test_quota_that_is_lowered_meanwhile_is_not_exceeded():
    for world in worlds_before_the_decision(nodes=2):
        world.queue("q", quota(1))
        world.run()
        assert not world.admitted()
        assert not world.ledger.entries


def test_a_queue_that_is_stopped_meanwhile_admits_nothing():
    for world in worlds_before_the_decision(nodes=2):
        world.queue("q", stopPolicy="Hold")
        world.run()
        assert not world.admitted()
        assert not world.ledger.entries


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_gang_waits_if_it_loses_a_place_meanwhile_and_there_is_no_other(spoil):
    for world in worlds_before_the_decision(nodes=2):
        spoil(world, "n0")
        world.decide()
        assert not world.admitted()
        assert all(entry.state.is_firm for entry in world.ledger.entries.values())


@pytest.mark.parametrize("spoiled", ["n0", "n1", "n2"])
@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_gang_that_loses_a_place_meanwhile_is_admitted_on_the_others(spoil, spoiled):
    for world in worlds_before_the_decision(nodes=3):
        spoil(world, spoiled)
        world.decide()
        recorded = [held["node"] for held in world.objects["w"]["status"]["heldCards"]]
        assert sorted([*recorded, spoiled]) == ["n0", "n1", "n2"]

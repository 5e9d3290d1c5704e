"""Gangs in racks that lose nodes, grow, shrink, or were placed by Kueue."""

import pytest

from extender.devices.keys import GPU_POLICY
from extender.values.conditions import find_condition
from tests.queueing.network_world import BLOCK, PREEMPTS, RACK, NetworkWorld, pod_set, slices
from tests.queueing.objects import as_kueue_left
from tests.queueing.test_topology import IN_A_BLOCK, IN_A_RACK, started

SPARE = {"b/r1/a": 2, "b/r1/b": 2, "b/r1/c": 2, "b/r2/x": 8}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_node_is_replaced_in_its_rack_and_the_other_ranks_stay(restarts):
    world = started(4, IN_A_RACK, SPARE)
    assert world.domains("g") == [("a", 2), ("b", 2)]
    world.lose_node("a")
    if restarts:
        world.restart()
    world.run()
    assert (world.domains("g"), world.hosts("g")) == ([("c", 2), ("b", 2)], {"b": 2, "c": 2})
    world.restart()
    world.end_pod(world.pods_of("g")[-1])
    world.run()
    assert (world.hosts("g"), world.stopping()) == ({"b": 2, "c": 2}, [])


@pytest.mark.parametrize("settings", [{}, {"wait_for_pods_ready": None}])
def test_a_gang_queues_again_if_its_rack_has_no_replacement(settings):
    world = NetworkWorld(SPARE, **settings)
    world.gang("g", 6, IN_A_RACK)
    world.decide()
    world.lose_node("a")
    world.decide()
    assert world.held_hosts("g") == {"b": 2, "c": 2}
    world.wait(31)
    assert world.condition("g", "Evicted") == ("True", "NodeFailures")
    world.run()
    assert world.hosts("g") == {"x": 6}


@pytest.mark.parametrize(
    ("pods", "restarts", "host"), [(2, False, "b"), (2, True, None), (1, True, "elsewhere")]
)
def test_a_gang_that_loses_its_only_node_stays_in_its_rack_if_that_is_known(pods, restarts, host):
    world = started(pods, IN_A_RACK, {"b/r1/a": 2})
    world.rack_node("b/r1/b", 8)
    world.rack_node("b/r0/elsewhere", 2)
    world.lose_node("a")
    if restarts:
        world.restart()
    world.decide()
    assert world.held_hosts("g") == ({host: pods} if host else {})


def test_a_replacement_may_preempt_but_only_within_the_rack():
    world = NetworkWorld(SPARE, queue={"preemption": PREEMPTS})
    world.gang("g", 4, IN_A_RACK, priority=1)
    world.run()
    world.occupy("low", "c", 2)
    world.lose_node("a")
    world.decide()
    world.release("low")
    for uid in world.terminating():
        world.end_pod(uid)
    world.run()
    assert (world.evictions, world.domains("g")) == (["low"], [("c", 2), ("b", 2)])


def test_a_slice_is_mended_in_its_own_rack_or_moves_as_a_whole():
    nodes = {"b/r1/a": 1, "b/r1/b": 1, "b/r2/c": 1, "b/r2/d": 1}
    world = started(4, IN_A_BLOCK | slices(RACK, 2), nodes)
    for name, cards in {"b/r1/e": 1, "b/r2/f": 1, "b/r3/g": 2, "other/r4/h": 2}.items():
        world.rack_node(name, cards)
    world.lose_node("d")
    world.run()
    assert [host for host, _ in world.domains("g")] == ["a", "b", "c", "f"]
    world.lose_node("a")
    world.lose_node("b")
    world.run()
    assert world.domains("g") == [("g", 2), ("c", 1), ("f", 1)]


def test_a_replacement_gets_the_very_cards_that_its_plan_found():
    """Three pods of two halves fit three cards only if no two of them choose the same pair."""
    world = started(3, slices(RACK, 3), {"b/r/a": 4}, gpu=2, gpumem=7000, annotations={GPU_POLICY: "binpack"})
    world.rack_node("b/r/spare", 3)
    world.lose_node("a")
    world.run()
    assert world.hosts("g") == {"spare": 3}


def test_a_leader_that_loses_its_node_stays_with_its_workers():
    group = IN_A_RACK | {"podSetGroupName": "all"}
    nodes = {"b/r1/a": 2, "b/r1/b": 1}
    world = started(
        2, group, nodes, also=[pod_set("leader", 1, group, gpu=1, spec={"nodeSelector": {"flavor": "t4"}})]
    )
    world.rack_node("b/r0/outside", 1)
    world.rack_node("b/r1/c", 8)
    ((host, _),) = world.domains("g", 1)
    world.lose_node(host)
    world.run()
    assert (world.hosts("g").total(), world.hosts("g")["outside"]) == (3, 0)


def test_a_spoiled_hold_moves_within_its_rack_without_a_new_assignment():
    world = NetworkWorld(SPARE, levels=(BLOCK, RACK))
    world.gang("g", 2, IN_A_RACK)
    world.decide()
    world.lose_node(*world.held_hosts("g"))
    world.run()
    assert (world.domains("g"), world.hosts("g")["x"]) == ([("b/r1", 2)], 0)


def test_an_elastic_gang_grows_in_its_rack_and_shrinks_at_its_end():
    world = started(2, IN_A_RACK, SPARE)
    world.resize("g", 5)
    world.run()
    assert (world.domains("g")[0], world.hosts("g").total(), world.hosts("g")["x"]) == (("a", 2), 5, 0)
    world.resize("g", 7)
    world.run()
    assert "room for 1 of 2 pods" in find_condition(world.objects["g"], "ScaleUpPending")["message"]
    world.resize("g", 1)
    world.run()
    assert world.domains("g") == [("a", 1)]


@pytest.mark.parametrize("spelling", ["domains", "slices"])
def test_a_gang_that_kueue_placed_is_adopted_where_it_is(spelling):
    world = started(4, IN_A_RACK, SPARE)
    for uid in world.pods_of("g")[2:]:
        world.end_pod(uid)
    before = world.domains("g")
    as_kueue_left(world, "g")
    del world.assignment("g")["topologyAssignment"][spelling]
    world.restart()
    world.decide()
    assert (sorted(world.held_hosts("g").items()), world.domains("g")) == (before, before)


def test_an_adopted_gang_runs_on_though_there_is_no_room_for_its_finished_pods():
    world = started(6, IN_A_RACK, SPARE)
    as_kueue_left(world, "g")
    world.lose_node("c")
    world.restart()
    world.decide()
    world.wait(60)
    assert world.admitted() == ["g"]

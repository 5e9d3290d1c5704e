"""LocalQueues that have consumed less go first. The arithmetic is Kueue's."""

import pytest

from extender.controllers.queue_statuses import write_local_queue_status
from extender.metrics.queues import queue_gauges
from extender.queueing.settings import AdmissionFairSharing
from tests.queueing.fair_world import BY_USAGE, submit_many, weight
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import World, key

HOUR = 3600
ENTRY = 1 - 0.5 ** (1 / 12)  # for each GPU, with samples every 5 minutes and a half-life of an hour


def world_with(cards, half_life=HOUR, weights=None, **spec):
    world = World(admission_fair_sharing=AdmissionFairSharing(half_life, 300, weights or {}))
    world.node("n", cards)
    world.queue("q", {"t4": cards}, **BY_USAGE | spec)
    for name in "ab":
        world.local_queue(name)
    world.wait(0)
    return world


def usage(world, name):
    return world.queues.consumption.usage(key(name))


def stored(world, name):
    write_local_queue_status(world.local_queues[name], world.queues, world.now)
    return world.local_queues[name]["status"]["fairSharing"]["admissionFairSharingStatus"]


def test_an_entry_costs_a_penalty_and_usage_decays_by_half_lives():
    world = world_with(8)
    world.start("a0", queue="a", gpu=8)
    assert usage(world, "a") == pytest.approx(0.449, abs=0.001)
    for _ in range(12):
        world.wait(300)
    assert usage(world, "a") == pytest.approx(4 + 8 * ENTRY / 2)
    world.finish("a0")
    world.wait(2 * HOUR)
    assert float(stored(world, "a")["consumedResources"][GPU]) == pytest.approx(1 + ENTRY)
    labels = 'name="b",namespace="ns",cluster_queue="q",replica_role="leader"'
    assert f"kueue_local_queue_admission_fair_sharing_usage{{{labels}}} 0.0\n" in queue_gauges(world.queues)


def test_work_that_no_sample_saw_is_counted_when_it_ends():
    world = world_with(1)
    world.start("a0", queue="a", gpu=1)
    world.now += HOUR
    world.finish("a0")
    assert usage(world, "a") == pytest.approx(0.5 + ENTRY / 2)


def test_resources_count_by_their_weights_in_the_units_of_their_quantities():
    world = world_with(1, weights={GPU: 10, MEMORY: 0})
    world.queue("q", {"t4": {GPU: 1, MEMORY: 20000, "cpu": 1}})
    world.local_queue("a", **weight(2))
    world.start("a0", queue="a", gpu=1, cpu="500m")
    assert usage(world, "a") == pytest.approx(10.5 * ENTRY / 2)


def test_an_admission_that_is_not_stored_costs_nothing():
    world = world_with(1)
    world.submit("a0", "a", gpu=1)
    while world.advance():
        pass
    assert usage(world, "a") == pytest.approx(ENTRY)
    world.queues.undo(key("a0"))
    assert usage(world, "a") == 0


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
@pytest.mark.parametrize(
    ("setup", "admitted"),
    [
        ({}, "aabb"),
        ({"b": 3}, "abbb"),
        ({"a": 0}, "bbbb"),
        ({"half_life": 0}, "aaaa"),
        ({"admissionScope": {"admissionMode": "NoAdmissionFairSharing"}}, "aaaa"),
    ],
)
def test_penalties_keep_one_queue_from_taking_everything_between_samples(strategy, setup, admitted):
    weights = {name: setup.get(name, 1) for name in "ab"}
    world = world_with(4, queueingStrategy=strategy, **{k: v for k, v in setup.items() if k not in weights})
    for name, priority in (("a", 9), ("b", 0)):
        world.local_queue(name, **weight(weights[name]))
        submit_many(world, name, 4, priority=priority)
    world.run()
    assert "".join(name[0] for name in world.admitted()) == admitted


@pytest.mark.parametrize("restarts", [False, True])
def test_past_usage_decides_also_after_a_restart(restarts):
    world = world_with(1)
    world.start("a0", "a1", queue="a", gpu=1)
    world.wait(HOUR)
    world.start("b0", queue="b", gpu=1)
    before = stored(world, "a")
    if restarts:
        world.restart()
        assert stored(world, "a") == before
    world.finish("a0")
    world.run()
    assert world.admitted() == ["b0"]


def test_a_strict_queue_gets_another_head_as_usage_grows():
    world = world_with(3, queueingStrategy="StrictFIFO")
    world.start("b0", queue="b", gpu=2)
    world.finish("b0")
    world.start("a0", queue="a", gpu=1)
    world.start("a1", queue="a", gpu=3)
    world.start("b1", queue="b", gpu=1)
    assert world.admitted() == ["a0"]
    world.wait(HOUR)
    world.run()
    assert world.admitted() == ["a0", "b1"]


def test_turning_it_off_for_a_queue_restores_the_order_of_those_that_wait():
    world = world_with(1)
    world.start("a0", "a1", queue="a", gpu=1)
    world.start("b0", queue="b", gpu=1)
    world.queue("q", admissionScope=None)
    world.finish("a0")
    world.run()
    assert world.admitted() == ["a1"]


def test_the_queue_with_the_higher_usage_gives_up_work_before_lower_priorities_do():
    world = world_with(3, preemption={"withinClusterQueue": "LowerPriority"})
    world.start("a0", "a1", queue="a", gpu=1, priority=5)
    world.start("b0", queue="b", gpu=1)
    world.start("urgent", gpu=1, priority=9)
    assert world.evictions[0] == "a1"

"""Workloads that Kueue admitted long ago, or left waiting."""

import pytest

from extender.queueing import keys
from extender.queueing.settings import WaitForPodsReady
from extender.values.conditions import set_condition
from tests.queueing.objects import as_kueue_left
from tests.queueing.world import World

TIMEOUT = 600


def admitted_long_ago(**pods_ready):
    world = World(wait_for_pods_ready=WaitForPodsReady(TIMEOUT, TIMEOUT, **pods_ready))
    world.node("a", 4)
    world.queue("q", {"t4": 4}, preemption={"withinClusterQueue": "LowerPriority"})
    world.start("w", pods=2, gpu=1)
    world.now += 7200
    return world


def runs_after(world, seconds):
    world.wait(seconds)
    return "w" in world.admitted()


def test_a_workload_whose_readiness_nobody_reports_is_never_timed_out_and_blocks_no_admission():
    world = admitted_long_ago(block_admission=True)
    as_kueue_left(world, "w")
    world.restart()
    assert runs_after(world, 0)
    assert runs_after(world, 10 * TIMEOUT)
    world.start("next", gpu=1)
    assert world.admitted() == ["w", "next"]


@pytest.mark.parametrize("reason", ["WaitForStart", "WaitForRecovery"])
def test_the_clock_of_unready_work_starts_at_the_takeover_and_a_restart_does_not_move_it(reason):
    world = admitted_long_ago()
    as_kueue_left(world, "w", reason)
    world.restart()
    assert runs_after(world, 0)
    assert runs_after(world, TIMEOUT / 2)
    world.restart()
    assert runs_after(world, 0)
    assert runs_after(world, TIMEOUT / 2)
    assert not runs_after(world, 1)
    assert world.objects["w"]["status"]["schedulingStats"]["evictions"][0]["underlyingCause"] == reason


@pytest.mark.parametrize("became_ready", [True, False])
def test_after_our_own_outage_the_job_controller_has_a_minute_to_report(became_ready):
    world = admitted_long_ago()
    set_condition(world.objects["w"], "PodsReady", False, "WaitForRecovery", "", world.now - 7000)
    world.restart()
    assert runs_after(world, 59)
    if became_ready:
        world.bind("w")
    assert runs_after(world, 1) == became_ready


def test_an_adopted_gang_that_loses_a_node_is_not_made_to_give_back_its_other_places():
    world = admitted_long_ago()
    as_kueue_left(world, "w")
    world.restart()
    world.remove_node("a")
    world.end_pod(world.pods_of("w")[0])
    world.decide()
    assert runs_after(world, 2 * world.settings.gang_recovery_seconds)


@pytest.mark.parametrize(("pods", "priority"), [(2, 0), (3, 1)], ids=["it would fit", "it would preempt"])
def test_a_slice_that_kueue_left_waiting_is_not_tried_until_it_is_unmarked(pods, priority):
    world = admitted_long_ago()
    world.submit("slice", pods=pods, priority=priority, gpu=1)
    metadata = world.objects["slice"]["metadata"]
    metadata |= {"annotations": {keys.REPLACES_SLICE: "ns/w"}, "ownerReferences": [{"kind": "Job"}]}
    world.restart()
    world.run()
    assert world.admitted() == ["w"]
    del metadata["annotations"]
    world.publish("slice")
    world.run()
    assert "slice" in world.admitted()

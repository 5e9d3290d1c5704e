"""Admitted Workloads whose pods lose their nodes or cards."""

import pytest

from extender.queueing.settings import WaitForPodsReady
from extender.values.conditions import set_condition
from tests.queueing.world import World

CORDON = [{"key": "node.kubernetes.io/unschedulable"}]
OWN = {"withinClusterQueue": "LowerPriority"}


def full_world(cards=1, preemption=None, **settings):
    """A gang runs on the nodes a and b, and Workloads of one card fill c. One more waits."""
    world = World(**settings)
    for name in "ab":
        world.node(name, cards)
    world.queue("q", {"t4": 99}, preemption=preemption or {})
    world.start("gang", pods=2, gpu=cards, priority=5)
    world.node("c", cards)
    world.start(*(f"filler-{number}" for number in range(cards)), "waiting", gpu=1)
    return world


def pod_on(world, node):
    return next(uid for uid, pod in world.pods.items() if pod.booking.node == node)


def drain(world, node, cards=1):
    world.node(node, cards, taints=CORDON)
    world.end_pod(pod_on(world, node))
    set_condition(world.objects["gang"], "PodsReady", False, "WaitForRecovery", "", world.now)
    world.publish("gang")


def delete_node(world):
    world.remove_node("a")


def fail_card(world):
    world.node("a", [{"health": False}])


def begin_to_drain(world):
    world.node("a", taints=CORDON)
    world.decide()
    world.pods[pod_on(world, "a")].terminating = True
    world.show_pod(pod_on(world, "a"))


@pytest.mark.parametrize("pod_ends_first", [False, True])
@pytest.mark.parametrize("mishap", [delete_node, fail_card, begin_to_drain])
def test_the_gang_gets_the_next_room_that_frees(mishap, pod_ends_first):
    world = full_world()
    lost = pod_on(world, "a")
    mishap(world)
    if pod_ends_first:
        world.end_pod(lost)
    world.decide()
    world.finish("filler-0")
    world.decide()
    if not pod_ends_first:
        world.end_pod(lost)
    world.run()
    assert (world.admitted(), world.cards_of("gang")) == (["gang"], ["GPU-b-0", "GPU-c-0"])


def test_a_card_that_recovers_ends_the_hold_for_its_pods_replacement():
    world = full_world(preemption=OWN)
    fail_card(world)
    world.decide()
    world.wait(60)
    assert (world.evictions, world.stopping()) == ([], [])
    world.finish("filler-0")
    world.decide()
    world.node("a")
    world.run()
    assert world.admitted() == ["gang", "waiting"]


def test_room_is_collected_for_a_pod_of_several_cards():
    world = full_world(cards=2)
    drain(world, "a", cards=2)
    for filler in ("filler-0", "filler-1"):
        world.decide()
        world.finish(filler)
    world.run()
    assert (world.admitted(), len(world.cards_of("gang"))) == (["gang"], 4)


@pytest.mark.parametrize("blocking", [False, True])
def test_it_preempts_if_its_queue_may_and_waits_for_its_victims(blocking):
    world = full_world(preemption=OWN, wait_for_pods_ready=WaitForPodsReady(block_admission=blocking))
    drain(world, "a")
    world.decide()
    world.wait(60)
    assert (world.stopping(), world.preemptor_of) == (["filler-0"], {"filler-0": "gang"})
    world.release("filler-0")
    world.end_pod(pod_on(world, "c"))
    world.run()
    assert world.cards_of("gang") == ["GPU-b-0", "GPU-c-0"]


@pytest.mark.parametrize(("own_quota", "evictions"), [(2, ["guest"]), (1, [])])
def test_it_reclaims_from_a_borrower_unless_its_own_queue_borrows(own_quota, evictions):
    world = World()
    for name in "abc":
        world.node(name)
    world.queue("q", {"t4": own_quota}, cohortName="all", preemption={"reclaimWithinCohort": "Any"})
    world.queue("guests", {"t4": 0}, cohortName="all")
    world.cohort("all", {"t4": 9})
    world.start("gang", pods=2, gpu=1)
    world.start("guest", queue="guests", gpu=1)
    drain(world, "a")
    world.decide()
    assert world.evictions == evictions


def test_a_gang_that_stays_incomplete_gives_its_room_back_and_keeps_its_place():
    world = full_world()
    drain(world, "a")
    world.decide()
    world.wait(29)
    assert world.stopping() == []
    world.wait(1)
    assert world.condition("gang", "Evicted") == ("True", "NodeFailures")
    world.run()
    assert world.admitted() == ["filler-0", "waiting"]
    assert world.condition("gang", "Requeued") == ("True", "NodeFailures")


@pytest.mark.parametrize(
    ("settings", "elastic"),
    [({"gang_recovery_seconds": 0}, False), ({"wait_for_pods_ready": None}, False), ({}, True)],
)
def test_nothing_is_given_back_if_that_is_off_or_the_pods_are_no_gang(settings, elastic):
    world = full_world(**settings)
    if elastic:
        world.resize("gang", 2)
    drain(world, "a")
    world.decide()
    world.wait(600)
    assert "gang" in world.admitted()


@pytest.mark.parametrize("mishap", [delete_node, begin_to_drain])
def test_the_count_starts_while_the_lost_pod_still_shows_as_ready(mishap):
    world = full_world()
    mishap(world)
    world.decide()
    world.wait(30)
    assert world.stopping() == ["gang"]


def test_a_ready_gang_runs_on_when_it_loses_a_hold_that_no_pod_needs():
    world = full_world()
    world.end_pod(pod_on(world, "a"))
    world.node("a", taints=CORDON)
    world.decide()
    world.wait(600)
    assert (world.stopping(), world.evictions) == ([], [])


def test_a_new_term_as_leader_starts_the_count_afresh():
    world = full_world()
    drain(world, "a")
    world.decide()
    world.drive(world.engine.step_down())
    world.now += 60
    world.take_over()
    world.write("gang")
    assert world.stopping() == []

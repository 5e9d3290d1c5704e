"""Keeping small pods off large nodes, where pods come and go."""

import pytest

from extender.placement.pod_scheduler import PendingPod
from extender.values.objects import Key
from tests.placement.policies.cluster import T4, Cluster, ask
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import World

HALF, FOUR_CARDS = ask(gpumem=8000), ask(gpu=4)


def with_a_half_on_the_large_node(*, departures, **settings):
    """A second half would fill a card there or on the small node `a`. Ties go to the fuller node."""
    cluster = Cluster(**settings)
    cluster.add("large", *[T4] * 4)
    for name in "abcdefgh":
        cluster.add(name, T4)
    for number in range(departures):
        cluster.engine.pods.bound(f"gone-{number}", cluster.placer.place_on(1, HALF).booking, None)
        cluster.engine.pods.release(f"gone-{number}")
    for node, request in (("large", ask(gpu=3)), ("large", HALF), ("a", HALF)):
        cluster.put(node, request)
    return cluster


@pytest.mark.parametrize(
    ("departures", "weight", "is_avoided"), [(100, 1, True), (0, 1, False), (100, 0, False)], ids=str
)
def test_a_large_node_is_avoided_only_where_pods_leave(departures, weight, is_avoided):
    cluster = with_a_half_on_the_large_node(departures=departures, large_nodes=weight)
    cluster.teach(HALF, HALF, HALF, FOUR_CARDS)
    assert cluster.where(HALF).startswith("large") is not is_avoided


@pytest.mark.parametrize(("departures", "is_avoided"), [(200, True), (0, False)], ids=str)
def test_a_mix_may_have_more_classes_of_multi_card_pod_than_are_priced(departures, is_avoided):
    cluster = with_a_half_on_the_large_node(departures=departures)
    cluster.teach(*[HALF] * 300, *(ask(gpu=4, cpu=f"{milli}m") for milli in range(100, 200)), times=1)
    assert cluster.where(HALF).startswith("large") is not is_avoided


def test_a_pod_that_waits_counts_although_the_mix_has_none_like_it():
    cluster = with_a_half_on_the_large_node(departures=100)
    cluster.teach(HALF)
    assert cluster.where(HALF).startswith("large")
    cluster.engine.refused_pods.add(Key("ns", "p"), PendingPod("p", "ns", FOUR_CARDS), 0, None, 0)
    assert list(cluster.engine.rebuild_tables())
    assert not cluster.where(HALF).startswith("large")


def test_a_workload_that_waits_for_room_counts_too():
    world = World()
    world.node("large", cards=4)
    for name in "abcdefgh":
        world.node(name)
    world.queue("q", {"t4": {GPU: 99, MEMORY: 10**6}})
    half = world.unqueued("half", gpu=1, gpumem=7000)
    for _ in range(20):
        world.placer.learn(half.request)
        world.schedule(half, world.rows("a"))
        world.end_pod("half")
    world.schedule(half, world.rows("large"))
    world.schedule(world.unqueued("three", gpu=3), world.rows("large"))
    world.schedule(world.unqueued("small", gpu=1, gpumem=7000), world.rows("a"))

    def node_of_another_half():
        list(world.engine.rebuild_tables())
        decision = world.engine.scheduler.consider(world.unqueued("other", gpu=1, gpumem=7000), world.rows())
        return decision.placement.booking.node

    assert node_of_another_half() == "large"
    world.start("four", gpu=4)
    assert node_of_another_half() != "large"

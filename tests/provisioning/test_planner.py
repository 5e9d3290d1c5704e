"""Which pods need new nodes, and how many."""

import random
from dataclasses import replace

import pytest

from extender.provisioning.demands import HasRoom, NoNodeHelps, Order, Standing
from extender.provisioning.on_order import cards_to_come, parse_growth
from extender.values.topology import TopologyNeeds, TopologyRequest
from tests.harness import container
from tests.provisioning.demands import TWO_T4, Pool
from tests.provisioning.objects import CHECK_CAPACITY
from tests.queueing.objects import GPU, MEMORY

HALF = {"gpu": 1, "gpumem": 7000}
SIZE_ONLY = {"nvidia.com/gpu.memory": "15360"}
ONE_PORT = {"containers": [container(**HALF) | {"ports": [{"containerPort": 80, "hostPort": 80}]}]}


def summary(verdict):
    """Such as "3 pods, 1 x node of 2"."""
    if not isinstance(verdict, Order):
        return type(verdict).__name__
    parts = [f"{each.pods} {'counted ' * each.counts_cards}pods" for each in verdict.pods]
    for _, shape, copies in verdict.cards:
        parts.append(f"{copies} x {'node' if shape.is_whole_node else 'group'} of {len(shape.node.cards)}")
    return ", ".join(parts)


@pytest.mark.parametrize(
    ("labels", "pod_sets", "expected"),
    [
        (TWO_T4, [(4, HALF)], "4 pods, 1 x node of 2"),
        (TWO_T4, [(5, HALF)], "5 pods, 2 x node of 2"),
        (TWO_T4, [(1, HALF), (3, HALF)], "1 pods, 3 pods, 1 x node of 2"),
        (TWO_T4, [(7, {"gpumem": 100, "gpucores": 30})], "7 pods, 2 x node of 2"),
        (TWO_T4, [(21, {"gpumem": 100})], "21 pods, 2 x node of 2"),  # ten slots
        (TWO_T4, [(3, {"gpu": 2, "gpumem": 7000})], "3 pods, 2 x node of 2"),
        (TWO_T4, [(3, {"gpu": 1})], "3 pods, 2 x node of 2"),
        (TWO_T4, [(1, {"cpu": 1}), (2, HALF)], "1 counted pods, 2 pods, 1 x node of 2"),
        (TWO_T4, [(1, {"gpumem": 16000})], "NoNodeHelps"),
        (TWO_T4, [(1, {"gpu": 3})], "NoNodeHelps"),
        (TWO_T4, [(1, HALF | {"annotations": {"nvidia.com/use-gpuuuid": "GPU-1"}})], "NoNodeHelps"),
        (TWO_T4, [(1, HALF | {"annotations": {"nvidia.com/use-gputype": "T4"}})], "1 pods, 1 x node of 2"),
        (SIZE_ONLY, [(5, HALF)], "5 pods, 3 x group of 1"),
        (SIZE_ONLY, [(1, {"containers": [container(n, **HALF) for n in "abc"]})], "1 pods, 1 x group of 2"),
        ({}, [(5, HALF)], "5 pods, 5 x group of 1"),
        ({}, [(5, {"gpumem_percentage": 25})], "5 pods, 2 x group of 1"),
        ({}, [(5, {"gpu": 2})], "5 counted pods"),
        ({}, [(5, {"cpu": 2})], "5 counted pods"),
    ],
)
def test_an_order_from_zero_has_the_cards_that_the_pods_pack_onto(labels, pod_sets, expected):
    pool = Pool()
    assert summary(*pool.verdicts(pool.demand("a", *pod_sets, labels=labels))) == expected


@pytest.mark.parametrize(
    ("node", "pod_set", "config", "expected"),
    [
        ({}, (4, HALF), {}, "HasRoom"),
        ({}, (9, HALF), {}, "5 pods, 2 x node of 2"),
        ({}, (3, {"gpu": 1}), {}, "1 pods, 1 x node of 2"),
        ({"cpu": "4"}, (6, HALF | {"cpu": 2}), {}, "4 pods, 2 x node of 2"),
        ({"cpu": "4"}, (1, HALF | {"cpu": 5}), {}, "NoNodeHelps"),
        ({"cards": [{"count": 2, "health": False}]}, (1, HALF), {}, "1 pods, 1 x node of 2"),
        ({"taints": [{"key": "k", "effect": "NoSchedule"}]}, (1, HALF), {}, "1 pods, 1 x node of 2"),
        ({"kind": "nvidia"}, (3, {"gpu": 1}), {}, "3 counted pods"),
        ({"kind": "nvidia"}, (1, HALF), {}, "NoNodeHelps"),
        ({}, (1, HALF), {"provisioningClassName": "queued.example.com"}, "1 pods, 1 x node of 2"),
        ({}, (1, HALF), {"provisioningClassName": CHECK_CAPACITY}, "HasRoom"),
        ({}, (5, HALF), {"provisioningClassName": "queued.example.com"}, "5 pods, 2 x node of 2"),
        (
            {},
            (1, {"cpu": 1}),
            {},
            "1 counted pods",
        ),  # Without cards, the autoscaler is asked as Kueue asks it.
    ],
)
def test_free_room_comes_first_and_new_nodes_are_like_the_old(node, pod_set, config, expected):
    pool = Pool()
    pool.node("n", **{"cards": 2} | node)
    assert summary(*pool.verdicts(pool.demand("a", pod_set, **config))) == expected


def test_of_several_makeups_the_smallest_that_holds_a_pod_is_assumed():
    pool = Pool()
    for cards in range(1, 20):
        pool.node(f"n{cards}", cards, taints=[{"key": "k", "effect": "NoSchedule"}])
    demands = [pool.demand(f"w{cards}", (2, {"gpu": cards}), standing=Standing.REFUSED) for cards in (2, 19)]
    assert list(map(summary, pool.verdicts(*demands))) == ["2 pods, 2 x node of 2", "2 pods, 2 x node of 19"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, (3, HALF), "SharesNodes"),
        ({}, (4, HALF), "1 pods, 1 x node of 2"),
        ({"standing": Standing.REFUSED}, (1, HALF), "1 pods, 1 x node of 2"),
        ({"provisioningClassName": CHECK_CAPACITY}, (1, HALF), "1 pods, 1 x node of 2"),
        ({"labels": TWO_T4 | {"zone": "a"}}, (1, HALF), "1 pods, 1 x node of 2"),
        ({}, (1, ONE_PORT), "1 pods, 1 x node of 2"),
    ],
)
def test_a_workload_uses_what_is_left_on_the_nodes_that_another_has_asked_for(first, second, expected):
    pool = Pool()
    demands = (
        pool.demand("a", (1, HALF), **{"labels": TWO_T4} | first),
        pool.demand("b", second, labels=TWO_T4),
    )
    assert summary(pool.verdicts(*demands)[1]) == expected


def test_nodes_on_order_are_counted_on_until_they_come_wherever_their_workload_has_gone():
    pool = Pool()
    (order,) = pool.verdicts(pool.demand("gone", (8, HALF), labels=TWO_T4))
    waiting = [pool.demand(name, (4, HALF), labels=TWO_T4) for name in "abc"]
    last = "4 pods, 1 x node of 2"
    for arrived in range(3):
        expected = ["HasRoom"] * arrived + ["SharesNodes"] * (2 - arrived) + [last]
        assert list(map(summary, pool.verdicts(*waiting, growth=order.growth))) == expected
        pool.node(f"n{arrived}", 2, labels=TWO_T4)


@pytest.mark.parametrize(
    ("text", "cards_now", "to_come"),
    [
        ("p:0+8,p:0+8", 0, 16),
        ("p:0+8,p:0+8", 12, 4),
        ("p:0+8,p:0+8", 20, 0),
        ("p:0+8,p:16+8", 16, 8),  # A request between them has brought its cards and been deleted.
        ("p:40+8", 16, 8),  # The pool has shrunk.
        ("p:-1+8,p:1,,p:0+x", 0, 0),
    ],
)
def test_cards_to_come(text, cards_now, to_come):
    assert cards_to_come(parse_growth(text), cards_now) == to_come


@pytest.mark.parametrize(
    ("standing", "expected"),
    [
        (Standing.NEW, "SharesNodes"),
        (Standing.REQUESTED, "1 pods, 1 x node of 2"),
        (Standing.REFUSED, "HasRoom"),
    ],
)
def test_free_room_is_counted_once_and_is_not_left_to_a_request_that_was_refused(standing, expected):
    pool = Pool()
    pool.node("n", 2)
    demands = pool.demand("large", (5, HALF), standing=standing), pool.demand("small", (1, HALF))
    assert summary(pool.verdicts(*demands)[1]) == expected


def test_room_in_two_racks_is_no_room_for_a_gang_that_needs_one():
    pool = Pool()
    for rack in "ab":
        pool.node(rack, 2, labels={"rack": rack})
    anywhere = pool.demand("gang", (6, HALF))
    needs = TopologyNeeds(("rack",), TopologyRequest(required="rack"))
    in_a_rack = replace(anywhere, pod_sets=(anywhere.pod_sets[0]._replace(topology=needs),))
    assert pool.verdicts(anywhere) == [HasRoom()]
    assert summary(*pool.verdicts(in_a_rack)) == "6 pods, 2 x node of 2"


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("seed", range(20))
def test_the_nodes_that_are_ordered_are_enough_for_the_admission_cycle(seed):
    rng, pool = random.Random(seed), Pool()
    pool.queue("q", {"t4": {GPU: 10**6, MEMORY: 10**9}})
    pool.node("old", 2, labels=TWO_T4)
    pool.start("running", gpu=1, gpumem=rng.randrange(1000, 15000))
    size = {"gpu": rng.choice((1, 1, 2)), "gpumem": rng.randrange(1000, 15000)}
    pods = rng.randrange(30, 60)
    (order,) = pool.verdicts(pool.demand("gang", (pods, size)))
    assert not isinstance(order, HasRoom | NoNodeHelps)
    pool.start("gang", pods=pods, **size)
    for number in range(order.cards[0].copies):
        assert "gang" not in pool.admitted()
        pool.node(f"new{number}", 2)
        pool.run()
    assert "gang" in pool.admitted()

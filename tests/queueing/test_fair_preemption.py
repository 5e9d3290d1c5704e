"""Whom fair sharing evicts. The outcomes in `KUEUE` are those that Kueue's own tests expect."""

import pytest

from extender.values.conditions import find_condition
from tests.queueing.fair_world import FINAL, INITIAL, fair_world, running, submit_many, weight
from tests.queueing.objects import GPU, HALF, MEMORY

OWN, RECLAIM, FAIR = "InClusterQueue", "InCohortReclamation", "InCohortFairSharing"
EQUALS = {"a": 3, "b": 3, "c": 3}
TWO_SIDES = {
    "queues": {"a": (1, "L", 2), "b": (1, "L"), "c": (1, "all"), "d": (1, "R"), "e": (1, "R", 0.99)},
    "cohorts": {"all": 5, "L": (5, "all", 2), "R": (5, "all")},
}
FIVE_PRIORITIES = [(1, priority) for priority in range(1, 6)]

# The setup, what runs in each queue (cpus, or cpus and a priority), what is asked for, and who goes.
# Among equals, a1 is the first to go.
KUEUE = {
    "own quota comes back from the largest borrower": (
        {"queues": EQUALS},
        {"a": [1] * 3, "b": [1] * 5, "c": [1]},
        ("c", 1),
        {"b1": RECLAIM},
    ),
    "a victim of the largest borrower is spared": (
        {"queues": EQUALS},
        {"a": [3, 1], "b": [2, 3]},
        ("c", 3),
        {"a1": RECLAIM},
    ),
    "a borrower evicts a larger borrower": (
        {"queues": EQUALS},
        {"a": [1] * 3, "b": [1] * 5, "c": [1]},
        ("a", 1),
        {"b1": FAIR},
    ),
    "two borrowers give one each": (
        {"queues": EQUALS},
        {"a": [0.5, 0.5, 3], "b": [0.5, 0.5, 3]},
        ("c", 2),
        {"a1": RECLAIM, "b1": RECLAIM},
    ),
    "nobody borrows": ({"queues": EQUALS}, {name: [1] * 3 for name in "abc"}, ("c", 1), {}),
    "the shares would only swap": ({"queues": EQUALS}, {"a": [1] * 3, "b": [1] * 5}, ("a", 2), {}),
    "its own queue has the highest share": (
        {"queues": EQUALS},
        {"a": [(1, -1), (1, -1), 1, 1], "b": [1] * 5},
        ("a", 2),
        {"a1": OWN, "a2": OWN},
    ),
    "its own queue and another": (
        {"queues": EQUALS},
        {"a": [(1, -1), 1, 1], "b": [1] * 6},
        ("a", 2),
        {"a1": OWN, "b1": FAIR},
    ),
    "one large victim": ({"queues": EQUALS}, {"b": [9]}, ("a", 2), {"b1": RECLAIM}),
    "a large preemptor and a large victim": ({"queues": EQUALS}, {"a": [2], "b": [7]}, ("a", 5), {}),
    "a large preemptor and smaller victims": ({"queues": EQUALS}, {"b": [2, 2, 3]}, ("a", 6), {}),
    "it still borrows afterwards": (
        {"queues": EQUALS},
        {"a": [(2, -1), (1, -1)], "b": [3, 3]},
        ("a", 4),
        {"a1": OWN, "b1": FAIR},
    ),
    "the first strategy goes first": (
        {"queues": EQUALS},
        {"b": [2, 1, 2], "c": [1]},
        ("a", 3.5),
        {"b2": FAIR},
    ),
    "the second strategy in two queues": (
        {"queues": EQUALS},
        {"b": [2, 2.5], "c": [2, 2.5]},
        ("a", 3.5),
        {"b1": FAIR, "c1": FAIR},
    ),
    "its victims cannot come back": ({"queues": EQUALS}, {"a": [3.5], "b": [2.5], "c": [2.5]}, ("b", 2), {}),
    "the other queue's own quota stays": ({"queues": EQUALS}, {"b": [3, 3], "c": [3]}, ("a", 4), {}),
    "by the initial share, the lower priority goes": (
        {"queues": EQUALS, "strategies": [INITIAL]},
        {"a": [3], "b": [5, (1, 1)]},
        ("a", 1),
        {"b1": FAIR},
    ),
    "by the final share, the smaller goes": (
        {"queues": EQUALS, "strategies": [FINAL]},
        {"a": [3], "b": [5, (1, 1)]},
        ("a", 1),
        {"b2": FAIR},
    ),
    "a higher weight takes more": (
        {"queues": EQUALS | {"a": (3, "all", 2)}},
        {"a": [1] * 3, "b": [1] * 6},
        ("a", 2),
        {"b1": FAIR, "b2": FAIR},
    ),
    "a weight of 0 loses all that it borrows": (
        {"queues": EQUALS | {"b": (3, "all", 0)}},
        {"a": [1] * 3, "b": [1] * 6},
        ("a", 3),
        {"b1": FAIR, "b2": FAIR, "b3": FAIR},
    ),
    "a weight of 0 keeps its own quota": (
        {"queues": {"a": 3, "b": (3, "all", 0)}},
        {"a": [1] * 3, "b": [1] * 3},
        ("a", 1),
        {},
    ),
    "a cohort of weight 0 keeps its own quota": (
        {"queues": {"a": 0, "b": (0, "R", 0)}, "cohorts": {"R": (1, "all", 0)}},
        {"b": [1]},
        ("a", 1),
        {},
    ),
    "a weight of 0 reclaims its own quota": (
        {"queues": {"a": (1, "all", 0), "b": 0}},
        {"b": [1]},
        ("a", 1),
        {"b1": RECLAIM},
    ),
    "a cohort of weight 0 reclaims its own quota": (
        {"queues": {"a": (0, "L", 0), "b": 0}, "cohorts": {"L": (1, "all", 0)}},
        {"b": [1]},
        ("a", 1),
        {"b1": FAIR},
    ),
    "a weight of 0 evicts nobody to borrow": (
        {"queues": {"a": (1, "all", 0), "b": 1, "c": 1}},
        {"a": [1], "b": [1, 1]},
        ("a", 1),
        {},
    ),
    "weights of 0 compare what they borrow": (
        {"queues": {"a": (1, "all", 0), "b": (0, "all", 0)}, "cohorts": {"all": 3}},
        {"b": [1] * 3},
        ("a", 2),
        {"b1": FAIR},
    ),
    "a queue without a cohort": ({"queues": {"a": (1, "")}}, {"a": [(1, -1)]}, ("a", 1), {"a1": OWN}),
    "victims at three levels": (
        TWO_SIDES,
        dict.fromkeys("bcde", FIVE_PRIORITIES),
        ("a", 5),
        dict.fromkeys(["b1", "b2", "c1", "c2", "e1"], FAIR),
    ),
    "a borrower is safe in a cohort that does not borrow": (
        {"queues": {"a": (5, "all", 10), "b": (0, "R", 0.1)}, "cohorts": {"R": (1, "all", 0.1)}},
        {"a": [(1, -1)] * 3, "b": [(1, -1)]},
        ("a", 5),
        {"a1": OWN, "a2": OWN, "a3": OWN},
    ),
    "the weights just below the shared cohort decide": (
        {
            "queues": {"a": (0, "LL"), "b": (0, "RR")},
            "cohorts": {
                "all": 1,
                "L": (0, "all", 1.01),
                "R": (0, "all", 0.99),
                "LL": (0, "L"),
                "RR": (0, "R"),
            },
        },
        {"b": [1]},
        ("a", 1),
        {"b1": FAIR},
    ),
}


def fill(world, admitted):
    for queue, workloads in admitted.items():
        for number, each in reversed(list(enumerate(workloads, 1))):
            cpus, priority = each if isinstance(each, tuple) else (each, 0)
            world.submit(f"{queue}{number}", queue, priority=priority, cpu=str(cpus))
            world.run()
    assert len(world.admitted()) == sum(map(len, admitted.values()))


def causes(world):
    return {name: world.condition(name, "Preempted")[1] for name in world.evictions}


@pytest.mark.parametrize(("setup", "admitted", "asked", "victims"), KUEUE.values(), ids=KUEUE)
def test_the_victims_are_kueues(setup, admitted, asked, victims):
    world = fair_world(**setup)
    fill(world, admitted)
    world.submit("new", asked[0], cpu=str(asked[1]))
    world.decide()
    assert causes(world) == victims
    world.run()
    assert ("new" in world.admitted()) == bool(victims)


def test_a_queue_within_its_quota_for_one_flavor_reclaims_whatever_its_share():
    world = fair_world({"a": 0, "b": 0}, cards=9)
    world.node("cheap", 9, "cheap")
    world.queue("a", {"t4": 3, "cheap": 0})
    world.queue("b", {"t4": 0, "cheap": 6})
    premium, cheap = ({"spec": {"nodeSelector": {"flavor": name}}} for name in ("t4", "cheap"))
    submit_many(world, "a", 2, **premium)
    submit_many(world, "a", 5, **cheap)
    submit_many(world, "b", 1, **premium)
    world.run()
    world.start("new", queue="a", gpu=1, **premium)
    assert causes(world) == {"b0": RECLAIM}


@pytest.mark.parametrize(
    ("policy", "priority", "evicts"),
    [("Never", 9, False), ("LowerPriority", 0, False), ("LowerPriority", 1, True)],
)
def test_the_queues_policy_still_chooses_the_candidates(policy, priority, evicts):
    world = fair_world({"a": 0, "b": 0}, {"all": 4}, cards=4, preemption={"reclaimWithinCohort": policy})
    submit_many(world, "a", 4)
    world.run()
    world.start("b0", queue="b", gpu=1, priority=priority)
    assert causes(world) == ({"a3": FAIR} if evicts else {})


@pytest.mark.parametrize("quota", [8, 100], ids=["quota is short", "cards are short"])
def test_the_cards_end_up_divided_by_weight(quota):
    world = fair_world({"a": 0, "b": (0, "all", 3)}, {"all": quota}, cards=8)
    for queue in "ab":
        submit_many(world, queue, 10)
        world.run()
    assert (running(world), len(world.evictions)) == ({"a": 2, "b": 6}, 6)
    assert (
        "due to Fair Sharing within the cohort" in find_condition(world.objects["a7"], "Preempted")["message"]
    )
    world.queue("a", **weight(3))
    world.run()
    assert running(world) == {"a": 4, "b": 4}


def test_the_victims_free_one_card_and_not_two_halves():
    world = fair_world({"a": 0, "b": 0}, cards=2)
    world.cohort("all", {"t4": {GPU: 40, MEMORY: 2 * 15360}})
    for queue in "ab":
        world.queue(queue, {"t4": {GPU: 0, MEMORY: 0}})
    world.start("a0", "a1", "a2", "a3", queue="a", **HALF)
    world.finish("a1")
    world.start("a4", queue="a", **HALF)
    cards = {name: world.cards_of(name) for name in world.admitted()}
    world.start("b0", queue="b", gpu=1)
    assert [cards[name] for name in world.evictions] == [world.cards_of("b0")] * 2


def test_nobody_goes_if_the_shares_do_not_allow_enough_to_free_a_place():
    """The shares allow one victim, and each node would have to lose two."""
    world = fair_world({"a": 0, "b": (0, "all", 0.75)}, {"all": 4}, cards=2, strategies=[FINAL])
    world.node("b", 2)
    submit_many(world, "a", 4)
    world.run()
    world.start("b0", queue="b", gpu=2)
    assert not world.evictions


def test_the_cheapest_victim_goes_unless_only_a_larger_one_frees_enough():
    for asked, victim in ((1, "small"), (4, "large")):
        world = fair_world({"a": 0, "b": 0}, {"all": 5}, cards=5)
        world.start("small", queue="a", gpu=1)
        world.start("large", queue="a", gpu=4)
        world.start("b0", queue="b", gpu=asked)
        assert causes(world) == {victim: FAIR}


def test_shares_count_slices_by_their_part_of_a_card():
    cards = "vgpu-extender/cards"
    world = fair_world({"a": 0, "b": 0}, cards=4)
    world.cohort("all", {"t4": {cards: 4}})
    for queue in "ab":
        world.queue(queue, {"t4": {cards: 0}})
    submit_many(world, "a", 8, **HALF)
    world.run()
    submit_many(world, "b", 4)
    world.run()
    assert running(world) == {"a": 4, "b": 2}


def test_a_share_that_falls_during_the_search_saves_the_victim():
    """Whenever the weight changes, nobody is evicted afterwards."""
    for steps in range(0, 1000, 3):
        world = fair_world({"a": 0, "b": 0}, {"all": 2}, cards=2)
        submit_many(world, "a", 2)
        world.run()
        world.submit("b0", "b", gpu=1)
        for _ in range(steps):
            world.advance()
        if world.queues.nominated:
            break
        world.queue("a", **weight(10))
        world.run()
        assert not world.evictions
    assert 10 < steps < 999

"""Shares, and the order in which they admit. The figures of `SHARES` are those of Kueue's own tests."""

import pytest

from extender.controllers.queue_statuses import write_cluster_queue_status, write_cohort_status
from extender.metrics.queues import queue_gauges
from extender.values.quantities import MAX_AMOUNT
from tests.queueing.fair_world import PREEMPTS, fair_world, running, submit_many, weight
from tests.queueing.objects import GPU

LENDER = {"t4": {"cpu": 8, GPU: 5}}
OWN = {"t4": {"cpu": 2, GPU: 5}}
# A queue's quota and weight, a second queue's quota, what the first uses, and its share.
SHARES = {
    "within its quota": (OWN, 1, LENDER, {"cpu": "1", "gpu": 2}, 0),
    "the larger of two resources": (OWN, 1, LENDER, {"cpu": "3", "gpu": 7}, 200),
    "one resource": (OWN, 1, LENDER, {"cpu": "3", "gpu": 3}, 100),
    "rounded up": ({"t4": 5}, 300, {"t4": 5}, {"gpu": 6}, 1),
    "a weight of 2": ({"t4": 5}, 2, {"t4": 5}, {"gpu": 7}, 100),
    "a weight of a half": ({"t4": 5}, "500m", {"t4": 5}, {"gpu": 7}, 400),
    "a weight of 0": ({"t4": 5}, 0, {"t4": 5}, {"gpu": 7}, MAX_AMOUNT),
    "a weight of 0 within its quota": ({"t4": 5}, 0, {"t4": 5}, {"gpu": 5}, 0),
}


def share(world, name):
    write = write_cluster_queue_status if name in world.specs else write_cohort_status
    write(obj := {"metadata": {"name": name}}, world.queues, world.now)
    return obj["status"]["fairSharing"]["weightedShare"]


@pytest.mark.parametrize(("quota", "own_weight", "lent", "used", "expected"), SHARES.values(), ids=SHARES)
def test_the_share_is_kueues(quota, own_weight, lent, used, expected):
    world = fair_world({"a": 0, "b": 0}, cards=8)
    world.queue("a", quota, **weight(own_weight))
    world.queue("b", lent)
    world.start("a0", queue="a", **used)
    assert (share(world, "a"), share(world, "b")) == (expected, 0)


def test_a_cohorts_share_and_a_borrowing_limit_above_the_queue():
    world = fair_world({"a": (0, "child")}, {"all": 50, "child": (0, "all", 2)}, cards=10)
    world.start("a0", queue="a", gpu=10)
    assert [share(world, name) for name in ("a", "child", "all")] == [200, 100, 0]
    world.cohort("child", {"t4": (0, 10)}, parentName="all")
    assert [share(world, name) for name in ("a", "child", "all")] == [1000, 200, 0]


def test_only_stored_admissions_show_in_a_share_and_its_gauge():
    world = fair_world({"a": 0, "b": (0, "all", 0)}, {"all": 3}, cards=3)
    world.start("b0", queue="b", gpu=1)
    world.submit("a0", "a", gpu=1)
    while world.advance():
        pass
    assert (world.unwritten, share(world, "a")) == ({"a0": None}, 0)
    world.write("a0")
    lines = [line for line in "".join(queue_gauges(world.queues)).splitlines() if "share{" in line]
    assert (share(world, "a"), [line.replace(',replica_role="leader"', "") for line in lines]) == (
        334,
        [
            f'kueue_cluster_queue_weighted_share{{cohort="all",cluster_queue="a"}} {1000 / 3}',
            'kueue_cluster_queue_weighted_share{cohort="all",cluster_queue="b"} NaN',
            'kueue_cohort_weighted_share{cohort="all"} 0',
        ],
    )


# The queues and cohorts, how many cards each queue uses, and who gets the last one. a asks first.
LAST_CARD = {
    "the lower share": ({"a": 0, "b": 0}, {}, {"a": 2, "b": 1}, "b"),
    "the older among equals": ({"a": 0, "b": 0}, {}, {"a": 1, "b": 1}, "a"),
    "the higher weight": ({"a": 0, "b": (0, "all", 3)}, {}, {"a": 1, "b": 3}, "b"),
    "a weight of 0 is last": ({"a": (0, "all", 0), "b": 0}, {}, {"b": 3}, "b"),
    "one that need not borrow": ({"a": (0, "all", 100), "b": (4, "all", 0)}, {}, {"b": 3}, "b"),
    "the cohort with the lower share": (
        {"a": (0, "L"), "b": (0, "R"), "c": (0, "L")},
        {"L": (0, "all"), "R": (0, "all")},
        {"b": 2, "c": 3},
        "b",
    ),
}


@pytest.mark.parametrize(("queues", "cohorts", "used", "winner"), LAST_CARD.values(), ids=LAST_CARD)
def test_the_last_card_goes_to(queues, cohorts, used, winner):
    world = fair_world(queues, {"all": 8} | cohorts, cards=sum(used.values()) + 1, preemption={})
    for queue, count in used.items():
        submit_many(world, queue, count)
    world.run()
    for queue in "ab":
        world.submit(f"{queue}-last", queue, gpu=1)
    world.run()
    assert world.admitted()[-1] == f"{winner}-last"


@pytest.mark.parametrize("preemption", [{}, PREEMPTS], ids=["without preemption", "with preemption"])
def test_room_that_frees_at_once_is_divided_by_weight_with_no_eviction(preemption):
    world = fair_world({"a": 0, "b": (0, "all", 3)}, {"all": 8}, cards=8, preemption=preemption)
    for queue in "ab":
        submit_many(world, queue, 8)
    world.run()
    assert (running(world), world.evictions) == ({"a": 2, "b": 6}, [])


def test_share_goes_before_priority_and_divides_the_cards_as_work_ends():
    world = fair_world({"a": 0, "b": (0, "all", 3)}, {"all": 4}, cards=4, preemption={})
    submit_many(world, "a", 8, priority=9)
    world.run()
    submit_many(world, "b", 8)
    for name in world.admitted():
        world.finish(name)
        world.run()
    assert (running(world), world.evictions) == ({"a": 1, "b": 3}, [])

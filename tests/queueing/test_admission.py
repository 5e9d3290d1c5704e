"""Flavors, order, gangs and what a waiting Workload is told."""

import pytest

from extender.queueing import keys
from tests.harness import pod
from tests.queueing.objects import GPU, HALF, MEMORY
from tests.queueing.world import World

TAINT = {"key": "spot", "value": "yes", "effect": "NoSchedule"}


def one_flavor(cards, quota=99, **spec):
    world = World()
    world.node("a", cards, cpu="8")
    world.queue("q", {"t4": {GPU: quota, MEMORY: 10**6, "cpu": 99}}, **spec)
    return world


def two_flavors(t4=1, a10=1, **spec):
    world = World()
    world.node("a", 4)
    world.node("b", 4, flavor="a10")
    world.queue("q", {"t4": t4, "a10": a10}, **spec)
    return world


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (
            {"gpu": 1, "pods": 4, "gpumem": 100},
            "insufficient unused quota for nvidia.com/gpu in flavor t4, 1 more needed",
        ),
        (
            {"gpu": 6},
            (
                "insufficient quota for nvidia.com/gpu in flavor t4, previously considered podsets "
                "requests (0) + current podset request (6) > maximum capacity (5)"
            ),
        ),
        (
            {"gpu": 1, "gpumem": 8000},
            (
                "insufficient free cards in flavor t4: CardInsufficientMemory: no GPU has 8000 MiB free now "
                "(the most free on one card is 5000 MiB)"
            ),
        ),
        (
            {"gpu": 1, "gpumem": 4000, "pods": 3},
            (
                "insufficient free cards in flavor t4 (room for 2 of 3 pods): "
                "each pod needs 1 x GPU with 4000 MiB"
            ),
        ),
        (
            {"gpu": 1, "gpumem": 100, "cpu": 9},
            (
                "insufficient room on the nodes in flavor t4: a pod needs 9 cpu and the most free on a node "
                "with free cards is 8"
            ),
        ),
        ({"gpu": 1, "spec": {"nodeSelector": {"flavor": "a10"}}}, "flavor t4 doesn't match node affinity"),
    ],
)
def test_the_message_says_what_is_short_and_a_smaller_workload_passes(template, message):
    world = one_flavor(2, quota=5)
    world.start("x", "y", gpu=1, gpumem=10360)
    world.start("w", **template)
    assert world.message("w") == message
    world.start("smaller", gpu=1, gpumem=4000)
    assert world.admitted() == ["x", "y", "smaller"]


@pytest.mark.parametrize(
    ("flavor", "spec", "expected"),
    [
        ({}, {}, "t4"),
        ({}, {"nodeSelector": {"flavor": "a10"}}, "a10"),
        ({}, {"nodeSelector": {"kubernetes.io/hostname": "b"}}, "a10"),
        ({"nodeTaints": [TAINT]}, {}, "a10"),
        ({"nodeTaints": [TAINT]}, {"tolerations": [TAINT]}, "t4"),
        ({"nodeTaints": [TAINT], "tolerations": [TAINT]}, {}, "t4"),
    ],
)
def test_the_first_flavor_that_suits_the_pod_is_taken(flavor, spec, expected):
    world = two_flavors()
    world.flavor("t4", **flavor)
    world.start("w", gpu=1, spec=spec)
    assert world.flavor_of("w") == expected


@pytest.mark.parametrize(
    ("lendable", "fungibility", "flavor", "evictions"),
    [
        ({"t4": 1}, {}, "t4", []),
        ({"t4": 1}, {"whenCanBorrow": "TryNextFlavor"}, "a10", []),
        ({"t4": 0}, {}, "a10", []),
        ({"t4": 0}, {"whenCanPreempt": "MayStopSearch"}, "t4", ["low"]),
    ],
)
def test_fungibility(lendable, fungibility, flavor, evictions):
    preemption = {"withinClusterQueue": "LowerPriority"}
    world = two_flavors(cohortName="all", flavorFungibility=fungibility, preemption=preemption)
    world.queue("idle", lendable, cohortName="all")
    world.start("low", gpu=1)
    world.start("w", gpu=1, priority=9)
    assert (world.flavor_of("w"), world.evictions) == (flavor, evictions)


@pytest.mark.parametrize(
    ("preference", "flavor"), [("BorrowingOverPreemption", "a10"), ("PreemptionOverBorrowing", "t4")]
)
def test_the_preference_between_borrowing_and_preemption(preference, flavor):
    world = two_flavors(
        a10=0,
        cohortName="all",
        flavorFungibility={"whenCanBorrow": "TryNextFlavor", "preference": preference},
        preemption={"withinClusterQueue": "LowerPriority"},
    )
    world.queue("idle", {"a10": 1}, cohortName="all")
    world.start("low", gpu=1)
    world.start("w", gpu=1, priority=9)
    assert world.flavor_of("w") == flavor


def test_priority_comes_first_and_then_arrival():
    world = one_flavor(3)
    for name, priority in (("z", 0), ("y", 0), ("x", 0), ("urgent", 1)):
        world.submit(name, gpu=1, priority=priority)
    world.run()
    assert world.admitted() == ["z", "y", "urgent"]


@pytest.mark.parametrize(("seconds_before", "admitted"), [(1.5, "sent-first"), (3600, "stored-first")])
def test_an_overtaken_creation_keeps_its_place_but_a_copied_arrival_gives_none(seconds_before, admitted):
    world = one_flavor(1)
    start = world.now
    for name, sent in (("stored-first", 0), ("sent-first", 1 - seconds_before)):
        world.submit(name, gpu=1)
        world.objects[name]["metadata"]["annotations"] = {keys.ARRIVAL: str(int((start + sent) * 10**6))}
        world.publish(name)
        world.now += 1
    world.run()
    assert world.admitted() == [admitted]


@pytest.mark.parametrize(("strategy", "admitted"), [("BestEffortFIFO", ["small"]), ("StrictFIFO", [])])
def test_only_a_strict_head_blocks(strategy, admitted):
    world = one_flavor(1, queueingStrategy=strategy)
    world.start("large", gpu=2)
    world.start("small", gpu=1)
    assert world.admitted() == admitted


def test_a_queue_gets_its_own_quota_before_a_borrower_does():
    world = one_flavor(4, quota=1, cohortName="all")
    world.queue("other", {"t4": 0}, cohortName="all")
    world.submit("borrower", queue="other", gpu=1, priority=9)
    world.start("owner", gpu=1)
    assert world.admitted() == ["owner"]


@pytest.mark.parametrize(("lent", "admitted"), [(0, ["running"]), (1, ["running", "guest"])])
def test_only_its_queues_own_quota_is_kept_for_a_strict_head(lent, admitted):
    world = one_flavor(9, quota=3, cohortName="all", queueingStrategy="StrictFIFO")
    world.queue("other", {"t4": 0}, cohortName="all")
    world.queue("idle", {"t4": lent}, cohortName="all")
    world.start("running", gpu=2)
    world.start("head", gpu=3)
    world.start("guest", queue="other", gpu=1)
    assert world.admitted() == admitted


def test_quota_is_kept_for_a_strict_head_only_while_its_queue_is_active():
    world = one_flavor(4, quota=2, cohortName="all", queueingStrategy="StrictFIFO")
    world.queue("other", {"t4": 0}, cohortName="all")
    world.start("first", queue="other", gpu=1)
    world.start("head", gpu=2)
    world.start("second", queue="other", gpu=1)
    assert world.admitted() == ["first"]
    world.queue("q", stopPolicy="Hold")
    world.run()
    assert world.admitted() == ["first", "second"]


def test_queues_under_a_cycle_of_cohorts_wait_until_it_is_broken():
    world = one_flavor(1, cohortName="x")
    world.cohort("x", parentName="y")
    world.cohort("y", parentName="x")
    world.start("w", gpu=1)
    assert world.admitted() == []
    world.cohort("y")
    world.run()
    assert world.admitted() == ["w"]


def test_a_gang_that_does_not_fit_holds_nothing():
    world = one_flavor(3)
    world.submit("x", gpu=1, pods=2)
    world.submit("y", gpu=1, pods=2)
    world.decide()
    assert (world.admitted(), len(world.ledger.entries)) == (["x"], 2)


def test_pod_sets_see_what_earlier_ones_took():
    world = two_flavors()
    world.start("w", gpu=1, also=[{"name": "second", "template": pod("p", gpu=1)}])
    assert world.cards_of("w") == ["GPU-a-0", "GPU-b-0"]


@pytest.mark.parametrize(("cards", "quota", "pods"), [(9, 9, 6), (9, 4, 4), (2, 9, 4), (1, 9, None)])
def test_partial_admission_takes_the_most_that_quota_and_cards_allow(cards, quota, pods):
    world = one_flavor(cards, quota)
    world.start("w", pods=6, min_pods=3, **HALF)
    assert len(world.pods) == (pods or 0)
    assert not pods or world.assignment("w")["resourceUsage"][GPU] == str(pods)


def test_reclaimable_pods_give_back_their_quota_and_their_holds():
    world = one_flavor(2, quota=2)
    world.submit("x", gpu=1, pods=2)
    world.submit("y", gpu=1)
    world.decide()
    world.objects["x"]["status"]["reclaimablePods"] = [{"name": "main", "count": 1}]
    world.publish("x")
    world.run()
    assert world.admitted() == ["x", "y"]


def test_equal_workloads_cost_one_attempt_however_many_wait():
    world = one_flavor(1)
    for number in range(200):
        world.submit(f"w{number}", gpu=1)
    world.decide()
    assert world.attempts == 2
    assert "insufficient free cards" in world.message("w199")


def test_partial_admission_wakes_for_cards_though_the_whole_job_is_over_the_quota():
    world = one_flavor(2, quota=2)
    world.queue("other", {"t4": 2})
    world.start("holder", queue="other", gpu=2)
    world.start("w", pods=4, min_pods=1, gpu=1)
    assert world.admitted() == ["holder"]
    world.finish("holder")
    world.run()
    assert len(world.pods_of("w")) == 2


def test_room_that_frees_during_a_sweep_goes_to_the_workload_that_is_first_in_line():
    world = one_flavor(1)
    world.start("running", gpu=1)
    for number in range(3):
        world.submit(f"w{number}", gpu=1, gpumem=9000 + number)
    world.attempt()
    world.finish("running")
    world.run()
    assert world.admitted() == ["w0"]

"""What `fits` says would start."""

import pytest

from extender.queueing.model.time_limits import ACTIVE_DEADLINE
from extender.values.quantities import CARDS
from tests.answers.asking import A100, fits, largest, look_from_outside
from tests.harness.device_config import settings_with
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.timed_world import NO_GRACE, TimedWorld


def world_with(quota, **queue):
    """Two nodes of four T4s. One card has a third of it taken."""
    world = TimedWorld()
    for name in ("a", "b"):
        world.node(name, 4)
    world.queue("q", {"t4": quota}, **queue)
    world.schedule(world.unqueued("third", gpu=1, gpumem=5120), world.rows("a"))
    return world


@pytest.mark.parametrize(
    ("quota", "slice_mib", "cards", "gangs"),
    [
        ({CARDS: 100}, 15360, 4, {1: 7, 4: 1}),
        ({CARDS: 3}, 15360, 3, {1: 3, 3: 1}),
        ({GPU: 9, MEMORY: 9000}, 9000, 0, {}),
        ({CARDS: 0}, 0, 0, {}),
        (2, 0, 2, {1: 2, 2: 1}),  # A queue that covers only the count refuses any pod that names its MiB.
    ],
)
def test_the_largest_of_each_shape_is_within_both_quota_and_cards(quota, slice_mib, cards, gangs):
    [flavor] = largest(world_with(quota))["flavors"]
    assert (flavor["largestSliceMiB"], flavor["mostCardsOnNode"]) == (slice_mib, cards)
    assert {each["cardsPerPod"]: each["pods"] for each in flavor["largestGangs"]} == gangs


def test_a_slice_too_large_for_the_small_cards_may_cost_less_than_one_that_is_not():
    world = world_with({CARDS: "250m"})
    world.node("large", [A100])
    assert fits(world, gpu=1, gpumem=15360)["cause"] == "AboveQuota"
    # A charge is rounded down to a thousandth of a card.
    assert largest(world)["flavors"][0]["largestSliceMiB"] == 81920 * 251 // 1000


def test_the_largest_slice_of_a_mig_card_is_an_instance():
    world = TimedWorld()
    world.node("a", [{}], kind="mig")
    world.queue("q", {"t4": {CARDS: 9}})
    world.start("half", gpu=1, gpumem=15000)
    profiles = {each.name: each.memory_mib for each in world.nodes["a"].cards[0].kind.geometry.profiles}
    assert largest(world)["flavors"][0]["largestSliceMiB"] == profiles["3g.20gb"]


def test_a_whole_card_is_found_for_a_vendor_that_needs_its_size_written():
    class WithAllVendors(TimedWorld):
        devices = settings_with().devices

    world = WithAllVendors()
    world.node("a", [{"count": 2}], kind="cambricon")
    world.queue("q", {"t4": {CARDS: 9}})
    assert largest(world)["flavors"][0]["largestGangs"][0] == {"cardsPerPod": 1, "pods": 2}


def test_nothing_starts_at_once_behind_the_head_of_a_strict_queue():
    world = world_with(100, queueingStrategy="StrictFIFO")
    world.start("head", gpu=4, pods=2)
    assert largest(world)["flavors"] == []
    assert fits(world, gpu=1)["cause"] == "BehindOthers"
    assert fits(world, gpu=1, priority=1)["starts"]


def test_a_manifest_is_told_where_it_would_start_and_at_what_charge():
    answer = fits(world_with({GPU: 9, MEMORY: 10**6}), gpu=4)
    assert answer["summary"] == "Would start at once, on node b."
    assert (answer["places"], answer["cards"]) == ([{"node": "b", "pods": 1}], 4)
    assert {each["resource"]: each["amount"] for each in answer["charge"]} == {GPU: 4, MEMORY: 4 * 15360}


@pytest.mark.parametrize(
    ("job", "summary"),
    [
        ({"gpu": 1, "pods": 9, "min_pods": 2}, "Would start at once with 7 of its 9 pods"),
        ({"gpu": 4, "pods": 2}, "Would not start at once: needs room for 2 pods"),
        ({"gpu": 4, "queue": ""}, "Would start at once, on node b."),
        ({"gpu": 5, "queue": ""}, "Not all of its pods would start: needs 5 cards in one pod"),
        ({"gpu": 1, "gpumem_percentage": 101}, "Would not start at once: resources validation failed"),
    ],
)
def test_a_manifest_that_would_not_start_whole_is_told_why(job, summary):
    assert fits(world_with(100), **job)["summary"].startswith(summary)


def test_a_preemptor_is_told_its_victims_and_evicts_nobody():
    world = world_with({CARDS: 4}, preemption={"withinClusterQueue": "LowerPriority"})
    world.start("low", gpu=4)
    answer = fits(world, gpu=4, priority=1)
    assert (answer["starts"], answer["cause"]) == (False, "Preempting")
    assert "Workload ns/low" in answer["summary"]
    [flavor] = largest(world)["flavors"]
    assert flavor["largestSliceMiB"] == 0
    assert flavor["whyNoWholeCard"].endswith("ClusterQueue q uses 4 of its 4.")
    world.run()
    assert world.evictions == []


@pytest.mark.parametrize(("limit", "starts"), [(50, True), (500, False)])
def test_a_job_that_ends_in_time_would_backfill(limit, starts):
    world = TimedWorld()
    world.node("a", 4)
    world.queue("q", {"t4": 9})
    world.start("running", gpu=1, limit=100)
    world.starve(gpu=4)
    look_from_outside(world)
    assert fits(world, gpu=1, annotations={ACTIVE_DEADLINE: str(limit)}, spec=NO_GRACE)["starts"] is starts

"""Among the candidates that Kueue's rules leave equal, those go that lose the fewest cards' worth of work."""

import random
from itertools import combinations, permutations

import pytest

from extender.placement.pod_preemption import EvictablePod, choose_pod_victims
from extender.values.quantities import CARDS
from extender.values.selectors import NodeRules
from tests.queueing.objects import GPU, HALF, MEMORY
from tests.queueing.world import World

OWN = {"withinClusterQueue": "LowerPriority"}
ANY = {"reclaimWithinCohort": "Any"}
HALVES = dict.fromkeys("wxyz", HALF)


def evicted_for(world, running, **urgent):
    for name, shape in running.items():
        world.start(name, **shape)
    assert running.keys() <= set(world.admitted())
    world.start("urgent", priority=9, **urgent)
    assert "urgent" in world.admitted()
    return set(world.evictions)


def world_with(nodes, quota=None, **settings):
    world = World(**settings)
    for number, cards in enumerate(nodes):
        world.node(f"n{number}", cards)
    world.queue("q", {"t4": quota or {CARDS: 999, "cpu": 999}}, preemption=OWN)
    return world


@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize(("nodes", "six"), [([8], {"gpu": 6}), ([4, 4], {"pods": 6, "gpu": 1})])
def test_one_card_costs_two_halves_and_not_a_job_of_six(nodes, six, position):
    running = list(HALVES.items())
    running.insert(position, ("six", six))
    victims = evicted_for(world_with(nodes), dict(running), gpu=1)
    assert len(victims) == 2
    assert victims < HALVES.keys()


@pytest.mark.parametrize("check_fit", [True, False])
@pytest.mark.parametrize(
    ("running", "needed", "victims"),
    [
        ({"six": {"gpu": 6}, "x": HALF, "y": HALF}, 1, {"x", "y"}),
        ({"three": {"gpu": 3}, "two": {"gpu": 2}, "four": {"gpu": 4}}, 4, {"four"}),
        ({"three": {"pods": 3, "gpu": 1}, "two": {"gpu": 2}, "six": {"gpu": 6}}, 5, {"three", "two"}),
        ({"one": {"gpu": 1}, "x": HALF, "y": HALF}, 1, {"one"}),  # Of equal worth, the fewest go.
        ({"six": {"gpu": 6, "priority": -1}, "x": HALF, "y": HALF}, 1, {"six"}),
        ({"cores": {"gpu": 2, "gpumem": 100, "gpucores": 90}, "one": {"gpu": 1}}, 1, {"one"}),
    ],
)
def test_when_only_quota_is_short(running, needed, victims, check_fit):
    for order in permutations(running):
        world = world_with([8] * 3, {CARDS: 99}, check_fit=check_fit)
        for name in order:
            world.start(name, **running[name])
        used = world.queues.reservations.totals("q").used["t4", CARDS]
        world.queue("q", {"t4": {CARDS: f"{used}m"}})
        world.start("urgent", gpu=needed, priority=9)
        assert set(world.evictions) == victims, order


def test_of_equal_worth_the_newest_goes():
    assert evicted_for(world_with([8], {GPU: 3}), {name: {"gpu": 1} for name in "xyz"}, gpu=1) == {"z"}


def test_workloads_without_cards_go_newest_first_whatever_their_size():
    running = {"exact": {"cpu": 2}, "x": {"cpu": 1}, "y": {"cpu": 1}}
    assert evicted_for(world_with([1], {"cpu": 4}), running, cpu=2) == {"x", "y"}


def test_for_cpu_a_workload_without_cards_goes_before_one_with():
    running = {"plain": {"cpu": 2}, "card": {"cpu": 2, "gpu": 1}}
    assert evicted_for(world_with([1], {"cpu": 4, GPU: 1}), running, cpu=2) == {"plain"}


def test_one_thin_gang_goes_in_place_of_many_whole_cards():
    whole = {f"whole-{number}": {"gpu": 1} for number in range(20)}
    thin = {"thin": {"pods": 4, "gpu": 4, "gpumem": 8000}}
    assert evicted_for(world_with([4] * 9), whole | thin, pods=4, gpu=4) == {"thin"}


def test_the_cheapest_card_is_found_among_more_nodes_than_are_compared():
    world = world_with([1] * 20)
    for number in range(40):
        world.start(f"half-{number}", **HALF)
    neighbour = next(n for n in world.admitted()[1:] if world.cards_of(n) == world.cards_of("half-0"))
    world.finish(neighbour)
    assert evicted_for(world, {}, gpu=1) == {"half-0"}


@pytest.mark.parametrize(
    ("running", "victims"),
    [
        ({"three": {"gpu": 3}, "x": HALF, "y": HALF}, {"x", "y"}),
        ({"one": {"gpu": 1}, "two": {"gpu": 2}, "x": HALF, "y": {"gpu": 1, "gpumem": 100}}, {"one"}),
    ],
)
def test_a_pod_outside_queues_costs_one_for_each_card_that_it_is_on(running, victims):
    world = world_with([4])
    for name, shape in running.items():
        world.schedule(world.unqueued(name, **shape), world.rows())
    candidates = [EvictablePod(name, "n0", 0, 0) for name in running]
    placer, urgent = world.placer.simulate(), world.unqueued("urgent", gpu=1)
    everywhere = placer.eligibility.nodes(NodeRules())
    found = world.drive(choose_pod_victims(placer, urgent, everywhere, candidates, 0))
    assert {victim.name for victim in found.victims} == victims


def cohort_of_two(cards, own, other):
    world = World()
    world.node("a", cards)
    world.queue("q", {"t4": own}, cohortName="all", preemption=OWN | ANY)
    world.queue("other", {"t4": other}, cohortName="all")
    return world


def test_another_queues_large_job_goes_before_a_small_one_of_the_preemptors_queue():
    running = {"six": {"queue": "other", "gpu": 6}, "own": {"gpu": 1}}
    assert evicted_for(cohort_of_two(8, own=2, other=5), running, gpu=1) == {"six"}


def test_a_small_victim_that_would_end_the_borrowing_does_not_protect_a_large_one():
    running = {"small": {"queue": "other", "gpu": 1}, "large": {"queue": "other", "gpu": 3}}
    assert evicted_for(cohort_of_two(4, own=3, other=3), running, gpu=3) == {"large"}


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("seed", range(30))
def test_no_set_that_frees_the_quota_and_the_cards_is_worth_less(seed):
    """A Job is (cards, quarters of each). The quota counts slices, and the preemptor needs whole cards."""
    rng = random.Random(seed)
    world, jobs = world_with([6], {GPU: 99, MEMORY: 10**6}), {}
    for number in range(9):
        name, job = f"job-{number}", (rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 2, 3, 4]))
        world.start(name, gpu=job[0], gpumem=3840 * job[1])
        if name in world.admitted():
            jobs[name] = job
        else:
            world.finish(name)
    cards = {name: set(world.cards_of(name)) for name in jobs}
    needed = rng.randint(1, 3)
    lacking = rng.randint(0, needed)
    slots = sum(count for count, _ in jobs.values()) + needed - lacking
    world.queue("q", {"t4": {GPU: slots, MEMORY: 10**6}})
    world.submit("urgent", pods=needed, gpu=1, priority=9)
    world.decide()

    def is_enough(gone):
        busy = set().union(*(cards[name] for name in jobs if name not in gone))
        return 6 - len(busy) >= needed and sum(jobs[name][0] for name in gone) >= lacking

    def quarters(gone):
        return sum(jobs[name][0] * jobs[name][1] for name in gone)

    sets = [gone for size in range(len(jobs) + 1) for gone in combinations(jobs, size)]
    assert is_enough(world.evictions)
    assert quarters(world.evictions) == min(map(quarters, filter(is_enough, sets)))

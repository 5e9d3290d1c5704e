"""Placement and preemption by topology on small seeded clusters, against a search of every way."""

import random
from collections import Counter

import pytest

from tests.queueing.network_world import BLOCK, LEVELS, PREEMPTS, RACK, NetworkWorld
from tests.queueing.topology_oracle import (
    CARD_MIB,
    Shape,
    Wanted,
    fits,
    free_cards,
    hosts_by_rank,
    obeys,
    path,
    room_by_domain,
    submit,
)

pytestmark = pytest.mark.usefixtures("untraced")

SEEDS = 200
SHAPES = [
    Shape(1, CARD_MIB),
    Shape(1, CARD_MIB),
    Shape(1, 7000),
    Shape(1, 5000),
    Shape(2, CARD_MIB),
    Shape(2, 7000),
]


def random_world(rng, **queue):
    """Up to six nodes, whose racks repeat their names across blocks, with some work running."""
    nodes = {
        f"b{rng.randrange(2)}/r{rng.randrange(2)}/n{n}": rng.randint(1, 3) for n in range(rng.randint(2, 6))
    }
    world = NetworkWorld(nodes, queue=queue)
    for number in range(rng.randint(0, 2 * len(nodes))):
        host, name = rng.choice(list(world.nodes)), f"w{number}"
        mib, priority = rng.choice([4000, 9000, CARD_MIB]), rng.choice([0, 0, 0, 5])
        if max(free_cards(world)[host]) >= mib:
            world.occupy(name, host, gpumem=mib, priority=priority)
    return world


def random_pod_set(rng):
    depth = rng.choice([None, 0, 1, 1, 2])
    below = LEVELS[depth or 0 :]
    slices = rng.choice([(), (), ((rng.choice(below), rng.choice([2, 3])),), ((below[0], 4), (below[-1], 2))])
    pods = slices[0][1] * rng.randint(1, 2) if slices else rng.randint(1, 5)
    return Wanted(pods, rng.choice(SHAPES), "" if depth is None else LEVELS[depth], slices)


def random_gang(rng):
    kind = rng.choice(["one", "one", "group", "two"])
    if kind == "one":
        return [random_pod_set(rng)]
    level, group = rng.choice([BLOCK, RACK]), "all" if kind == "group" else ""
    counts = rng.randint(1, 3), 1 if group else rng.randint(1, 2)
    return [Wanted(pods, rng.choice(SHAPES), level, (), group) for pods in counts]


def check_it_runs_as_assigned(world, name, gang):
    hosts = hosts_by_rank(world, name, gang)
    assert [len(each) for each in hosts] == [wanted.pods for wanted in gang]
    assert obeys(world, gang, hosts)
    assert world.hosts(name) == Counter(host for each in hosts for host in each)
    assert min(left for cards in free_cards(world).values() for left in cards) >= 0


def test_a_gang_is_admitted_exactly_if_it_fits_and_takes_the_tightest_domain():
    seen = Counter()
    for seed in range(SEEDS):
        rng = random.Random(seed)
        world, gang = random_world(rng), random_gang(rng)
        free = free_cards(world)
        submit(world, "g", gang)
        world.run()
        is_admitted = "g" in world.admitted()
        assert is_admitted == fits(world, gang, free), seed
        if is_admitted:
            check_it_runs_as_assigned(world, "g", gang)
        (pods, shape, level, slices, group), *others = gang
        seen[is_admitted, "slices" if slices else group or len(gang)] += 1
        if level and not slices and not others:
            room = room_by_domain(world, level, shape, free)
            if is_admitted:
                tightest = min((each, domain) for domain, each in room.items() if each >= pods)
                assert path(world, world.domains("g")[0][0], level) == tightest[1], seed
            else:
                assert f"has room for {max(room.values())} of {pods} pods" in world.message("g"), seed
    assert len(seen) == 8
    assert min(seen.values()) >= 8


def test_a_preference_gets_the_narrowest_level_that_has_room():
    for seed in range(SEEDS // 4):
        rng = random.Random(seed)
        world, shape, pods = random_world(rng), rng.choice(SHAPES), rng.randint(2, 6)
        free = free_cards(world)
        world.gang("g", pods, {"preferred": LEVELS[-1]}, gpu=shape.cards, gpumem=shape.mib)
        world.run()
        assert ("g" in world.admitted()) == fits(world, [Wanted(pods, shape)], free), seed
        for level in LEVELS if "g" in world.admitted() else ():
            is_in_one = len({path(world, host, level) for host in world.hosts("g")}) == 1
            assert is_in_one == fits(world, [Wanted(pods, shape, level)], free), seed


def test_preemption_admits_the_gang_with_no_needless_victim_or_evicts_nobody():
    preemptions = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        world, gang = random_world(rng), random_gang(rng)
        world.queue("q", preemption=PREEMPTS)
        lower = [name for name in world.objects if world.record(name).priority == 0]
        could_fit = fits(world, gang, free_cards(world, without=lower))
        submit(world, "g", gang, priority=1)
        world.decide()
        victims = set(world.evictions)
        for spared in victims:
            assert not fits(world, gang, free_cards(world, without=victims - {spared})), seed
        world.run()
        assert ("g" in world.admitted(), set(world.evictions)) == (could_fit, victims), seed
        assert could_fit or not victims, seed
        if victims:
            check_it_runs_as_assigned(world, "g", gang)
            preemptions += 1
    assert preemptions >= 20

"""The search for moves against trying every set of pods, and every card for each."""

import random
from collections import Counter
from itertools import combinations, product

import pytest

from tests.consolidation.world import MovingWorld

CARD_MIB = 12_000
SEEDS = range(150)


def random_cluster(rng):
    """Return a world, and its pods as {name: (card, MiB, movable)}."""
    world, pods = MovingWorld(), {}
    for node in "abc"[: rng.randint(2, 3)]:
        world.node(node, cards=2, mib=CARD_MIB)
        for card in (f"GPU-{node}-0", f"GPU-{node}-1"):
            for _ in range(rng.choice([0, 1, 1, 1, 2, 2])):
                name, mib, movable = f"p{len(pods)}", rng.choice([2000, 3000, 6000]), rng.random() < 0.8
                # The annotation only sets the scene, so the pod's replacement does not have it.
                pinned = world.unqueued(name, gpu=1, gpumem=mib, annotations={"nvidia.com/use-gpuuuid": card})
                world.serve(name, movable=movable, gpu=1, gpumem=mib)
                assert world.schedule(pinned, world.rows(node)).placement
                pods[name] = card, mib, movable
    return world, pods


def works(world, pods, moving, cards, mib):
    """Whether the waiting pod fits once these have moved, each to room that is free while all still run."""
    every_card = [card.uuid for node in world.nodes.values() for card in node.cards]
    used_now, staying = Counter(), Counter()
    for name, (card, size, _) in pods.items():
        used_now[card] += size
        staying[card] += size * (name not in moving)
    for node in world.nodes.values():
        for chosen in combinations([card.uuid for card in node.cards], cards):
            if any(staying[card] + mib > CARD_MIB for card in chosen):
                continue
            for targets in product(every_card, repeat=len(moving)):
                taken = used_now + Counter(dict.fromkeys(chosen, mib))
                for name, card in zip(moving, targets, strict=True):
                    taken[card] += pods[name][1]
                if all(taken[card] <= CARD_MIB for card in targets):
                    return True
    return False


def cost(pods, moving):
    """A move counts as one card, and its pod's share of a card is added."""
    return sum(1 + pods[name][1] / CARD_MIB for name in moving)


@pytest.mark.usefixtures("untraced")
def test_the_moves_are_enough_and_no_cheaper_set_would_do():
    seen = Counter()
    for seed in SEEDS:
        rng = random.Random(seed)
        world, pods = random_cluster(rng)
        cards, mib = rng.choice([(1, 11_000), (2, 8000), (2, CARD_MIB), (2, CARD_MIB)])
        world.serve("waiting", gpu=cards, gpumem=mib)
        movable = [name for name, (_, _, is_movable) in pods.items() if is_movable]
        by_node = [[name for name in movable if pods[name][0][4] == node] for node in world.nodes]
        sets = [each for names in by_node for size in range(5) for each in combinations(names, size)]
        sets.sort(key=lambda each: cost(pods, each))
        best = next((each for each in sets if works(world, pods, each, cards, mib)), None)
        moved = world.consolidate()
        assert cost(pods, moved) == pytest.approx(cost(pods, best or ())), f"seed {seed}: {moved}, not {best}"
        world.settle_moves()
        assert world.waiting() == (["waiting"] if best is None else []), f"seed {seed}"
        seen["impossible" if best is None else min(len(best), 2)] += 1
    assert len(seen) == 4
    assert min(seen.values()) >= 5, seen

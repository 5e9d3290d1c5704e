"""Footprints, and the losses that they and the cost of opening a card prevent."""

import random

import numpy as np
import pytest

from extender.placement.policies.footprints import footprints
from tests.placement.policies.cluster import T4, Cluster, ask


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ({(80, 80): 0.9, (20, 20): 0.1}, [1, 0]),
        ({(80, 80): 0.1, (20, 20): 0.9}, [0.8, 0.2]),
        ({(0, 34): 1}, [0.5]),
        ({(70, 10): 0.6, (10, 70): 0.4}, [1, 0]),
        ({(100, 100): 0.5, (1, 2): 0.5}, [1, 0.02]),
    ],
    ids=["scarce filler", "ample filler", "memory alone", "cores beside memory", "tiny"],
)
def test_a_slice_uses_up_what_the_best_packing_gives_it(mix, expected):
    def solved():
        yield (
            yield from footprints(np.array((100, 100)), np.array(list(mix)).T, np.array(list(mix.values())))
        )

    assert list(solved())[-1] == pytest.approx(expected)


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(
    "mix",
    [{12: 6, 18: 97, 26: 12, 28: 52, 47: 99, 48: 9, 76: 85, 84: 12}, {1: 5, 2: 3}],
    ids=["few fillers", "tiny slices"],
)
def test_cards_are_not_opened_to_wait_for_slices_that_will_not_come(mix):
    requests = {size: ask(gpumem_percentage=size, gpucores=size) for size in mix}
    opened = []
    for policy in ("value", "binpack"):
        cluster = Cluster(node_policy=policy, gpu_policies=(policy,))
        for number in range(64):
            cluster.add(f"n{number}-", *[T4] * 8)
        cluster.teach(*(requests[size] for size, count in mix.items() for _ in range(count)), times=5)
        cards = set()
        for size in random.Random(0).choices(list(mix), list(mix.values()), k=300):
            cards.add(cluster.run(requests[size]))
            cluster.rebuild_tables()
        opened.append(len(cards))
    assert opened[0] <= opened[1] + 3

"""Random histories on NVIDIA's cards, checked at every step against the oracle."""

from collections import Counter

import pytest

from tests.placement import cases
from tests.placement.oracle import Card, Container, Node, Pod
from tests.placement.world import World


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("first_seed", [0, 30, 60])
def test_no_card_is_overcommitted_no_room_leaks_and_no_pod_that_fits_is_refused(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 30):
        print("seed", seed)
        world = World(seed, cases)
        world.live(70)
        seen += world.seen
    assert min(seen[verdict] for verdict in ("fits", "never", "not now")) > 100


def test_a_pod_too_large_for_the_exact_search_gets_its_cards_if_filter_passed_the_node():
    """Spreading leads the search astray here, while tightest-first fills every card to the brim."""
    sizes = [10000 + 2 * n for n in range(8)]
    node = Node("a", [Card(f"GPU-a-{n}", "Tesla T4", size) for n, size in enumerate([*sizes, 30000])])
    pod = Pod("p", [Container(memory=size) for size in [*sizes, *[6000] * 5]])
    placement = cases.engine_for([node], cases.POLICIES[2]).scheduler.commit(cases.pending(pod), "a")
    assert [use.memory_mib for use in placement.booking.usage] == [*sizes, 30000]

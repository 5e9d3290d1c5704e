"""Counting, gangs and victims on MIG, Ascend and Moore Threads, against the oracle."""

import random
from collections import Counter

import numpy as np
import pytest

from extender.placement.search import counting, gangs
from tests.placement.gang_case import Case, check_gang, check_victims
from tests.placement.mig_cases import MigCases
from tests.placement.vendor_cases import AscendCases, MooreThreadsCases

pytestmark = [
    pytest.mark.usefixtures("untraced"),
    pytest.mark.parametrize("kind", [MigCases, AscendCases, MooreThreadsCases]),
]


@pytest.fixture(autouse=True)
def _without_a_limit_on_backtracks(monkeypatch):
    """A MIG card has so many places that even three pods can reach it."""
    monkeypatch.setattr(gangs, "MAX_BACKTRACKS", 10**6)


class VendorCase(Case):
    def __init__(self, kind, seed, residents, gang_size):
        self.cases = kind(random.Random(seed))
        super().__init__(seed, residents, gang_size)

    def _node(self, name):
        return self.cases.random_node(self.rng, name, most_cards=2)

    def _pod(self, name):
        return self.cases.small_pod(self.rng, name)


def check_counts(case):
    """Check that no node holds more pods than were counted, and list the counts."""
    pod, ledger, eligibility = case.kinds["x"], case.placer.ledger, case.placer.eligibility
    request, found = case.cases.pending(pod).request, []
    for node in case.nodes.values():
        rows = np.array([ledger.rows[node.name]])
        (most,) = counting.pods_by_cards(ledger, eligibility, request, rows)
        for unit in counting.counted_slices(request):
            (free,) = counting.slices_free(ledger, eligibility, unit, rows)
            most = min(most, free // counting.slices_needed(request, unit))
        if (most + 1) * sum(
            wanted.count for wanted in request.slices
        ) <= 4:  # More would take the oracle too long.
            assert not case.fits_on(node, [pod] * (most + 1))
            assert len(request.slices) > 1 or request.slices[0].count > 1 or case.fits_on(node, [pod] * most)
            found.append(int(most))
    return found


def test_counting_never_refuses_what_fits_and_is_exact_for_one_slice(kind):
    counts = Counter()
    for seed in range(60):
        print("seed", seed)
        counts.update(check_counts(VendorCase(kind, seed, residents=seed % 5, gang_size=0)))
    assert min(counts[most] for most in (0, 1, 2)) >= 5


def test_a_gang_is_placed_exactly_when_all_its_pods_fit_at_once(kind):
    verdicts = Counter()
    for seed in range(60):
        print("seed", seed)
        verdicts[check_gang(VendorCase(kind, seed, residents=seed % 4, gang_size=3))] += 1
    assert min(verdicts[True], verdicts[False]) >= 10


def test_victims_are_found_if_any_would_do_and_each_one_was_needed(kind):
    sizes = Counter()
    for seed in range(50):
        print("seed", seed)
        sizes[check_victims(VendorCase(kind, seed, residents=7, gang_size=1 + seed % 2))] += 1
    assert min(sizes[size] for size in (None, 1, 2)) >= 3

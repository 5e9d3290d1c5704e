"""The searches over several pods, on cases small enough for brute force."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

import pytest

from extender.placement.ledger.entries import PodOwner
from extender.placement.search.victims.evictions import NoQuota, Victim
from extender.placement.search.victims.search import VictimSearch
from extender.values.steps import run_to_end
from tests.placement.gang_case import Case, check_gang, check_victims


@pytest.mark.usefixtures("untraced")
def test_a_gang_is_placed_exactly_when_all_its_pods_fit_at_once():
    verdicts = Counter()
    for seed in range(300):
        print("seed", seed)
        verdicts[check_gang(Case(seed, residents=seed % 3, gang_size=3))] += 1
    assert min(verdicts[True], verdicts[False]) > 50


@pytest.mark.usefixtures("untraced")
def test_victims_are_found_if_any_would_do_and_each_one_was_needed():
    sizes = Counter()
    for seed in range(250):
        print("seed", seed)
        sizes[check_victims(Case(seed, residents=7, gang_size=1 + seed % 2))] += 1
    assert min(sizes[size] for size in (None, 1, 2)) > 20


class OneQuota(NoQuota):
    """The preemptor lacks some of one resource, of which each victim gives back its own amount."""

    def __init__(self, lacking, amounts):
        self.lacking, self.amounts, self.gone = lacking, amounts, set()

    def evict(self, victim):
        self.gone.add(victim.name)

    def spare(self, victim):
        self.gone.remove(victim.name)

    def reset(self):
        self.gone.clear()

    def fits(self):
        return self.fits_without(self.gone)

    def fits_without(self, gone):
        return sum(self.amounts[name] for name in gone) >= self.lacking


def cost_of(gone, tiers, worths):
    """The highest tier, then the cards that are lost in the higher tier and in the lower, then the count."""
    lost = [sum(worths[name] for name in gone if tiers[name] == tier) for tier in (1, 0)]
    return max((tiers[name] for name in gone), default=-1), *lost, len(gone)


@pytest.mark.usefixtures("untraced")
def test_no_set_of_victims_that_would_do_loses_fewer_cards():
    not_the_fewest = 0
    for seed in range(200):
        case = Case(seed, residents=8, gang_size=seed % 3)  # Without pods, only quota is short.
        rng, names = case.rng, list(case.residents)
        tiers = {name: rng.choice([0, 0, 1]) for name in names}
        worths = {name: Fraction(rng.randint(1, 12), 6) for name in names}
        quota = OneQuota(rng.choice([0, 2, 5]), {name: rng.randint(1, 4) for name in names})
        candidates = [
            Victim(
                name,
                {PodOwner(name): case.engine.pods.entry(name)},
                (tiers[name],),
                worth=float(worths[name]),
            )
            for name in sorted(names, key=tiers.get)
        ]
        found = run_to_end(VictimSearch(case.placer, case.pod_sets, "free", candidates, quota).run())
        assert case.simulation_is_as_it_was()
        sets = [gone for size in range(len(names) + 1) for gone in combinations(names, size)]
        enough = [gone for gone in sets if quota.fits_without(gone) and case.fits_without(gone)]
        assert (found is not None) == bool(enough), seed
        if found is not None:
            gone = {victim.name for victim in found.victims}
            case.check(found.plan, gone)
            assert quota.fits_without(gone), seed
            assert cost_of(gone, tiers, worths) == min(cost_of(each, tiers, worths) for each in enough), seed
            not_the_fewest += len(gone) > len(enough[0])
    assert not_the_fewest > 20

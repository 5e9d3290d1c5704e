"""What it costs to evict a set of victims, so that two sets can be compared."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from extender.placement.search.victims.evictions import Victim
from extender.values.steps import Steps, in_batches

_DIGITS = 6  # of a card. Three thirds must not differ from one card by a rounding error.


class Cost(NamedTuple):
    """Costs compare field by field."""

    highest_tier: tuple[int, ...]
    worth_by_tier: list[tuple[tuple[int, ...], float]]  # the highest first, without those that lose no cards
    victims: int
    ranks: int  # the sum of their positions among the candidates


class Costs:
    """Knows the order in which the candidates were given, which decides where all else is equal."""

    def __init__(self) -> None:
        self._ranks: dict[Victim, int] = {}
        self._tier_starts: dict[Victim, int] = {}  # the rank at which its run of equal tiers begins

    def rank(self, candidates: Sequence[Victim]) -> Steps[None]:
        start = 0
        for batch in in_batches(enumerate(candidates)):
            for rank, victim in batch:
                if (victim.leaving, victim.tier) != (candidates[start].leaving, candidates[start].tier):
                    start = rank
                self._ranks[victim], self._tier_starts[victim] = rank, start
            yield 1

    def order(self, victim: Victim) -> tuple[int, float, int]:
        """Return a sort key that keeps the tiers as they were given, and puts the cheapest first in each."""
        return self._tier_starts[victim], 0 if victim.leaving else victim.worth, self._ranks[victim]

    def of(self, victims: Collection[Victim]) -> Cost:
        """Work out the cost of a set. Those that are leaving anyway add nothing."""
        worths: dict[tuple[int, ...], float] = {}
        count = ranks = 0
        for victim in victims:
            if not victim.leaving:
                worths[victim.tier] = worths.get(victim.tier, 0) + victim.worth
                count += 1
                ranks += self._ranks[victim]
        by_tier = [(tier, round(worth, _DIGITS)) for tier, worth in worths.items() if worth]
        return Cost(max(worths, default=()), sorted(by_tier, reverse=True), count, ranks)

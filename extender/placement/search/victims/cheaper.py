"""Looking for victims that cost less than a set which is known to do.

The first set is chosen one pod or one victim at a time. So it can miss a large victim that would serve for
several small ones, and a set that frees both the quota and the place.
"""

from collections.abc import Sequence
from contextlib import suppress

from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.gangs import book_gang
from extender.placement.search.pod_sets import BookedPlan, PodSet, Shortfall
from extender.placement.search.victims.costs import Costs
from extender.placement.search.victims.evictions import Evictions, Victim
from extender.placement.search.victims.sparing import Preemption, Sparing
from extender.values.steps import Steps, WorkLimitError, in_batches, sort_in_steps, within_budget

MAX_EXHAUSTIVE = 16  # Of up to this many candidates, every cheaper set is tried while the work allows.
MAX_EXCHANGES = 8
BASE_WORK = 1000  # The best set so far is taken after this much work, in the units of `values.steps`.
WORK_PER_VICTIM = 20


class CheaperSearch:
    """One such search. It leaves the simulation as it was."""

    def __init__(
        self,
        placer: Placer[Simulation],
        pod_sets: Sequence[PodSet],
        namespace: str,
        evictions: Evictions,
        costs: Costs,
        found: Preemption,
    ) -> None:
        self._placer = placer
        self._pod_sets = pod_sets
        self._namespace = namespace
        self._evictions = evictions
        self._costs = costs
        self._best = found
        self._best_cost = costs.of(found.victims)
        self._leaving: list[Victim] = []

    def run(self, candidates: Sequence[Victim]) -> Steps[Preemption]:
        """Return the cheapest set that is found. The candidates come in the order of `Costs.order`."""
        if not self._best_cost.worth_by_tier:
            return self._best  # No cards are lost, so the order of the candidates stands.
        affordable = []
        for batch in in_batches(candidates, 32):
            self._leaving += [victim for victim in batch if victim.leaving]
            affordable += [victim for victim in batch if not victim.leaving and self._is_cheaper([victim])]
            yield 1
        newcomers = yield from self._one_of_each_size(affordable)
        with suppress(WorkLimitError):
            budget = BASE_WORK + WORK_PER_VICTIM * len(self._best.victims)
            yield from within_budget(self._search(affordable, newcomers), budget)
        yield from self._evictions.reset()
        return self._best

    def _search(self, affordable: list[Victim], newcomers: list[Victim]) -> Steps[None]:
        for newcomer in newcomers:
            if newcomer not in self._best.victims and self._is_cheaper([newcomer]):
                yield from self._exchange(newcomer)
        if len(affordable) <= MAX_EXHAUSTIVE:
            yield from self._start_with([])
            yield from self._try_all_sets([], affordable)

    def _one_of_each_size(self, affordable: list[Victim]) -> Steps[list[Victim]]:
        """Choose whom to try in exchange: first those on the most cards for their worth, then the largest."""
        chosen = set(self._best.victims)
        by_size: dict[tuple[tuple[int, ...], float, int], Victim] = {}
        for batch in in_batches(affordable, 32):
            for victim in batch:
                if victim.worth and victim not in chosen:
                    by_size.setdefault((victim.tier, victim.worth, victim.cards), victim)
            yield 1
        worths = {victim.worth for victim in chosen if not victim.leaving}
        different = [victim for victim in by_size.values() if {victim.worth} != worths]
        ordered = yield from sort_in_steps(
            different, key=lambda each: (-each.cards / each.worth, -each.worth)
        )
        return ordered[:MAX_EXCHANGES]

    def _exchange(self, newcomer: Victim) -> Steps[None]:
        """Evict one more candidate, and spare whoever that makes unnecessary."""
        victims = [newcomer, *(victim for victim in self._best.victims if not victim.leaving)]
        yield from self._start_with(victims)
        if (plan := (yield from self._book())) is None:
            return
        found = yield from self._spare(plan, victims)
        if self._is_cheaper(found.victims) and (yield from self._is_allowed(found.victims)):
            self._keep(found)

    def _try_all_sets(self, evicted: list[Victim], others: list[Victim]) -> Steps[None]:
        """Add some of the others to those that are evicted, in every way that stays below the best cost."""
        simulation = self._placer.ledger
        for position, victim in enumerate(others):
            victims = [*evicted, victim]
            if not (self._is_cheaper(victims) and self._evictions.quota.allows([victim])):
                continue
            checkpoint = simulation.checkpoint()
            yield from self._evictions.evict(victim)
            if (plan := (yield from self._book())) is None:
                yield from self._try_all_sets(victims, others[position + 1 :])
                yield from self._evictions.take_back(victim, checkpoint)
            else:
                self._keep((yield from self._spare(plan, victims)))
                yield from self._start_with(evicted)

    def _start_with(self, victims: list[Victim]) -> Steps[None]:
        """Have exactly these evicted, and those that are leaving."""
        yield from self._evictions.reset()
        for victim in (*self._leaving, *victims):
            yield from self._evictions.evict(victim)

    def _book(self) -> Steps[BookedPlan | None]:
        if not self._evictions.quota.fits():
            return None
        found = yield from book_gang(self._placer, self._pod_sets, self._namespace)
        return None if isinstance(found, Shortfall) else found

    def _spare(self, plan: BookedPlan, victims: list[Victim]) -> Steps[Preemption]:
        """Spare whoever can be spared, trying the last first."""
        sparing = Sparing(self._placer, self._pod_sets, self._namespace, self._evictions)
        needed, places = yield from sparing.run(plan, [*self._leaving, *victims])
        return Preemption((yield from sort_in_steps(needed, key=self._costs.order)), places)

    def _is_allowed(self, victims: list[Victim]) -> Steps[bool]:
        """Whether the quota's rules let these be evicted, one after the other."""
        yield from self._start_with([])
        for victim in victims:
            if not victim.leaving:
                if not self._evictions.quota.allows([victim]):
                    return False
                yield from self._evictions.evict(victim)
        return True

    def _is_cheaper(self, victims: list[Victim]) -> bool:
        return self._costs.of(victims) < self._best_cost

    def _keep(self, found: Preemption) -> None:
        self._best, self._best_cost = found, self._costs.of(found.victims)

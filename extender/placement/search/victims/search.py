"""The search for victims.

It counts first whether evicting everyone could be enough. Then each pod that has no place takes the cheapest
set of victims on one node. More are added until the quota fits, and last, every victim that can be is spared.
"""

from collections.abc import Sequence
from typing import NamedTuple

from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.gangs import (
    SCORED_PODS,
    BookedPlan,
    Places,
    Plan,
    PlannedPod,
    PodSet,
    Shortfall,
    book_gang,
    count_gang,
    largest_first,
)
from extender.placement.search.victims.evictions import Evictions, QuotaRules, Victim
from extender.placement.search.victims.offers import Offers
from extender.placement.search.victims.sparing import Sparing
from extender.values.steps import Steps, in_batches, sort_in_steps

_FIRST_BATCH = 64  # Candidates that are taken in order come in batches, each twice as large as the last.


class Preemption(NamedTuple):
    victims: list[Victim]
    plan: Plan  # where the preemptor goes once they are gone


class VictimSearch:
    """One search, on a simulation that it leaves as it was."""

    def __init__(
        self,
        placer: Placer[Simulation],
        pod_sets: Sequence[PodSet],
        namespace: str,
        candidates: Sequence[Victim],
        quota: QuotaRules,
    ) -> None:
        """`candidates` come in the order in which they should go, those that are leaving first."""
        self._placer = placer
        self._simulation = placer.ledger
        self._pod_sets = pod_sets
        self._namespace = namespace
        self._candidates = candidates
        self._quota = quota
        self._evictions = Evictions(placer.ledger, quota)
        self._ranks: dict[Victim, int] = {}

    def could_help(self) -> Steps[bool]:
        """Whether quota and the count of free room would allow the pods, if every candidate were gone."""
        for victim in self._candidates:
            if self._quota.fits():
                break
            self._quota.evict(victim)
            yield 1
        enough = self._quota.fits()
        remaining, batch = iter(self._candidates), _FIRST_BATCH
        self._quota.reset()
        while enough and (yield from count_gang(self._placer, self._pod_sets)):
            victims = next(in_batches(remaining, batch), [])
            for victim in victims:
                yield from self._evictions.evict(victim)
            enough, batch = bool(victims), batch * 2
        yield from self._evictions.reset()
        return enough

    def run(self) -> Steps[Preemption | None]:
        """Choose the victims, or return None if no set was found to make room."""
        if not (yield from self.could_help()):
            return None
        for batch in in_batches(enumerate(self._candidates)):
            self._ranks.update((victim, rank) for rank, victim in batch)
            yield 1
        for make_room in (self._wait_for_those_leaving, self._evict_pod_by_pod, self._evict_in_order):
            for victim in self._candidates:
                if not victim.leaving:
                    break
                yield from self._evictions.evict(victim)
            plan = yield from make_room()
            found = None
            if plan is not None and (yield from self._evict_for_quota()):
                found = yield from self._spare(plan)
            yield from self._evictions.reset()
            if found is not None:
                return found
        return None

    def _wait_for_those_leaving(self) -> Steps[BookedPlan | None]:
        if not self._evictions.victims or not self._quota.fits():
            return None
        return (yield from self._book_gang())

    def _evict_pod_by_pod(self) -> Steps[BookedPlan | None]:
        """Place each pod, evicting the cheapest victims of one node whenever it has no place."""
        by_node = yield from self._staying_by_node()
        plan: BookedPlan = {}
        for pod_set in largest_first(self._pod_sets):
            offers = Offers(self._simulation, pod_set, by_node, self._ranks, self._evictions)
            placement: Placement | None = None
            for position in range(pod_set.pods):
                beside = placement if position >= SCORED_PODS else None
                placement = yield from Places(self._placer, pod_set, self._namespace, beside).next()
                if placement is None:
                    for victim in (yield from offers.cheapest()):
                        yield from self._evictions.evict(victim)
                        offers.outdate(victim.nodes)
                    placement = yield from Places(self._placer, pod_set, self._namespace).next()
                if placement is None:
                    return None
                plan[self._simulation.plan(placement.booking)] = PlannedPod(pod_set, placement)
                offers.outdate([placement.booking.node])
        return plan

    def _evict_in_order(self) -> Steps[BookedPlan | None]:
        """Evict ever more candidates until the gang can be placed, for when choosing pod by pod fails."""
        remaining = (victim for victim in self._candidates if not victim.leaving)
        batch = _FIRST_BATCH
        while victims := next(in_batches(remaining, batch), None):
            for victim in victims:
                if self._quota.allows([victim]):
                    yield from self._evictions.evict(victim)
                yield 1
            if (plan := (yield from self._book_gang())) is not None:
                return plan
            batch *= 2
        return None

    def _evict_for_quota(self) -> Steps[bool]:
        """Evict further candidates until the preemptor has its quota, and say whether it has."""
        for victim in self._candidates:
            if self._quota.fits():
                return True
            if victim.frees_quota and victim not in self._evictions.victims and self._quota.allows([victim]):
                yield from self._evictions.evict(victim)
            yield 1
        return self._quota.fits()

    def _spare(self, plan: BookedPlan) -> Steps[Preemption]:
        victims = yield from sort_in_steps(self._evictions.victims, key=self._ranks.__getitem__)
        sparing = Sparing(self._placer, self._pod_sets, self._namespace, self._evictions)
        needed = yield from sparing.run(plan, victims)
        return Preemption(needed, list(sparing.plan.values()))

    def _book_gang(self) -> Steps[BookedPlan | None]:
        found = yield from book_gang(self._placer, self._pod_sets, self._namespace)
        return None if isinstance(found, Shortfall) else found

    def _staying_by_node(self) -> Steps[dict[str, list[Victim]]]:
        by_node: dict[str, list[Victim]] = {}
        for batch in in_batches(self._candidates if self._pod_sets else (), 16):
            for victim in batch:
                for node in () if victim.leaving else victim.nodes:
                    by_node.setdefault(node, []).append(victim)
            yield 1
        return by_node

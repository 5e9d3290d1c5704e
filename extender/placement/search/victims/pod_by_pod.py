"""Placing each pod in turn, and evicting the cheapest victims of one node whenever it has no place."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.columns import Amounts
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search import constrained
from extender.placement.search.gangs import SCORED_PODS, Places, count_gang, in_groups, in_order
from extender.placement.search.pod_sets import BookedPlan, PlannedPod, PodSet
from extender.placement.search.topology.clearing import NOBODY, DomainClearing
from extender.placement.search.topology.groups import needs_domain
from extender.placement.search.victims.costs import Cost, Costs
from extender.placement.search.victims.evictions import Evictions, Victim
from extender.placement.search.victims.node_order import order_nodes
from extender.placement.search.victims.offers import Offers
from extender.values.steps import Steps, in_batches, sort_in_steps


class _Mark(NamedTuple):
    checkpoint: int
    victims: int
    pods: int


class PodByPod:
    """One such attempt. It is the `RoomMaker` for a gang that requires domains."""

    def __init__(
        self,
        placer: Placer[Simulation],
        namespace: str,
        by_node: Mapping[str, Sequence[Victim]],
        costs: Costs,
        evictions: Evictions,
    ) -> None:
        """`by_node` has the victims that could make room, the cheapest first."""
        self._placer = placer
        self._simulation = placer.ledger
        self._namespace = namespace
        self._by_node = by_node
        self._costs = costs
        self._evictions = evictions
        self._plan: BookedPlan = {}
        self._tiers = np.full(len(placer.ledger.nodes), NOBODY)

    def run(self, pod_sets: Sequence[PodSet]) -> Steps[BookedPlan | None]:
        if any(map(needs_domain, pod_sets)):
            yield from self._rank_rows()
            placed = yield from DomainClearing(self._placer, self).run(in_groups(self._placer, pod_sets))
        else:
            placed = yield from self._place_among(pod_sets, self._by_node)
        if not placed or (yield from constrained.broken_places(self._placer, pod_sets)):
            return None
        return self._plan

    def place(self, pod_sets: Sequence[PodSet]) -> Steps[bool]:
        by_node = yield from self._victims_near(pod_sets)
        return (yield from self._place_among(pod_sets, by_node))

    def could_clear(self, pod_sets: Sequence[PodSet]) -> Steps[bool]:
        """Whether a count allows the pods, with every victim gone from the nodes that they allow."""
        checkpoint = self._simulation.checkpoint()
        for name, victims in (yield from self._victims_near(pod_sets)).items():
            owners = self._simulation.entries_on(name).keys()
            for victim in victims:
                for owner in owners & victim.entries.keys():
                    self._simulation.release(owner, name)
                yield 1
        shortfall = yield from count_gang(self._placer, pod_sets, optimistic=True)
        yield from self._simulation.rollback(checkpoint)
        return shortfall is None

    def lowest_tiers(self) -> Amounts:
        return self._tiers

    def mark(self) -> _Mark:
        return _Mark(self._simulation.checkpoint(), len(self._evictions.victims), len(self._plan))

    def undo(self, mark: _Mark) -> Steps[None]:
        for victim in reversed(self._evicted_since(mark)):
            yield from self._evictions.take_back(victim, self._simulation.checkpoint())
            yield 1
        while len(self._plan) > mark.pods:
            self._plan.popitem()
        yield from self._simulation.rollback(mark.checkpoint)

    def cost_since(self, mark: _Mark) -> Cost:
        return self._costs.of(self._evicted_since(mark))

    def _evicted_since(self, mark: _Mark) -> list[Victim]:
        return list(islice(self._evictions.victims, mark.victims, None))

    def _rank_rows(self) -> Steps[None]:
        for batch in in_batches(self._by_node.items()):
            for name, victims in batch:
                if name in self._simulation.rows:
                    self._tiers[self._simulation.rows[name]], _, _ = self._costs.order(victims[0])
            yield 1

    def _victims_near(self, pod_sets: Sequence[PodSet]) -> Steps[dict[str, Sequence[Victim]]]:
        """Narrow `by_node` down to the nodes that the pod sets allow."""
        allowed = np.any([pod_set.allowed for pod_set in pod_sets], axis=0)
        rows = np.flatnonzero(allowed & (self._tiers != NOBODY)).tolist()
        names = yield from sort_in_steps(
            (self._simulation.node_at(row).name for row in rows),
            key=lambda name: self._costs.order(self._by_node[name][0]),
        )
        return {name: self._by_node[name] for name in names}

    def _place_among(
        self, pod_sets: Sequence[PodSet], by_node: Mapping[str, Sequence[Victim]]
    ) -> Steps[bool]:
        checker = self._placer.checker
        for pod_set in in_order(self._placer, pod_sets):
            nodes = yield from order_nodes(self._placer, pod_set, by_node, self._costs)
            offers = Offers(self._simulation, pod_set, by_node, nodes, self._costs, self._evictions)
            placement: Placement | None = None
            for position in range(pod_set.pods):
                beside = placement if position >= SCORED_PODS else None
                placement = yield from Places(self._placer, pod_set, self._namespace, beside).next()
                if placement is None:
                    if checker.applies_to(pod_set.request):
                        offers.limit_to((yield from checker.open_rows(pod_set.request, pod_set.rules)))
                    for victim in (yield from offers.cheapest()):
                        yield from self._evictions.evict(victim)
                        offers.outdate(victim.nodes)
                    placement = yield from Places(self._placer, pod_set, self._namespace).next()
                if placement is None:
                    return False
                self._plan[self._simulation.plan(placement.booking)] = PlannedPod(pod_set, placement)
                offers.outdate([placement.booking.node])
        return True

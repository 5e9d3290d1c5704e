"""Sparing the victims that a preemptor can do without, one at a time."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from extender.placement.constraints.unmet import Constraint
from extender.placement.ledger.bookings import could_be_given
from extender.placement.ledger.entries import PlannedOwner
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search import constrained
from extender.placement.search.gangs import SCORED_PODS, book_gang, count_gang
from extender.placement.search.pod_sets import BookedPlan, Plan, PodSet, Shortfall
from extender.placement.search.topology.groups import needs_domain
from extender.placement.search.victims.evictions import Evictions, Victim
from extender.values.steps import Steps


class Preemption(NamedTuple):
    victims: list[Victim]
    plan: Plan  # where the preemptor goes once they are gone


class Sparing:
    """Puts each victim back, and keeps it there if the preemptor's pods and quota still fit.

    Only the pods on the victim's own nodes, and those whose constraints it breaks, are placed again. So the
    cost of one victim does not grow with the gang. A gang of a few pods is placed again as a whole, which
    also finds swaps between its nodes.
    """

    def __init__(
        self, placer: Placer[Simulation], pod_sets: Sequence[PodSet], namespace: str, evictions: Evictions
    ) -> None:
        self.plan: BookedPlan = {}
        self._placer = placer
        self._simulation = placer.ledger
        self._pod_sets = pod_sets
        self._namespace = namespace
        self._evictions = evictions
        self._has_replicas = any(pod_set.request.pod_rules.replica_claims for pod_set in pod_sets)

    def run(self, plan: BookedPlan, victims: list[Victim]) -> Steps[Preemption]:
        """Keep only the victims that are needed. They come in the order in which they should go."""
        self.plan = plan
        while True:
            needed = []
            for victim in reversed(victims):
                if not (yield from self._try_to_spare(victim)):
                    needed.append(victim)  # noqa: PERF401 (a comprehension cannot yield)
            needed.reverse()
            # Sparing one victim can lift a rule for the sake of which another was kept.
            if len(needed) == len(victims):
                return Preemption(needed, list(self.plan.values()))
            victims = needed

    def _try_to_spare(self, victim: Victim) -> Steps[bool]:
        quota, checkpoint = self._evictions.quota, self._simulation.checkpoint()
        quota.spare(victim)
        yield 1
        if quota.fits() and (not victim.entries or (yield from self._make_way_for(victim))):
            return True
        quota.evict(victim)
        yield from self._simulation.rollback(checkpoint)
        return False

    def _make_way_for(self, victim: Victim) -> Steps[bool]:
        """Put the victim's bookings back, and find places for the pods that it is in the way of."""
        for owner, entry in victim.entries.items():
            self._simulation.put_back(owner, entry)
            yield 1
        broken = yield from constrained.broken_places(self._placer, self._pod_sets)
        nodes = victim.nodes
        if broken is not None:
            if broken.shortfall.unmet and broken.shortfall.unmet.constraint is Constraint.RESOURCE_QUOTA:
                return False  # No other place would help.
            nodes += [self._simulation.node_at(row).name for row in np.flatnonzero(broken.rows).tolist()]
        displaced = yield from self._take_out_pods_on(nodes)
        gangs = self._to_place_again(displaced)
        for pod_sets in gangs:
            if (yield from count_gang(self._placer, pod_sets)):
                return False
        placed = None if broken else (yield from self._book_same_places(displaced))
        if placed is None:
            placed = yield from self._book_elsewhere(gangs)
        if placed is None:
            return False
        for owner in displaced:
            del self.plan[owner]
        self.plan.update(placed)
        return True

    def _to_place_again(self, displaced: BookedPlan) -> list[list[PodSet]]:
        """List the displaced pods as gangs. While some pods stay, the others keep to their own domains."""
        if len(displaced) == len(self.plan) or not any(map(needs_domain, self._pod_sets)):
            counts = Counter(planned.pod_set.name for planned in displaced.values())
            return [[pod_set._replace(pods=counts[pod_set.name]) for pod_set in self._pod_sets]]
        by_domain: dict[tuple[str, int], list[PodSet]] = {}  # The pods of one domain share their mask.
        for pod_set, _ in displaced.values():
            by_domain.setdefault((pod_set.name, id(pod_set.allowed)), []).append(pod_set)
        return [[pods[0]._replace(pods=len(pods))] for pods in by_domain.values()]

    def _book_elsewhere(self, gangs: list[list[PodSet]]) -> Steps[BookedPlan | None]:
        placed: BookedPlan = {}
        for pod_sets in gangs:
            found = yield from book_gang(self._placer, pod_sets, self._namespace)
            if isinstance(found, Shortfall):
                return None
            placed |= found
        if len(gangs) > 1 and (yield from constrained.broken_places(self._placer, self._pod_sets)):
            return None
        return None if self._exceeds_resource_quota() else placed

    def _take_out_pods_on(self, nodes: list[str]) -> Steps[BookedPlan]:
        # Which replicas of a StatefulSet a few places were for is not known, so they too all go.
        if len(self.plan) <= SCORED_PODS or self._has_replicas:
            nodes = list(dict.fromkeys(planned.placement.booking.node for planned in self.plan.values()))
        displaced: BookedPlan = {}
        for node in nodes:
            for owner in self._simulation.entries_on(node):
                if isinstance(owner, PlannedOwner) and owner in self.plan:
                    displaced[owner] = self.plan[owner]
                    self._simulation.release(owner, node)
            yield 1
        return displaced

    def _book_same_places(self, displaced: BookedPlan) -> Steps[BookedPlan | None]:
        """Book the pods where they were, if all of those places are still free."""
        simulation = self._simulation
        checkpoint = simulation.checkpoint()
        placed: BookedPlan = {}
        for planned in displaced.values():
            request, booking = planned.pod_set.request, planned.placement.booking
            row = simulation.rows[booking.node]
            has_cards = could_be_given(simulation.node_at(row), simulation.rooms_at(row), request, booking)
            if not has_cards or not simulation.host_has_room(row, booking.host):
                break
            placed[simulation.plan(booking)] = planned
            yield 1
        if len(placed) == len(displaced) and not self._exceeds_resource_quota():
            return placed
        yield from simulation.rollback(checkpoint)
        return None

    def _exceeds_resource_quota(self) -> bool:
        return any(
            self._placer.quotas.is_exceeded(self._namespace, pod_set.request, self._simulation.namespace_use)
            for pod_set in self._pod_sets
            if pod_set.pods
        )

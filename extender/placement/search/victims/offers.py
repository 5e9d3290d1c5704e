"""Finding the cheapest victims that make room for one more pod on some node."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice

import numpy as np

from extender.placement.ledger.bookings import host_fits, rooms_left
from extender.placement.ledger.columns import Mask
from extender.placement.ledger.simulation import Simulation
from extender.placement.search.containers import StepCounter, fits
from extender.placement.search.pod_sets import PodSet
from extender.placement.search.victims.costs import Cost, Costs
from extender.placement.search.victims.evictions import Evictions, Victim
from extender.values.steps import Steps

MAX_NODES = 16  # compared for each pod, of those where evicting would help
MAX_SUBSETS = 64  # tried on one card or node, to beat the greedy set
_MAX_REOPENED = 1000  # nodes for one pod


class Offers:
    """For one pod set: what each of a few nodes would cost in victims.

    The `nodes` are visited in their order. A node's offer is kept from pod to pod until something on the
    node changes, so a gang costs about one visit for each of its pods.
    """

    def __init__(
        self,
        simulation: Simulation,
        pod_set: PodSet,
        by_node: Mapping[str, Sequence[Victim]],
        nodes: Sequence[str],
        costs: Costs,
        evictions: Evictions,
    ) -> None:
        self._simulation = simulation
        self._pod_set = pod_set
        self._by_node = by_node
        self._costs = costs
        self._evictions = evictions
        self._unvisited = dict.fromkeys(reversed(nodes))  # The last is visited next.
        self._offers: dict[str, list[Victim]] = {}
        self._allowed = pod_set.allowed
        self._passed_over = np.zeros_like(pod_set.allowed)  # They were not allowed at their last visit.
        self._least = next(((victims[0].tier, victims[0].worth) for victims in by_node.values()), None)

    def cheapest(self) -> Steps[list[Victim]]:
        """Return the cheapest set of victims on one node, or an empty one if no node has any."""
        for name, victims in list(self._offers.items()):
            if not self._evictions.quota.allows(victims):
                self.outdate([name])
            yield 1
        while self._unvisited and len(self._offers) < MAX_NODES and not self._has_unbeatable_offer():
            name, _ = self._unvisited.popitem()
            if victims := (yield from self._offer_of(name)):
                self._offers[name] = victims
        return min(self._offers.values(), key=self._costs.of, default=[])

    def limit_to(self, open_rows: Mask) -> None:
        """Consider only the nodes that hard constraints allow for the next pod."""
        allowed, rows = self._pod_set.allowed & open_rows, self._simulation.rows
        self.outdate([name for name in self._offers if not allowed[rows[name]]])
        opened = np.flatnonzero(allowed & self._passed_over)
        self.outdate(self._simulation.node_at(row).name for row in opened[:_MAX_REOPENED].tolist())
        self._passed_over[opened[:_MAX_REOPENED]] = False
        self._allowed = allowed

    def outdate(self, nodes: Iterable[str]) -> None:
        """Have nodes visited again, because their bookings have changed."""
        for name in nodes:
            if name in self._by_node:
                self._offers.pop(name, None)
                self._unvisited[name] = None

    def _has_unbeatable_offer(self) -> bool:
        alone = (each[0] for each in self._offers.values() if len(each) == 1)
        return any((victim.tier, victim.worth) == self._least for victim in alone)

    def _offer_of(self, name: str) -> Steps[list[Victim]]:
        """Find the cheapest set of the lowest tier that makes room for one pod on this node."""
        yield 1
        row = self._simulation.rows.get(name)
        if row is None:
            return []
        if not self._allowed[row]:
            self._passed_over[row] = True
            return []
        pool = [victim for victim in self._by_node[name] if victim not in self._evictions.victims]
        node = _NodeWithout(self._simulation, row, self._pod_set, pool)
        if not (yield from node.has_room_without(pool)):
            return []
        groups = node.groups(self._costs)
        for tier in sorted({victim.tier for victim in pool}):
            found = []
            for everyone in groups:
                group = [victim for victim in everyone if victim.tier <= tier]
                if victims := (yield from self._cheapest_set(node, group)):
                    found.append(victims)
            if found:
                return min(found, key=self._costs.of)
        return []

    def _cheapest_set(self, node: "_NodeWithout", group: list[Victim]) -> Steps[list[Victim]]:
        """Find cheap victims of the group that make room and may be evicted, or none."""
        if not (yield from node.has_room_without(group)):
            return []
        greedy = group
        for victim in reversed(group):
            rest = [other for other in greedy if other is not victim]
            if (yield from node.has_room_without(rest)):
                greedy = rest
        best = greedy if self._evictions.quota.allows(greedy) else []
        limit = self._costs.of(greedy)
        for victims in islice(self._subsets(group, limit), MAX_SUBSETS):
            if (cost := self._costs.of(victims)) >= limit:
                continue
            if (yield from node.has_room_without(victims)) and self._evictions.quota.allows(victims):
                best, limit = list(victims), cost
        yield 1
        return best

    def _subsets(self, group: list[Victim], limit: Cost) -> Iterator[Sequence[Victim]]:
        """List subsets, the smallest first, up to the size at which all cost as much as the limit."""
        cheapest_first = sorted(group, key=self._costs.order)
        for size in range(1, len(group)):
            if self._costs.of(cheapest_first[:size]) >= limit:
                return
            yield from combinations(cheapest_first, size)


class _NodeWithout:
    """Answers whether one pod would fit a node if some of its victims were gone."""

    def __init__(self, simulation: Simulation, row: int, pod_set: PodSet, pool: list[Victim]) -> None:
        self._node = simulation.node_at(row)
        self._request = pod_set.request
        self._pool = pool
        entries = simulation.entries_on(self._node.name)
        victims = {owner: victim for victim in pool for owner in entries.keys() & victim.entries.keys()}
        self._bookings = [(entry.booking, victims.get(owner)) for owner, entry in entries.items()]

    def has_room_without(self, victims: Iterable[Victim]) -> Steps[bool]:
        gone, counter = set(victims), StepCounter()
        staying = [booking for booking, victim in self._bookings if victim not in gone]
        has_room = host_fits(self._node, staying, self._request.host) and fits(
            self._node, rooms_left(self._node, staying), self._request, counter=counter
        )
        yield 1 + (len(staying) + counter.steps) // 40
        return has_room

    def groups(self, costs: Costs) -> list[list[Victim]]:
        """List the victims of each card, and last all of them, those on the cheapest cards first.

        Sparing goes from the back, so that order keeps a pod of many cards to the cheapest ones.
        """
        uuids: dict[Victim, list[str]] = {victim: [] for victim in self._pool}
        for booking, victim in self._bookings:
            if victim is not None:
                uuids[victim] += [use.uuid for use in booking.usage]
        on_card: dict[str, list[Victim]] = {}
        for victim, own in uuids.items():
            for uuid in dict.fromkeys(own):
                on_card.setdefault(uuid, []).append(victim)
        by_card = dict.fromkeys(chain(*sorted(on_card.values(), key=costs.of), self._pool))
        return [*on_card.values(), list(by_card)]

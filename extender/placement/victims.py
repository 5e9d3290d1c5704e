"""Choosing whom to evict so that a pod or a Workload gets a real place. Both kinds of preemption use it.

Each pod that has no place takes the cheapest set of victims on one node. More are added until the quota fits,
and then every victim that can be spared is. Sets are compared by their worst tier, then by size.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import NamedTuple, Protocol

from extender.placement.bookings import host_fits, rooms_left
from extender.placement.gangs import Plan, PodSet, Shortfall, largest_first, place_gang, rows_for
from extender.placement.placer import Placer
from extender.placement.search import fits

MAX_NODES = 16  # compared for each pod, of those where evicting would help
MAX_SUBSETS = 64  # tried on one card or node, to beat the greedy set
MAX_IN_ORDER = 64  # candidates that the fallback takes, when choosing pod by pod fails


@dataclass(frozen=True, eq=False)
class Victim:
    name: str
    owners: Sequence[str]  # its bookings in the ledger
    tier: tuple[int, ...] = ()  # a lower one goes first, however many that takes
    leaving: bool = False  # on its way out already, and so free of cost
    frees_quota: bool = True  # of a kind that the preemptor lacks


class Quota(Protocol):
    def allows(self, victims: Sequence[Victim]) -> bool:
        """Whether these may all be evicted."""

    def fits(self, victims: Sequence[Victim]) -> bool:
        """Whether the preemptor has its quota once they are gone."""


class NoQuota:
    def allows(self, victims: Sequence[Victim]) -> bool:
        return True

    def fits(self, victims: Sequence[Victim]) -> bool:
        return True


class Preemption(NamedTuple):
    victims: list[Victim]
    plan: Plan  # where the preemptor goes once they are gone


def choose_victims(
    placer: Placer, pod_sets: Sequence[PodSet], namespace: str, candidates: Sequence[Victim], quota: Quota
) -> Preemption | None:
    """`candidates` come in the order in which they should go. The ledger is left as it was."""
    return _Search(placer, pod_sets, namespace, candidates, quota).run()


def _spare(victims: Sequence[Victim], enough: Callable[[Sequence[Victim]], bool]) -> list[Victim]:
    kept = list(victims)
    for victim in reversed(victims):
        if enough(rest := [other for other in kept if other is not victim]):
            kept = rest
    return kept


class _Search:
    def __init__(
        self,
        placer: Placer,
        pod_sets: Sequence[PodSet],
        namespace: str,
        candidates: Sequence[Victim],
        quota: Quota,
    ) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._pod_sets = pod_sets
        self._namespace = namespace
        self._quota = quota
        self._leaving = [victim for victim in candidates if victim.leaving]
        self._staying = [victim for victim in candidates if not victim.leaving]
        self._rank = {victim: rank for rank, victim in enumerate([*self._leaving, *self._staying])}

    def run(self) -> Preemption | None:
        if not self._quota.fits(list(self._rank)):
            return None
        for victims in map(self._with_quota, self._proposals()):
            if self._plan(victims) is not None:
                needed = self._needed(self._ordered(victims))
                if (plan := self._plan(needed)) is not None:
                    return Preemption(needed, plan)
        return None

    def _needed(self, victims: list[Victim]) -> list[Victim]:
        """Sparing one victim can lift a rule for the sake of which another was kept."""
        kept = _spare(victims, lambda rest: self._plan(rest) is not None)
        return self._needed(kept) if 0 < len(kept) < len(victims) else kept

    def _proposals(self) -> Iterator[list[Victim]]:
        if self._leaving and self._quota.fits(self._leaving):
            yield self._leaving
        if (victims := self._pod_by_pod()) is not None:
            yield victims
        yield self._adding(self._leaving, self._staying[:MAX_IN_ORDER], lambda _: False)

    def _with_quota(self, victims: list[Victim]) -> list[Victim]:
        return self._adding(victims, [each for each in self._staying if each.frees_quota], self._quota.fits)

    def _adding(
        self, victims: list[Victim], more: list[Victim], done: Callable[[list[Victim]], bool]
    ) -> list[Victim]:
        victims = list(victims)
        for victim in more:
            if done(victims):
                break
            if victim not in victims and self._quota.allows([*victims, victim]):
                victims.append(victim)
        return victims

    def _ordered(self, victims: Sequence[Victim]) -> list[Victim]:
        return sorted(victims, key=self._rank.__getitem__)

    def _plan(self, victims: Sequence[Victim]) -> Plan | None:
        if not self._quota.fits(victims):
            return None
        with self._ledger.trial():
            self._evict(victims)
            plan = place_gang(self._placer, self._pod_sets, self._namespace)
        return None if isinstance(plan, Shortfall) else plan

    def _evict(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            for owner in victim.owners:
                self._ledger.release(owner)

    def _pod_by_pod(self) -> list[Victim] | None:
        by_node: dict[str, dict[Victim, None]] = {}
        for victim in self._staying:
            for owner in victim.owners:
                by_node.setdefault(self._ledger.bookings[owner].node, {})[victim] = None
        chosen = list(self._leaving)
        with self._ledger.trial():
            self._evict(chosen)
            for pod_set in largest_first(self._pod_sets):
                for number in range(pod_set.pods):
                    if not len(rows := rows_for(self._placer, pod_set, self._namespace)):
                        chosen += (more := self._cheapest(pod_set, by_node, chosen))
                        self._evict(more)
                        rows = rows_for(self._placer, pod_set, self._namespace)
                    row = self._placer.best(pod_set.request, rows) if len(rows) else None
                    found = (
                        None if row is None else self._placer.place_on(row, pod_set.request, self._namespace)
                    )
                    if found is None:
                        return None
                    self._ledger.book(f"preemptor/{pod_set.name}/{number}", found.booking)
        return chosen

    def _cheapest(
        self, pod_set: PodSet, by_node: dict[str, dict[Victim, None]], chosen: list[Victim]
    ) -> list[Victim]:
        def on_each_node() -> Iterator[list[Victim]]:
            for name, victims in by_node.items():
                row = self._ledger.rows.get(name)
                if row is not None and pod_set.allowed[row]:
                    pool = [victim for victim in victims if victim not in chosen]
                    if best := min(self._sets_on(row, pod_set, pool, chosen), key=self._cost, default=None):
                        yield best
                        if len(best) == 1 and best[0].tier == self._staying[0].tier:
                            return  # Nothing is cheaper.

        return min(islice(on_each_node(), MAX_NODES), key=self._cost, default=[])

    def _cost(self, victims: list[Victim]) -> tuple[tuple[int, ...], int, int]:
        return max((v.tier for v in victims), default=()), len(victims), sum(self._rank[v] for v in victims)

    def _sets_on(
        self, row: int, pod_set: PodSet, pool: list[Victim], chosen: list[Victim]
    ) -> Iterator[list[Victim]]:
        """Sets of the lowest tier that make room for one pod on one node."""
        node = self._ledger.node_at(row)
        bookings = self._ledger.bookings_on(node.name)

        def frees(victims: Sequence[Victim]) -> bool:
            gone = {owner for victim in victims for owner in victim.owners}
            staying = [booking for owner, booking in bookings.items() if owner not in gone]
            request = pod_set.request
            return host_fits(node, staying, request.host) and fits(node, rooms_left(node, staying), request)

        if not frees(pool):
            return
        on_card: dict[str, dict[Victim, None]] = {}
        for victim in pool:
            for use in (use for owner in victim.owners if owner in bookings for use in bookings[owner].usage):
                on_card.setdefault(use.uuid, {})[victim] = None
        # Sparing goes from the back, so this order keeps a many-card pod to the least crowded cards.
        by_crowding = list(dict.fromkeys([*chain(*sorted(on_card.values(), key=len)), *pool]))
        found = False
        for tier in sorted({victim.tier for victim in pool}):
            for everyone in (*on_card.values(), by_crowding):
                if frees(group := [victim for victim in everyone if victim.tier <= tier]):
                    greedy = _spare(group, frees)
                    smaller = chain.from_iterable(combinations(group, size) for size in range(1, len(greedy)))
                    for victims in chain(filter(frees, islice(smaller, MAX_SUBSETS)), [greedy]):
                        if self._quota.allows([*chosen, *victims]):
                            found = True
                            yield list(victims)
                            break
            if found:
                return

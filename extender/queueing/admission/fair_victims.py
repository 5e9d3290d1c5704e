"""The order in which fair sharing offers its candidates to a search for victims."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from extender.placement.search.victims.evictions import Victim
from extender.queueing.admission.fair_rules import FairShares
from extender.queueing.model.queues import Usage
from extender.queueing.quota.reservations import Reservation
from extender.queueing.quota.shares import share_of
from extender.queueing.quota.tournament import Tournament
from extender.queueing.quota.tree import QuotaNode, QuotaTree
from extender.queueing.settings import PreemptionStrategy
from extender.values.steps import Steps, in_batches, sort_in_steps

_ROUNDING = 1e-6  # of a card


class FairVictims:
    """Goes through the candidates as Kueue would evict them, if no number of them were enough.

    Each running Workload gets a *turn*, which lasts for as long as one strategy takes equals from one queue.
    Among equals Kueue goes by age alone.
    """

    def __init__(
        self,
        shares: FairShares,
        quota: QuotaTree,
        reservations: Mapping[Victim, Reservation],
        *,
        cheapest_first: bool,
    ) -> None:
        """Without `cheapest_first`, the order is exactly Kueue's, and each victim has a turn of its own."""
        self._cheapest_first = cheapest_first
        self._shares = shares.copy()
        self._quota = quota.copy()  # without those that have been taken
        self._reservations = reservations
        self._front: list[Victim] = []  # They are leaving or only nominated, so no work stops with them.
        self._taken: list[tuple[int, Victim]] = []  # with their turns
        self._left: list[Victim] = []
        self._turn = 0
        self._worth = 0.0  # of all but those that are left, or more

    def enter(self, candidates: Sequence[Victim]) -> Steps[None]:
        """Give it the candidates, in the order in which each queue gives them up."""
        running = []
        for batch in in_batches(candidates, 16):
            for victim in batch:
                reservation = self._reservations.get(victim)
                if reservation is not None and not (reservation.evicted or reservation.nominated):
                    running.append(victim)
                    continue
                self._front.append(victim)
                self._worth += victim.cards
                if reservation is not None:
                    self._remove(reservation)
            yield 1
        if self._cheapest_first:
            running = yield from sort_in_steps(running, key=lambda each: (each.tier, each.worth))
        self._left = running

    def take(self, strategy: PreemptionStrategy) -> Steps[None]:
        """Take all that a strategy allows of those that are left, always from the highest share."""
        lines: dict[QuotaNode, list[Victim]] = {}
        for batch in in_batches(self._left):
            for victim in batch:
                lines.setdefault(self._queue_of(victim), []).append(victim)
            yield 1
        tournament = Tournament(self._rank)
        yield from tournament.enter(lines)
        self._left, last = [], None
        for victim in tournament.winners():
            if self._shares.allows(self._reservations[victim], strategy):
                self._remove(self._reservations[victim])
                self._worth += victim.worth
                self._turn += self._equals(victim) != last
                self._taken.append((self._turn, victim))
                last = self._equals(victim)
            else:
                self._left.append(victim)
            yield 1

    def could_free(self, usage: Usage, worth: float) -> Steps[bool]:
        """Whether the strategies allow victims enough for this quota, and of this many cards' worth.

        This saves a long search for places in vain. Another choice of victims may end on a larger one, so
        where there is a choice, the largest that is left in each queue counts too.
        """
        usages: dict[str, Usage] = {}
        worths: dict[str, float] = {}
        for batch in in_batches(self._left if self._cheapest_first else (), 32):
            for victim in batch:
                queue = self._reservations[victim].cluster_queue
                worths[queue] = max(worths.get(queue, 0), victim.worth)
                largest = usages.setdefault(queue, {})
                for pair, amount in self._reservations[victim].usage.items():
                    largest[pair] = max(largest.get(pair, 0), amount)
            yield 1
        quota = self._quota.copy()
        for queue, largest in usages.items():
            quota.add(queue, largest, -1)
            yield 1
        has_worth = self._worth + sum(worths.values()) + _ROUNDING >= worth
        return has_worth and quota.fits(self._shares.queue, usage)

    def in_order(self) -> Steps[tuple[list[Victim], dict[Victim, Reservation]]]:
        """Return all candidates with their turns as their tiers, and the reservation of each.

        A search for cards passes over victims that do not help, and so may yet be allowed one that is left.
        That has the last turn of its equals, if they had any.
        """
        turns, last_turns = list(self._taken), {}
        for taken in in_batches(self._taken):
            last_turns.update({self._equals(victim): turn for turn, victim in taken})
            yield 1
        for left in in_batches(self._left):
            for victim in left:
                later = self._turn + 1 + len(last_turns)
                turns.append((last_turns.setdefault(self._equals(victim), later), victim))
            yield 1
        ordered, reservations = list(self._front), dict(self._reservations)
        for batch in in_batches((yield from sort_in_steps(turns, key=lambda each: each[0])), 32):
            for turn, victim in batch:
                ordered.append(replace(victim, tier=(True, turn)))  # as in `PreemptionSearch._tier`
                reservations[ordered[-1]] = reservations[victim]
            yield 1
        return ordered, reservations

    def _remove(self, reservation: Reservation) -> None:
        self._quota.add(reservation.cluster_queue, reservation.usage, -1)
        if not reservation.evicted:
            self._shares.count(reservation, -1)

    def _rank(self, node: QuotaNode, first: Victim) -> tuple[object, ...]:
        """Put the highest share first, and among equals a cohort before a ClusterQueue."""
        is_infinite, thousandths = share_of(self._shares.promised, node)
        is_queue = node is self._queue_of(first)
        return not is_infinite, -thousandths, is_queue, first.tier, -self._reservations[first].since

    def _queue_of(self, victim: Victim) -> QuotaNode:
        return self._shares.promised.queues[self._reservations[victim].cluster_queue]

    def _equals(self, victim: Victim) -> Hashable:
        """Return what a victim has in common with those among which the search may choose."""
        return (self._reservations[victim].cluster_queue, victim.tier) if self._cheapest_first else victim

"""The order in which fair sharing offers its candidates to a search for victims."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from extender.placement.search.victims.evictions import Victim
from extender.queueing.admission.fair_rules import FairShares
from extender.queueing.quota.reservations import Reservation
from extender.queueing.quota.shares import share_of
from extender.queueing.quota.tournament import Tournament
from extender.queueing.quota.tree import QuotaNode
from extender.queueing.settings import PreemptionStrategy
from extender.values.steps import Steps, in_batches, sort_in_steps


class Candidate(NamedTuple):
    victim: Victim
    reservation: Reservation

    @property
    def equals(self) -> tuple[str, tuple[int, ...]]:
        """What it shares with the candidates between which Kueue's rules decide by age alone."""
        return self.reservation.cluster_queue, self.victim.tier


def in_turns(
    candidates: Sequence[Candidate], shares: FairShares, strategies: Sequence[PreemptionStrategy]
) -> Steps[list[tuple[int, Candidate]]]:
    """List running Workloads as Kueue would evict them if no number were enough, each with its turn.

    `candidates` come in the order in which each queue gives them up. A turn lasts for as long as one
    strategy takes equals from one queue.
    """
    shares, ordered = shares.copy(), []
    last_turns: dict[tuple[str, tuple[int, ...]], int] = {}
    turn = 0

    def rank(node: QuotaNode, first: Candidate) -> tuple[object, ...]:
        """Put the highest share first, and among equals a cohort before a ClusterQueue."""
        is_infinite, thousandths = share_of(shares.promised, node)
        is_queue = node is shares.promised.queues[first.reservation.cluster_queue]
        return not is_infinite, -thousandths, is_queue, first.victim.tier, -first.reservation.since

    for strategy in strategies:
        tournament = Tournament(rank)
        yield from tournament.enter((yield from _by_queue(candidates, shares.promised.queues)))
        candidates, last = [], None
        for candidate in tournament.winners():
            if shares.allows(candidate.reservation, strategy):
                shares.count(candidate.reservation, -1)
                turn += candidate.equals != last
                last = candidate.equals
                last_turns[last] = turn
                ordered.append((turn, candidate))
            else:
                candidates.append(candidate)
            yield 1
    # A search for cards passes over those that do not help, and so may yet be allowed one that is left.
    for candidate in candidates:
        if candidate.equals not in last_turns:
            turn = last_turns[candidate.equals] = turn + 1
        ordered.append((last_turns[candidate.equals], candidate))
        yield 0
    return (yield from sort_in_steps(ordered, key=lambda each: each[0]))


def _by_queue(
    candidates: Sequence[Candidate], nodes: Mapping[str, QuotaNode]
) -> Steps[dict[QuotaNode, list[Candidate]]]:
    lines: dict[QuotaNode, list[Candidate]] = {}
    for batch in in_batches(candidates):
        for each in batch:
            lines.setdefault(nodes[each.reservation.cluster_queue], []).append(each)
        yield 1
    return lines

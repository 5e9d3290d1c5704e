"""The order in which the heads of the queues get their turn in one round."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from extender.queueing.admission.outcomes import NoFit, Outcome
from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.reservations import Reservations
from extender.queueing.quota.shares import share_of
from extender.queueing.quota.tournament import Tournament
from extender.queueing.quota.tree import QuotaNode
from extender.values.objects import Key
from extender.values.steps import Steps

MAX_FURTHER_HEADS = 64  # in one round, so that no queue waits long for its turn


@dataclass(frozen=True)
class Attempt:
    """One head of a queue, and what judging it came to."""

    workload: Workload
    queue: ClusterQueue
    peers: EquivalenceClass
    outcome: Outcome
    # What it was judged on.
    flavors: Mapping[str, Flavor]
    left_out: frozenset[Key]  # as in `Snapshot`
    wakes: int  # as in `Pending`
    ledger_revision: int
    decisions: int  # how many the cycle had made. A later one makes the outcome stale.
    began_at: float

    @property
    def borrowing(self) -> int:
        return 0 if isinstance(self.outcome, NoFit) else self.outcome.assignment.borrowing


def classical_order(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Sort as Kueue does without fair sharing: those that borrow go last, then by priority and age."""
    return sorted(attempts, key=lambda attempt: (attempt.borrowing, attempt.workload.order))


class FairOrder:
    """Orders one round's attempts as Kueue does with fair sharing, on the live quota.

    Unlike in Kueue, a queue that has been served may enter its next head. Otherwise much room that frees at
    once would be split evenly, whatever the shares, and some of it be taken back by evictions.
    """

    def __init__(self, reservations: Reservations) -> None:
        self._reservations = reservations
        self._quota = reservations.tree
        self._tournament = Tournament(self._rank)
        self._unserved: dict[QuotaNode, set[str]] = {}  # by root, the queues that have not had a turn
        self._further_heads = 0

    def of(self, attempts: Sequence[Attempt]) -> Steps[Iterator[Attempt]]:
        """Return the attempts one by one. Each is chosen by the shares that those before it have left.

        Those that do not fit come first. They take nothing, but may keep quota from borrowers.
        """
        first, lines = [], {}
        for attempt in attempts:
            if isinstance(attempt.outcome, NoFit) or attempt.queue.name not in self._quota.queues:
                first.append(attempt)
            else:
                queue = self._quota.queues[attempt.queue.name]
                lines[queue] = [attempt]
                self._unserved.setdefault(queue.path[-1], set()).add(queue.name)
        yield from self._tournament.enter(lines)
        return chain(classical_order(first), self._tournament.winners())

    def note_turn(self, attempt: Attempt) -> bool:
        """Note that a queue has had its turn, and say whether its next head could go before another's."""
        queue = self._quota.queues.get(attempt.queue.name)
        if queue is None or isinstance(attempt.outcome, NoFit):
            return False
        unserved = self._unserved[queue.path[-1]]
        unserved.discard(queue.name)
        return bool(unserved) and self._further_heads < MAX_FURTHER_HEADS

    def add(self, attempt: Attempt) -> None:
        """Enter the next head of the queue that has just had its turn."""
        self._further_heads += 1
        if not isinstance(attempt.outcome, NoFit):
            self._tournament.append(self._quota.queues[attempt.queue.name], attempt)

    def _rank(self, node: QuotaNode, attempt: Attempt) -> tuple[object, ...]:
        """Judge a node with the Workload added: whether it borrows for that, and then by its share."""
        usage = {} if isinstance(attempt.outcome, NoFit) else attempt.outcome.assignment.admission.usage()
        quota = self._quota.copy_of_path(attempt.queue.name)
        if nomination := self._reservations.get(attempt.workload.key):
            quota.add(nomination.cluster_queue, nomination.usage, -1)
        quota.add(attempt.queue.name, usage)
        borrows = any(amount and quota.is_borrowing(node, pair) for pair, amount in usage.items())
        return borrows, share_of(quota, node), attempt.workload.order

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
    """Orders one round's attempts as Kueue does with fair sharing, on the live quota."""

    def __init__(self, reservations: Reservations) -> None:
        self._reservations = reservations
        self._quota = reservations.tree

    def of(self, attempts: Sequence[Attempt]) -> Steps[Iterator[Attempt]]:
        """Return the attempts one by one. Each is chosen by the shares that those before it have left.

        Those that do not fit come first. They take nothing, but may keep quota from borrowers.
        """
        first, lines = [], {}
        for attempt in attempts:
            if isinstance(attempt.outcome, NoFit) or attempt.queue.name not in self._quota.queues:
                first.append(attempt)
            else:
                lines[self._quota.queues[attempt.queue.name]] = [attempt]
        tournament = Tournament(self._rank)
        yield from tournament.enter(lines)
        return chain(classical_order(first), tournament.winners())

    def _rank(self, node: QuotaNode, attempt: Attempt) -> tuple[object, ...]:
        """Judge a node with the Workload added: whether it borrows for that, and then by its share."""
        usage = {} if isinstance(attempt.outcome, NoFit) else attempt.outcome.assignment.admission.usage()
        quota = self._quota.copy_of_path(attempt.queue.name)
        if nomination := self._reservations.get(attempt.workload.key):
            quota.add(nomination.cluster_queue, nomination.usage, -1)
        quota.add(attempt.queue.name, usage)
        borrows = any(amount and quota.is_borrowing(node, pair) for pair, amount in usage.items())
        return borrows, share_of(quota, node), attempt.workload.order

"""The order in which the heads of the queues get their turn in one round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extender.queueing.admission.outcomes import NoFit, Outcome
from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.queueing.model.workloads import Workload
from extender.values.objects import Key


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

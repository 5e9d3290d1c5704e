"""Keeping a borrower from the quota that its owners are about to use.

A round admits one Workload of each ClusterQueue. So when a queue has several to start within its own quota,
others could borrow the rest of it in the same round, only to be evicted in the next.
"""

import math
from dataclasses import dataclass

from extender.queueing.admission.ordering import Attempt
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.model.queues import FlavorResource, Usage
from extender.queueing.quota.reservations import Reservations
from extender.queueing.quota.tree import QuotaNode


@dataclass
class _Demand:
    amount: int = 0
    reclaims_below: float = math.inf  # All who are counted could evict a borrower of a lower priority.


class NextInLine:
    """Counts, for one round, the Workloads that are like one that has just been admitted.

    A borrower gives way only in a round that has admitted somebody, so the cycle always gets on.
    """

    def __init__(self, reservations: Reservations) -> None:
        self._reservations = reservations
        self._demands: dict[tuple[QuotaNode, FlavorResource], _Demand] = {}  # by the root of the cohort

    def begin_round(self) -> None:
        self._demands.clear()

    def admitted(self, attempt: Attempt, usage: Usage) -> None:
        """Count the rest of an admitted Workload's class, as far as its queue's own quota goes."""
        quota, policy = self._reservations.tree, attempt.queue.reclaim_within_cohort
        own = quota.queues.get(attempt.queue.name)
        if own is None or policy == "Never":
            return
        asked = {pair: amount for pair, amount in usage.items() if amount}
        fitting = [(own.total.get(pair, 0) - quota.used(own, pair)) // asked[pair] for pair in asked]
        count = min([len(attempt.peers.workloads), *fitting])
        if count <= 0:
            return
        for pair, amount in asked.items():
            demand = self._demands.setdefault((own.path[-1], pair), _Demand())
            demand.amount += count * amount
            if policy != "Any":
                demand.reclaims_below = min(demand.reclaims_below, attempt.workload.priority)

    def would_reclaim_from(self, attempt: Attempt) -> bool:
        """Whether the attempt borrows quota that those who were counted need, and may take back."""
        quota = self._reservations.tree
        own = quota.queues.get(attempt.queue.name)
        if not self._demands or own is None or isinstance(attempt.outcome, NoFit) or not attempt.borrowing:
            return False
        root = own.path[-1]
        for pair, amount in attempt.outcome.assignment.admission.usage().items():
            demand = self._demands.get((root, pair))
            if demand is None or attempt.workload.priority >= demand.reclaims_below:
                continue
            unused = root.total.get(pair, 0) - quota.used(root, pair)
            if quota.borrowing_height(own.name, pair, amount) and amount + demand.amount > unused:
                return True
        return False

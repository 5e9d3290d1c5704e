"""Keeping borrowers from the quota that the head of a StrictFIFO queue is waiting for."""

from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.admission.reasons import Wake
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import Usage
from extender.queueing.quota.tree import QuotaTree


class KeptForHeads:
    """Without it, borrowers would take the queue's own quota as it came free, and the head would starve."""

    def __init__(self, manager: QueueManager) -> None:
        self._manager = manager
        self._kept: dict[str, tuple[EquivalenceClass, Usage]] = {}  # by ClusterQueue

    def keep(self, queue: str, head: EquivalenceClass, usage: Usage | None) -> bool:
        """Keep this usage for a queue's head, or with None nothing, and say whether that is a change."""
        if self._kept.get(queue) == (None if usage is None else (head, usage)):
            return False
        self._unblock_borrowers(queue)
        if usage is not None:
            self._kept[queue] = head, usage
        return True

    def served(self, queue: str, head: EquivalenceClass) -> None:
        if queue in self._kept and self._kept[queue][0] is head:
            self._unblock_borrowers(queue)

    def drop_outdated(self) -> None:
        """Stop keeping quota for heads that are gone, or whose queues no longer wait for them."""
        catalog = self._manager.catalog
        for name, (head, _) in list(self._kept.items()):
            queue = catalog.cluster_queues.get(name)
            if not (head.workloads and queue and queue.strict_fifo) or catalog.why_inactive(queue):
                self._unblock_borrowers(name)

    def charge_to(self, quota: QuotaTree, borrower: str) -> bool:
        """Charge a snapshot with what is kept from a borrower, and say whether anything is."""
        others = [name for name in self._kept if name != borrower and name in quota.queues]
        for name in others:
            own = quota.queues[name]
            unused = {pair: max(0, total - quota.used(own, pair)) for pair, total in own.total.items()}
            needed = self._kept[name][1]
            quota.add(name, {pair: min(amount, unused.get(pair, 0)) for pair, amount in needed.items()})
        return bool(others)

    def _unblock_borrowers(self, queue: str) -> None:
        if self._kept.pop(queue, None):
            cohort = self._manager.reservations.tree.cohort_members(queue)
            self._manager.wake([name for name in cohort if name != queue], Wake.QUOTA)

"""Choosing the Workloads that have waited so long that they may collect room as it frees."""

from extender.queueing.admission.pending import EquivalenceClass, Pending
from extender.queueing.admission.reasons import Wake
from extender.queueing.manager import QueueManager
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches


class Starvation:
    """One Workload of each ClusterQueue collects at a time: the first overdue one that could ever fit."""

    def __init__(self, manager: QueueManager) -> None:
        self._manager = manager
        self._chosen: dict[str, Key] = {}  # by ClusterQueue

    def is_chosen(self, queue: str, key: Key) -> bool:
        return self._chosen.get(queue) == key

    def choose(self, waiting_since: float) -> Steps[None]:
        """Have one overdue Workload tried in each queue that has none collecting."""
        for name, pending in list(self._manager.pending.items()):
            if self._chosen.get(name) in self._manager.nominated:
                continue
            self._chosen.pop(name, None)
            best = None
            for batch in in_batches(list(pending.classes.values())):
                overdue = [peers for peers in batch if _is_overdue(pending, peers, waiting_since)]
                # They take turns, so that one that keeps failing does not hold up those behind it.
                best = min(
                    [*overdue, *filter(None, [best])], key=lambda p: (p.collections, p.order), default=None
                )
                yield 1
            if best is not None and best.workloads:
                best.collections += 1
                self._chosen[name] = best.workloads[0].key
                self._manager.activate(name, best)


def _is_overdue(pending: Pending, peers: EquivalenceClass, waiting_since: float) -> bool:
    if not peers.workloads or peers.no_fit is None or peers.workloads[0].queued_at > waiting_since:
        return False
    if peers.never_fits_at is None:
        return True
    return bool(pending.changes_since(peers.never_fits_at) & (Wake.SETUP | Wake.QUOTA))

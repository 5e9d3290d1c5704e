"""Holding cards for a prebuilt Workload that was admitted before its job existed.

Without an owner it had no pods, and so was admitted on quota alone.
"""

from extender.placement.ledger.holds import Holds
from extender.queueing.manager import QueueManager
from extender.queueing.notices import WorkloadAdopted
from extender.queueing.restoring import open_holds
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps


class Adoptions:
    """Promises places to such a Workload's pods. `HoldRepair` then finds them, as it does lost ones."""

    def __init__(self, manager: QueueManager, holds: Holds, bus: Bus, *, check_fit: bool) -> None:
        self._manager = manager
        self._holds = holds
        self._adopted: set[Key] = set()
        if check_fit:
            bus.subscribe(WorkloadAdopted, lambda notice: self._adopted.add(notice.key))

    def open_holds(self) -> Steps[None]:
        for key in list(self._adopted):
            yield 1
            entry = self._manager.entries.get(key)
            if entry is not None and entry.assumption is not None:
                continue  # Its admission has yet to be stored.
            self._adopted.discard(key)
            if entry is None or (admission := entry.workload.admission) is None or entry.workload.evicted:
                continue
            if not entry.workload.admitted:
                continue  # It gets its places through a top-up, before it is admitted.
            queue = self._manager.catalog.cluster_queues.get(admission.cluster_queue)
            has_holds = self._holds.any_open(entry.workload.pod_set_keys())
            if queue is not None and queue.check_fit and not has_holds:
                open_holds(self._holds, self._manager, entry.workload, admission)

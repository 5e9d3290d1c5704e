"""Admissions that an earlier leader sent, and that land after we took over.

Such a write names a version of a Workload that was waiting at our takeover. Fencing them all would take a
write for each, so we judge the rare one that lands instead.
"""

from extender.queueing.admission.outcomes import Eviction, PreemptionCause
from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import Phase
from extender.queueing.model.queues import Usage
from extender.queueing.model.workloads import Workload
from extender.queueing.notices import WorkloadChanged
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps


class LateAdmissions:
    """Evicts a Workload that was admitted late, if its quota has gone to others meanwhile."""

    def __init__(self, manager: QueueManager, bus: Bus) -> None:
        self._manager = manager
        self._exposed: dict[Key, Usage | None] = {}  # with the usage of our own admission, once we make one
        self._landed: dict[Key, Usage | None] = {}
        bus.subscribe(WorkloadChanged, self._on_change)

    def expect(self) -> None:
        """Begin to watch the Workloads that are waiting now, for their admission or for a larger one."""
        self._exposed = {}
        for key, entry in self._manager.entries.items():
            if _waits(entry.workload):
                self._exposed[key] = entry.workload.admission and entry.workload.admission.usage()

    def forget(self) -> None:
        self._exposed.clear()
        self._landed.clear()

    def judge(self) -> Steps[list[Key]]:
        """Judge those that have landed, and list the ones that stay and have no holds of ours."""
        reservations, without_holds = self._manager.reservations, []
        while self._landed:
            key, ours = self._landed.popitem()
            reservation, quota = reservations.get(key), reservations.tree.copy()
            if reservation and not reservation.evicted and reservation.cluster_queue in quota.queues:
                quota.add(reservation.cluster_queue, reservation.usage, -1)
                if not quota.fits(reservation.cluster_queue, reservation.usage):
                    self._manager.evict(key, Eviction(PreemptionCause.IN_CLUSTER_QUEUE))
                elif ours is None:
                    without_holds.append(key)
            yield 1
        return without_holds

    def _on_change(self, notice: WorkloadChanged) -> None:
        key = notice.key
        if key not in self._exposed:
            return
        entry, reservation = self._manager.entries.get(key), self._manager.reservations.get(key)
        if entry is not None and _waits(entry.workload):
            if (notice.after is Phase.ASSUMED or entry.growth is not None) and reservation is not None:
                self._exposed[key] = reservation.usage
            return
        ours = self._exposed.pop(key)
        if reservation is not None and _exceeds(reservation.usage, ours):
            self._landed[key] = ours


def _waits(workload: Workload) -> bool:
    return (workload.waiting and workload.top_up is None) or bool(workload.unadmitted_pods())


def _exceeds(usage: Usage, ours: Usage | None) -> bool:
    return ours is None or any(amount > ours.get(pair, 0) for pair, amount in usage.items())

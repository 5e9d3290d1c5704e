"""Telling which ClusterQueues are busy, so that fewer writes are spent on figures that do not last."""

from collections import deque
from collections.abc import Callable

from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import Phase
from extender.queueing.notices import SetupChanged, WorkloadChanged
from extender.values.bus import Bus

_ADMISSIONS = 10
_WITHIN_SECONDS = 10.0
_QUIET_SECONDS = 2.0


class BusyQueues:
    """A ClusterQueue is busy while it admits a Workload a second or more, and until it pauses."""

    def __init__(self, queues: QueueManager, bus: Bus, clock: Callable[[], float]) -> None:
        self._queues = queues
        self._clock = clock
        self._admitted_at: dict[str, deque[float]] = {}  # the times of the last few, by ClusterQueue
        bus.subscribe(WorkloadChanged, self._on_workload)
        bus.subscribe(SetupChanged, self._forget_deleted)

    def is_busy(self, cluster_queue: str) -> bool:
        times, now = self._admitted_at.get(cluster_queue), self._clock()
        if times is None or len(times) < _ADMISSIONS:
            return False
        return now - times[0] < _WITHIN_SECONDS and now - times[-1] < _QUIET_SECONDS

    def _on_workload(self, notice: WorkloadChanged) -> None:
        if notice.after is not Phase.ASSUMED or notice.before is Phase.ASSUMED:
            return
        if reservation := self._queues.reservations.get(notice.key):
            times = self._admitted_at.setdefault(reservation.cluster_queue, deque(maxlen=_ADMISSIONS))
            times.append(self._clock())

    def _forget_deleted(self, _: SetupChanged) -> None:
        for name in self._admitted_at.keys() - self._queues.catalog.cluster_queues.keys():
            del self._admitted_at[name]

"""Admissions that an earlier leader sent, and that land after we took over.

Such a write names a version of a Workload that was waiting at our takeover. Fencing them all would take a
write for each, so we judge the rare one that lands instead.
"""

import logging

from extender.queueing.model.queues import Usage
from extender.queueing.quota import supposing
from extender.queueing.state import Evicted
from extender.sync.queues import QueueSync
from extender.values.objects import Json, Key

log = logging.getLogger(__name__)

_EVICTION = Evicted(
    "InClusterQueue", "An earlier leader admitted it late, after its quota had gone to others"
)


class Latecomers:
    def __init__(self, sync: QueueSync) -> None:
        self._sync = sync
        self._queues = sync.queues
        self._exposed: dict[Key, Usage | None] = {}  # with the usage of our own admission, once we make one
        sync.workloads.subscribe(self._on_workload)

    def expect(self) -> None:
        self._exposed = {key: None for key, workload in self._queues.workloads.items() if workload.waiting}

    def forget(self) -> None:
        self._exposed.clear()

    def admitting(self, key: Key) -> None:
        if key in self._exposed and (reservation := self._queues.reservations.get(key)):
            self._exposed[key] = reservation.usage

    def _on_workload(self, key: Key, obj: Json | None) -> None:
        workload = self._queues.workloads.get(key)
        if key not in self._exposed or (workload and workload.waiting):
            return
        ours, reservation = self._exposed.pop(key), self._queues.reservations.get(key)
        if reservation is None or reservation.usage == ours or reservation.evicted:
            return
        if (node := self._queues.reservations.tree.get(reservation.cluster_queue)) is None:
            return
        with supposing([(node, reservation.usage)], -1):
            fits = node.fits(reservation.usage)
        if not fits:
            log.warning("evicting Workload %s: %s", key, _EVICTION.message)
            self._queues.evict(key, _EVICTION)
        elif ours is None:
            self._sync.restore(key, obj)

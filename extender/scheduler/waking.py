"""Waking refused pods when there is room for them.

kube-scheduler retries on what it sees. It cannot see a hold expire, and when it hears of a deletion before
we do, its one retry meets our stale ledger.
"""

import asyncio
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.kube.client import Client
from extender.kube.workqueue import WorkQueue
from extender.placement.columns import Mask, Rows
from extender.placement.decisions import PendingPod
from extender.scheduler.touching import touch
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.objects import Key

_SETTLE_SECONDS = 0.15  # Time for kube-scheduler's own retry, which costs no write.
_STEP_SECONDS = 0.002
_UNSEEN_SECONDS = 30


class _Parked(NamedTuple):
    key: Key
    pod: PendingPod
    offered: NDArray[np.uint8]  # a bit per row
    revision: int  # A node that changed after this may be offered next time.
    since: float


class Waker:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._parked: dict[str, _Parked] = {}
        self._freed: set[str] = set()
        self._due = asyncio.Event()
        self._touches: WorkQueue[tuple[Key, str]] = WorkQueue("wake", self._touch)
        cluster.ledger.on_room(self._on_room)
        cluster.pod_listeners.append(self._on_pod)
        cluster.quota_listeners.append(lambda _: self._look_everywhere())

    def park(self, key: Key, pod: PendingPod, rows: Rows) -> None:
        offered = np.zeros(len(self._ledger.nodes), np.bool_)
        offered[rows] = True
        self._parked[pod.uid] = _Parked(
            key, pod, np.packbits(offered), self._ledger.revision, time.monotonic()
        )

    def unpark(self, uid: str) -> None:
        self._parked.pop(uid, None)

    async def run(self) -> None:
        # Room may have come free while no extender was there to tell.
        for pod in self._cluster.pods.values():
            if pod.ours and pod.unschedulable and not pod.node and pod.request and pod.request.slices:
                pending = PendingPod(pod.uid, pod.key.namespace, pod.request, pod.pod_set)
                self._parked[pod.uid] = _Parked(pod.key, pending, np.zeros(1, np.uint8), -1, time.monotonic())
        self._look_everywhere()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._touches.run())
                while True:
                    await self._due.wait()
                    await asyncio.sleep(_SETTLE_SECONDS)
                    self._due.clear()
                    await self._wake_those_that_fit()
        finally:
            self._parked.clear()

    def _on_room(self, node: str) -> None:
        if self._parked:
            self._freed.add(node)
            self._due.set()

    def _look_everywhere(self) -> None:
        for node in self._ledger.rows:
            self._on_room(node)

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        if before is not None and (pod is None or pod.node or pod.finished):
            self.unpark(before.uid)

    async def _wake_those_that_fit(self) -> None:
        names, self._freed = self._freed, set()
        limited = set(self._cluster.placer.quotas.namespaces())
        hopeless: set[object] = set()
        pause_at = time.monotonic() + _STEP_SECONDS
        for parked in list(self._parked.values()):
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _STEP_SECONDS
            pod = parked.pod
            if self._parked.get(pod.uid) is not parked or self._forget_if_unseen(parked):
                continue
            holding = any(self._cluster.holds.available_to(pod.uid, pod.pod_set))
            likeness = pod.request.slices, pod.namespace, parked.offered.tobytes(), parked.revision < 0
            if likeness in hopeless and not holding:
                continue
            # Room freed on one node can be the ResourceQuota, or the cpu under a hold, that another lacked.
            if self._fits(parked, None if holding or pod.namespace in limited else names):
                self.unpark(pod.uid)
                self._touches.add((parked.key, pod.uid))
            elif not holding and parked.revision >= self._ledger.nodes_revision:
                hopeless.add(likeness)

    def _fits(self, parked: _Parked, names: set[str] | None) -> bool:
        ledger = self._ledger
        rows = np.fromiter(
            ledger.rows.values() if names is None else (ledger.rows[n] for n in names if n in ledger.rows),
            np.intp,
        )
        offered: Mask = np.unpackbits(parked.offered, count=len(ledger.nodes)).view(np.bool_)
        rows = rows[offered[rows] | (ledger.node_changed_at[rows] > parked.revision)]
        return bool(len(rows)) and self._cluster.decider.has_room(parked.pod, rows)

    def _forget_if_unseen(self, parked: _Parked) -> bool:
        """A pod that was deleted before its last filter call brings no further event."""
        record = self._cluster.pods.get(parked.key)
        unseen = record is None or record.uid != parked.pod.uid or bool(record.node)
        if unseen and time.monotonic() - parked.since > _UNSEEN_SECONDS:
            self.unpark(parked.pod.uid)
            return True
        return False

    async def _touch(self, pod: tuple[Key, str]) -> None:
        if (
            pod[1] not in self._ledger.bookings and pod[1] not in self._parked
        ):  # Else it was retried meanwhile.
            await touch(self._client, self._cluster, *pod)

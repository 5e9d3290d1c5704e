"""Waking refused pods when there is room for them.

kube-scheduler retries on what it sees. It cannot see an assumed booking expire, and when it hears of a
deletion before we do, its one retry meets our stale ledger.
"""

import asyncio
import time

from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.pacing import run_paced
from extender.kube.workqueue import WorkQueue
from extender.placement.ledger.ledger import RoomChanged
from extender.scheduler.touch import touch
from extender.sync.cluster import Cluster, PodChanged, ResourceQuotaChanged
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches

_SETTLE_SECONDS = 0.15  # Time for kube-scheduler's own retry, which costs no write.
_FOLLOW_UP_SECONDS = 2.0  # A woken pod may not take its room, which then goes to the next.
_UNSEEN_SECONDS = 30


class Waker:
    """Changes an annotation on the refused pods that would fit now, which makes kube-scheduler retry them."""

    def __init__(self, client: Client, engine: Engine, cluster: Cluster) -> None:
        self._client = client
        self._engine = engine
        self._cluster = cluster
        self._refused = engine.refused_pods
        self._changed_nodes: set[str] = set()
        self._due = asyncio.Event()
        self._touches: WorkQueue[tuple[Key, str]] = WorkQueue("wake", self._touch)
        engine.bus.subscribe(RoomChanged, lambda notice: self._look_at({notice.node}))
        engine.bus.subscribe(ResourceQuotaChanged, lambda _: self._look_at(set(engine.ledger.rows)))
        engine.bus.subscribe(PodChanged, self._on_pod)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            await run_paced(self._recall_refused_pods())
            async with asyncio.TaskGroup() as group:
                group.create_task(self._touches.run())
                while True:
                    await self._due.wait()
                    await asyncio.sleep(_SETTLE_SECONDS)
                    self._due.clear()
                    nodes, self._changed_nodes = self._changed_nodes, set()
                    if await run_paced(self._wake_those_that_fit(nodes)):
                        loop.call_later(_FOLLOW_UP_SECONDS, self._look_at, nodes)
        finally:
            self._refused.by_uid.clear()

    def _recall_refused_pods(self) -> Steps[None]:
        """Take on the pods that an earlier leader refused. Room may have come free while nobody led."""
        for batch in in_batches(list(self._cluster.pods.values())):
            for pod in batch:
                pending = pod.as_pending() if pod.ours and pod.unschedulable and not pod.node else None
                if pending is not None and pending.request.slices:
                    self._refused.add(pod.key, pending, pod.priority, None, time.monotonic())
            yield 1
        self._look_at(set(self._engine.ledger.rows))

    def _look_at(self, nodes: set[str]) -> None:
        if self._refused.by_uid:
            self._changed_nodes |= nodes
            self._due.set()

    def _on_pod(self, notice: PodChanged) -> None:
        before, pod = notice
        if before is not None and (pod is None or pod.node or pod.finished):
            self._refused.discard(before.uid)

    def _wake_those_that_fit(self, nodes: set[str]) -> Steps[bool]:
        """Say whether any pod was woken."""
        yield from self._forget_unseen()
        woken = yield from self._refused.take_those_that_fit(nodes)
        for refused in woken:
            self._touches.add((refused.key, refused.pod.uid))
            yield 1
        return bool(woken)

    def _forget_unseen(self) -> Steps[None]:
        """Forget pods that were deleted or bound before their last filter call, as those bring no event."""
        for batch in in_batches(list(self._refused.by_uid.values())):
            for refused in batch:
                record = self._cluster.pods.get(refused.key)
                is_waiting = record is not None and record.uid == refused.pod.uid and not record.node
                if not is_waiting and time.monotonic() - refused.refused_at > _UNSEEN_SECONDS:
                    self._refused.discard(refused.pod.uid)
            yield 1

    async def _touch(self, pod: tuple[Key, str]) -> None:
        key, uid = pod
        was_retried = self._engine.pods.entry(uid) is not None or uid in self._refused.by_uid
        if not was_retried:
            await touch(self._client, self._cluster, key, uid)

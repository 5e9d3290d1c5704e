"""HAMi's node lock. Kubelet does not tell a device plugin which pod it is serving, so the lock does."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.devices import keys
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError
from extender.kube.resources import NODES, PODS
from extender.kube.workqueue import WorkQueue
from extender.scheduler.touch import touch
from extender.sync.cluster import Cluster, LockState, NodeSeen, PodChanged
from extender.sync.pods import Pod
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.timestamps import format_time, parse_time

# Older plugins clear the lock without checking its owner, so one that is about to must be let finish.
SERVED_GRACE_SECONDS = 3.0
EXPIRY_SECONDS = 300.0  # HAMi's, for a pod that kubelet never admits.
_RECHECK_SECONDS = 0.5
_SWEEP_SECONDS = 5.0


class LockWaitEnded(NamedTuple):
    """A bind has stopped waiting for its node's lock, whether or not it got it."""

    seconds: float


@dataclass
class _Queue:
    """The binds that wait for one node."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    waiting: int = 0


def lock_owner(value: str) -> Key | None:
    """Read the pod out of a lock's value, which is `time,namespace,name`."""
    parts = value.split(",")
    return Key(parts[1], parts[2]) if len(parts) == 3 and all(parts) else None


class NodeLocks:
    """Lets the binds for each node take its lock in turn, and takes over locks that nobody will clear."""

    def __init__(self, client: Client, bus: Bus, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._bus = bus
        self._queues: dict[str, _Queue] = {}
        # The first of a pod's two plugins clears the lock. The second finds the pod only while there is none.
        self._two_vendors: dict[str, str] = {}
        # Locks whose Binding has succeeded, which the watch may not have shown yet.
        self._bound: dict[str, tuple[str, str]] = {}  # the lock and the pod's UID
        self._sweeps: WorkQueue[str] = WorkQueue("unlock", self._sweep, workers=1)
        bus.subscribe(NodeSeen, lambda notice: self._lock_may_have_changed(notice.name))
        bus.subscribe(PodChanged, lambda notice: self._on_pod(*notice))

    async def run(self) -> None:
        await self._sweeps.run(lambda: [node for node, state in self._cluster.locks.items() if state.value])

    @asynccontextmanager
    async def taken(self, node: str, pod: Key, uid: str, *, vendors: int) -> AsyncIterator[None]:
        """Wait in the node's queue and take its lock, for a block that binds the pod or raises.

        The lock stays on leaving: the plugin clears it.
        """
        queue = self._queues.setdefault(node, _Queue())
        queue.waiting += 1
        began, taken_at = time.monotonic(), 0.0
        try:
            async with queue.turn:
                value = await self._take(node, pod, queue)
                taken_at = time.monotonic()
                if vendors > 1:
                    self._two_vendors[node] = value
                yield
                self._bound[node] = value, uid
        finally:
            self._bus.publish(LockWaitEnded((taken_at or time.monotonic()) - began))
            queue.waiting -= 1
            if not queue.waiting:
                del self._queues[node]

    async def unlock(self, node: str, pod: Key, uid: str) -> None:
        """Clear the lock of a pod that was not bound. If that fails, a bind or a sweep sees to it."""
        with suppress(ApiError):
            for _ in range(3):
                await self._read(node)
                state, record = self._cluster.locks.get(node), self._cluster.pods.get(pod)
                # The lock holds only a name, so it may by now be that of the pod's replacement.
                if record is not None and (record.uid != uid or record.node == node):
                    return
                if state is None or lock_owner(state.value) != pod or await self._write(node, state, None):
                    return

    async def fence(self) -> None:
        """Settle the binds that an earlier leader may still be making: each has its node locked."""
        for state in list(self._cluster.locks.values()):
            owner = lock_owner(state.value)
            pod = await self._client.find(PODS, owner) if owner else None
            if owner and pod and not pod["spec"].get("nodeName"):
                await touch(self._client, self._cluster, owner, pod["metadata"]["uid"])

    async def _sweep(self, node: str) -> None:
        """Clear a lock that nobody will, on a node that no bind is waiting for."""
        if (state := self._cluster.locks.get(node)) is None or not state.value:
            return
        self._sweeps.add_after(node, _SWEEP_SECONDS)
        if node not in self._queues and await self._wait_for(node, state.value, {}) == 0:
            await self._write(node, state, None)

    def _lock_may_have_changed(self, node: str) -> None:
        if (state := self._cluster.locks.get(node)) is not None and state.value:
            self._sweeps.add_after(node, _SWEEP_SECONDS)
        else:
            self._sweeps.cancel_timer(node)
            self._bound.pop(node, None)
        if node in self._queues:
            self._queues[node].news.set()

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        if (latest := pod or before) is not None and (pod is None or pod.served):
            self._lock_may_have_changed(latest.node)
            if lock_owner(self._two_vendors.get(latest.node, "")) == latest.key:
                del self._two_vendors[latest.node]

    async def _take(self, node: str, pod: Key, queue: _Queue) -> str:
        idle_since: dict[str, float] = {}
        while True:
            queue.news.clear()
            state = self._cluster.locks.get(node)
            if state is None:
                raise NotFoundError(404, f"node {node} is gone")
            wait = await self._wait_for(node, state.value or self._two_vendors.get(node, ""), idle_since)
            if wait > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(wait, _RECHECK_SECONDS)):
                        await queue.news.wait()
                continue
            value = f"{format_time(time.time())},{pod.namespace},{pod.name}"
            if await self._write(node, state, value):
                self._two_vendors.pop(node, None)
                return value
            await self._read(node)

    async def _wait_for(self, node: str, value: str, idle_since: dict[str, float]) -> float:
        """Return the seconds until a lock of this value may be taken over."""
        if not value:
            return 0
        if (owner := lock_owner(value)) is not None:
            pod = await self._find(owner)
            if pod is not None and not pod.node:  # Left by a crash, or our watch is behind.
                if self._bound.get(node) == (value, pod.uid):
                    return _RECHECK_SECONDS
                await touch(self._client, self._cluster, owner, pod.uid)
                pod = await self._find(owner)
            if pod is None or pod.finished or pod.node != node:
                return 0
            if not pod.served:
                with suppress(ValueError):
                    return parse_time(value.partition(",")[0]) + EXPIRY_SECONDS - time.time()
        now = time.monotonic()
        return idle_since.setdefault(value, now) + SERVED_GRACE_SECONDS - now

    async def _find(self, key: Key) -> Pod | None:
        if key not in self._cluster.pods and (obj := await self._client.find(PODS, key)):
            self._cluster.pod_informer.observe(obj)
        return self._cluster.pods.get(key)

    async def _read(self, node: str) -> None:
        self._cluster.node_informer.observe(await self._client.get(NODES, Key("", node)))

    async def _write(self, node: str, state: LockState, value: str | None) -> bool:
        patch = {"metadata": {"resourceVersion": state.version, "annotations": {keys.NODE_LOCK: value}}}
        try:
            self._cluster.node_informer.observe(await self._client.patch(NODES, Key("", node), patch))
        except ConflictError:
            return False
        return True

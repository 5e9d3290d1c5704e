"""Taking a node's lock. Kubelet does not tell a device plugin which pod it is serving, so the lock does."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.devices.locks import NodeLock
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError
from extender.kube.resources import NODES, PODS
from extender.kube.workqueue import WorkQueue
from extender.scheduler.lock_takeover import LockTakeover, lock_owner
from extender.scheduler.touch import touch
from extender.sync.cluster import Cluster, PodChanged
from extender.sync.nodes import LockState, NodeSeen
from extender.sync.pods import Pod
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.timestamps import format_time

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
    waiting: list[Callable[[], None]] = field(default_factory=list)  # each bind's `on_progress`

    async def wait_for_news(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.news.wait()


class NodeLocks:
    """Lets each node's binds take one kind of lock in turn, and takes over locks that nobody will clear."""

    def __init__(self, client: Client, bus: Bus, cluster: Cluster, lock: NodeLock) -> None:
        self._lock = lock
        self._client = client
        self._cluster = cluster
        self._bus = bus
        self._queues: dict[str, _Queue] = {}
        # Locks that a plugin clears too early. It then finds the pod again only while there is no other.
        self._outlasted: dict[str, str] = {}
        # The lock, and the UID of its pod, from when we set out to write it until the pod is bound.
        self._last_written: dict[str, tuple[str, str]] = {}
        self._takeover = LockTakeover(client, cluster, lock)
        self._sweeps: WorkQueue[str] = WorkQueue("unlock", self._sweep, workers=1)
        bus.subscribe(NodeSeen, lambda notice: self._lock_may_have_changed(notice.name))
        bus.subscribe(PodChanged, lambda notice: self._on_pod(*notice))

    async def run(self) -> None:
        await self._sweeps.run(lambda: [node for node in self._cluster.nodes.locks if self._written(node)])

    @asynccontextmanager
    async def taken(
        self,
        node: str,
        pod: Key,
        uid: str,
        *,
        is_outlasted: bool,
        must_wait: Callable[[], object],
        on_progress: Callable[[], None],
    ) -> AsyncIterator[None]:
        """Wait in the node's queue and take its lock, for a block that binds the pod or raises.

        `on_progress` is called whenever the queue moves up. The lock stays on leaving: the plugin clears it.
        If it `is_outlasted` by the plugin's work on the pod, the next bind waits for that work too. While
        the pod `must_wait` for other reasons, it lets others pass.
        """
        queue = self._queues.setdefault(node, _Queue())
        queue.waiting.append(on_progress)
        began, taken_at = time.monotonic(), 0.0
        try:
            while must_wait():  # noqa: ASYNC110 (`news` is for the bind whose turn it is)
                await asyncio.sleep(_RECHECK_SECONDS)
            async with queue.turn:
                value = await self._take(node, pod, uid, queue, must_wait)
                taken_at = time.monotonic()
                for tell in queue.waiting:
                    tell()
                if is_outlasted:
                    self._outlasted[node] = value
                yield
                self.leave_to_plugin(node, uid)
        finally:
            self._bus.publish(LockWaitEnded((taken_at or time.monotonic()) - began))
            queue.waiting.remove(on_progress)
            if not queue.waiting:
                del self._queues[node]

    def leave_to_plugin(self, node: str, uid: str) -> None:
        """Record that the pod for which the node was locked has been bound, or may have been."""
        value, owner = self._last_written.get(node, ("", ""))
        if owner == uid:
            del self._last_written[node]
            self._takeover.note_bound(node, value, uid)

    async def unlock(self, node: str, uid: str) -> None:
        """Clear the lock that was taken for a pod that was never bound, if one was.

        If that fails, a bind or a sweep sees to it.
        """
        value, owner = self._last_written.get(node, ("", ""))
        if owner != uid:
            return
        self._takeover.note_unused(node, value)
        with suppress(ApiError):
            for _ in range(3):
                await self._read(node)
                state = self._cluster.nodes.locks.get(node)
                is_still_ours = self._last_written.get(node) == (value, uid)
                if state is None or self._written(node) != value or not is_still_ours:
                    return
                if await self._write(node, state, None):
                    return

    async def fence(self) -> None:
        """Settle the binds that an earlier leader may still be making: each has its node locked."""
        for node in list(self._cluster.nodes.locks):
            owner = lock_owner(self._written(node))
            pod = await self._client.find(PODS, owner) if owner else None
            if owner and pod and not pod["spec"].get("nodeName"):
                await touch(self._client, self._cluster, owner, pod["metadata"]["uid"])

    def _written(self, node: str) -> str:
        state = self._cluster.nodes.locks.get(node)
        return "" if state is None else state.values.get(self._lock, "")

    def _value(self, node: str) -> str:
        """Return the node's lock, or the one that was cleared before its pod was served."""
        if node not in self._cluster.nodes.locks:
            return ""
        return self._written(node) or self._outlasted.get(node, "")

    async def _sweep(self, node: str) -> None:
        """Clear a lock that nobody will, on a node that no bind is waiting for."""
        if (state := self._cluster.nodes.locks.get(node)) is None or not (value := self._written(node)):
            return
        self._sweeps.add_after(node, _SWEEP_SECONDS)
        if node not in self._queues and await self._takeover.seconds_left(node, value) <= 0:
            await self._write(node, state, None)

    def _lock_may_have_changed(self, node: str) -> None:
        if self._written(node):
            self._sweeps.add_after(node, _SWEEP_SECONDS)
        else:
            self._sweeps.cancel_timer(node)
        if not self._value(node):
            self._takeover.forget(node)
        if node in self._queues:
            self._queues[node].news.set()

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        latest = pod or before
        if latest is None or not latest.node:
            return
        self._takeover.note_pod(self._value(latest.node), latest)
        if latest.served and lock_owner(self._outlasted.get(latest.node, "")) == latest.key:
            del self._outlasted[latest.node]
        if pod is None or pod.served:
            self._lock_may_have_changed(latest.node)

    async def _take(
        self, node: str, pod: Key, uid: str, queue: _Queue, must_wait: Callable[[], object]
    ) -> str:
        while True:
            queue.news.clear()
            state = self._cluster.nodes.locks.get(node)
            if state is None:
                raise NotFoundError(404, f"node {node} is gone, or no longer ours")
            held = self._value(node)
            wait = await self._takeover.seconds_left(node, held) if held else 0
            if wait > 0 or must_wait():
                await queue.wait_for_news(min(wait, _RECHECK_SECONDS) if wait > 0 else _RECHECK_SECONDS)
                continue
            value = f"{format_time(time.time())},{pod.namespace},{pod.name}"
            self._last_written[node] = value, uid
            if await self._write(node, state, value):
                self._outlasted.pop(node, None)
                self._takeover.forget(node)  # A namesake locked within the same second has the same value.
                return value
            await self._read(node)

    async def _read(self, node: str) -> None:
        self._cluster.node_informer.observe(await self._client.get(NODES, Key("", node)))

    async def _write(self, node: str, state: LockState, value: str | None) -> bool:
        patch = {"metadata": {"resourceVersion": state.version, "annotations": self._lock.patch(value)}}
        try:
            self._cluster.node_informer.observe(await self._client.patch(NODES, Key("", node), patch))
        except ConflictError:
            return False
        return True

"""When to write why a Workload waits. These writes inform, and must not crowd out those that decide."""

import asyncio
from collections.abc import Awaitable, Callable

from extender.controllers.busy_queues import BusyQueues
from extender.kube.pacing import run_paced
from extender.kube.workqueue import WorkQueue
from extender.queueing.manager import QueueManager
from extender.values.grouping import Grouping
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches

_DELAY_SECONDS = 0.2  # Often the Workload is admitted within it, and the write is saved.
_BUSY_DELAY_SECONDS = 10.0
_INTERVAL_SECONDS = 0.02
_RECHECK_SECONDS = 0.5


class PendingMessages:
    """Has the messages written one at a time, and holds back those of a busy ClusterQueue until it pauses.

    There a message is outdated as soon as it is stored, and most Workloads start before anyone reads theirs.
    The first of each equivalence class still gets one after a while, since it may be waiting in vain.
    """

    def __init__(
        self, queues: QueueManager, busy: BusyQueues, write: Callable[[Key], Awaitable[bool]]
    ) -> None:
        """`write` makes the write if one is due, and says whether one was."""
        self._queues = queues
        self._busy = busy
        self._write = write
        self._due: WorkQueue[Key] = WorkQueue("workload-message", self._write_in_turn, workers=1)
        self._held_back: Grouping[Key, str] = Grouping()  # by ClusterQueue
        self._rechecks: WorkQueue[str] = WorkQueue("busy-queue", self._release_unless_busy, workers=1)

    async def run(self) -> None:
        self._held_back = Grouping()
        entries = self._queues.entries
        async with asyncio.TaskGroup() as group:
            group.create_task(self._rechecks.run())
            group.create_task(self._due.run(lambda: [k for k, e in entries.items() if e.workload.waiting]))

    def add(self, key: Key) -> None:
        """Note that the message of a waiting Workload may be outdated."""
        if not self._hold_back_if_busy(key):
            self._due.add_after(key, _DELAY_SECONDS)
        elif self._is_first_of_class(key):
            self._due.add_after(key, _BUSY_DELAY_SECONDS)

    def discard(self, key: Key) -> None:
        """Note that a Workload needs no message now."""
        self._held_back.move(key, None)
        self._due.cancel_timer(key)

    def _hold_back_if_busy(self, key: Key) -> bool:
        name = self._queues.entries[key].pending_in
        if name is None or not self._busy.is_busy(name):
            return False
        self._held_back.move(key, name)
        self._rechecks.add_after(name, _RECHECK_SECONDS)
        return True

    def _is_first_of_class(self, key: Key) -> bool:
        name = self._queues.entries[key].pending_in
        peers = None if name is None else self._queues.pending[name].class_of(key)
        return peers is not None and peers.workloads[0].key == key

    async def _write_in_turn(self, key: Key) -> None:
        if key not in self._queues.entries:
            return
        if not self._is_first_of_class(key) and self._hold_back_if_busy(key):
            return
        if await self._write(key):
            await asyncio.sleep(_INTERVAL_SECONDS)

    async def _release_unless_busy(self, cluster_queue: str) -> None:
        if self._busy.is_busy(cluster_queue):
            self._rechecks.add_after(cluster_queue, _RECHECK_SECONDS)
        else:
            await run_paced(self._release(cluster_queue))

    def _release(self, cluster_queue: str) -> Steps[None]:
        for batch in in_batches(list(self._held_back.members_of(cluster_queue))):
            for key in batch:
                self._held_back.move(key, None)
                self._due.add(key)
            yield 1

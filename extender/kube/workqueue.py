"""Keys waiting to be reconciled: coalesced, one worker per key at a time, and retried with backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from extender.kube.errors import ApiError, ConflictError, NotFoundError

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_MAX_BACKOFF = 10.0


class WorkQueue(Generic[K]):
    """Calls `reconcile` for each key that is added, as client-go's work queue does.

    It accepts keys only while `run` runs, which is once for each term as leader.
    """

    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[None]], workers: int = 4) -> None:
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._waiting: set[K] = set()
        self._active: set[K] = set()
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: dict[K, int] = {}
        self._running = False

    def add(self, key: K) -> None:
        """Queue a key, unless it waits already. If a worker has it now, it is reconciled again afterwards."""
        # A standby's backlog would grow for ever. Owners add all their keys when they start to lead.
        if self._running and key not in self._waiting:
            self._waiting.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Add the key later. Of several times for one key, the earliest counts."""
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if not self._running or (key in self._timers and self._timers[key][0] <= due):
            return
        self.cancel_timer(key)
        self._timers[key] = due, loop.call_later(max(seconds, 0), self._fire, key)

    def cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer[1].cancel()

    def failures(self, key: K) -> int:
        """Count the times in a row that the key has failed."""
        return self._failures.get(key, 0)

    async def run(self, keys: Callable[[], list[K]] = list) -> None:
        """Work until cancelled, starting with `keys()`. Nothing is queued outside this call."""
        self._running = True
        try:
            for key in keys():
                self.add(key)
            async with asyncio.TaskGroup() as group:
                for number in range(self._workers):
                    group.create_task(self._work(), name=f"{self._name}-{number}")
        finally:
            self._running = False
            for key in list(self._timers):
                self.cancel_timer(key)
            self._ready = asyncio.Queue()
            self._waiting.clear()
            self._active.clear()
            self._failures.clear()

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self) -> None:
        """Reconcile one key after another, for ever."""
        while True:
            key = await self._ready.get()
            self._waiting.discard(key)
            self._active.add(key)
            try:
                await self._reconcile(key)
                self._failures.pop(key, None)
            except Exception as error:
                self._retry(key, error)
            self._active.discard(key)
            if key in self._waiting:
                self._ready.put_nowait(key)
            await asyncio.sleep(0)  # A long run of keys with nothing to write must not hog the loop.

    def _retry(self, key: K, error: Exception) -> None:
        """Log a failure, and add the key again after a delay that doubles each time."""
        failures = self._failures[key] = self.failures(key) + 1
        if not isinstance(error, ApiError):
            log.error("%s %s failed", self._name, key, exc_info=error)
        else:
            routine = isinstance(error, ConflictError | NotFoundError) and failures < 8
            log.log(logging.DEBUG if routine else logging.WARNING, "%s %s: %s", self._name, key, error)
        self.add_after(key, min(0.025 * 2 ** min(failures, 16), _MAX_BACKOFF))

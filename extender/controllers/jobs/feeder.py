"""Putting many keys into a work queue in order, and without stalling the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from extender.kube.pacing import run_paced
from extender.values.steps import Steps, in_batches

K = TypeVar("K")


class Feeder(Generic[K]):
    """Hands keys to a work queue in the order in which they are given, with pauses in a long run of them.

    One event, such as the edit of a priority class, can concern every job of the cluster. Like the work
    queue, the feeder takes keys only while `run` runs.
    """

    def __init__(self, enqueue: Callable[[K], None]) -> None:
        self._enqueue = enqueue
        self._backlog: deque[Steps[None]] = deque()
        self._has_backlog = asyncio.Event()
        self._running = False

    def add(self, key: K) -> None:
        if self._backlog:
            self.add_all([key])
        else:
            self._enqueue(key)

    def add_all(self, keys: Iterable[K]) -> None:
        """Add the keys that the collection has now."""
        self._append(self._feed(list(keys)))

    def add_found(self, search: Steps[list[K]]) -> None:
        """Add the keys that a long search returns. They go before any that are added in the meantime."""
        self._append(self._feed_found(search))

    async def run(self, feed_first: Callable[[], None]) -> None:
        """Work until cancelled. `feed_first` is called to add the keys to start with."""
        self._running = True
        try:
            feed_first()
            while True:
                await self._has_backlog.wait()
                await run_paced(self._feed_backlog())
        finally:
            self._running = False
            self._backlog.clear()

    def _append(self, feeding: Steps[None]) -> None:
        if self._running:
            self._backlog.append(feeding)
            self._has_backlog.set()

    def _feed_backlog(self) -> Steps[None]:
        while self._backlog:
            yield from self._backlog[0]  # It stays there until it is done, so that `add` queues behind it.
            self._backlog.popleft()
        self._has_backlog.clear()

    def _feed_found(self, search: Steps[list[K]]) -> Steps[None]:
        keys = yield from search
        yield from self._feed(keys)

    def _feed(self, keys: list[K]) -> Steps[None]:
        for batch in in_batches(keys):
            for key in batch:
                self._enqueue(key)
            yield 1

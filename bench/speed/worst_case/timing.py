"""Timing steps by the CPU of this thread, with garbage collection set up as in the server."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from extender.server.gc_tuning import COLLECT_EVERY_SECONDS, RegularCollector, keep_pauses_short


class Cost(NamedTuple):
    """Seconds of CPU."""

    total: float
    longest_step: float


def freeze_what_exists() -> None:
    """Keep the collector from the objects built so far, as the server does once it has listed the cluster."""
    gc.freeze()
    gc.collect()  # Python spaces full collections by what survived the last one.


@contextmanager
def collecting_as_the_server_does() -> Iterator[None]:
    threshold = gc.get_threshold()
    freeze_what_exists()
    keep_pauses_short()
    try:
        yield
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*threshold)
        gc.unfreeze()


class StepTimer:
    """Times steps. The collections that the server's timer would run between them count as steps too."""

    def __init__(self) -> None:
        self._seconds: list[float] = []
        self._collector = RegularCollector()
        self._collect_at = 0.0

    @contextmanager
    def step(self) -> Iterator[None]:
        if not self._seconds:
            freeze_what_exists()
            self._collect_at = time.monotonic() + COLLECT_EVERY_SECONDS
        with self._timed():
            yield
        if time.monotonic() > self._collect_at:
            with self._timed():
                self._collector.collect()
            self._collect_at = time.monotonic() + COLLECT_EVERY_SECONDS

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._seconds.append(time.thread_time() - began)

    def cost(self) -> Cost:
        return Cost(sum(self._seconds), max(self._seconds))

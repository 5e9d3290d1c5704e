"""Keeping the pauses of Python's garbage collector short.

A full collection walks every record of the cluster. Records have no cycles and are freed by reference
counting, so those that have survived a slow collection are frozen, and later collections skip them.
"""

import asyncio
import gc
import time

_SLOW_SECONDS = 0.008
COLLECT_EVERY_SECONDS = 0.1


def keep_pauses_short() -> None:
    """Tune the garbage collector for the rest of the process."""
    began = 0.0

    def on_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal began
        if info["generation"] == 2:
            if phase == "start":
                began = time.process_time()
            elif time.process_time() - began > _SLOW_SECONDS:
                gc.freeze()

    # Young objects are mostly gone a moment later, so they are left alone for longer than by default. Full
    # collections come sooner, so that none has many new objects to walk.
    gc.set_threshold(5000, 1, 1)
    gc.callbacks.append(on_collection)


class RegularCollector:
    """Collects garbage by the clock too, so that no collection finds much to walk.

    Python collects once allocations outnumber frees by a threshold. But the record of a changed pod replaces
    its old one, so that count stands still while new objects pile up.
    """

    def __init__(self) -> None:
        # Spent on young objects since the last full collection, which is about what they add to the next.
        self._young_seconds = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(COLLECT_EVERY_SECONDS)
            self.collect()

    def collect(self) -> None:
        if self._young_seconds > _SLOW_SECONDS:
            gc.collect()
            self._young_seconds = 0.0
        else:
            began = time.process_time()
            gc.collect(generation=1)
            self._young_seconds += time.process_time() - began

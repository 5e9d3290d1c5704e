"""Running long work on the event loop without keeping calls from kube-scheduler waiting."""

import asyncio
import time
from typing import TypeVar

from extender.values.steps import Steps

T = TypeVar("T")

_TURN_SECONDS = 0.002
# A call takes several turns of the event loop: to be read, to be handed to its handler, and to be answered.
# With only one for each pause, it would wait for the long work before every one of them.
_LOOP_TURNS_PER_PAUSE = 4


class Pacer:
    """Tells a long loop when it has had its turn, and lets the other tasks run."""

    def __init__(self) -> None:
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() > self._turn_ends

    async def pause(self) -> None:
        """Give the loop a few turns: fewer if they are long, so that a busy loop cannot starve the work."""
        pause_ends = time.monotonic() + _TURN_SECONDS
        for _ in range(_LOOP_TURNS_PER_PAUSE):
            await asyncio.sleep(0)
            if time.monotonic() > pause_ends:
                break
        self._turn_ends = time.monotonic() + _TURN_SECONDS


async def run_paced(steps: Steps[T]) -> T:
    """Run the steps to their end, with a pause every few milliseconds, and return their result."""
    pacer = Pacer()
    try:
        while True:
            next(steps)
            if pacer.is_due():
                await pacer.pause()
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()

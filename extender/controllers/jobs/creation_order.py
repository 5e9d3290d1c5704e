"""Creating Workloads side by side, while the queues still hear of them in the order in which their jobs came.

One after another, each creation would wait for a round trip to the API server, and a burst of Jobs would take
more than twice as long to start. Side by side, a later Workload can be stored first and take an earlier
one's quota. So the informer withholds each new Workload until all earlier creations have ended.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from extender.kube.informer import Informer
from extender.values.objects import Key


class Turn:
    """The place of one creation in the order."""

    def __init__(self, arrival: int, workloads: Informer, at_end: ExitStack) -> None:
        self.arrival = arrival  # microseconds since 1970, and more than any earlier turn's
        self._workloads = workloads
        self._at_end = at_end

    def withhold(self, workload: Key) -> None:
        """Keep the informer's subscribers from hearing of the Workload until this turn ends."""
        self._at_end.enter_context(self._workloads.withholding(workload))


class CreationOrder:
    """Hands out turns, which may overlap but end in the order in which they began."""

    def __init__(self, workloads: Informer) -> None:
        self._workloads = workloads
        self._last_arrival = 0
        self._last_turn_ended: asyncio.Event | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Turn]:
        previous_ended, ended = self._last_turn_ended, asyncio.Event()
        self._last_turn_ended = ended
        self._last_arrival = max(self._last_arrival + 1, time.time_ns() // 1000)
        with ExitStack() as at_end:
            at_end.callback(ended.set)
            try:
                yield Turn(self._last_arrival, self._workloads, at_end)
            finally:
                if previous_ended is not None:
                    await previous_ended.wait()

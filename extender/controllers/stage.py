"""The queue stage as a whole: the admission loop and the controllers around it."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from extender.controllers.jobs.controller import JobController
from extender.controllers.latecomers import Latecomers
from extender.controllers.queues import QueueController
from extender.controllers.workloads import WorkloadController
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.queueing.cycle import Step
from extender.queueing.settings import QueueingSettings
from extender.sync.cluster import Cluster
from extender.sync.queues import QueueSync
from extender.values.bus import Bus

_TICK_SECONDS = 1.0
_SLICE_SECONDS = 0.002  # The longest that a call from kube-scheduler waits behind a run of short steps.


class QueueStage:
    def __init__(
        self,
        client: Client,
        informers: Informers,
        cluster: Cluster,
        recorder: Recorder,
        settings: QueueingSettings,
        namespace: str,
    ) -> None:
        self.sync = QueueSync(informers, cluster, settings)
        self.on_step: Callable[[Step, float], None] = lambda _step, _seconds: None
        self._news = asyncio.Event()
        self.sync.on_news = self._news.set
        self._workloads = WorkloadController(client, self.sync, recorder)
        self._queues = QueueController(client, self.sync, recorder, self._workloads.review)
        self._jobs = JobController(client, informers, recorder, settings, namespace, Bus())
        self._latecomers = Latecomers(self.sync)

    async def prepare(self) -> None:
        """Hold the cards of admitted Workloads again, before any pod can be given them."""
        self._latecomers.expect()
        await _in_slices(self.sync.restore_holds())

    async def run(self) -> None:
        queues = self.sync.queues
        try:
            async with asyncio.TaskGroup() as group:
                for part in (self._workloads, self._queues, self._jobs):
                    group.create_task(part.run(), name=type(part).__name__)
                await self._admit()
        finally:
            self._latecomers.forget()
            for key in [*queues.assumed, *queues.assumed_evictions, *queues.claims]:
                queues.forget(key)

    async def _admit(self) -> None:
        self.sync.queues.retry(self.sync.queues.pending)
        tick_at = 0.0
        while True:
            self._news.clear()
            await _in_slices(self.sync.reread())
            if time.monotonic() >= tick_at:
                tick_at = time.monotonic() + _TICK_SECONDS
                self.sync.cycle.tick(time.time())
            await _in_slices(self._steps(until=tick_at))
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0, tick_at - time.monotonic())):
                    await self._news.wait()
            await asyncio.sleep(0)

    def _steps(self, until: float) -> Iterable[None]:
        while (began := time.monotonic()) < until and (step := self.sync.cycle.step(time.time())) is not None:
            self.on_step(step, time.monotonic() - began)
            if step.admitted:
                self._latecomers.admitting(step.admitted)
            for key in (*filter(None, [step.admitted]), *step.evicted, *step.waiting):
                self._workloads.review(key)
                yield
            yield


async def _in_slices(steps: Iterable[None]) -> None:
    pause_at = time.monotonic() + _SLICE_SECONDS
    for _ in steps:
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE_SECONDS

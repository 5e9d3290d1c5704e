"""The queue stage as a whole: the admission loop and the controllers around it."""

import asyncio
import time
from contextlib import suppress

from extender.controllers.busy_queues import BusyQueues
from extender.controllers.jobs.controller import JobController
from extender.controllers.jobs.pinner import Pinner
from extender.controllers.queues import QueueController
from extender.controllers.rollouts import RolloutWarnings
from extender.controllers.workloads import WorkloadController
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.kube.resources import WORKLOADS
from extender.placement.ledger.ledger import RoomChanged
from extender.placement.ledger.pods import PodBound, PodLeaving
from extender.queueing.dry_runs import Urgency
from extender.queueing.notices import WorkDue, WorkloadChanged
from extender.sync.dry_runs import DryRunCaller, DryRunFailed
from extender.sync.queues import QueueSync
from extender.values.steps import Steps

_TICK_SECONDS = 1.0
_DRY_RUN_SECONDS = 0.5  # The holds of a Workload whose answer comes later are corrected then.


class QueueStage:
    """Runs the admission cycle whenever there is news, and the controllers that write its decisions."""

    def __init__(
        self,
        client: Client,
        informers: Informers,
        engine: Engine,
        sync: QueueSync,
        recorder: Recorder,
        namespace: str,
    ) -> None:
        self._engine = engine
        self._sync = sync
        self._news = asyncio.Event()
        self._tick_at = 0.0
        for kind in (WorkDue, WorkloadChanged, RoomChanged, PodBound, PodLeaving):
            engine.bus.subscribe(kind, lambda _: self._news.set())
        self._dry_runs = DryRunCaller(client, sync, engine.bus)
        self._dry_runs.watch(informers)
        self._recorder = recorder
        engine.bus.subscribe(DryRunFailed, self._on_dry_run_failure)
        busy = BusyQueues(engine.queues, engine.bus, time.monotonic)
        self._workloads = WorkloadController(client, engine, sync, recorder, busy)
        self._queues = QueueController(client, engine, sync, recorder, busy, self._workloads.enqueue)
        self._jobs = JobController(client, informers, recorder, sync.settings, namespace, engine.bus)
        self._pinner = Pinner(client, informers, engine, recorder)
        self._rollouts = RolloutWarnings(client, engine, sync, recorder)

    async def prepare(self, *, for_pending_too: bool = False) -> None:
        """Hold the cards of admitted Workloads again, before any pod can be given them.

        With `for_pending_too`, the real pods of pending Workloads are also found out first.
        """
        urgency = Urgency.ADMISSION if for_pending_too else Urgency.HOLDS
        await self._dry_runs.catch_up(urgency, _DRY_RUN_SECONDS)
        await run_paced(self._sync.reread())
        await run_paced(self._engine.take_over(self._sync.held_cards_of))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            parts = self._dry_runs, self._workloads, self._queues, self._jobs, self._pinner, self._rollouts
            for part in parts:
                group.create_task(part.run(), name=type(part).__name__)
            while True:
                await asyncio.sleep(0)
                await run_paced(self._admit_all())
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(0, self._tick_at - time.monotonic())):
                        await self._news.wait()

    def _on_dry_run_failure(self, notice: DryRunFailed) -> None:
        self._recorder.record(WORKLOADS, notice.key, notice.uid, "DryRunFailed", notice.message, warning=True)

    def _admit_all(self) -> Steps[None]:
        """Run rounds until one has nothing to try."""
        while True:
            self._news.clear()
            yield from self._sync.reread()
            yield from self._engine.judge_late_admissions(self._sync.held_cards_of)
            if time.monotonic() >= self._tick_at:
                self._tick_at = time.monotonic() + _TICK_SECONDS
                yield from self._engine.cycle.tick()
            if not (yield from self._engine.cycle.run_round()):
                return

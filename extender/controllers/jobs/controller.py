"""Carries out the steps that `extender.jobs.framework.reconciler` decides on."""

import asyncio
import time
from contextlib import ExitStack
from copy import deepcopy

from extender.controllers.jobs.cache import JobCache, JobObjects
from extender.controllers.jobs.priorities import Priorities
from extender.jobs.framework.gated import remove_finalizers
from extender.jobs.framework.job import JobResult
from extender.jobs.framework.reconciler import ReconcileContext, finish, next_action
from extender.jobs.framework.scope import JobKey, Scope
from extender.jobs.framework.writes import JobAction
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.resources import RESOURCE_FLAVORS
from extender.kube.workqueue import WorkQueue
from extender.queueing.settings import QueueingSettings
from extender.values.events import Event
from extender.values.objects import Json, Key, key_of

_SOURCE = "kueue-job-controller"
_REFUSED = (400, 403, 422)  # How webhooks and admission policies say no.
_START_PATIENCE_SECONDS = 3.0
_RECHECK_SECONDS = 5.0


class JobController:
    def __init__(
        self,
        client: Client,
        informers: Informers,
        recorder: Recorder,
        settings: QueueingSettings,
        namespace: str,
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._scope = Scope(settings, namespace)
        self._queue = WorkQueue("job", self._reconcile, workers=8)
        self._creations = WorkQueue("Workload of", self._create_in_turn, workers=16)
        self._last_arrival = 0
        self._last_creation: asyncio.Event | None = None  # set when it and all before it have ended
        self._store = JobCache(client, informers, self._scope, self._queue.add)
        self._priorities = Priorities(client, informers, self._scope, self._retry_warned)
        self._flavors: dict[str, Json] = {}
        self._warned: dict[JobKey, Event] = {}
        self._refused_since: dict[JobKey, float] = {}
        informers.of(RESOURCE_FLAVORS).subscribe(self._on_flavor)

    async def run(self) -> None:
        self._warned.clear()
        self._refused_since.clear()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._creations.run(), name="create-workloads")
            group.create_task(self._queue.run(self._store.jobs), name="reconcile-jobs")
            group.create_task(self._priorities.run(), name="follow-priorities")

    def _on_flavor(self, key: Key, flavor: Json | None) -> None:
        if flavor is None:
            self._flavors.pop(key.name, None)
        else:
            self._flavors[key.name] = deepcopy(flavor.get("spec") or {})

    def _retry_warned(self) -> None:
        for key in self._warned:
            self._queue.add(key)

    def _plan(self, key: JobKey, snapshot: JobObjects, arrival: int = 0) -> JobAction:
        job = snapshot.job
        if job is None and (writes := remove_finalizers(snapshot.pods)):
            return JobAction(writes)
        queued = job is not None and self._store.is_queued(job)
        context = ReconcileContext(
            self._settings, self._priorities, self._flavors, time.time(), queued, arrival
        )
        return next_action(job, snapshot.workloads, context) or JobAction()

    async def _reconcile(self, key: JobKey) -> None:
        """Take one step. Its writes come back through the store and bring on the next."""
        snapshot = self._store.cached(key)
        step = self._plan(key, snapshot)
        if step.destructive:
            snapshot = await self._store.fresh(key)
            step = self._plan(key, snapshot)
        if step.starts is None:
            self._refused_since.pop(key, None)
        if _creates(step) or (step.lacks and self._warned.get(key) != step.event):
            self._creations.add(key)
        elif step.starts is not None:
            await self._start(key, snapshot, step, step.starts)
        else:
            await self._carry_out(key, snapshot, step)

    async def _create_in_turn(self, key: JobKey) -> None:
        """Workloads are created side by side, but the queues hear of each only after those before it."""
        ahead, ended = self._last_creation, asyncio.Event()
        self._last_creation = ended
        self._last_arrival = max(self._last_arrival + 1, time.time_ns() // 1000)
        with ExitStack() as turn:
            turn.callback(ended.set)
            try:
                await self._create(key, self._last_arrival, turn)
            finally:
                if ahead is not None:
                    await ahead.wait()

    async def _create(self, key: JobKey, arrival: int, turn: ExitStack) -> None:
        snapshot = self._store.cached(key)
        step = self._plan(key, snapshot, arrival)
        if step.lacks:  # The class may have come in the same file, and the job must not lose its turn.
            await self._priorities.look_up(*step.lacks)
            snapshot = self._store.cached(key)
            step = self._plan(key, snapshot, arrival)
        if _creates(step):
            turn.enter_context(self._store.withholding(step.writes[0].key))
        elif not step.lacks:
            return
        try:
            await self._carry_out(key, snapshot, step)
        except ApiError as error:
            foreign = False
            if isinstance(error, ConflictError):
                existing = await self._store.look_up_workload(step.writes[0].key)
                foreign = existing is not None and self._scope.job_of_workload(existing) != key
            if foreign or error.status in _REFUSED:
                self._tell(key, snapshot, Event("FailedCreateWorkload", str(error), warning=True))
            raise

    async def _start(self, key: JobKey, snapshot: JobObjects, step: JobAction, workload: Json) -> None:
        try:
            await self._carry_out(key, snapshot, step)
        except ApiError as error:
            if error.status not in _REFUSED:
                raise
            self._tell(key, snapshot, Event("FailedToStart", str(error), warning=True))
            now = time.monotonic()
            if now - self._refused_since.setdefault(key, now) < _START_PATIENCE_SECONDS:
                self._queue.add_after(key, _START_PATIENCE_SECONDS / 4)
            elif last := finish(workload, JobResult("FailedToStart", str(error)), time.time()):
                await self._carry_out(key, snapshot, last)
        else:
            self._refused_since.pop(key, None)

    async def _carry_out(self, key: JobKey, snapshot: JobObjects, step: JobAction) -> None:
        for write in step.writes:
            await self._store.write(write)
        if step.event is None or not step.event.warning:
            self._warned.pop(key, None)
        if step.event is not None:
            self._tell(key, snapshot, step.event)
        if step.waits:
            self._queue.add_after(key, _RECHECK_SECONDS)

    def _tell(self, key: JobKey, snapshot: JobObjects, event: Event) -> None:
        """Record an event on the job. A warning is not repeated while its cause lasts."""
        job = snapshot.job
        if job is None or self._warned.get(key) == event:
            return
        if event.warning:
            self._warned[key] = event
        resource, uid = self._store.resource(job.kind), job.object["metadata"]["uid"]
        self._recorder.record(
            resource,
            key_of(job.object),
            uid,
            event.reason,
            event.message,
            warning=event.warning,
            source=_SOURCE,
        )


def _creates(step: JobAction) -> bool:
    return any(write.verb == "create" for write in step.writes)

"""Carries out the actions that `extender.jobs.framework.reconciler` decides on."""

import asyncio
import time

from extender.controllers.jobs.api import EVENT_SOURCE, REFUSED, JobApi
from extender.controllers.jobs.cache import JobCache, JobObjects
from extender.controllers.jobs.creation_order import CreationOrder, Turn
from extender.controllers.jobs.failures import Failures
from extender.controllers.jobs.feeder import Feeder
from extender.controllers.jobs.priorities import Priorities
from extender.controllers.jobs.turnover import Turnover
from extender.jobs.framework import pod_writes
from extender.jobs.framework.action import JobAction
from extender.jobs.framework.flavors import FlavorPlacement, read_flavor
from extender.jobs.framework.job import Job, JobResult
from extender.jobs.framework.priority import PriorityClass
from extender.jobs.framework.reconciler import FAILED_TO_START, ReconcileContext, finish, next_action
from extender.jobs.framework.scope import JobKey, Scope
from extender.jobs.framework.templates import ClashError
from extender.jobs.framework.workloads import JobWorkload
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.resources import RESOURCE_FLAVORS, WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.queueing.settings import QueueingSettings
from extender.values.bus import Bus
from extender.values.events import Event
from extender.values.grouping import Grouping
from extender.values.objects import Json, Key

_RECHECK_SECONDS = 5.0


class JobController:
    """Keeps every job and its Workload in step, one action at a time.

    The writes of an action come back through the cache as changes, and so bring on the next action.
    Workloads are created from a work queue of their own, which keeps their order.
    """

    def __init__(
        self,
        client: Client,
        informers: Informers,
        recorder: Recorder,
        settings: QueueingSettings,
        namespace: str,
        bus: Bus,
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        scope = Scope(settings, namespace)
        self._queue = WorkQueue("job", self._try_to_reconcile, workers=16)
        self._creations = WorkQueue("Workload of", self._create_in_turn, workers=16)
        self._feeder = Feeder(self._queue.add)
        self._cache = JobCache(informers, scope, self._feeder)
        self._api = JobApi(client, self._cache, scope)
        self._failures = Failures(self._cache, bus)
        self._creation_order = CreationOrder(self._cache.informer(WORKLOADS.kind))
        self._priorities = Priorities(client, informers, scope, self._on_priority_class)
        self._flavors: dict[str, FlavorPlacement] = {}
        self._last_warning: dict[JobKey, Event] = {}
        self._awaiting_class: Grouping[JobKey, PriorityClass] = Grouping()
        self._turnover = Turnover()
        informers.of(RESOURCE_FLAVORS).subscribe(self._on_flavor)

    async def run(self) -> None:
        """Work until cancelled, starting with every job. It is called once for each spell as leader."""
        self._failures.forget_all()
        self._last_warning.clear()
        self._awaiting_class = Grouping()
        self._turnover = Turnover()

        def feed_all() -> None:
            self._feeder.add_found(self._cache.all_jobs())

        async with asyncio.TaskGroup() as group:
            # The queues start before the feeder, since they take no keys before.
            group.create_task(self._creations.run(), name="create-workloads")
            group.create_task(self._queue.run(), name="reconcile-jobs")
            group.create_task(self._feeder.run(feed_all), name="feed-jobs")
            group.create_task(self._priorities.run(), name="follow-priorities")

    def _on_flavor(self, key: Key, flavor: Json | None) -> None:
        if flavor is None:
            self._flavors.pop(key.name, None)
        else:
            self._flavors[key.name] = read_flavor(flavor.get("spec") or {})

    def _on_priority_class(self, source: PriorityClass) -> None:
        self._feeder.add_all(self._awaiting_class.members_of(source))

    def _decide(self, key: JobKey, objects: JobObjects, arrival: int = 0) -> JobAction:
        """Ask the reconciler for the next action, and note any priority class that the job waits for."""
        job, now = objects.job, time.time()
        pod_replaced_at = self._turnover.note(key, job, now)
        if job is None and (writes := pod_writes.remove_finalizers(objects.pods.all())):
            action = JobAction(writes)
        else:
            queued = job is not None and self._cache.is_queued(job)
            context = ReconcileContext(
                self._settings,
                self._priorities,
                self._flavors,
                now,
                queued,
                arrival,
                pod_replaced_at,
                self._cache.have_pods_remaining(key, objects.pods, now),
            )
            action = next_action(job, objects.workloads, context) or JobAction()
        self._awaiting_class.move(key, action.missing_class)
        return action

    async def _try_to_reconcile(self, key: JobKey) -> None:
        with self._failures.watching(key, "reconcile"):
            await self._reconcile(key)

    async def _reconcile(self, key: JobKey) -> None:
        """Decide on the job's next action and carry it out, or hand the job to the queue of creations."""
        objects = self._cache.objects_of(key)
        action = self._decide(key, objects)
        if action.destructive:
            objects = await self._api.read_afresh(key)
            action = self._decide(key, objects)
        class_newly_missing = action.missing_class is not None and self._last_warning.get(key) != action.event
        if action.creates_workload or class_newly_missing:
            self._creations.add(key)
        elif action.starts is not None:
            await self._start(key, objects.job, action, action.starts)
        else:
            await self._carry_out(key, objects.job, action)

    async def _create_in_turn(self, key: JobKey) -> None:
        async with self._creation_order.turn() as turn:
            with self._failures.watching(key, "create"):
                await self._create(key, turn)

    async def _create(self, key: JobKey, turn: Turn) -> None:
        """Create the job's Workload if it still needs one, or warn that its priority class is missing."""
        objects = self._cache.objects_of(key)
        action = self._decide(key, objects, turn.arrival)
        if action.missing_class is not None:
            # The class may have come in the same file as the job, which must not lose its turn for that.
            await self._priorities.look_up(action.missing_class)
            objects = self._cache.objects_of(key)
            action = self._decide(key, objects, turn.arrival)
        if action.missing_class is not None:
            await self._carry_out(key, objects.job, action)
        if not action.creates_workload:
            return
        (creation,) = action.writes
        turn.withhold(creation.key)
        try:
            await self._carry_out(key, objects.job, action)
        except ApiError as error:
            name_taken = isinstance(error, ConflictError) and await self._api.is_name_taken(creation.key, key)
            if name_taken or error.status in REFUSED:
                self._record(key, objects.job, Event("FailedCreateWorkload", str(error), warning=True))
            raise

    async def _start(self, key: JobKey, job: Job | None, action: JobAction, workload: JobWorkload) -> None:
        """Make the writes that start a job. A refusal may pass, so only a clash fails its Workload."""
        try:
            await self._carry_out(key, job, action)
        except ClashError as error:
            self._record(key, job, Event(FAILED_TO_START, str(error), warning=True))
            if failing := finish(workload, JobResult(FAILED_TO_START, str(error)), time.time()):
                await self._carry_out(key, job, failing)
        except ApiError as error:
            if error.status in REFUSED:
                self._record(key, job, Event(FAILED_TO_START, f"Will be retried: {error}", warning=True))
            raise

    async def _carry_out(self, key: JobKey, job: Job | None, action: JobAction) -> None:
        for write in action.writes:
            await self._api.write(write)
        if action.event is None or not action.event.warning:
            self._last_warning.pop(key, None)
        if action.event is not None:
            self._record(key, job, action.event)
        if action.waits:
            self._queue.add_after(key, _RECHECK_SECONDS)

    def _record(self, key: JobKey, job: Job | None, event: Event) -> None:
        """Record an event on the job. A warning is not repeated while its cause lasts."""
        if job is None or self._last_warning.get(key) == event:
            return
        if event.warning:
            self._last_warning[key] = event
        self._recorder.record(
            self._cache.informer(self._cache.kind_name(job)).resource,
            job.metadata.key,
            job.metadata.uid,
            event.reason,
            event.message,
            warning=event.warning,
            source=EVENT_SOURCE,
        )

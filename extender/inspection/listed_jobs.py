"""The job controller as a server that started now would have it."""

import time
from collections.abc import AsyncIterator, Iterator

from extender.controllers.jobs.api import JobApi
from extender.controllers.jobs.cache import JobCache, JobObjects
from extender.controllers.jobs.feeder import Feeder
from extender.controllers.jobs.priorities import Priorities
from extender.jobs.framework.reconciler import ReconcileContext, next_action
from extender.jobs.framework.scope import JobKey, Scope
from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, key_of
from extender.values.steps import run_to_end


class ListedJobs:
    """Asks the reconciler about every job, and carries nothing out. Build it before the informers list."""

    def __init__(
        self, client: Client, informers: Informers, settings: QueueingSettings, namespace: str
    ) -> None:
        self.scope = scope = Scope(settings, namespace)
        self._settings = settings
        self._cache = JobCache(informers, scope, Feeder(lambda _: None))
        self._api = JobApi(client, self._cache, scope)
        self._priorities = Priorities(client, informers, scope, lambda _: None)

    def runs_on_others_workload(self, kind: str, obj: Json) -> bool:
        return self._cache.runs_on_others_workload(kind, obj)

    def has_workload(self, kind: str, obj: Json) -> bool:
        return bool(self._cache.workload_keys(JobKey(kind, key_of(obj))))

    async def stopped(self) -> AsyncIterator[tuple[JobKey, str]]:
        """Yield each running job that the controller would stop, with the reason."""
        for key in run_to_end(self._cache.all_jobs()):
            # The lists are of different moments, so a stop is confirmed as the controller confirms it.
            if self._why_stopped(self._cache.objects_of(key)) and (
                reason := self._why_stopped(await self._api.read_afresh(key))
            ):
                yield key, reason

    def unready(self) -> Iterator[JobKey]:
        """Yield each admitted job of which some pods are missing or not ready."""
        for key in run_to_end(self._cache.all_jobs()):
            job, _, workloads = self._cache.objects_of(key)
            if job is not None and any(each.may_run and job.unready_pods(each) for each in workloads):
                yield key

    def _why_stopped(self, objects: JobObjects) -> str:
        job, workloads = objects.job, objects.workloads
        if job is None or any(each.is_evicted or each.is_deleting for each in workloads):
            return ""  # Somebody else has decided that it stops.
        # Flavors matter only to a start, and the arrival only to a new Workload.
        context = ReconcileContext(
            self._settings, self._priorities, {}, time.time(), self._cache.is_queued(job), arrival=0
        )
        action = next_action(job, workloads, context)
        event = action.event if action else None
        return event.message if event and event.reason == "Stopped" else ""

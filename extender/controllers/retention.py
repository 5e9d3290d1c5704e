"""Kueue's `objectRetentionPolicies`: deleting finished Workloads, and the jobs of deactivated ones."""

import logging
import time

from extender.jobs.framework.metadata import is_deleting, owners_of
from extender.jobs.framework.reconciler import FAILED_TO_START
from extender.jobs.framework.scope import ORPHAN, POD_GROUP, Scope
from extender.jobs.kinds import pod
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.resources import PODS, WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.queueing import keys
from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import Trigger
from extender.queueing.model.status import ConditionType
from extender.queueing.model.status_changes import DEACTIVATED
from extender.queueing.model.status_json import read_status
from extender.sync.kinds import resource_of
from extender.sync.queues import QueueSync, WorkloadSeen
from extender.values.bus import Bus
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of

log = logging.getLogger(__name__)

# A finished Workload whose job has not ended is looked at again this often.
_RECHECK_SECONDS = 60
# A user's own deactivation has the plain reason, with no cause after it.
_BY_US = f"{DEACTIVATED}DueTo"
_KINDS_OF_PODS = {POD_GROUP: pod.KIND, pod.KIND.name: pod.KIND}


class RetentionController:
    """Deletes what has outlived its retention period. The periods count from timestamps in the status."""

    def __init__(
        self, client: Client, queues: QueueManager, bus: Bus, sync: QueueSync, recorder: Recorder
    ) -> None:
        self._client = client
        self._queues = queues
        self._workloads = sync.workloads
        self._recorder = recorder
        self._policy = sync.settings.retention
        self._scope = Scope(sync.settings, "")
        self._kinds = self._scope.kinds | _KINDS_OF_PODS
        self._work: WorkQueue[Key] = WorkQueue("retention", self._reconcile, workers=2)
        if self._policy.after_finished is not None or self._policy.after_deactivated is not None:
            bus.subscribe(WorkloadSeen, self._on_workload)

    async def run(self) -> None:
        await self._work.run(lambda: [key for key in self._queues.entries if self._may_expire(key)])

    def _on_workload(self, notice: WorkloadSeen) -> None:
        if self._may_expire(notice.key):
            self._work.add(notice.key)
        else:
            self._work.cancel_timer(notice.key)

    def _may_expire(self, key: Key) -> bool:
        entry = self._queues.entries.get(key)
        if entry is None:
            return False
        if entry.workload.seen_as is Trigger.SEEN_FINISHED:
            return self._policy.after_finished is not None
        return not entry.workload.active and self._policy.after_deactivated is not None

    async def _reconcile(self, key: Key) -> None:
        workload = self._workloads.get(key)
        if workload is None or not self._has_expired(workload):
            return
        if is_true(workload, ConditionType.FINISHED):
            if await self._has_job_ended(workload):
                await self._delete_workload(workload)
            else:
                self._work.add_after(key, _RECHECK_SECONDS)
        # A job is not deleted on the word of a cache, which may not show a reactivation yet.
        elif self._has_expired(fresh := await self._client.get(WORKLOADS, key)):
            await self._delete_job(fresh)

    def _has_expired(self, workload: Json) -> bool:
        """Whether a retention period is over. If one is still running, set a timer for its end."""
        status = read_status(workload)
        if status.is_true(ConditionType.FINISHED):
            start, period = ConditionType.FINISHED, self._policy.after_finished
        elif status.is_true(ConditionType.EVICTED) and not workload["spec"].get("active", True):
            by_us = status.reason(ConditionType.EVICTED).startswith(_BY_US)
            start, period = ConditionType.EVICTED, self._policy.after_deactivated if by_us else None
        else:
            return False
        if period is None:
            return False
        remaining = status.conditions[start].since + period - time.time()
        if remaining > 0:
            self._work.add_after(key_of(workload), remaining)
        return remaining <= 0

    async def _has_job_ended(self, workload: Json) -> bool:
        """Whether the Workload's job is over or gone. Any other would be given a new Workload, and run."""
        job = self._scope.job_of_workload(workload)
        if job is None or job.kind == ORPHAN:
            # Another controller's job cannot be seen from here, but this reason says that it never ran.
            never_ran = read_status(workload).reason(ConditionType.FINISHED) == FAILED_TO_START
            return not (never_ran and owners_of(workload))
        kind, uids = self._kinds[job.kind], {owner["uid"] for owner in owners_of(workload)}
        if job.kind != POD_GROUP:
            owner = await self._client.find(resource_of(kind), job.key)
            return owner is None or owner["metadata"]["uid"] not in uids or kind.has_ended(owner)
        async for page in self._client.pages(PODS, job.key.namespace, labelSelector=keys.MANAGED):
            if any(each["metadata"]["uid"] in uids and not kind.has_ended(each) for each in page["items"]):
                return False
        return True

    async def _delete_workload(self, workload: Json) -> None:
        key, metadata = key_of(workload), workload["metadata"]
        if keys.RESOURCE_IN_USE in (finalizers := metadata.get("finalizers") or ()):
            others = [name for name in finalizers if name != keys.RESOURCE_IN_USE]
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}}
            await self._client.patch(WORKLOADS, key, patch)
        if not is_deleting(workload):
            await self._client.delete(WORKLOADS, key, metadata["uid"])
            message = "The Workload has finished, and its retention period is over"
            self._recorder.record(WORKLOADS, key, metadata["uid"], "Deleted", message)

    async def _delete_job(self, workload: Json) -> None:
        """Delete the job or the pods that own a deactivated Workload, which then follows them.

        As in Kueue, a StatefulSet or a LeaderWorkerSet is never deleted, and nor is another controller's job.
        """
        job = self._scope.job_of_workload(workload)
        kind = self._kinds.get(job.kind) if job else None
        if job is None or kind is None or kind.gates_pods or is_true(workload, ConditionType.FINISHED):
            return
        resource = resource_of(kind)
        for owner in owners_of(workload):
            if owner["kind"] != resource.kind:
                continue
            key = Key(job.key.namespace, owner["name"])
            found = await self._client.find(resource, key)
            if found and found["metadata"]["uid"] == owner["uid"] and not is_deleting(found):
                await self._client.delete(resource, key, owner["uid"], propagationPolicy="Background")
                message = "Its Workload was deactivated, and the retention period is over"
                log.info("deleted %s %s. %s", resource.kind, key, message)
                self._recorder.record(resource, key, owner["uid"], "Deleted", message)

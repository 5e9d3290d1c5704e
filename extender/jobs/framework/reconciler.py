"""The one reconciler for every kind: from a job and its Workloads to the next action.

Each action is decided from what is stored, so a crash between two writes loses nothing:

    no Workload -> pending -> admitted -> running -> finished
                      ^                      | evicted: stop, restore, wait for the pods, release the quota
                      +----------------------+ edited or Workload deleted: the same, then a new Workload

Most functions here return the action that their step still needs, or None if it needs none. So
`first() or second()` means that the second step is taken only once the first is complete.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from extender.jobs.framework import prebuilt, resizing, workload_writes
from extender.jobs.framework.action import JobAction, action_for
from extender.jobs.framework.flavors import FlavorPlacement, first_unknown_flavor, injections_for
from extender.jobs.framework.job import WORKLOAD_DELETED, Job, JobResult, StopCause, named_priority_class
from extender.jobs.framework.priority import WORKLOAD_CLASS, PriorityClass, PriorityClasses
from extender.jobs.framework.progress import with_hold, with_readiness, with_reclaimable_pods
from extender.jobs.framework.templates import ClashError
from extender.jobs.framework.workloads import JobWorkload, is_unclaimed
from extender.queueing import keys
from extender.queueing.model import status_changes
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.settings import QueueingSettings
from extender.values.events import Event

FAILED_TO_START = "FailedToStart"

# The time that a pod has to become ready in place of one that is done, before its job counts as not ready.
# Without it a Job of many short pods might never be ready, and would be evicted while it makes progress.
_HANDOVER_SECONDS = 60

_OWNER_GONE = JobResult("OwnerNotFound", "The workload's owner no longer exists")


@dataclass(frozen=True)
class ReconcileContext:
    """What an action depends on, beside the job and its Workloads."""

    settings: QueueingSettings
    classes: PriorityClasses
    flavors: Mapping[str, FlavorPlacement]
    now: float
    queued: bool  # whether the job's labels, namespace and ancestors ask for a Workload
    arrival: int  # the place in the order of arrival that a new Workload would get
    pod_replaced_at: float = -math.inf  # when `Job.replaced_pods` last grew
    pods_remain: bool = False  # Pods of a custom kind run on the Workload, whatever has become of their job.


def next_action(
    job: Job | None, workloads: Sequence[JobWorkload], context: ReconcileContext
) -> JobAction | None:
    """Decide what to do next. `workloads` are those that name the job, or an earlier job of its name.

    The prebuilt Workload that the job names is among them, if it has no controller yet.
    """
    own = []
    for workload in workloads:
        if job is not None and job.owns(workload):
            own.append(workload)
        elif action := _settle_other_workload(workload, job, context):
            return action
        elif job is not None and workload.key.name == job.workload_name():
            # A group's name is used again. The new group can do nothing until the old Workload has gone.
            return _discard(workload)
    if job is None:
        return None

    prebuilt_name = job.metadata.prebuilt_workload
    replaced = {each.replaces for each in own if each.has_quota}
    own.sort(key=lambda each: (each.is_finished, not each.has_quota, str(each.key) in replaced, each.key))
    own.sort(key=lambda each: each.key.name != prebuilt_name)
    for duplicate in own[1:]:
        if action := _discard(duplicate):
            return action

    current = own[0] if own else None
    if action := _Reconciler(job, context).next_action(current):
        return action
    if message := job.user_error(current):
        return JobAction(event=Event("ErrWorkloadCompose", message, warning=True))
    return None


def finish(workload: JobWorkload, result: JobResult, now: float) -> JobAction | None:
    """Mark the Workload as finished, which frees its quota, and after that remove our finalizer."""
    about_to_go = workload.is_deleting and workload.finalizers == (keys.RESOURCE_IN_USE,)
    if workload.is_finished or about_to_go:
        return action_for(workload_writes.remove_finalizer(workload))
    status = status_changes.finish(workload.status, result.reason, result.message, now)
    event = Event("FinishedWorkload", f"Workload '{workload.key}' is declared finished")
    return JobAction([workload_writes.set_status(workload, status)], event)


def _settle_other_workload(
    workload: JobWorkload, job: Job | None, context: ReconcileContext
) -> JobAction | None:
    """Deal with a Workload that the job does not own: a prebuilt one, or that of a job that has gone."""
    name = workload.key.name
    if job is not None and name == job.metadata.prebuilt_workload and is_unclaimed(workload.stored):
        event = Event("UpdatedWorkload", f"Took the prebuilt Workload: {workload.key}")
        may_adopt = context.queued and not job.is_deleted()
        return JobAction([workload_writes.adopt(workload, job)], event) if may_adopt else JobAction()
    if job is None and not workload.owner_uids and keys.RESOURCE_IN_USE not in workload.finalizers:
        return None  # It was prebuilt for a pod group that is yet to come.
    if context.pods_remain and workload.has_quota and not workload.is_finished:
        return JobAction(waits=True)
    action = finish(workload, _OWNER_GONE, context.now)
    return action and replace(action, event=None, destructive=not workload.is_finished)


def _discard(workload: JobWorkload) -> JobAction | None:
    writes = workload_writes.remove(workload)
    event = Event("DeletedWorkload", f"Deleted not matching Workload: {workload.key}")
    return JobAction(writes, event, destructive=True) if writes else None


def _set_status(workload: JobWorkload, status: WorkloadStatus) -> JobAction | None:
    return None if status == workload.status else JobAction([workload_writes.set_status(workload, status)])


def _wait_for_class(source: PriorityClass) -> JobAction:
    event = Event(f"{source.kind}NotFound", f'{source.kind} "{source.name}" not found', warning=True)
    return JobAction(event=event, missing_class=source)


class _Reconciler:
    """Decides the next action for one job and its one current Workload."""

    def __init__(self, job: Job, context: ReconcileContext) -> None:
        self._job = job
        self._context = context
        self._now = context.now
        # Nobody else would lift a gate of ours, so a gated pod is queued whatever has changed since.
        self._queued = context.queued or job.has_gated_pods()

    def next_action(self, workload: JobWorkload | None) -> JobAction | None:
        job = self._job
        if (result := job.result()) and not job.has_lingering_pods(self._now):
            return self._end(workload, result)
        if job.is_deleted():
            return self._wind_down(workload)
        if workload is None:
            return job.housekeeping(None) or (self._create_workload() if self._queued else None)
        if workload.is_finished:
            ending = self._end(workload, _OWNER_GONE)
            return ending or self._stop(workload, "NotAdmitted", "The Workload has finished")
        if workload.is_deleting:
            draining = self._drain(workload, WORKLOAD_DELETED, "Workload is deleted")
            return draining or action_for(workload_writes.remove_finalizer(workload))
        return self._follow_workload(workload)

    def _follow_workload(self, workload: JobWorkload) -> JobAction | None:
        """Keep a job and its Workload in step, while neither has ended or been deleted."""
        job = self._job
        # 1. Stop a job that may not run. While that only waits for pods to go, housekeeping goes on.
        stopping = None if workload.may_run else self._stop_unadmitted(workload)
        if stopping is not None and not stopping.waits:
            return stopping
        if action := self._hold_if_incomplete(workload) or job.housekeeping(workload) or stopping:
            return action

        # 2. Make the Workload follow the edits of the job.
        if not self._queued and not job.is_running():
            return self._drain(workload, "NotAdmitted", "The job has left its queue") or _discard(workload)
        if job.metadata.prebuilt_workload:
            if action := self._check_prebuilt(workload):
                return action
        elif not self._is_described_by(workload):
            return self._update_or_discard(workload)
        if job.is_elastic() and (action := resizing.resize(job, workload, self._now)):
            return action
        if action := action_for(workload_writes.follow_active_deadline(workload, job)):
            return action
        priority_change = self._follow_priority_class(workload)
        if priority_change is not None and priority_change.missing_class is None:
            return priority_change

        # 3. Start the job if it is admitted, and report its progress. A missing class delays neither.
        action = self._start(workload) or self._report_progress(workload)
        return action or self._lift_gates_and_hold(workload) or priority_change

    def _check_prebuilt(self, workload: JobWorkload) -> JobAction | None:
        """Give up a Workload that the job no longer names, or that does not have its pod sets."""
        if workload.key.name != self._job.metadata.prebuilt_workload:
            draining = self._drain(workload, "NoMatchingWorkload", "The job names another Workload")
            return draining or _discard(workload)
        if self._job.result() or prebuilt.is_in_sync(self._job, workload):
            return None
        draining = self._drain(workload, "NoMatchingWorkload", prebuilt.OUT_OF_SYNC.message)
        return draining or finish(workload, prebuilt.OUT_OF_SYNC, self._now)

    def _hold_if_incomplete(self, workload: JobWorkload) -> JobAction | None:
        """Keep the Workload from having quota and cards while its job lacks the pods to start."""
        job, status = self._job, workload.status
        if not (why := job.why_incomplete()):
            return None
        if not workload.has_quota:
            return _set_status(workload, with_hold(status, why, self._now))
        keeps_quota = job.expects_more_pods() or status.is_true(ConditionType.WAITING_FOR_REPLACEMENT_PODS)
        if workload.is_evicted or keeps_quota or job.is_active(self._now):
            return None
        # It lost a pod just as it was admitted. That is no eviction, so there is no backoff to wait for.
        status = status_changes.release_quota(status, self._now).without_condition(ConditionType.REQUEUED)
        write = workload_writes.set_status(workload, with_hold(status, why, self._now))
        return JobAction([write], destructive=True)

    def _lift_gates_and_hold(self, workload: JobWorkload) -> JobAction | None:
        """Take off a waiting Workload the admission gates that its job has lost, and then our own hold."""
        if workload.has_quota or self._job.why_incomplete():
            return None
        if workload.replaces:  # The other slices have been discarded, so it may now be admitted.
            return JobAction([workload_writes.unmark_slice(workload)])
        wanted = set(self._job.admission_gates()) if workload.admission_gates else set()
        kept = [gate for gate in workload.admission_gates if gate in wanted]
        if len(kept) < len(workload.admission_gates):
            event = Event("UpdatedWorkload", f"Updated the admission gates of Workload: {workload.key}")
            return JobAction([workload_writes.set_admission_gates(workload, kept)], event)
        return _set_status(workload, with_hold(workload.status, "", self._now))

    def _end(self, workload: JobWorkload | None, result: JobResult) -> JobAction | None:
        """Finish the Workload, and then let the job's pods be deleted."""
        finishing = finish(workload, result, self._now) if workload else None
        return finishing or action_for(self._job.remove_finalizers())

    def _wind_down(self, workload: JobWorkload | None) -> JobAction | None:
        """End a deleted job. It keeps its quota while a finalizer or a grace period lets its pods run."""
        if action := action_for(self._job.remove_finalizers()):
            return action
        if workload is None:
            return None
        if self._job.is_active(self._now) and not workload.is_deleting and not workload.is_finished:
            stopping = None if workload.may_run else self._stop_unadmitted(workload)
            return stopping or JobAction(waits=True)
        if self._context.pods_remain and not workload.is_finished:
            return JobAction(waits=True)
        return finish(workload, _OWNER_GONE, self._now)

    def _create_workload(self) -> JobAction | None:
        """Create the job's Workload, after stopping the job if it runs without one."""
        job, context = self._job, self._context
        if job.runs_outside_queue():
            message = "It was started without a Workload. It runs on, and no queue is charged for it"
            return JobAction(event=Event("NotQueued", message, warning=True))
        message = "Missing Workload; unable to restore pod templates"
        if action := self._stop(None, "NoMatchingWorkload", message):
            return action
        if name := job.metadata.prebuilt_workload:
            message = f'The prebuilt Workload "{name}" does not exist yet, or belongs to something else'
            return JobAction(event=Event("WorkloadNotFound", message, warning=True))
        pod_sets = job.pod_sets()
        if not pod_sets:
            return None
        source, priority = named_priority_class(job, pod_sets) or context.classes.global_default(), 0
        if source is not None:
            value = context.classes.value(source)
            if value is None:
                return _wait_for_class(source)
            priority = value
        write = workload_writes.create(
            job, pod_sets, source, priority, context.arrival, context.settings.label_keys_to_copy
        )
        event = Event("CreatedWorkload", f"Created Workload: {write.key}")
        return JobAction([write], event, creates_workload=True)

    def _follow_priority_class(self, workload: JobWorkload) -> JobAction | None:
        """Give the Workload the class that the job's label names, if that has changed."""
        wanted = PriorityClass(WORKLOAD_CLASS, self._job.metadata.priority_class)
        current = workload.priority_class
        if not wanted.name or wanted == current:
            return None
        if workload.has_quota and (current is None or current.kind != WORKLOAD_CLASS):
            return None  # The API server refuses another kind of class while quota is reserved.
        priority = self._context.classes.value(wanted)
        if priority is None:
            return _wait_for_class(wanted)
        event = Event("UpdatedWorkload", f"Updated the priority of Workload: {workload.key}")
        return JobAction([workload_writes.set_priority(workload, wanted, priority)], event)

    def _is_described_by(self, workload: JobWorkload) -> bool:
        """Whether the Workload asks for what the job does. A running job does not change queues."""
        job = self._job
        same_queue = job.is_running() or workload.queue_name == job.metadata.queue_name
        same_time_limit = workload.max_execution_seconds == job.metadata.max_execution_seconds
        # Kueue may have read a StatefulSet's limit from its pods, which do not have the label.
        is_adopted = workload.made_by_kueue and job.is_running()
        return same_queue and (same_time_limit or is_adopted) and job.matches(workload)

    def _update_or_discard(self, workload: JobWorkload) -> JobAction | None:
        """Update a waiting Workload to match its edited job. One that has quota must be replaced instead."""
        pod_sets = [] if workload.has_quota else self._job.pod_sets()
        if not pod_sets:
            message = "No matching Workload; restoring pod templates according to existent Workload"
            return self._drain(workload, "NoMatchingWorkload", message) or _discard(workload)
        if workload.status.reclaimable_pods:  # They must fit the pod sets, which are about to change.
            return _set_status(workload, replace(workload.status, reclaimable_pods={}))
        event = Event("UpdatedWorkload", f"Updated not matching Workload for suspended job: {workload.key}")
        return JobAction([workload_writes.update_from_job(workload, self._job, pod_sets)], event)

    def _stop_unadmitted(self, workload: JobWorkload) -> JobAction | None:
        """Stop a job that may not run. If it was evicted, release its quota once its pods have gone."""
        if not (workload.is_evicted and workload.has_quota):
            return self._stop(workload, "NotAdmitted", "Not admitted by cluster queue")
        eviction = workload.status.conditions[ConditionType.EVICTED]
        if action := self._drain(workload, f"WorkloadEvictedDueTo{eviction.reason}", eviction.message):
            # A cache that lags can miss an admission but cannot invent an eviction, so this needs no check.
            return replace(action, destructive=False)
        status = status_changes.release_quota(workload.status, self._now)
        status = with_hold(status, self._job.why_incomplete(), self._now)
        return _set_status(workload, self._with_reclaimable_pods(status, workload))

    def _stop(self, workload: JobWorkload | None, reason: str, message: str) -> JobAction | None:
        """Tell the job to stop, without waiting for its pods."""
        writes = self._job.stop(workload, StopCause(reason, message, self._now))
        if not writes:
            return None
        running = self._job.is_running()
        event = Event("Stopped", message) if running else None
        return JobAction(writes, event, destructive=running or workload is None or reason == WORKLOAD_DELETED)

    def _drain(self, workload: JobWorkload, reason: str, message: str) -> JobAction | None:
        """Tell the job to stop, and wait until it has no pod left that needs quota."""
        if action := self._stop(workload, reason, message):
            return action
        return JobAction(waits=True) if self._job.is_active(self._now) else None

    def _start(self, workload: JobWorkload) -> JobAction | None:
        """Start whatever of an admitted job is not started yet, or fail the Workload if that cannot be."""
        job, admission, flavors = self._job, workload.status.admission, self._context.flavors
        if admission is None or not workload.may_run:
            return None
        injections = injections_for(workload, admission, flavors)
        if job.is_elastic():
            injections = resizing.limit_to_free_places(injections, job, workload, self._now)
        try:
            writes = job.start(workload, injections)
        except ClashError as error:
            action = finish(workload, JobResult(FAILED_TO_START, str(error)), self._now)
            return action and replace(action, event=Event(FAILED_TO_START, str(error), warning=True))
        if not writes:
            return None
        if unknown := first_unknown_flavor(admission, flavors):
            message = f'ResourceFlavor "{unknown}" not found'
            return JobAction(event=Event("ResourceFlavorNotFound", message, warning=True), waits=True)
        if job.is_running() or next(iter(writes)).only_prepares:
            return JobAction(writes, starts=workload)
        event = Event("Started", f"Admitted by clusterQueue {admission.cluster_queue}")
        return JobAction(writes, event, starts=workload)

    def _report_progress(self, workload: JobWorkload) -> JobAction | None:
        """Write into the Workload's status which pods are done, and whether the others are ready."""
        job, now, timeouts = self._job, self._now, self._context.settings.wait_for_pods_ready
        status = self._with_reclaimable_pods(workload.status, workload)
        if not workload.may_run:
            return _set_status(workload, status)
        status = job.with_own_conditions(status, now)
        in_handover = False
        if timeouts is not None:
            unready = job.unready_pods(workload)
            patience = min(_HANDOVER_SECONDS, timeouts.recovery_timeout or math.inf)
            in_handover = (
                0 < unready <= job.replaced_pods() and now < self._context.pod_replaced_at + patience
            )
            status = with_readiness(status, in_handover or not unready, now)
        # Nothing is written when a handover or a grace period runs out.
        waits = in_handover or any(pods.leaving for pods in job.pod_counts(workload, now).values())
        return _set_status(workload, status) or (JobAction(waits=True) if waits else None)

    def _with_reclaimable_pods(self, status: WorkloadStatus, workload: JobWorkload) -> WorkloadStatus:
        """Record the pods that the job has given back. For an elastic job, `resizing` does."""
        job = self._job
        return status if job.is_elastic() else with_reclaimable_pods(status, job.reclaimable(workload))

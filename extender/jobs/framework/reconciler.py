"""The one reconciler for every kind: from a job and its Workloads to the next step.

Each step is decided from what is stored, so a crash between two writes loses nothing:

    no Workload -> pending -> admitted -> running -> finished
                      ^                      | evicted: stop, restore, wait for the pods, ungate
                      +----------------------+ edited or Workload deleted: the same, then a new Workload
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from extender.jobs.framework import workloads
from extender.jobs.framework.gated import remove_finalizers
from extender.jobs.framework.job import WORKLOAD_DELETED, Job, JobResult, Stop
from extender.jobs.framework.metadata import is_deleting, owners_of
from extender.jobs.framework.templates import ClashError, injections, is_gated
from extender.jobs.framework.workloads import POD_CLASS, WORKLOAD_CLASS, PriorityClass, admission_of, may_run
from extender.jobs.framework.writes import JobAction, Write, delete, drop_finalizer
from extender.queueing import keys
from extender.queueing.release import release_reservation
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import find_condition, is_true, set_condition
from extender.values.events import Event
from extender.values.objects import Json, key_of, labels_of

_OWNER_GONE = JobResult("OwnerNotFound", "The workload's owner no longer exists")


class Classes(Protocol):
    def value(self, source: PriorityClass) -> int | None: ...

    def global_default(self) -> PriorityClass | None: ...


@dataclass(frozen=True)
class ReconcileContext:
    """What a step depends on beside the job and its Workloads."""

    settings: QueueingSettings
    classes: Classes
    flavors: Mapping[str, Json]  # The spec of each ResourceFlavor.
    now: float
    queued: bool  # Whether the job's labels, namespace and ancestors ask for a Workload.
    arrival: int


def next_action(job: Job | None, found: Sequence[Json], context: ReconcileContext) -> JobAction | None:
    """`found` are the Workloads that name the job, or an earlier job of its name. They may be changed."""
    uids = {each["metadata"]["uid"] for each in (job.object, *job.pods)} if job else set()
    own = []
    for workload in found:
        live = not is_true(workload, "Finished")
        if any(owner["uid"] in uids for owner in owners_of(workload)):
            own.append(workload)
        elif step := finish(workload, _OWNER_GONE, context.now):
            return replace(step, event=None, destructive=live)
        elif job is not None and key_of(workload).name == job.workload_metadata()["name"]:
            return _discard(workload)  # A group's name is used again.
    if job is None:
        return None
    own.sort(key=lambda each: (is_true(each, "Finished"), admission_of(each) is None, key_of(each)))
    for duplicate in own[1:]:
        if step := _discard(duplicate):
            return step
    current = own[0] if own else None
    step = _Reconciler(job, context).step(current)
    if step is None and (user_error := job.user_error(current)):
        return JobAction(event=Event("ErrWorkloadCompose", user_error, warning=True))
    return step


def finish(workload: Json, outcome: JobResult, now: float) -> JobAction | None:
    """Free the quota, and then let the Workload be deleted."""
    finalizers = workload["metadata"].get("finalizers") or ()
    about_to_go = is_deleting(workload) and list(finalizers) == [keys.RESOURCE_IN_USE]
    if is_true(workload, "Finished") or about_to_go:
        return _step(drop_finalizer("Workload", workload, keys.RESOURCE_IN_USE))
    set_condition(workload, "Finished", True, outcome.reason, outcome.message, now)
    event = Event("FinishedWorkload", f"Workload '{key_of(workload)}' is declared finished")
    return JobAction([_status(workload)], event)


def _discard(workload: Json) -> JobAction | None:
    # The finalizer goes first, or we would take the deletion for the user's.
    writes = drop_finalizer("Workload", workload, keys.RESOURCE_IN_USE)
    writes += [] if is_deleting(workload) else [delete("Workload", workload)]
    event = Event("DeletedWorkload", f"Deleted not matching Workload: {key_of(workload)}")
    return JobAction(writes, event, destructive=True) if writes else None


def _step(writes: list[Write]) -> JobAction | None:
    return JobAction(writes) if writes else None


def _status(workload: Json) -> Write:
    return Write("replace", "Workload", key_of(workload), workload, "status")


def _update(workload: Json, what: str) -> JobAction:
    event = Event("UpdatedWorkload", f"Updated {what}: {key_of(workload)}")
    return JobAction([Write("replace", "Workload", key_of(workload), workload)], event)


class _Reconciler:
    def __init__(self, job: Job, context: ReconcileContext) -> None:
        self._job = job
        self._context = context
        self._now = context.now
        # Nobody else would lift a gate of ours, so a gated pod is queued whatever has changed since.
        self._queued = context.queued or any(map(is_gated, job.pods))

    def step(self, workload: Json | None) -> JobAction | None:
        job = self._job
        if outcome := job.outcome():
            return self._end(workload, outcome)
        if job.is_deleted():
            return self._wind_down(workload)
        if workload is None:
            return job.housekeeping(None) or (self._create() if self._queued else None)
        if is_true(workload, "Finished"):
            step = self._end(workload, _OWNER_GONE)
            return step or self._stop(workload, "NotAdmitted", "The Workload has finished")
        if is_deleting(workload):
            step = self._drain(workload, WORKLOAD_DELETED, "Workload is deleted")
            return step or _step(drop_finalizer("Workload", workload, keys.RESOURCE_IN_USE))
        return self._live(workload)

    def _live(self, workload: Json) -> JobAction | None:
        job = self._job
        if not may_run(workload) and (step := self._withdraw(workload)):
            return (job.housekeeping(workload) or step) if step.waits else step
        if step := job.housekeeping(workload):
            return step
        if not (self._queued or job.is_running()):
            return self._drain(workload, "NotAdmitted", "The job has left its queue") or _discard(workload)
        if not workloads.describes(workload, job):
            return self._rewrite(workload)
        priority = self._follow_class(workload)
        if priority is not None and priority.writes:
            return priority
        return (self._start(workload) if may_run(workload) else None) or self._report(workload) or priority

    def _end(self, workload: Json | None, outcome: JobResult) -> JobAction | None:
        return (finish(workload, outcome, self._now) if workload else None) or _step(
            remove_finalizers(self._job.pods)
        )

    def _wind_down(self, workload: Json | None) -> JobAction | None:
        """A deleted job keeps its quota while a finalizer or a grace period keeps its pods running."""
        if step := _step(remove_finalizers(self._job.pods)):
            return step
        if workload is None:
            return None
        if self._job.is_active(self._now) and not is_deleting(workload) and not is_true(workload, "Finished"):
            return (None if may_run(workload) else self._withdraw(workload)) or JobAction(waits=True)
        return finish(workload, _OWNER_GONE, self._now)

    def _create(self) -> JobAction | None:
        job, context = self._job, self._context
        if step := self._stop(
            None, "NoMatchingWorkload", "Missing Workload; unable to restore pod templates"
        ):
            return step
        workload = workloads.new_workload(job, context.arrival, context.settings.label_keys_to_copy)
        if not workload["spec"]["podSets"]:
            return None
        event = Event("CreatedWorkload", f"Created Workload: {key_of(workload)}")
        return self._prioritize(workload) or JobAction(
            [Write("create", "Workload", key_of(workload), workload)], event
        )

    def _prioritize(self, workload: Json) -> JobAction | None:
        """Set the priority in place. The step, if there is one, says why that cannot be done."""
        classes = self._context.classes
        specs = (each["template"]["spec"] for each in workload["spec"]["podSets"])
        source: PriorityClass | None
        if name := labels_of(self._job.object).get(keys.PRIORITY_CLASS):
            source = PriorityClass(WORKLOAD_CLASS, name)
        elif name := next(filter(None, (spec.get("priorityClassName") for spec in specs)), None):
            source = PriorityClass(POD_CLASS, name)
        else:
            source = classes.global_default()
        value = 0
        if source is not None:
            known = classes.value(source)
            if known is None:
                event = Event(
                    f"{source.kind}NotFound", f'{source.kind} "{source.name}" not found', warning=True
                )
                return JobAction(event=event, lacks=source)
            value = known
        workloads.set_priority(workload, source, value)
        return None

    def _follow_class(self, workload: Json) -> JobAction | None:
        name = labels_of(self._job.object).get(keys.PRIORITY_CLASS)
        current = workloads.class_of(workload)
        if not name or current == (WORKLOAD_CLASS, name):
            return None
        if admission_of(workload) and (current is None or current.kind != WORKLOAD_CLASS):
            return None  # The kind of class is frozen while quota is reserved.
        return self._prioritize(workload) or _update(workload, "the priority of Workload")

    def _rewrite(self, workload: Json) -> JobAction | None:
        if admission_of(workload) or not self._job.pod_sets():
            message = "No matching Workload; restoring pod templates according to existent Workload"
            return self._drain(workload, "NoMatchingWorkload", message) or _discard(workload)
        if workloads.reclaimed(workload):  # The counts must fit the pod sets, which are about to change.
            del workload["status"]["reclaimablePods"]
            return JobAction([_status(workload)])
        workloads.describe(workload, self._job)
        return _update(workload, "not matching Workload for suspended job")

    def _withdraw(self, workload: Json) -> JobAction | None:
        eviction = find_condition(workload, "Evicted")
        if eviction is None or eviction["status"] != "True" or not admission_of(workload):
            return self._stop(workload, "NotAdmitted", "Not admitted by cluster queue")
        if step := self._drain(workload, f"WorkloadEvictedDueTo{eviction['reason']}", eviction["message"]):
            return replace(step, destructive=False)  # It rests on what is there, not on what is missing.
        release_reservation(workload, self._now)
        self._reclaim(workload)
        return JobAction([_status(workload)])

    def _stop(self, workload: Json | None, reason: str, message: str) -> JobAction | None:
        writes = self._job.stop(workload, Stop(reason, message, self._now))
        if not writes:
            return None
        running = self._job.is_running()
        event = Event("Stopped", message) if running else None
        return JobAction(writes, event, destructive=running or workload is None or reason == WORKLOAD_DELETED)

    def _drain(self, workload: Json, reason: str, message: str) -> JobAction | None:
        """Stop the job. None once it has no pod left that needs quota."""
        step = self._stop(workload, reason, message)
        return step or (JobAction(waits=True) if self._job.is_active(self._now) else None)

    def _start(self, workload: Json) -> JobAction | None:
        job, admission = self._job, workload["status"]["admission"]
        flavors = self._context.flavors
        try:
            writes = job.start(workload, injections(workload, flavors))
        except ClashError as error:
            step = finish(workload, JobResult("FailedToStart", str(error)), self._now)
            return step and replace(step, event=Event("FailedToStart", str(error), warning=True))
        if not writes:
            return None
        named = (name for each in admission["podSetAssignments"] for name in each.get("flavors", {}).values())
        if missing := next((name for name in named if name not in flavors), None):
            message = f'ResourceFlavor "{missing}" not found'
            return JobAction(event=Event("ResourceFlavorNotFound", message, warning=True), waits=True)
        event = Event("Started", f"Admitted by clusterQueue {admission['clusterQueue']}")
        announces = not job.is_running() and not writes[0].subresource
        return JobAction(writes, event if announces else None, starts=workload)

    def _report(self, workload: Json) -> JobAction | None:
        changed = self._reclaim(workload)
        if may_run(workload):
            changed |= self._job.report(workload, self._now)
            changed |= self._context.settings.wait_for_pods_ready is not None and self._readiness(workload)
        return JobAction([_status(workload)]) if changed else None

    def _reclaim(self, workload: Json) -> bool:
        before, counts = workloads.reclaimed(workload), self._job.reclaimable(workload)
        if admission_of(workload):  # Quota that has been given away cannot be taken back.
            counts = before | {name: max(count, before.get(name, 0)) for name, count in counts.items()}
        if counts == before:
            return False
        entries = [{"name": name, "count": count} for name, count in sorted(counts.items())]
        workload.setdefault("status", {})["reclaimablePods"] = entries
        return True

    def _readiness(self, workload: Json) -> bool:
        ready = self._job.is_ready()
        if ready == is_true(workload, "PodsReady"):
            return False
        if not ready:
            message = "At least one pod has failed, waiting for recovery"
            return set_condition(workload, "PodsReady", False, "WaitForRecovery", message, self._now)
        recovering = (find_condition(workload, "PodsReady") or {}).get("reason") == "WaitForRecovery"
        message = "All pods reached readiness and the workload is running"
        return set_condition(
            workload, "PodsReady", True, "Recovered" if recovering else "Started", message, self._now
        )

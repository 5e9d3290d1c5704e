"""The `Job` of every custom kind that has a field to suspend it. Its operator makes and deletes the pods."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING

from extender.jobs.framework import pod_writes, workload_writes
from extender.jobs.framework.action import JobAction
from extender.jobs.framework.job import Job, JobResult, PodCounts, StopCause
from extender.jobs.framework.kind import JobParts
from extender.jobs.framework.metadata import read_job_metadata
from extender.jobs.framework.pod_index import Pods
from extender.jobs.framework.pod_sets import (
    hash_of_both,
    have_same_demand,
    have_same_shape,
    have_same_topology,
)
from extender.jobs.framework.resizing import has_running_pods, leaving_pods
from extender.jobs.framework.templates import Injection, PodSetRequest, copy_json
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import LazyWrites, Write, Writes, difference, patch
from extender.queueing import keys
from extender.queueing.kind_rows import InvalidJobError
from extender.queueing.model.time_limits import as_seconds
from extender.values.objects import Json, annotations_of
from extender.values.paths import set_at, value_at

if TYPE_CHECKING:
    from extender.jobs.framework.custom_kind import CustomKind


class CustomJob(Job):
    """It is started by marking its templates and resuming it, and stopped by undoing both.

    An operator's word that the job is idle or has ended comes before its pods have gone. So the pods that
    name the Workload are counted too, and their quota is kept for as long as they run.
    """

    def __init__(self, custom: "CustomKind", parts: JobParts) -> None:
        self.api_version, self.kind = custom.row.api_version, custom.row.kind
        self.object = parts.object
        self.metadata = read_job_metadata(parts.object)
        self._custom = custom
        self._related = parts.related
        self._pods = parts.pods.all()
        self._ending = custom.result(parts.object)

    def pod_sets(self) -> list[PodSetRequest]:
        return self._read[0]

    def priority_class_name(self) -> str:
        path = self._custom.row.priority_class
        return str(value_at(self.object, path) or "") if path else ""

    def active_deadline_seconds(self) -> int | None:
        path = self._custom.row.active_deadline
        return as_seconds(value_at(self.object, path)) if path else None

    def matches(self, workload: JobWorkload) -> bool:
        wanted, fault = self._read
        if self._ending or not wanted:
            return bool(self._ending) or not fault
        if not have_same_demand(wanted, workload, counts=not self.is_elastic()):
            return self.is_running() and self._hash(workload) == _taken_over_as(workload)
        if self.is_running() or self._custom.is_marked(self.object):
            return True
        return have_same_shape(wanted, workload) and have_same_topology(wanted, workload)

    def housekeeping(self, workload: JobWorkload | None) -> JobAction | None:
        """Record how a running job compares with a Workload of Kueue's, which counts some things otherwise.

        The job then runs on until it is edited.
        """
        if workload is None or not workload.made_by_kueue or _taken_over_as(workload):
            return None
        if not self.is_running() or not self.pod_sets() or self.metadata.prebuilt_workload:
            return None
        return JobAction([workload_writes.annotate(workload, keys.TAKEN_OVER_AS, self._hash(workload))])

    def is_running(self) -> bool:
        return not self._custom.is_suspended(self.object)

    def runs_outside_queue(self) -> bool:
        return self.is_running()

    def is_active(self, now: float) -> bool:
        # An operator no longer updates the status of a job that has ended, or is deleted.
        is_active = None if self._ending or self.is_deleted() else self._custom.row.active
        return bool(is_active and is_active(self.object)) or has_running_pods(self._pods, now)

    def result(self) -> JobResult | None:
        return self._ending

    def has_lingering_pods(self, now: float) -> bool:
        return has_running_pods(self._pods, now)

    def names_its_pod_sets(self) -> bool:
        return True

    def why_incomplete(self) -> str:
        return self._custom.why_rejected(self.object)

    def user_error(self, workload: JobWorkload | None) -> str:
        return self._read[1] if not self.is_running() and self.metadata.queue_name else ""

    def unready_pods(self, workload: JobWorkload) -> int:
        is_ready = self._custom.is_ready(self.object, self._related)
        if is_ready or self._ending:
            return 0
        ready = self._pods.where(lambda state: state.phase == "Succeeded" or state.is_ready)
        missing = max(0, sum(map(workload.usable_count, workload.pod_sets)) - len(ready))
        # The operator of an elastic job also waits for the pods that are not admitted.
        return missing if is_ready is None or self.is_elastic() else max(1, missing)

    def reclaimable(self, workload: JobWorkload) -> dict[str, int]:
        """Count the pods that are done. Once the job has ended, they are all but those that still run."""
        counts = workload.counts()
        if self._ending:
            alive = self._pods.where(lambda state: not state.has_ended and not state.is_gated)
            done = {name: count - len(alive.of_pod_sets(name)) for name, count in counts.items()}
        else:
            done = self._custom.reclaimable(self.object, self._related) if self.pod_sets() else {}
        return {name: min(pods, counts[name]) for name, pods in done.items() if name in counts and pods > 0}

    def is_elastic(self) -> bool:
        return self._custom.is_elastic(self.object)

    def pod_counts(self, workload: JobWorkload, now: float) -> dict[str, PodCounts]:
        if not self.is_elastic() and not self._ending:
            return {}
        needed = {} if self._ending else {each.name: each.count for each in self.pod_sets()}
        counts = {}
        for name in workload.counts():
            pods = self._pods.of_pod_sets(name)
            started = pods.where(lambda state: state.is_started)
            counts[name] = PodCounts(needed.get(name, 0), len(started), len(leaving_pods(pods, now)))
        return counts

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        custom = self._custom
        if self._ending:
            return ()
        if self.is_running():
            if not custom.is_injected(self.object) and not workload.made_by_kueue:
                return self._suspend(workload)  # Its pods would lack their flavor and their cards.
            return self._start_pods(injections) if self.is_elastic() else ()
        # It may have been stopped without losing its admission. What ran before must go first.
        if stopping := custom.stop_children(self.object, self._related):
            return [each._replace(only_prepares=True) for each in stopping]
        if self._pods.where(lambda state: state.is_started):
            return ()
        job = copy_json(self.object)
        custom.restore(job, workload)
        custom.inject(job, workload, injections)
        if custom.takes_admission_apart and not custom.is_injected(self.object):
            return [self._patch_towards(job)._replace(only_prepares=True)]
        set_at(job, custom.row.suspend, False)
        return [self._patch_towards(job)]

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        custom = self._custom
        if self._ending:  # No operator suspends such a job, so what it has left running is ours to end.
            started = self._pods.where(lambda state: state.is_started)
            return custom.stop_children(self.object, self._related) or pod_writes.stop(started, cause)
        if self.is_running():
            return self._suspend(workload)
        if not custom.is_marked(self.object):
            return custom.stop_children(self.object, self._related)
        return () if custom.takes_admission_apart and self.is_active(cause.now) else self._suspend(workload)

    @cached_property
    def _read(self) -> tuple[list[PodSetRequest], str]:
        """Its pod sets, or the reason why it has none."""
        try:
            return self._custom.pod_sets(self.object, self._related), ""
        except InvalidJobError as error:
            return [], str(error)

    def _hash(self, workload: JobWorkload) -> str:
        return hash_of_both(self.pod_sets(), workload, counts=not self.is_elastic())

    def _suspend(self, workload: JobWorkload | None) -> list[Write]:
        """Suspend it and, if its operator allows that in the same write, restore it."""
        job = copy_json(self.object)
        if not (self._custom.takes_admission_apart and self.is_running()):
            self._custom.restore(job, workload)
        set_at(job, self._custom.row.suspend, True)
        return [self._patch_towards(job)]

    def _start_pods(self, injections: Mapping[str, Injection]) -> Writes:
        """Ungate the pods that are admitted. Those that run on an earlier slice of Kueue's are moved over."""
        writes = []
        for name, injection in injections.items():
            pods, current = self._pods.of_pod_sets(name), injection.workload
            waiting = pods.where(lambda state: state.is_waiting) if injection.size else Pods()
            starting = chain(_on_other_slices(pods, current), islice(waiting, injection.size))
            writes.append(pod_writes.start_elastic(starting, current))
        return LazyWrites(chain.from_iterable(writes))

    def _patch_towards(self, job: Json) -> Write:
        return patch(self._custom.kind.name, self.metadata, difference(self.object, job))


def _on_other_slices(pods: Pods, workload: str) -> Pods:
    return pods.where(lambda state: state.is_started and state.workload_name != workload)


def _taken_over_as(workload: JobWorkload) -> str:
    return annotations_of(workload.stored).get(keys.TAKEN_OVER_AS, "")

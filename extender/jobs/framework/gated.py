"""The base of the kinds whose pods exist from the start, and wait behind a scheduling gate."""

from extender.jobs.framework import pod_writes
from extender.jobs.framework.job import WORKLOAD_DELETED, Job, StopCause
from extender.jobs.framework.metadata import read_job_metadata
from extender.jobs.framework.pod_index import Pods
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Writes
from extender.values.objects import Json


class GatedJob(Job):
    """A job that is started by ungating its pods, and stopped by deleting them."""

    def __init__(self, obj: Json, pods: Pods) -> None:
        self.object = obj
        self.metadata = read_job_metadata(obj)
        self._pods = pods
        self._started = pods.where(lambda state: state.is_started)
        self._waiting = pods.where(lambda state: state.is_waiting)

    def is_running(self) -> bool:
        return bool(self._started)

    def is_active(self, now: float) -> bool:
        """Whether a pod is started, or is being deleted but may still run for its grace period."""
        if self.is_running():
            return True
        terminating = self._pods.where(lambda state: state.is_deleting and state.phase == "Running")
        # The eldest are deleted first, so the newest are the likeliest to have time left.
        return any(now < pod.grace_period_ends for pod in terminating.newest_first())

    def has_gated_pods(self) -> bool:
        return bool(self._pods.where(lambda state: state.is_gated))

    def owns(self, workload: JobWorkload) -> bool:
        return super().owns(workload) or any(pod.uid in workload.owner_uids for pod in self._pods)

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        if cause.reason == WORKLOAD_DELETED:  # That is how a user ends a whole group, waiting pods included.
            return pod_writes.stop(self._started + self._waiting, cause)
        return pod_writes.stop(self._started, cause)

    def remove_finalizers(self) -> Writes:
        return pod_writes.remove_finalizers(self._pods)

    def _count_ready_pods(self) -> int:
        return len(self._started.where(lambda state: state.is_ready))

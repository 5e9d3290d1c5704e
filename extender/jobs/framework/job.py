"""What the reconciler asks of a job, whatever its kind."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from extender.jobs.framework.action import JobAction
from extender.jobs.framework.admission_gates import admission_gates_of
from extender.jobs.framework.metadata import JobMetadata, reference_to, workload_name
from extender.jobs.framework.priority import POD_CLASS, WORKLOAD_CLASS, PriorityClass
from extender.jobs.framework.templates import Injection, PodSetRequest
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Writes
from extender.queueing.model.status import WorkloadStatus
from extender.values.objects import Json

WORKLOAD_DELETED = "WorkloadDeleted"  # the reason for a stop that a user asked for by deleting the Workload


class JobResult(NamedTuple):
    """How a job has ended: the reason and message of its Workload's Finished condition."""

    reason: str
    message: str


class StopCause(NamedTuple):
    """Why and when a job is told to stop."""

    reason: str
    message: str
    now: float


class PodCounts(NamedTuple):
    """What an elastic job needs and has of one pod set."""

    needed: int  # at the size that its user asks for
    started: int
    leaving: int  # started, and being deleted
    surplus: int = 0  # those of the started and the leaving that cannot stand in for a needed pod

    @property
    def in_use(self) -> int:
        return self.started + self.leaving

    @property
    def places_to_keep(self) -> int:
        return max(self.in_use, self.needed + self.surplus)


class Job(Protocol):
    """Something that is queued as a whole, as it is at one moment.

    Its methods answer questions or return writes, and change nothing. It is made anew for each decision,
    and must not be asked after an `await`, by when its pods may have changed.
    """

    api_version: str
    kind: str
    object: Json  # It gets the events, and decides whether the job is in scope. Of a group, the eldest pod.
    metadata: JobMetadata  # that of `object`

    def pod_sets(self) -> list[PodSetRequest]:
        """Return the pod sets for its Workload, or none while there is nothing to queue."""

    def matches(self, workload: JobWorkload) -> bool:
        """Whether the Workload's pod sets still describe the job. The counts of an elastic job need not."""

    def is_running(self) -> bool:
        """Whether it has been started, and not told to stop since."""

    def is_active(self, now: float) -> bool:
        """Whether it has pods that need its quota, which it may still have after a stop."""

    def unready_pods(self, workload: JobWorkload) -> int:
        """Count the pods that it needs now, and that are missing or not ready."""

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        """Return the next writes towards running as admitted, or none once it does.

        For an elastic job, the size of an injection is the number of further pods that it may start.
        """

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        """Return the next writes towards being stopped and as its user wrote it, or none once it is."""

    def result(self) -> JobResult | None:
        """Return how it has ended, or None while it has not."""
        return None

    def has_lingering_pods(self, now: float) -> bool:
        """Whether pods still run though it has a result. Its Workload finishes only after them."""
        return False

    def runs_outside_queue(self) -> bool:
        """Whether it is left to run without a Workload, because it started before its kind was queued."""
        return False

    def names_its_pod_sets(self) -> bool:
        """Whether it knows its pod sets by their names, which a prebuilt Workload must then have."""
        return False

    def priority_class_name(self) -> str:
        """Name the PriorityClass that it gives outside its pod templates, or return ""."""
        return ""

    def active_deadline_seconds(self) -> int | None:
        """Return how long after each start its own controller stops all of it, if it has such a limit."""
        return None

    def is_elastic(self) -> bool:
        """Whether its Workload is resized in place. If so, it gates its pods and has `pod_counts`."""
        return False

    def pod_counts(self, workload: JobWorkload, now: float) -> dict[str, PodCounts]:
        """Count an elastic job's pods, for each pod set of a Workload that it matches."""
        return {}

    def replaced_pods(self) -> int:
        """Count the pods that have done their part and made way for another."""
        return 0

    def why_incomplete(self) -> str:
        """Say why it could not start if it were admitted now, or return ""."""
        return ""

    def expects_more_pods(self) -> bool:
        """Whether its quota is kept for pods that are yet to come, such as replacements for failed ones."""
        return False

    def admission_gates(self) -> tuple[str, ...]:
        """Name the controllers that do not want it admitted yet."""
        return admission_gates_of(self.object)

    def is_deleted(self) -> bool:
        return self.metadata.is_deleting

    def has_gated_pods(self) -> bool:
        return False

    def remove_finalizers(self) -> Writes:
        """Return the writes that take our finalizer off all its pods."""
        return ()

    def reclaimable(self, workload: JobWorkload) -> dict[str, int]:
        """Count the pods that will never be needed again, by pod set."""
        return {}

    def name(self) -> str:
        return self.metadata.key.name

    def owns(self, workload: JobWorkload) -> bool:
        """Whether the Workload is this job's, and not that of an earlier job with the same name."""
        return self.metadata.uid in workload.owner_uids

    def workload_name(self) -> str:
        return self.metadata.prebuilt_workload or workload_name(self.api_version, self.kind, self.object)

    def workload_annotations(self) -> dict[str, str]:
        return {}

    def workload_owners(self) -> list[Json]:
        owner = reference_to(self.api_version, self.kind, self.object)
        return [owner | {"controller": True, "blockOwnerDeletion": True}]

    def housekeeping(self, workload: JobWorkload | None) -> JobAction | None:
        """Return whatever else the kind needs done before it is queued or started."""
        return None

    def with_own_conditions(self, status: WorkloadStatus, now: float) -> WorkloadStatus:
        """Return the status of its admitted Workload, with the conditions that only this kind sets."""
        return status

    def user_error(self, workload: JobWorkload | None) -> str:
        """Say what its user must put right before all of it can run, or return ""."""
        return ""


def named_priority_class(job: Job, pod_sets: Sequence[PodSetRequest]) -> PriorityClass | None:
    """Take the class from the job's label, else from the job or its pods."""
    if name := job.metadata.priority_class:
        return PriorityClass(WORKLOAD_CLASS, name)
    for name in (job.priority_class_name(), *(each.priority_class_name for each in pod_sets)):
        if name:
            return PriorityClass(POD_CLASS, name)
    return None

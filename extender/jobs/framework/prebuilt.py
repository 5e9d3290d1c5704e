"""Jobs that name a Workload which somebody else creates. Such a Workload is never edited to fit its job."""

from collections.abc import Iterable, Iterator

from extender.jobs.framework.elastic import is_annotated_elastic
from extender.jobs.framework.group_keys import group_of
from extender.jobs.framework.job import Job, JobResult
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import is_object_name, prebuilt_workload_of
from extender.jobs.framework.pod_sets import demand_as_written
from extender.jobs.framework.templates import PodSetRequest
from extender.jobs.framework.workloads import JobWorkload, RecordedPodSet
from extender.queueing import keys
from extender.values.objects import Json

OUT_OF_SYNC = JobResult("OutOfSync", "The prebuilt Workload does not have the pod sets of its job")


def is_in_sync(job: Job, workload: JobWorkload) -> bool:
    """Whether the Workload is charged for the job's pods. Its author may have left out all the rest."""
    wanted, recorded = job.pod_sets(), workload.pod_sets
    if job.is_running() and job.matches(workload):
        return True
    if not wanted:
        return True  # It cannot start either.
    by_name = job.names_its_pod_sets()
    return _charges(wanted, by_name=by_name) == _charges(recorded, by_name=by_name)


def _charges(
    pod_sets: Iterable[PodSetRequest | RecordedPodSet], *, by_name: bool
) -> list[tuple[str, int, str]]:
    return sorted(
        (each.name if by_name else "", each.count, demand_as_written(each.template)) for each in pod_sets
    )


def invalid_prebuilt_name(kind: Kind, obj: Json, old: Json | None) -> Iterator[str]:
    """Give the first reason to refuse the label or annotation."""
    name = prebuilt_workload_of(obj)
    if name == prebuilt_workload_of(old or {}):
        return
    if old is not None and not (kind.is_suspended(old) and kind.is_suspended(obj)):
        yield f"{keys.PREBUILT_WORKLOAD}: cannot change while the {kind.kind} is running"
    elif not name:
        return
    elif kind.gates_pods:
        yield f"{keys.PREBUILT_WORKLOAD}: a {kind.kind} cannot use a prebuilt Workload"
    elif not is_object_name(name):
        yield f"{keys.PREBUILT_WORKLOAD}: must be the name of a Workload, not {name!r:.80}"
    elif is_annotated_elastic(obj):
        yield f"{keys.PREBUILT_WORKLOAD}: an elastic job cannot use a prebuilt Workload"
    elif kind.kind == "Pod" and group_of(obj) not in ("", name):
        yield f"{keys.PREBUILT_WORKLOAD}: must be the name of the pod's group"

"""JobSets. Each replicated job is a pod set."""

from extender.jobs.framework import topology_keys
from extender.jobs.framework.custom_kind import CustomKind
from extender.jobs.framework.kind import Related
from extender.jobs.framework.pod_sets import FoundPodSet
from extender.jobs.framework.topology_requests import IndexLabels
from extender.queueing.kind_rows import HasCondition, KindRow, PodSetSource, count_at
from extender.values.objects import Json
from extender.values.paths import EACH, FieldPath, value_at, values_at

_JOBS = ("spec", "replicatedJobs")
_STATUSES = ("status", "replicatedJobsStatus")


def pods_of_job(job: Json) -> int:
    """Count the pods that a Job, or the template of one, runs at once."""
    parallelism = count_at(job, ("spec", "parallelism"))
    return min(parallelism, count_at(job, ("spec", "completions"), parallelism))


def _pods_of_replicated_job(entry: Json) -> int:
    return count_at(entry, ("replicas",)) * pods_of_job(entry.get("template") or {})


def count_jobs(obj: Json, statuses: FieldPath, state: str) -> int:
    """Add up the Jobs that are in one state, over all replicated jobs."""
    return sum(count for _, count in values_at(obj, (*statuses, EACH, state)))


def are_all_jobs_ready(job_set: Json, obj: Json, statuses: FieldPath) -> bool:
    replicas = sum(count_at(each, ("replicas",)) for _, each in values_at(job_set, (*_JOBS, EACH)))
    return count_jobs(obj, statuses, "ready") + count_jobs(obj, statuses, "succeeded") >= replicas


def pods_of_succeeded_jobs(job_set: Json, obj: Json, statuses: FieldPath) -> dict[str, int]:
    """Count by pod set the pods that are done for good. If the JobSet can restart, none are."""
    policy = value_at(job_set, ("spec", "failurePolicy")) or {}
    if policy.get("maxRestarts") or policy.get("rules"):
        return {}
    succeeded = {each["name"]: each.get("succeeded") or 0 for _, each in values_at(obj, (*statuses, EACH))}
    return {
        each["name"].lower(): succeeded.get(each["name"], 0) * pods_of_job(each["template"])
        for _, each in values_at(job_set, (*_JOBS, EACH))
    }


def index_labels(job_set: Json, pod_set: FoundPodSet) -> IndexLabels:
    """Say how the pods of a replicated job are numbered: by their Job, and then within it."""
    replicated_job = value_at(job_set, pod_set.location[: len(_JOBS) + 1])
    jobs = count_at(replicated_job, ("replicas",)) if pod_set.pods else 0
    return IndexLabels(topology_keys.COMPLETION_INDEX, topology_keys.JOB_SET_JOB_INDEX, jobs)


class _JobSet(CustomKind):
    def find_pod_sets(self, obj: Json) -> list[FoundPodSet]:
        return [each._replace(index_labels=index_labels(obj, each)) for each in super().find_pod_sets(obj)]

    def reclaimable(self, obj: Json, related: Related) -> dict[str, int]:
        return pods_of_succeeded_jobs(obj, obj, _STATUSES)


ROW = KindRow(
    "jobset.x-k8s.io/v1alpha2",
    "JobSet",
    "jobsets",
    suspend=("spec", "suspend"),
    pod_sets=(
        PodSetSource(
            ("template", "spec", "template"),
            for_each=_JOBS,
            name_field=("name",),
            count=_pods_of_replicated_job,
        ),
    ),
    succeeded=HasCondition("Completed"),
    failed=HasCondition("Failed"),
    active=lambda job_set: count_jobs(job_set, _STATUSES, "active") > 0,
    ready=lambda job_set: are_all_jobs_ready(job_set, job_set, _STATUSES),
)
JOB_SET = _JobSet(ROW)

"""Changing the size of an elastic job's Workload in place, without stopping the pods that run.

The job's side sets each pod set's count. The admission then follows that count less the reclaimable pods:
down at once, and up when there is room. New pods wait behind a gate until it has.

The reclaimable pods of an elastic Workload never become fewer, since the API server refuses that while it
has quota. So a count is the pods that the job needs now, plus those that are reclaimable.
"""

from collections.abc import Mapping
from dataclasses import replace

from extender.jobs.framework import workload_writes
from extender.jobs.framework.action import JobAction
from extender.jobs.framework.job import Job, PodCounts
from extender.jobs.framework.pod_index import Pods
from extender.jobs.framework.templates import Injection
from extender.jobs.framework.workloads import JobWorkload, RecordedPodSet
from extender.values.events import Event


def resize(job: Job, workload: JobWorkload, now: float) -> JobAction | None:
    """Give back the places of an elastic job's finished pods, and then make its counts follow its size."""
    pods, recorded = job.pod_counts(workload, now), workload.status.reclaimable_pods
    counts, reclaimable = workload.counts(), dict(recorded)
    for name, done in job.reclaimable(workload).items():
        if (spare := min(done, counts[name] - pods[name].places_to_keep)) > recorded.get(name, 0):
            reclaimable[name] = spare
    if reclaimable != recorded:
        status = replace(workload.status, reclaimable_pods=reclaimable)
        return JobAction([workload_writes.set_status(workload, status)])

    wanted = {each.name: _next_count(workload, each, pods[each.name]) for each in workload.pod_sets}
    if wanted == counts:
        return None
    event = Event("UpdatedWorkload", f"Resized Workload: {workload.key}")
    return JobAction([workload_writes.set_counts(workload, wanted)], event)


def _next_count(workload: JobWorkload, pod_set: RecordedPodSet, pods: PodCounts) -> int:
    reclaimable = workload.status.reclaimable_pods.get(pod_set.name, 0)
    wanted = reclaimable + pods.needed
    if not workload.has_quota:
        return wanted
    if wanted <= pod_set.count:
        return min(pod_set.count, reclaimable + pods.places_to_keep)
    # The API server refuses a rise until the admission has followed the last fall.
    has_followed = workload.admitted_count(pod_set) + reclaimable <= pod_set.count
    return wanted if has_followed else pod_set.count


def limit_to_free_places(
    injections: Mapping[str, Injection], job: Job, workload: JobWorkload, now: float
) -> dict[str, Injection]:
    """Set the size of each injection to the number of waiting pods that may be started now."""
    pods, limited = job.pod_counts(workload, now), {}
    for pod_set in workload.pod_sets:
        free = workload.usable_count(pod_set) - pods[pod_set.name].in_use
        limited[pod_set.name] = injections[pod_set.name]._replace(size=max(0, free))
    return limited


def leaving_pods(pods: Pods, now: float) -> Pods:
    """Select the started pods that are being deleted, unless all their grace periods are over."""
    leaving = pods.where(lambda state: state.is_deleting and not state.has_ended and not state.is_gated)
    return leaving if any(now < pod.grace_period_ends for pod in leaving.newest_first()) else Pods()


def has_running_pods(pods: Pods, now: float) -> bool:
    """Whether any of the pods is started, or is being deleted and may still run."""
    return bool(pods.where(lambda state: state.is_started) or leaving_pods(pods, now))

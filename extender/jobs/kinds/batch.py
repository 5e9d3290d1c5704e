"""batch/v1 Jobs, which wait suspended. The pods of an elastic one also wait behind a gate."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

import orjson

from extender.jobs.framework import elastic, pod_writes, templates, topology_keys
from extender.jobs.framework.job import Job, JobResult, PodCounts, StopCause
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import mark, parse_boolean, parse_count, read_job_metadata
from extender.jobs.framework.pod_index import PodIndex, Pods
from extender.jobs.framework.resizing import leaving_pods
from extender.jobs.framework.shapes import demand_of
from extender.jobs.framework.templates import MAIN, Injection, PodSetRequest, copy_json, template_for_pod_set
from extender.jobs.framework.topology_faults import new_faults, template_faults
from extender.jobs.framework.topology_requests import IndexLabels
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Write, Writes, difference, patch
from extender.queueing import keys
from extender.queueing.model.time_limits import as_seconds
from extender.values.conditions import find_condition
from extender.values.objects import Json, annotations_of

MIN_PARALLELISM = f"{keys.GROUP}/job-min-parallelism"
COMPLETIONS_FOLLOW = f"{keys.GROUP}/job-completions-equal-parallelism"
STOPPING = f"{keys.GROUP}/stopping"  # on a Job that we have suspended and not yet restored

_GENERATED_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name")
INDEX_LABELS = IndexLabels(topology_keys.COMPLETION_INDEX)


class _JobState(NamedTuple):
    """What the spec and the status of a Job say, as far as queueing depends on it."""

    is_suspended: bool
    is_injected: bool  # Its template has what an admission added.
    is_stopping: bool
    is_elastic: bool
    parallel_pods: int
    min_pods: int | None  # for partial admission
    completions: int
    active_pods: int
    ready_pods: int
    needed_pods: int  # how many the Job controller wants to have running now
    replaced_pods: int
    completions_over: int  # those that have succeeded, or failed for good
    result: JobResult | None

    @property
    def is_as_submitted(self) -> bool:
        """Whether the Job waits as its user wrote it, with nothing left over from a start."""
        return self.is_suspended and not self.is_injected and not self.is_stopping


class BatchJob(Job):
    """A Job is started by editing its template and resuming it, and stopped by undoing both."""

    api_version = "batch/v1"
    kind = "Job"

    def __init__(self, job: Json, index: PodIndex | None = None) -> None:
        self.object = job
        self.metadata = read_job_metadata(job)
        self._state = _read_state(job)
        self._template: Json = job["spec"]["template"]
        # Only an elastic Job has its pods in the index.
        uid = self.metadata.uid
        self._pods = index.all().where(lambda state: state.owner_uid == uid) if index else Pods()

    def pod_sets(self) -> list[PodSetRequest]:
        template = template_for_pod_set(self._template)
        for label in _GENERATED_LABELS:
            mark(template, "labels", label, None)
        return [PodSetRequest(MAIN, self._state.parallel_pods, template, self._state.min_pods, INDEX_LABELS)]

    def matches(self, workload: JobWorkload) -> bool:
        if len(workload.pod_sets) != 1 or self._needs_reclaimed_pods(workload):
            return False
        state, main = self._state, workload.pod_sets[0]
        if state.is_as_submitted:
            same_counts = (
                state.is_elastic or main.count == state.parallel_pods
            ) and main.min_count == state.min_pods
            same_labels = workload.has_quota or workload.has_labels_of(self._template)
            same_topology = workload.has_topology_of(self._template, main)
            return same_counts and same_labels and same_topology and workload.has_shape_of(self._template)
        # Only partial admission resizes a Job. Any other keeps its size, even if fewer pods are admitted
        # because some have finished.
        count = main.count if main.min_count is None else workload.admitted_count(main)
        return (state.parallel_pods == count or state.is_elastic) and demand_of(self._template) == main.demand

    def is_running(self) -> bool:
        return not self._state.is_suspended

    def is_active(self, now: float) -> bool:
        # Suspending a deleted Job stops no pod, so an eviction would wait for it in vain.
        return self._state.active_pods > 0 and (self.is_running() or not self.is_deleted())

    def unready_pods(self, workload: JobWorkload) -> int:
        needed = self._state.needed_pods
        if self._state.is_elastic:
            needed = min(needed, workload.usable_count(workload.pod_sets[0]))
        return max(0, needed - self._state.ready_pods)

    def active_deadline_seconds(self) -> int | None:
        """Return the Job's own deadline. That of its template begins anew with each replacement pod."""
        return as_seconds(self.object["spec"].get("activeDeadlineSeconds"))

    def is_elastic(self) -> bool:
        return self._state.is_elastic

    def pod_counts(self, workload: JobWorkload, now: float) -> dict[str, PodCounts]:
        if not self._state.is_elastic:
            return {}
        # The Job's own count covers pods that we do not know: those of an older Kueue have no mark.
        waiting = len(self._pods.where(lambda state: state.is_waiting))
        started = max(
            len(self._pods.where(lambda state: state.is_started)), self._state.active_pods - waiting
        )
        leaving = len(leaving_pods(self._pods, now))
        return {workload.pod_sets[0].name: PodCounts(self._state.needed_pods, started, leaving)}

    def replaced_pods(self) -> int:
        return self._state.replaced_pods

    def result(self) -> JobResult | None:
        return self._state.result

    def reclaimable(self, workload: JobWorkload) -> dict[str, int]:
        """Count the pods of the pod set that exceed the completions still to come."""
        state, main = self._state, workload.pod_sets[0]
        remaining = max(0, state.completions - state.completions_over)
        if state.completions_over and main.count > 1 and remaining < main.count:
            return {main.name: main.count - remaining}
        return {}

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        main = workload.pod_sets[0]
        if self.is_running():
            # If its user resumed it just before we could, its pods lack their flavor and their cards.
            resumed_by_user = not self._state.is_injected and not workload.made_by_kueue
            if resumed_by_user:
                return [self._suspending_patch()]
            return self._start_pods(injections[main.name]) if self._state.is_elastic else []
        job = self._restored_copy(workload)
        templates.inject(job["spec"]["template"], injections[main.name])
        if self._state.is_elastic:
            elastic.mark_template(job["spec"]["template"], workload.key.name)
        elif main.min_count is not None:
            _resize(job, injections[main.name].size)
        job["spec"]["suspend"] = False
        return [self._next_patch_towards(job)]

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        if self.is_running():
            return [self._suspending_patch()]
        if self._state.is_as_submitted:
            return []
        return [self._next_patch_towards(self._restored_copy(workload))]

    def _start_pods(self, injection: Injection) -> Writes:
        """Ungate the pods that are admitted. Those that run on an earlier slice of Kueue's are moved over."""
        waiting = self._pods.where(lambda state: state.is_waiting) if injection.size else Pods()
        names = ("", injection.workload)
        on_earlier_slices = self._pods.where(
            lambda state: state.is_started and state.workload_name not in names
        )
        pods = chain(on_earlier_slices, islice(waiting, injection.size))
        return pod_writes.start_elastic(pods, injection.workload)

    def _needs_reclaimed_pods(self, workload: JobWorkload) -> bool:
        """Whether the Job has been given more completions, and needs pods whose quota it has given away."""
        if workload.made_by_kueue or not workload.has_quota or self._state.is_elastic:
            return False
        return sum(workload.status.reclaimable_pods.values()) > sum(self.reclaimable(workload).values())

    def _suspending_patch(self) -> Write:
        changes = {"metadata": {"annotations": {STOPPING: "true"}}, "spec": {"suspend": True}}
        return patch(self.kind, self.metadata, changes)

    def _restored_copy(self, workload: JobWorkload | None) -> Json:
        """Copy the Job as its user wrote it, by undoing what an earlier start has changed."""
        job = copy_json(self.object)
        if not self._state.is_as_submitted:
            main = workload.pod_sets[0] if workload else None
            mark(job, "annotations", STOPPING, None)
            templates.restore(job["spec"]["template"], main.template if main else None)
            if main is not None and main.min_count is not None:
                _resize(job, main.count)
        return job

    def _next_patch_towards(self, job: Json) -> Write:
        """Patch the suspended Job into `job`, or first clear its start time.

        The API server lets the template change only while the Job has no start time.
        """
        has_start_time = (self.object.get("status") or {}).get("startTime")
        if has_start_time and job["spec"]["template"] != self._template:
            clearing = patch(self.kind, self.metadata, {"status": {"startTime": None}}, "status")
            return clearing._replace(only_prepares=True)
        return patch(self.kind, self.metadata, difference(self.object, job))


def _read_state(job: Json) -> _JobState:
    spec, status, parallel_pods = job["spec"], job.get("status") or {}, _parallel_pods(job)
    minimum = parse_count(annotations_of(job).get(MIN_PARALLELISM))
    completions, active_pods = spec.get("completions", spec.get("parallelism", 1)), status.get("active") or 0
    completions_over = status.get("succeeded", 0) + _count_indexes(status.get("failedIndexes") or "")
    uncounted = (status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
    done = completions_over + len(uncounted)
    # A Job that sets no completions starts no more pods once one has succeeded.
    remaining = active_pods if done and "completions" not in spec else max(0, completions - done)
    return _JobState(
        is_suspended=_is_suspended(job),
        is_injected=keys.WORKLOAD in annotations_of(spec["template"]),
        is_stopping=STOPPING in annotations_of(job),
        is_elastic=_is_elastic(job),
        parallel_pods=parallel_pods,
        min_pods=minimum if minimum and minimum <= parallel_pods else None,
        completions=completions,
        active_pods=active_pods,
        ready_pods=status.get("ready") or 0,
        needed_pods=min(parallel_pods, remaining),
        replaced_pods=min(done, completions - parallel_pods),
        completions_over=completions_over,
        result=_read_result(job),
    )


def _is_elastic(job: Json) -> bool:
    """Whether it is resized in place. One that was started without the gate is not, until it stops."""
    if not elastic.is_annotated_elastic(job) or MIN_PARALLELISM in annotations_of(job):
        return False
    return _is_suspended(job) or elastic.has_gate(job["spec"]["template"])


def _read_result(job: Json) -> JobResult | None:
    for kind, reason in (("Complete", "Succeeded"), ("Failed", "Failed")):
        condition = find_condition(job, kind)
        if condition is not None and condition["status"] == "True":
            return JobResult(reason, condition.get("message", ""))
    return None


def _parallel_pods(job: Json) -> int:
    parallelism: int = job["spec"].get("parallelism", 1)
    completions: int = job["spec"].get("completions", parallelism)
    return min(parallelism, completions)


def _resize(job: Json, count: int) -> None:
    job["spec"]["parallelism"] = count
    if parse_boolean(annotations_of(job).get(COMPLETIONS_FOLLOW)):
        job["spec"]["completions"] = count


def _count_indexes(indexes: str) -> int:
    """Count the indexes in a list such as `1,3-5`.

    Kubernetes allows 100,000 failed indexes, which are too many for a loop in Python. So the list is
    rewritten as the JSON `[[1],[3,5]]`, and parsed and added up by built-in functions.
    """
    if not indexes:
        return 0
    spans: list[list[int]] = orjson.loads("[[" + indexes.replace(",", "],[").replace("-", ",") + "]]")
    firsts: int = sum(map(itemgetter(0), spans))
    lasts: int = sum(map(itemgetter(-1), spans))
    return lasts - firsts + len(spans)


def _suspend(job: Json) -> None:
    job["spec"]["suspend"] = True
    if _is_elastic(job):
        elastic.add_gate(job["spec"]["template"])


def _is_suspended(job: Json) -> bool:
    return bool(job["spec"].get("suspend"))


def _validate(job: Json, old: Json | None) -> Iterator[str]:
    """Check the annotations for partial admission, elastic Jobs and topology, and what they depend on."""
    if old is not None and elastic.is_annotated_elastic(job) != elastic.is_annotated_elastic(old):
        yield f"metadata.annotations[{keys.ELASTIC_JOB}]: cannot change"
    if old is not None and not _is_suspended(old):
        yield from _validate_edit_while_running(job, old)
    elif old is None or _partial_admission_terms(job) != _partial_admission_terms(old):
        yield from _validate_partial_admission(job)
    yield from new_faults(_topology_faults, job, old)


def _topology_faults(job: Json) -> Iterator[str]:
    # The write that starts a Job with fewer pods must pass, whatever the size of its slices.
    pods = None if MIN_PARALLELISM in annotations_of(job) and not _is_suspended(job) else _parallel_pods(job)
    is_elastic = elastic.is_annotated_elastic(job)
    return template_faults(("spec", "template"), job["spec"]["template"], pods, elastic=is_elastic)


def _partial_admission_terms(job: Json) -> tuple[object, ...]:
    annotations = annotations_of(job)
    return (
        job["spec"].get("parallelism"),
        annotations.get(MIN_PARALLELISM),
        annotations.get(COMPLETIONS_FOLLOW),
    )


def _validate_edit_while_running(job: Json, old: Json) -> Iterator[str]:
    if MIN_PARALLELISM in annotations_of(old) and job["spec"]["parallelism"] != old["spec"]["parallelism"]:
        yield "spec.parallelism: cannot change while a Job with partial admission is not suspended"
    for key in (MIN_PARALLELISM, COMPLETIONS_FOLLOW):
        if annotations_of(job).get(key) != annotations_of(old).get(key):
            yield f"metadata.annotations[{key}]: cannot change while the Job is not suspended"


def _validate_partial_admission(job: Json) -> Iterator[str]:
    annotations, spec, count = annotations_of(job), job["spec"], _parallel_pods(job)
    if (text := annotations.get(MIN_PARALLELISM)) is not None:
        # The update that starts a Job with fewer pods may bring it down to its minimum.
        largest = count - 1 if _is_suspended(job) else count
        minimum = parse_count(text)
        if elastic.is_annotated_elastic(job):
            yield f"metadata.annotations[{MIN_PARALLELISM}]: an elastic Job cannot use partial admission"
        elif minimum is None or minimum > largest:
            yield (
                f"metadata.annotations[{MIN_PARALLELISM}]: must be a whole number, at least 1 and "
                f"below the Job's {count} parallel pods, not {text!r}"
            )
    follow = annotations.get(COMPLETIONS_FOLLOW, "false")
    follows = parse_boolean(follow)
    if follows is None:
        yield f"metadata.annotations[{COMPLETIONS_FOLLOW}]: must be true or false, not {follow!r}"
    elif follows and spec.get("completionMode") != "Indexed":
        yield f"spec.completionMode: must be Indexed when {COMPLETIONS_FOLLOW} is true"
    elif follows and spec.get("completions") != spec.get("parallelism"):
        yield f"spec.completions: must equal spec.parallelism when {COMPLETIONS_FOLLOW} is true"


KIND = Kind(
    "batch/job",
    BatchJob.api_version,
    BatchJob.kind,
    "jobs",
    suspend=_suspend,
    is_suspended=_is_suspended,
    validate=_validate,
    validated_fields=(
        ("spec", "parallelism"),
        ("metadata", "annotations", MIN_PARALLELISM),
        ("metadata", "annotations", COMPLETIONS_FOLLOW),
        ("metadata", "annotations", keys.ELASTIC_JOB),
    ),
    template_paths=(("spec", "template"),),
    suspend_path=("spec", "suspend"),
    load=lambda parts: BatchJob(parts.object, parts.pods),
    has_ended=lambda job: _read_result(job) is not None,
    covers_children=True,
)

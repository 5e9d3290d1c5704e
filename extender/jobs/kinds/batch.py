"""batch/v1 Jobs, which wait suspended."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from extender.jobs.framework import templates
from extender.jobs.framework.job import Job, JobResult, Kind, Stop
from extender.jobs.framework.metadata import is_adopted, mark, parse_count
from extender.jobs.framework.templates import MAIN, Injection
from extender.jobs.framework.workloads import admission_of, admitted_counts, reclaimed
from extender.jobs.framework.writes import Write, difference, patch
from extender.queueing import keys
from extender.values.conditions import find_condition
from extender.values.objects import Json, annotations_of

MIN_PARALLELISM = f"{keys.GROUP}/job-min-parallelism"
COMPLETIONS_FOLLOW = f"{keys.GROUP}/job-completions-equal-parallelism"
STOPPING = f"{keys.GROUP}/stopping"

_GENERATED_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name")
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("0", "f", "F", "false", "False", "FALSE")


class BatchJob(Job):
    api_version = "batch/v1"
    kind = "Job"

    def __init__(self, job: Json) -> None:
        self.object = job
        self._spec: Json = job["spec"]
        self._status: Json = job.get("status") or {}
        self._injected = keys.WORKLOAD in annotations_of(self._spec["template"])
        self._pristine = not (self.is_running() or self._injected or STOPPING in annotations_of(job))

    def pod_sets(self) -> list[Json]:
        main = templates.pod_set(MAIN, self._spec["template"], _count(self.object))
        for label in _GENERATED_LABELS:
            mark(main["template"], "labels", label, None)
        if minimum := self._min_count():
            main["minCount"] = minimum
        return [main]

    def _min_count(self) -> int | None:
        minimum = parse_count(annotations_of(self.object).get(MIN_PARALLELISM))
        return minimum if minimum and minimum <= _count(self.object) else None

    def matches(self, workload: Json) -> bool:
        main, *others = workload["spec"]["podSets"]
        template, count = self._spec["template"], main.get("count", 1)
        if others or self._needs_reclaimed_pods(workload):
            return False
        if self._pristine:
            same_counts = (count, main.get("minCount")) == (_count(self.object), self._min_count())
            return same_counts and templates.same_shape(template, workload)
        if "minCount" in main:  # Any other Job keeps its size, though only its unfinished pods are admitted.
            count = admitted_counts(workload).get(main["name"], count)
        return _count(self.object) == count and templates.demand(template) == templates.demand(
            main["template"]
        )

    def _needs_reclaimed_pods(self, workload: Json) -> bool:
        """More completions can call back pods whose quota has been given away."""
        if is_adopted(workload) or not admission_of(workload):
            return False
        return sum(reclaimed(workload).values()) > sum(self.reclaimable(workload).values())

    def is_running(self) -> bool:
        return not self._spec.get("suspend")

    def is_active(self, now: float) -> bool:
        # Suspending a deleted Job stops no pod, so an eviction would wait for it in vain.
        return bool(self._status.get("active")) and (self.is_running() or not self.is_deleted())

    def is_ready(self) -> bool:
        uncounted = (self._status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
        ready: int = self._status.get("ready", 0) + self._status.get("succeeded", 0) + len(uncounted)
        return self.is_running() and ready >= _count(self.object)

    def outcome(self) -> JobResult | None:
        for kind, reason in (("Complete", "Succeeded"), ("Failed", "Failed")):
            condition = find_condition(self.object, kind)
            if condition is not None and condition["status"] == "True":
                return JobResult(reason, condition.get("message", ""))
        return None

    def reclaimable(self, workload: Json) -> dict[str, int]:
        done = self._status.get("succeeded", 0) + _count_indexes(self._status.get("failedIndexes") or "")
        remaining = max(0, self._spec.get("completions", self._spec.get("parallelism", 1)) - done)
        main = workload["spec"]["podSets"][0]
        count = main.get("count", 1)
        return {main["name"]: count - remaining} if done and count > 1 and remaining < count else {}

    def start(self, workload: Json, injections: Mapping[str, Injection]) -> list[Write]:
        if self.is_running():
            # If its user resumed it just before we could, its pods lack their flavor and their cards.
            bypassed = not self._injected and not is_adopted(workload)
            return self._suspend() if bypassed else []
        main = workload["spec"]["podSets"][0]
        job = self._restored(workload)
        templates.inject(job["spec"]["template"], injections[main["name"]])
        if "minCount" in main:
            _resize(job, injections[main["name"]].size)
        job["spec"]["suspend"] = False
        return self._become(job)

    def stop(self, workload: Json | None, why: Stop) -> list[Write]:
        if self.is_running():
            return self._suspend()
        return [] if self._pristine else self._become(self._restored(workload))

    def _suspend(self) -> list[Write]:
        changes = {"metadata": {"annotations": {STOPPING: "true"}}, "spec": {"suspend": True}}
        return [patch(self.kind, self.object, changes)]

    def _restored(self, workload: Json | None) -> Json:
        job = deepcopy(self.object)
        if not self._pristine:
            main = workload["spec"]["podSets"][0] if workload else {}
            mark(job, "annotations", STOPPING, None)
            templates.restore(job["spec"]["template"], main.get("template"))
            if "minCount" in main:
                _resize(job, main["count"])
        return job

    def _become(self, job: Json) -> list[Write]:
        # The API server lets the template change only while the Job is suspended and has no start time.
        if self._status.get("startTime") and job["spec"]["template"] != self._spec["template"]:
            return [patch(self.kind, self.object, {"status": {"startTime": None}}, "status")]
        return [patch(self.kind, self.object, difference(self.object, job))]


def _count(job: Json) -> int:
    parallelism: int = job["spec"].get("parallelism", 1)
    completions: int = job["spec"].get("completions", parallelism)
    return min(parallelism, completions)


def _resize(job: Json, count: int) -> None:
    job["spec"]["parallelism"] = count
    if annotations_of(job).get(COMPLETIONS_FOLLOW) in _TRUE:
        job["spec"]["completions"] = count


def _count_indexes(indexes: str) -> int:
    """How many indexes a list such as `1,3-5` names."""
    spans = (span.split("-") for span in indexes.split(",") if span)
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def _suspend(job: Json) -> None:
    job["spec"]["suspend"] = True


def _is_suspended(job: Json) -> bool:
    return bool(job["spec"].get("suspend"))


def _validate(job: Json, old: Json | None) -> Iterator[str]:
    annotations, spec = annotations_of(job), job["spec"]
    if old is not None and not _is_suspended(old):
        if MIN_PARALLELISM in annotations_of(old) and spec["parallelism"] != old["spec"]["parallelism"]:
            yield "spec.parallelism: cannot change while a Job with partial admission is not suspended"
        for key in (MIN_PARALLELISM, COMPLETIONS_FOLLOW):
            if annotations.get(key) != annotations_of(old).get(key):
                yield f"metadata.annotations[{key}]: cannot change while the Job is not suspended"
        return
    # A Job that starts smaller may be down to its minimum.
    largest = _count(job) - 1 if _is_suspended(job) else _count(job)
    minimum = annotations.get(MIN_PARALLELISM)
    if minimum is not None and (parse_count(minimum) or largest + 1) > largest:
        yield (
            f"metadata.annotations[{MIN_PARALLELISM}]: must be a whole number, at least 1 and "
            f"below the Job's {_count(job)} parallel pods, not {minimum!r}"
        )
    follow = annotations.get(COMPLETIONS_FOLLOW, "false")
    if follow not in _TRUE + _FALSE:
        yield f"metadata.annotations[{COMPLETIONS_FOLLOW}]: must be true or false, not {follow!r}"
    elif follow in _TRUE and spec.get("completionMode") != "Indexed":
        yield f"spec.completionMode: must be Indexed when {COMPLETIONS_FOLLOW} is true"
    elif follow in _TRUE and spec.get("completions") != spec.get("parallelism"):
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
    ),
    load=lambda job, _: BatchJob(job),
    covers_children=True,
)

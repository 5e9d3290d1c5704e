"""Building a job's Workload, and reading what has been decided about it."""

from typing import NamedTuple

from extender.jobs.framework.job import Job
from extender.jobs.framework.metadata import is_label_value, parse_count, queue_of
from extender.queueing import keys
from extender.values.conditions import is_true
from extender.values.objects import Json, labels_of

WORKLOAD_CLASS = "WorkloadPriorityClass"
POD_CLASS = "PriorityClass"

_CLASS_GROUPS = {WORKLOAD_CLASS: keys.GROUP, POD_CLASS: "scheduling.k8s.io"}


class PriorityClass(NamedTuple):
    kind: str
    name: str


def new_workload(job: Job, arrival: int, label_keys_to_copy: tuple[str, ...]) -> Json:
    """All but the priority."""
    own, metadata = job.object["metadata"], job.workload_metadata()
    labels = {key: value for key, value in labels_of(job.object).items() if key in label_keys_to_copy}
    labels[keys.JOB_UID] = own["uid"]
    if is_label_value(job.name()):
        labels[keys.JOB_NAME] = job.name()
    metadata |= {
        "namespace": own["namespace"],
        "labels": labels,
        "annotations": metadata.get("annotations", {}) | {keys.ARRIVAL: str(arrival)},
        "finalizers": [keys.RESOURCE_IN_USE],
    }
    workload = {"metadata": metadata, "spec": {}}
    describe(workload, job)
    return workload


def describe(workload: Json, job: Job) -> None:
    """Write what the job asks for into the Workload."""
    spec = workload["spec"]
    spec["podSets"] = job.pod_sets()
    for field, value in _terms(job).items():
        spec.pop(field, None)
        if value is not None:
            spec[field] = value


def describes(workload: Json, job: Job) -> bool:
    spec = workload["spec"]
    terms = _terms(job)
    if job.is_running():  # A running job stays in the queue that admitted it.
        del terms["queueName"]
    return all((spec.get(field) or None) == value for field, value in terms.items()) and job.matches(workload)


def _terms(job: Job) -> Json:
    return {
        "queueName": queue_of(job.object) or None,
        "maximumExecutionTimeSeconds": parse_count(labels_of(job.object).get(keys.MAX_EXEC_TIME)),
    }


def class_of(workload: Json) -> PriorityClass | None:
    spec = workload["spec"]
    if reference := spec.get("priorityClassRef"):
        return PriorityClass(reference["kind"], reference["name"])
    for kind in _CLASS_GROUPS:
        if spec.get("priorityClassName") and spec.get("priorityClassSource") == _source(kind):
            return PriorityClass(kind, spec["priorityClassName"])
    return None


def set_priority(workload: Json, source: PriorityClass | None, value: int) -> None:
    """One stored object serves v1beta1 and v1beta2, so the class is written in both spellings."""
    spec = workload["spec"]
    spec["priority"] = value
    if source is None:
        for field in ("priorityClassRef", "priorityClassName", "priorityClassSource"):
            spec.pop(field, None)
        return
    spec["priorityClassRef"] = {"group": _CLASS_GROUPS[source.kind], **source._asdict()}
    spec["priorityClassName"] = source.name
    spec["priorityClassSource"] = _source(source.kind)


def _source(kind: str) -> str:
    return f"{_CLASS_GROUPS[kind]}/{kind.lower()}"


def admission_of(workload: Json) -> Json | None:
    return (workload.get("status") or {}).get("admission") or None


def may_run(workload: Json) -> bool:
    admitted = admission_of(workload) is not None and is_true(workload, "Admitted")
    return admitted and not is_true(workload, "Evicted")


def admitted_counts(workload: Json) -> dict[str, int]:
    assignments = (admission_of(workload) or {}).get("podSetAssignments") or ()
    return {each["name"]: each["count"] for each in assignments if "count" in each}


def reclaimed(workload: Json) -> dict[str, int]:
    return {
        each["name"]: each["count"] for each in (workload.get("status") or {}).get("reclaimablePods") or ()
    }

"""The writes that create, change and delete a job's Workload. None changes the record that it is given."""

from collections.abc import Mapping, Sequence

from extender.jobs.framework.job import Job
from extender.jobs.framework.metadata import is_label_value, owners_of
from extender.jobs.framework.priority import PriorityClass, priority_fields
from extender.jobs.framework.templates import PodSetRequest
from extender.jobs.framework.topology_requests import topology_request
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Write, delete, drop_finalizer, patch
from extender.queueing import keys
from extender.queueing.model.status import WorkloadStatus
from extender.queueing.model.status_json import write_status
from extender.queueing.model.time_limits import ACTIVE_DEADLINE
from extender.values.objects import Json, Key, annotations_of

_KIND = "Workload"
_OPTIONAL_JOB_FIELDS = ("queueName", "maximumExecutionTimeSeconds")


def create(
    job: Job,
    pod_sets: Sequence[PodSetRequest],
    priority_class: PriorityClass | None,
    priority: int,
    arrival: int,
    label_keys_to_copy: Sequence[str],
) -> Write:
    key = Key(job.metadata.key.namespace, job.workload_name())
    marks = _marks(job)
    labels = {name: value for name, value in job.metadata.labels.items() if name in label_keys_to_copy}
    annotations = _provisioning_parameters(job) | marks["annotations"] | {keys.ARRIVAL: str(arrival)}
    if job.is_elastic():
        annotations[keys.ELASTIC_JOB] = "true"
    if deadline := _active_deadline_of(job):
        annotations[ACTIVE_DEADLINE] = deadline
    if gates := job.admission_gates():
        annotations[keys.ADMISSION_GATED_BY] = ",".join(gates)
    metadata = {
        "namespace": key.namespace,
        "name": key.name,
        "labels": labels | marks["labels"],
        "annotations": annotations,
        "finalizers": [keys.RESOURCE_IN_USE],
        "ownerReferences": marks["ownerReferences"],
    }
    spec = _job_fields(job, pod_sets) | priority_fields(priority_class, priority)
    return Write("create", _KIND, key, {"metadata": metadata, "spec": spec})


def update_from_job(workload: JobWorkload, job: Job, pod_sets: Sequence[PodSetRequest]) -> Write:
    """Make the Workload ask for what the job now does. The rest of its spec is kept."""
    kept = {
        name: value for name, value in workload.stored["spec"].items() if name not in _OPTIONAL_JOB_FIELDS
    }
    return _replace_spec(workload, kept | _job_fields(job, pod_sets))


def set_counts(workload: JobWorkload, counts: Mapping[str, int]) -> Write:
    """Resize the pod sets. The Workload is marked as elastic too, in case it is older than that mark."""
    stored = workload.stored
    pod_sets = [each | {"count": counts[each["name"]]} for each in stored["spec"]["podSets"]]
    metadata = stored["metadata"] | {"annotations": annotations_of(stored) | {keys.ELASTIC_JOB: "true"}}
    body = stored | {"metadata": metadata, "spec": stored["spec"] | {"podSets": pod_sets}}
    return Write("replace", _KIND, workload.key, body)


def set_priority(workload: JobWorkload, priority_class: PriorityClass, priority: int) -> Write:
    return _replace_spec(workload, workload.stored["spec"] | priority_fields(priority_class, priority))


def set_status(workload: JobWorkload, status: WorkloadStatus) -> Write:
    # `write_status` replaces whole fields of the status, so nothing deeper needs copying.
    body = workload.stored | {"status": dict(workload.stored.get("status") or {})}
    write_status(body, status)
    return Write("replace", _KIND, workload.key, body, "status")


def set_owners(workload: JobWorkload, owners: list[Json]) -> Write:
    return patch(_KIND, workload, {"metadata": {"ownerReferences": owners}})


def adopt(workload: JobWorkload, job: Job) -> Write:
    """Make a prebuilt Workload the job's."""
    marks = _marks(job)
    finalizers = list(dict.fromkeys((*workload.finalizers, keys.RESOURCE_IN_USE)))
    owners = [*owners_of(workload.stored), *marks["ownerReferences"]]
    return patch(_KIND, workload, {"metadata": marks | {"finalizers": finalizers, "ownerReferences": owners}})


def annotate(workload: JobWorkload, key: str, value: str | None) -> Write:
    return patch(_KIND, workload, {"metadata": {"annotations": {key: value}}})


def set_admission_gates(workload: JobWorkload, gates: Sequence[str]) -> Write:
    return annotate(workload, keys.ADMISSION_GATED_BY, ",".join(gates) or None)


def follow_active_deadline(workload: JobWorkload, job: Job) -> list[Write]:
    """Record the job's deadline on its Workload. There is no write if that is current."""
    deadline = _active_deadline_of(job)
    if annotations_of(workload.stored).get(ACTIVE_DEADLINE) == deadline:
        return []
    return [annotate(workload, ACTIVE_DEADLINE, deadline)]


def unmark_slice(workload: JobWorkload) -> Write:
    return annotate(workload, keys.REPLACES_SLICE, None)


def remove_finalizer(workload: JobWorkload) -> list[Write]:
    """Remove our finalizer. There is no write if it is gone already."""
    if keys.RESOURCE_IN_USE not in workload.finalizers:
        return []
    return [drop_finalizer(_KIND, workload, workload.finalizers, keys.RESOURCE_IN_USE)]


def remove(workload: JobWorkload) -> list[Write]:
    """Delete the Workload. Our finalizer goes first, or we would take the deletion for the user's."""
    writes = remove_finalizer(workload)
    if not workload.is_deleting:
        writes.append(delete(_KIND, workload))
    return writes


def _marks(job: Job) -> Json:
    """Build the metadata by which a Workload is known as the job's."""
    labels = {keys.JOB_UID: job.metadata.uid}
    if is_label_value(job.name()):
        labels[keys.JOB_NAME] = job.name()
    return {
        "labels": labels,
        "annotations": job.workload_annotations(),
        "ownerReferences": job.workload_owners(),
    }


def _provisioning_parameters(job: Job) -> dict[str, str]:
    annotations = annotations_of(job.object)
    return {key: value for key, value in annotations.items() if key.startswith(keys.PROVISIONING_PREFIX)}


def _active_deadline_of(job: Job) -> str | None:
    seconds = job.active_deadline_seconds()
    return None if seconds is None else str(seconds)


def _replace_spec(workload: JobWorkload, spec: Json) -> Write:
    return Write("replace", _KIND, workload.key, workload.stored | {"spec": spec})


def _job_fields(job: Job, pod_sets: Sequence[PodSetRequest]) -> Json:
    """Build the fields of a Workload's spec that follow its job."""
    fields: Json = {"podSets": [_pod_set_json(each) for each in pod_sets]}
    if job.metadata.queue_name:
        fields["queueName"] = job.metadata.queue_name
    if job.metadata.max_execution_seconds is not None:
        fields["maximumExecutionTimeSeconds"] = job.metadata.max_execution_seconds
    return fields


def _pod_set_json(pod_set: PodSetRequest) -> Json:
    fields: Json = {"name": pod_set.name, "count": pod_set.count, "template": pod_set.template}
    if pod_set.min_count is not None:
        fields["minCount"] = pod_set.min_count
    if request := topology_request(pod_set.template, pod_set.index_labels):
        fields["topologyRequest"] = request
    return fields

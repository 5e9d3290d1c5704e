"""A job's Workload as an immutable record. `workload_writes` builds the writes that change it."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

from extender.jobs.framework.admission_gates import admission_gates_of
from extender.jobs.framework.metadata import controller_of, is_deleting, owners_of
from extender.jobs.framework.priority import PriorityClass, read_priority_class
from extender.jobs.framework.shapes import Shape, demand_of, shape_of
from extender.jobs.framework.templates import MAIN
from extender.jobs.framework.topology_requests import asked_by, asked_in
from extender.queueing import keys
from extender.queueing.model.pod_labels import JOB_LABELS
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_json import read_status
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of


@dataclass(frozen=True)
class RecordedPodSet:
    """A pod set as a Workload records it."""

    name: str
    count: int
    min_count: int | None
    vendor_annotations: frozenset[str]  # that its shape includes
    template: Json = field(repr=False)  # for what is no part of its shape, and for restoring a job
    topology_request: Json = field(repr=False)

    # A decision needs one of the two hashes at most.

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.template, self.vendor_annotations)

    @cached_property
    def demand(self) -> str:
        return demand_of(self.template)


@dataclass(frozen=True, slots=True)
class JobWorkload:
    """What the reconciler and the kinds need to know of a Workload."""

    key: Key
    uid: str
    resource_version: str
    is_deleting: bool
    finalizers: tuple[str, ...]
    owner_uids: frozenset[str]
    made_by_kueue: bool  # Such a Workload records less than ours, which must not cost its job a restart.
    replaces: str  # the key of the Workload that Kueue made this one a larger slice of, or ""
    queue_name: str
    admission_gates: tuple[str, ...]
    max_execution_seconds: int | None
    priority_class: PriorityClass | None
    pod_sets: tuple[RecordedPodSet, ...]
    status: WorkloadStatus
    vendor_annotations: frozenset[str]  # that its shapes include
    stored: Json = field(repr=False)  # never changed, and only for writes that send the whole object

    @property
    def has_quota(self) -> bool:
        return self.status.admission is not None

    @property
    def is_finished(self) -> bool:
        return self.status.is_true(ConditionType.FINISHED)

    @property
    def is_evicted(self) -> bool:
        return self.status.is_true(ConditionType.EVICTED)

    @property
    def may_run(self) -> bool:
        return self.has_quota and self.status.is_true(ConditionType.ADMITTED) and not self.is_evicted

    def counts(self) -> dict[str, int]:
        """Return the size of each pod set, by its name."""
        return {each.name: each.count for each in self.pod_sets}

    def admitted_count(self, pod_set: RecordedPodSet) -> int:
        """Return how many pods of the pod set have quota, or its whole size while it has none."""
        assignments = self.status.admission.assignments if self.status.admission else ()
        return next((each.pods for each in assignments if each.pod_set == pod_set.name), pod_set.count)

    def usable_count(self, pod_set: RecordedPodSet) -> int:
        """Return how many pods of the pod set may run. The admission may have yet to follow a shrinking."""
        reclaimable = self.status.reclaimable_pods.get(pod_set.name, 0)
        return min(self.admitted_count(pod_set), pod_set.count - reclaimable)

    def has_labels_of(self, template: Json) -> bool:
        """Whether the first pod set has this template's labels, beside those that Kubernetes gives a Job."""
        differing = labels_of(template).items() ^ labels_of(self.pod_sets[0].template).items()
        return all(key in JOB_LABELS for key, _ in differing)

    def has_shape_of(self, template: Json) -> bool:
        """Whether the first pod set has the shape of this template."""
        shape = shape_of(template, self.vendor_annotations)
        by_kueue, recorded = self.made_by_kueue, self.pod_sets[0].shape
        return shape.hash_for(made_by_kueue=by_kueue) == recorded.hash_for(made_by_kueue=by_kueue)

    def has_topology_of(self, template: Json, pod_set: RecordedPodSet) -> bool:
        """Whether the pod set asks for the topology that this template does, which must not be started.

        Its writer may have ignored the annotations. So only an edit of them costs a Workload its quota.
        """
        wanted = asked_by(template)
        if wanted == asked_in(pod_set.topology_request):
            return True
        return self.has_quota and (self.made_by_kueue or wanted == asked_by(pod_set.template))


def is_unclaimed(workload: Json) -> bool:
    """Whether a job may take a Workload that belongs to no job of ours as its prebuilt one."""
    return controller_of(workload) is None and not is_deleting(workload)


def read_job_workload(workload: Json, vendor_annotations: frozenset[str] = frozenset()) -> JobWorkload:
    """Decode a Workload. The record keeps the object, so the caller must not change it afterwards."""
    metadata, spec = workload["metadata"], workload.get("spec") or {}
    return JobWorkload(
        key=key_of(workload),
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        is_deleting=is_deleting(workload),
        finalizers=tuple(metadata.get("finalizers") or ()),
        owner_uids=frozenset(map(itemgetter("uid"), owners_of(workload))),
        made_by_kueue=keys.ARRIVAL not in annotations_of(workload),
        replaces=annotations_of(workload).get(keys.REPLACES_SLICE, ""),
        queue_name=spec.get("queueName") or "",
        admission_gates=admission_gates_of(workload),
        max_execution_seconds=spec.get("maximumExecutionTimeSeconds") or None,
        priority_class=read_priority_class(spec),
        pod_sets=tuple(_read_pod_set(each, vendor_annotations) for each in spec.get("podSets") or ()),
        status=read_status(workload),
        vendor_annotations=vendor_annotations,
        stored=workload,
    )


def _read_pod_set(pod_set: Json, vendor_annotations: frozenset[str]) -> RecordedPodSet:
    template = pod_set.get("template") or {}
    return RecordedPodSet(
        name=pod_set.get("name", MAIN),
        count=pod_set.get("count", 1),
        min_count=pod_set.get("minCount"),
        vendor_annotations=vendor_annotations,
        template=template,
        topology_request=pod_set.get("topologyRequest") or {},
    )

"""Which objects are queued, and which job a pod or a Workload belongs to."""

from collections.abc import Container, Mapping
from operator import itemgetter
from typing import NamedTuple

from extender.jobs.framework.elastic import SLICE_NAME, is_elastic_pod
from extender.jobs.framework.group_keys import IS_GROUP_WORKLOAD, group_of
from extender.jobs.framework.job import Job
from extender.jobs.framework.kind import JobParts, Kind, PodPlace, Related
from extender.jobs.framework.metadata import controller_of, owners_of, queue_of, workload_name
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.registry import CUSTOM_KINDS, queued_kinds, watched_kinds
from extender.jobs.framework.templates import MAIN, is_gated
from extender.jobs.kinds import batch, statefulset
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.pod_group import PodGroup
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.paths import value_at
from extender.values.selectors import Requirement, matches

POD = plain_pod.KIND.kind
POD_GROUP = "PodGroup"
ORPHAN = "Orphan"  # stands for the kind of a pod or a Workload whose job was deleted without it
# Stands for the kind under which the pods of a custom job are filed. They name only their Workload.
PODS_OF_WORKLOAD = "PodsOfWorkload"
MAX_ANCESTORS = 10
NAMESPACE_NAME = "kubernetes.io/metadata.name"  # a label that every namespace has
# The kinds that can run on an external framework's Workload. The guards vouch for no other kind's marks.
EXTERNAL_CHILDREN = (batch.KIND.kind, POD)

_POD_TYPE = (plain_pod.KIND.api_version, POD)
_JOB_TYPE = (batch.KIND.api_version, batch.KIND.kind)
_type_of = itemgetter("apiVersion", "kind")


class JobKey(NamedTuple):
    """Identifies a job. Its kind is a `Kind.name`, or one of the stand-ins above."""

    kind: str
    key: Key
    group_index: int | None = None  # if the object has a job for each group of its pods

    def __str__(self) -> str:
        group = "" if self.group_index is None else f" (group {self.group_index})"
        return f"{self.kind} {self.key}{group}"


class Scope:
    """Applies the settings that say what is queued. The webhooks and the controller must agree on that."""

    def __init__(self, settings: QueueingSettings, own_namespace: str) -> None:
        self.kinds = {kind.name: kind for kind in queued_kinds(settings)}
        # Beside the queued kinds, those that they create or are built from.
        self.watched_kinds = {kind.name: kind for kind in watched_kinds(self.kinds.values(), settings)}
        self._by_type = {(kind.api_version, kind.kind): kind for kind in self.watched_kinds.values()}
        self._with_groups = {kind.framework: kind for kind in self.kinds.values() if kind.groups}
        self.vendor_annotations = settings.vendor_annotations
        self.external_frameworks = settings.external_frameworks
        self.queues_unlabelled = settings.manage_jobs_without_queue_name
        self.selector = settings.managed_jobs_namespace_selector or ()
        if settings.pool_namespaces:
            self.selector += (Requirement(NAMESPACE_NAME, "In", settings.pool_namespaces),)
        # Selects every namespace but those whose objects are never queued.
        self.exempt = Requirement(NAMESPACE_NAME, "NotIn", tuple(sorted({"kube-system", own_namespace})))
        # The frameworks that have their pods gated, even where plain pods are not queued.
        self.gating_parents = sorted(kind.framework for kind in self.kinds.values() if kind.gates_pods)

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether objects are queued in the namespace of this name and these labels."""
        return namespace not in self.exempt.values and matches(self.selector, labels)

    def kind_of(self, obj_or_reference: Json) -> Kind | None:
        """Return the kind of an object or of its owner, if that kind is watched."""
        return self._by_type.get(_type_of(obj_or_reference))

    def is_marked(self, kind: str, obj: Json) -> bool:
        """Whether this is a pod from the template of a queued kind that has its pods gated."""
        return kind == POD and annotations_of(obj).get(keys.SUSPENDING_PARENT) in self.gating_parents

    def handles(self, kind: str, obj: Json) -> bool:
        """Whether the framework that the object comes under is turned on."""
        return (kind in self.kinds and not self.kinds[kind].is_exempt(obj)) or self.is_marked(kind, obj)

    def makes_pods_of_groups(self, kind: str, obj: Json) -> bool:
        """Whether this is a StatefulSet through which a queued LeaderWorkerSet makes its pods."""
        parent = value_at(obj, ("spec", "template", "metadata", "annotations", keys.SUSPENDING_PARENT))
        return kind == statefulset.KIND.name and parent in self._with_groups

    def asks_for_queue(self, obj: Json) -> bool:
        """Whether the object is to be queued, if neither its namespace nor an ancestor says otherwise."""
        return self.queues_unlabelled or bool(queue_of(obj))

    def covering_parent(self, obj: Json) -> tuple[Kind, Json] | None:
        """Return the kind of the object's controller and the reference to it, if it covers children."""
        owner = controller_of(obj)
        kind = self.kind_of(owner) if owner else None
        return (kind, owner) if owner and kind and kind.covers_children else None

    def covers_child(self, child: str, kind: Kind, ancestor: Json, workloads: Container[Key]) -> bool:
        """Whether a descendant of the kind `child` runs on this ancestor's Workload, and needs none."""
        if self.external_parent(kind.name, ancestor):
            return True
        if not self.handles(kind.name, ancestor) or not self.asks_for_queue(ancestor):
            return False
        if not kind.runs_unmarked(ancestor) or (child in self.kinds and self.kinds[child].is_custom):
            return True
        # Unless Kueue started it, it is older than our queueing of its kind. Its Jobs and pods may have been
        # queued singly, and so must their successors be.
        name = workload_name(kind.api_version, kind.kind, ancestor)
        return Key(key_of(ancestor).namespace, name) in workloads

    def external_parent(self, kind: str, obj: Json) -> Json | None:
        """Return the reference to the object's controller, if another controller queues that kind."""
        owner = controller_of(obj) if self.external_frameworks and kind in EXTERNAL_CHILDREN else None
        return owner if owner and _type_of(owner) in self.external_frameworks else None

    def gating_owner(self, pod: Json) -> Json | None:
        """Return the reference to the controller on whose Workload this gated pod runs, if there is one."""
        owner = controller_of(pod)
        kind = self._kind_with_workload(owner) if owner else None
        return owner if kind and kind.framework == annotations_of(pod).get(keys.SUSPENDING_PARENT) else None

    def has_gating_ancestor(self, pod: Json) -> bool:
        """Whether this marked pod runs on the Workload of its StatefulSet or of its replica group."""
        return (
            self.gating_owner(pod) is not None
            or annotations_of(pod)[keys.SUSPENDING_PARENT] in self._with_groups
        )

    def elastic_owner(self, pod: Json) -> Json | None:
        """Return the reference to the elastic Job that has made this pod, if one has."""
        parent = self.covering_parent(pod) if is_elastic_pod(pod) else None
        return parent[1] if parent and parent[0] is batch.KIND else None

    def place_in_group(self, pod: Json) -> tuple[Kind, PodPlace] | None:
        """Return the kind and the place of a pod that is part of a replica group."""
        kind = self._with_groups.get(annotations_of(pod).get(keys.SUSPENDING_PARENT, ""))
        place = kind.groups.place_of_pod(pod) if kind and kind.groups else None
        return (kind, place) if kind and place else None

    def job_of_pod(self, pod: Json) -> JobKey | None:
        """Return the job that the pod is part of, or None if no job needs to know of the pod."""
        key = key_of(pod)
        if labels_of(pod).get(keys.MANAGED) != "true":
            if workload := workload_of_ancestor(pod):
                return JobKey(PODS_OF_WORKLOAD, Key(key.namespace, workload))
            owner = self.elastic_owner(pod)
            return JobKey(owner["kind"], Key(key.namespace, owner["name"])) if owner else None
        if in_group := self.place_in_group(pod):
            kind, place = in_group
            return JobKey(kind.name, Key(key.namespace, place.owner), place.group_index)
        if owner := self.gating_owner(pod):
            return JobKey(owner["kind"], Key(key.namespace, owner["name"]))
        if _was_started_by_stateful_set(pod):
            return JobKey(ORPHAN, key)
        if group := group_of(pod):
            return JobKey(POD_GROUP, Key(key.namespace, group))
        return JobKey(POD, key)

    def job_of_workload(self, workload: Json) -> JobKey | None:
        """Return the Workload's job, or None if it was made by hand or for a kind that we do not know."""
        key, owners = key_of(workload), owners_of(workload)
        if set(map(_type_of, owners)) - {_POD_TYPE}:
            owner = controller_of(workload) or next(each for each in owners if _type_of(each) != _POD_TYPE)
            if (kind := self._kind_with_workload(owner)) is None:
                return None
            index = kind.groups.index_of_workload(key) if kind.groups else None
            is_stray = kind.groups is not None and index is None
            return None if is_stray else JobKey(kind.name, Key(key.namespace, owner["name"]), index)
        if annotations_of(workload).get(IS_GROUP_WORKLOAD) == "true":
            stateful_set = self._stateful_set_of_group(key)
            return stateful_set or JobKey(POD_GROUP, key)
        if controller := controller_of(workload):
            return JobKey(POD, Key(key.namespace, controller["name"]))
        finalizers = workload["metadata"].get("finalizers") or ()
        if not owners and keys.JOB_UID in labels_of(workload) and keys.RESOURCE_IN_USE in finalizers:
            return JobKey(ORPHAN, key)
        return None

    def load(self, job: JobKey, owner: Json | None, pods: PodIndex, related: Related) -> Job | None:
        """Make the `Job` from its object, if its kind has one, and its pods. Return None if it is gone."""
        if job.kind == POD:
            return plain_pod.SinglePod(pods) if pods else None
        if job.kind == POD_GROUP:
            return PodGroup(pods) if pods else None
        kind = self.kinds.get(job.kind)
        if owner is None or kind is None or kind.load is None:
            return None
        return kind.load(JobParts(owner, pods, related, job.group_index))

    def _stateful_set_of_group(self, workload: Key) -> JobKey | None:
        """Return the StatefulSet that Kueue named a group's Workload after. In 0.15.0 only pods own it."""
        kind = statefulset.KIND
        name = workload.name.removeprefix("statefulset-").rpartition("-")[0]
        expected = workload_name(kind.api_version, kind.kind, {"metadata": {"name": name, "uid": ""}})
        is_named_after_it = kind.kind in self.kinds and workload.name == expected
        return JobKey(kind.kind, Key(workload.namespace, name)) if is_named_after_it else None

    def _kind_with_workload(self, reference: Json) -> Kind | None:
        """Return the kind of an owner, if it is turned on and its objects have Workloads of their own."""
        kind = self.kind_of(reference)
        return kind if kind and kind.load and kind.name in self.kinds else None


def workload_of_ancestor(pod: Json) -> str:
    """Name the Workload on which an operator's pod runs, or the first of its slices. Otherwise return ""."""
    annotations, owner = annotations_of(pod), controller_of(pod)
    workload = annotations.get(keys.WORKLOAD)
    if not workload or owner is None:
        return ""
    if _type_of(owner) == _JOB_TYPE and workload.startswith(f"job-{owner['name']}"[:246]):
        return ""  # It is the Job's own.
    return annotations.get(SLICE_NAME) or workload


def gang_of(pod: Json) -> str:
    """Name the custom job or the replica group that a pod is part of, under any settings. Else return ""."""
    for kind in CUSTOM_KINDS:
        is_marked = annotations_of(pod).get(keys.SUSPENDING_PARENT) == kind.framework
        if is_marked and kind.groups and (place := kind.groups.place_of_pod(pod)):
            return f"{kind.kind.lower()}-{place.owner}-{place.group_index}"
    return "" if keys.MANAGED in labels_of(pod) else workload_of_ancestor(pod)


def _was_started_by_stateful_set(pod: Json) -> bool:
    """Whether the pod was ungated on the Workload of a StatefulSet, whether or not that still owns it.

    Such a pod must go on running when it is orphaned, and not be taken for one that runs without a Workload.
    A pod that was orphaned while it waited is different: it was queued alone or in its group. It then names
    the Workload of that very pod, or one of a group's pod sets, which are named by hashes.
    """
    annotations = annotations_of(pod)
    if annotations.get(keys.SUSPENDING_PARENT) != statefulset.KIND.framework:
        return False
    if is_gated(pod) or keys.WORKLOAD not in annotations:
        return False
    if annotations[keys.WORKLOAD] == group_of(pod):
        return labels_of(pod).get(keys.POD_SET, MAIN) == MAIN  # Kueue queues a StatefulSet as a group.
    return annotations[keys.WORKLOAD] != workload_name(*_POD_TYPE, pod)

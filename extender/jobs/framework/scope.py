"""Which objects are queued, and which job a pod or a Workload belongs to."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.jobs.framework.gated import SinglePod
from extender.jobs.framework.job import Job, Kind
from extender.jobs.framework.metadata import controller_of, owners_of, queue_of
from extender.jobs.framework.templates import is_gated
from extender.jobs.kinds import batch, deployment, statefulset
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.pod_group import IS_GROUP_WORKLOAD, PodGroup, group_of
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.selectors import Requirement, matches

KINDS = (batch.KIND, plain_pod.KIND, deployment.KIND, statefulset.KIND)
POD = plain_pod.KIND.kind
POD_GROUP = "PodGroup"
ORPHAN = "Orphan"  # For a pod or a Workload whose job was deleted without it.
MAX_ANCESTORS = 10


class JobKey(NamedTuple):
    kind: str
    key: Key

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Scope:
    def __init__(self, settings: QueueingSettings, own_namespace: str) -> None:
        self.kinds = {kind.kind: kind for kind in KINDS if kind.framework in settings.frameworks}
        self.forced = settings.manage_jobs_without_queue_name
        self.selector = settings.managed_jobs_namespace_selector or ()
        self.exempt = Requirement(
            "kubernetes.io/metadata.name", "NotIn", tuple(sorted({"kube-system", own_namespace}))
        )
        # The kinds that have their pods gated, even where plain pods are not queued.
        self.gating_parents = sorted(kind.framework for kind in self.kinds.values() if kind.resuspend_on)

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return namespace not in self.exempt.values and matches(self.selector, labels)

    def is_marked(self, kind: str, obj: Json) -> bool:
        """Whether this is a pod from the template of a queued Deployment or StatefulSet."""
        return kind == POD and annotations_of(obj).get(keys.SUSPENDING_PARENT) in self.gating_parents

    def handles(self, kind: str, obj: Json) -> bool:
        return kind in self.kinds or self.is_marked(kind, obj)

    def asks(self, obj: Json) -> bool:
        """Whether the object is to be queued, if neither its namespace nor an ancestor says otherwise."""
        return self.forced or bool(queue_of(obj))

    def parent(self, obj: Json) -> tuple[Kind, Json] | None:
        """The kind of the object's controller and the reference to it, if its Workload would cover ours."""
        owner = controller_of(obj)
        kind = owner and self._kind(owner)
        return (kind, owner) if owner and kind and kind.covers_children else None

    def _kind(self, owner: Json) -> Kind | None:
        kind = self.kinds.get(owner["kind"])
        return kind if kind and kind.load and kind.api_version == owner["apiVersion"] else None

    def gating_owner(self, pod: Json) -> Json | None:
        """The reference to the controller on whose Workload this gated pod runs, if there is one."""
        owner = controller_of(pod)
        kind = owner and self._kind(owner)
        return owner if kind and kind.framework == annotations_of(pod).get(keys.SUSPENDING_PARENT) else None

    def job_of_pod(self, pod: Json) -> JobKey | None:
        key = key_of(pod)
        if labels_of(pod).get(keys.MANAGED) != "true":
            return None
        if owner := self.gating_owner(pod):
            return JobKey(owner["kind"], Key(key.namespace, owner["name"]))
        annotations = annotations_of(pod)
        released_as = "" if is_gated(pod) else annotations.get(keys.WORKLOAD, "").partition("-")[0]
        if released_as == annotations.get(keys.SUSPENDING_PARENT) == statefulset.KIND.framework:
            return JobKey(ORPHAN, key)
        if group := group_of(pod):
            return JobKey(POD_GROUP, Key(key.namespace, group))
        return JobKey(POD, key)

    def job_of_workload(self, workload: Json) -> JobKey | None:
        """None for a Workload that was made by hand, or for a kind that we do not know."""
        key, owners = key_of(workload), owners_of(workload)
        others = [owner for owner in owners if (owner["apiVersion"], owner["kind"]) != ("v1", POD)]
        if others:
            owner = controller_of(workload) or others[0]
            return JobKey(owner["kind"], Key(key.namespace, owner["name"])) if self._kind(owner) else None
        if annotations_of(workload).get(IS_GROUP_WORKLOAD) == "true":
            return JobKey(POD_GROUP, key)
        if controller := controller_of(workload):
            return JobKey(POD, Key(key.namespace, controller["name"]))
        finalizers = workload["metadata"].get("finalizers") or ()
        if not owners and keys.JOB_UID in labels_of(workload) and keys.RESOURCE_IN_USE in finalizers:
            return JobKey(ORPHAN, key)
        return None

    def load(self, job: JobKey, owner: Json | None, pods: list[Json]) -> Job | None:
        if job.kind == POD:
            return SinglePod(pods[0]) if pods else None
        if job.kind == POD_GROUP:
            return PodGroup(pods) if pods else None
        kind = self.kinds.get(job.kind)
        return kind.load(owner, pods) if owner and kind and kind.load else None

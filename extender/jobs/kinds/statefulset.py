"""StatefulSets: quota is reserved for all replicas at once, and each pod is ungated as it appears.

They are always elastic, since `/scale` changes their size without passing any webhook of theirs.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

import orjson

from extender.jobs.framework import pod_writes, topology_keys, workload_writes
from extender.jobs.framework.action import JobAction, action_for
from extender.jobs.framework.gated import GatedJob
from extender.jobs.framework.group_keys import IS_GROUP_WORKLOAD
from extender.jobs.framework.job import PodCounts, StopCause
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import mark, queue_of, reference_to
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.resizing import leaving_pods
from extender.jobs.framework.shapes import shape_of
from extender.jobs.framework.templates import MAIN, Injection, PodSetRequest, template_for_pod_set
from extender.jobs.framework.topology_faults import new_faults, template_faults
from extender.jobs.framework.topology_requests import IndexLabels
from extender.jobs.framework.traits import drop_volumes
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Writes
from extender.jobs.kinds.deployment import PARENT_PATH, has_no_ready_replica, refuse_leaving_queue
from extender.queueing import keys
from extender.values.constraints import REPLICA_CLAIMS
from extender.values.objects import Json, annotations_of

_FRAMEWORK = "statefulset"
_INDEX_LABELS = IndexLabels(topology_keys.REPLICA_ORDINAL)


class StatefulSet(GatedJob):
    """A StatefulSet with its pods. Pods of an earlier StatefulSet of the same name are left out."""

    api_version = "apps/v1"
    kind = "StatefulSet"

    def __init__(self, owner: Json, index: PodIndex) -> None:
        uid = owner["metadata"]["uid"]
        super().__init__(owner, index.all().where(lambda state: state.owner_uid == uid))
        self._template: Json = owner["spec"]["template"]
        self._replicas = _replicas(owner)
        self._first_ordinal: int = (owner["spec"].get("ordinals") or {}).get("start", 0)
        self._gates_its_pods = annotations_of(self._template).get(keys.SUSPENDING_PARENT) == _FRAMEWORK

    def pod_sets(self) -> list[PodSetRequest]:
        # Pods that are not gated as its own would be charged twice, or could not be stopped.
        if not self._gates_its_pods or not self._replicas:
            return []
        template = template_for_pod_set(self._template)
        drop_volumes(template["spec"], set(self._claim_names()))  # Each replica has its own in their place.
        mark(template, "annotations", REPLICA_CLAIMS, self._replica_claims())
        return [PodSetRequest(MAIN, self._replicas, template, index_labels=_INDEX_LABELS)]

    def matches(self, workload: JobWorkload) -> bool:
        if len(workload.pod_sets) != 1 or not self._replicas:
            return False
        if not self.is_running() and not workload.has_topology_of(self._template, workload.pod_sets[0]):
            return False
        if workload.has_quota:
            # Some releases of Kueue took the template from the first pod, with all that was added to it.
            return workload.made_by_kueue or workload.has_shape_of(self._template)
        # A Workload may be older than the annotation.
        recorded_claims = annotations_of(workload.pod_sets[0].template).get(REPLICA_CLAIMS)
        same_claims = recorded_claims is None or recorded_claims == self._replica_claims()
        return (
            same_claims and workload.has_labels_of(self._template) and workload.has_shape_of(self._template)
        )

    def is_elastic(self) -> bool:
        return True

    def pod_counts(self, workload: JobWorkload, now: float) -> dict[str, PodCounts]:
        leaving = leaving_pods(self._pods, now)
        # It deletes its surplus pods only while the others are ready, so those must keep their places.
        surplus = (self._started + leaving).count_from(
            f"{self.name()}-{self._first_ordinal + self._replicas}"
        )
        return {
            workload.pod_sets[0].name: PodCounts(self._replicas, len(self._started), len(leaving), surplus)
        }

    def unready_pods(self, workload: JobWorkload) -> int:
        return max(0, self._count_admitted_replicas(workload) - self._count_ready_pods())

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        """Ungate the admitted replicas. A later one must not take the place of one that is being replaced."""
        injection = injections[workload.pod_sets[0].name]._replace(index_offset=self._first_ordinal)
        if not injection.size:
            return ()
        first_unadmitted = f"{self.name()}-{self._first_ordinal + self._count_admitted_replicas(workload)}"
        admitted = len(self._waiting) - self._waiting.count_from(first_unadmitted)
        return pod_writes.ungate(islice(self._waiting, min(admitted, injection.size)), injection)

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        """Delete its pods, unless it is scaled to zero. Then it ends them itself, and in their order."""
        return super().stop(workload, cause) if self._replicas else ()

    def workload_annotations(self) -> dict[str, str]:
        """Mark it as Kueue does. If Kueue takes over, it would else not start the pods when it admits it."""
        return {IS_GROUP_WORKLOAD: "true"}

    def workload_owners(self) -> list[Json]:
        """Name it as an owner but not as the controller. If Kueue takes over, it would else stop the pods."""
        return [reference_to(self.api_version, self.kind, self.object) | {"blockOwnerDeletion": True}]

    def housekeeping(self, workload: JobWorkload | None) -> JobAction | None:
        """Mend what Kueue may have left: a Workload that only pods own, and finalizers on deleted pods."""
        if workload is not None and self.metadata.uid not in workload.owner_uids:
            return JobAction([workload_writes.set_owners(workload, self.workload_owners())])
        return action_for(pod_writes.remove_finalizers(self._pods.where(lambda state: state.is_deleting)))

    def _count_admitted_replicas(self, workload: JobWorkload) -> int:
        return min(self._replicas, workload.usable_count(workload.pod_sets[0]))

    def _claim_names(self) -> list[str]:
        claims = self.object["spec"].get("volumeClaimTemplates") or ()
        return [each["metadata"].get("name", "") for each in claims]

    def _replica_claims(self) -> str | None:
        """Write the annotation that tells admission which PersistentVolumeClaims each replica will use."""
        prefixes = [f"{claim}-{self.name()}-" for claim in self._claim_names()]
        return (
            orjson.dumps({"prefixes": prefixes, "start": self._first_ordinal}).decode() if prefixes else None
        )


def _replicas(owner: Json) -> int:
    replicas: int = owner["spec"].get("replicas", 1)
    return replicas


def _suspend(owner: Json) -> None:
    """Mark the template, so that the webhook gates each pod that is made from it."""
    mark(owner["spec"]["template"], "annotations", keys.SUSPENDING_PARENT, _FRAMEWORK)


def _validate(owner: Json, old: Json | None) -> Iterator[str]:
    """Refuse the edits that would need another Workload while the StatefulSet has replicas."""
    yield from refuse_leaving_queue(owner, old)
    yield from new_faults(_topology_faults, owner, old)
    if old is None or not queue_of(old) or _replicas(old) == 0 or _replicas(owner) == 0:
        return
    if shape_of(old["spec"]["template"]) != shape_of(owner["spec"]["template"]):
        yield "spec.template: resources and placement of a queued StatefulSet can change only at 0 replicas"


def _topology_faults(owner: Json) -> Iterator[str]:
    return template_faults(("spec", "template"), owner["spec"]["template"], elastic=True)


KIND = Kind(
    _FRAMEWORK,
    StatefulSet.api_version,
    StatefulSet.kind,
    "statefulsets",
    suspend=_suspend,
    is_suspended=has_no_ready_replica,
    validate=_validate,
    template_paths=(("spec", "template"),),
    gates_pods=True,
    resuspend_on=(PARENT_PATH,),
    load=lambda parts: StatefulSet(parts.object, parts.pods),
)

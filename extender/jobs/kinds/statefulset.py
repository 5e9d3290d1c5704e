"""StatefulSets: quota is reserved for all replicas at once, and each pod is ungated as it appears."""

from collections.abc import Iterator, Mapping
from itertools import islice

from extender.jobs.framework import pod_writes
from extender.jobs.framework.action import JobAction, action_for
from extender.jobs.framework.gated import GatedJob
from extender.jobs.framework.job import Kind, StopCause
from extender.jobs.framework.metadata import mark, queue_of
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.shapes import shape_of
from extender.jobs.framework.templates import MAIN, Injection, PodSetRequest, template_for_pod_set
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Writes
from extender.jobs.kinds.deployment import PARENT_PATH, has_no_ready_replica, refuse_leaving_queue
from extender.queueing import keys
from extender.values.objects import Json, annotations_of

_FRAMEWORK = "statefulset"


class StatefulSet(GatedJob):
    """A StatefulSet with its pods. Pods of an earlier StatefulSet of the same name are left out."""

    api_version = "apps/v1"
    kind = "StatefulSet"

    def __init__(self, owner: Json, index: PodIndex) -> None:
        uid = owner["metadata"]["uid"]
        super().__init__(owner, index.all().where(lambda state: state.owner_uid == uid))
        self._template: Json = owner["spec"]["template"]
        self._replicas = _replicas(owner)
        self._gates_its_pods = annotations_of(self._template).get(keys.SUSPENDING_PARENT) == _FRAMEWORK

    def pod_sets(self) -> list[PodSetRequest]:
        # Pods that are not gated as its own would be charged twice, or could not be stopped.
        if not self._gates_its_pods or not self._replicas:
            return []
        return [PodSetRequest(MAIN, self._replicas, template_for_pod_set(self._template))]

    def matches(self, workload: JobWorkload) -> bool:
        if [each.count for each in workload.pod_sets] != [self._replicas]:
            return False
        # Some releases of Kueue took the template from the first pod, with all that was added to it.
        if workload.made_by_kueue and workload.has_quota:
            return True
        return workload.has_shape_of(self._template)

    def unready_pods(self, workload: JobWorkload) -> int:
        return max(0, self._replicas - self._count_ready_pods())

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        injection = injections[workload.pod_sets[0].name]
        room = injection.size - len(self._started)
        return pod_writes.ungate(islice(self._waiting, room), injection) if room > 0 else ()

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        """Delete its pods, unless it is scaled to zero. Then it ends them itself, and in their order."""
        return super().stop(workload, cause) if self._replicas else ()

    def housekeeping(self, workload: JobWorkload | None) -> JobAction | None:
        """Remove the finalizers that Kueue may have left on pods that are being deleted."""
        return action_for(pod_writes.remove_finalizers(self._pods.where(lambda state: state.is_deleting)))


def _replicas(owner: Json) -> int:
    replicas: int = owner["spec"].get("replicas", 1)
    return replicas


def _suspend(owner: Json) -> None:
    """Mark the template, so that the webhook gates each pod that is made from it."""
    mark(owner["spec"]["template"], "annotations", keys.SUSPENDING_PARENT, _FRAMEWORK)


def _validate(owner: Json, old: Json | None) -> Iterator[str]:
    """Refuse the edits that would need another Workload while the StatefulSet has replicas."""
    yield from refuse_leaving_queue(owner, old)
    if old is None or not queue_of(old) or _replicas(old) == 0 or _replicas(owner) == 0:
        return
    if _replicas(old) != _replicas(owner):
        yield "spec.replicas: a queued StatefulSet can be scaled only to or from 0"
    if shape_of(old["spec"]["template"]) != shape_of(owner["spec"]["template"]):
        yield "spec.template: resources and placement of a queued StatefulSet can change only at 0 replicas"


KIND = Kind(
    _FRAMEWORK,
    StatefulSet.api_version,
    StatefulSet.kind,
    "statefulsets",
    suspend=_suspend,
    is_suspended=has_no_ready_replica,
    validate=_validate,
    validated_fields=(("spec", "replicas"), ("spec", "template")),
    resuspend_on=(PARENT_PATH,),
    load=StatefulSet,
)

"""StatefulSets: all replicas are reserved at once, and each pod is released as it appears."""

from collections.abc import Iterator, Mapping

from extender.jobs.framework import templates
from extender.jobs.framework.gated import GatedPods, is_alive, is_ungated, remove_finalizers, ungate
from extender.jobs.framework.job import Kind, Stop
from extender.jobs.framework.metadata import is_adopted, is_deleting, mark, owners_of, queue_of
from extender.jobs.framework.templates import MAIN, Injection, is_gated
from extender.jobs.framework.workloads import admission_of
from extender.jobs.framework.writes import JobAction, Write
from extender.jobs.kinds.deployment import PARENT_PATH, has_no_ready_replica, queue_removal
from extender.queueing import keys
from extender.values.objects import Json, annotations_of

_FRAMEWORK = "statefulset"


class StatefulSet(GatedPods):
    api_version = "apps/v1"
    kind = "StatefulSet"

    def __init__(self, owner: Json, pods: list[Json]) -> None:
        self.object = owner
        uid = owner["metadata"]["uid"]
        self.pods = [pod for pod in pods if any(each["uid"] == uid for each in owners_of(pod))]
        self._template: Json = owner["spec"]["template"]
        self._replicas: int = owner["spec"].get("replicas", 1)

    def pod_sets(self) -> list[Json]:
        # Without the mark, its pods are not gated as its own, and would be charged twice or not stop.
        marked = annotations_of(self._template).get(keys.SUSPENDING_PARENT) == _FRAMEWORK
        return [templates.pod_set(MAIN, self._template, self._replicas)] if marked and self._replicas else []

    def matches(self, workload: Json) -> bool:
        counts = [each.get("count", 1) for each in workload["spec"]["podSets"]]
        # Some releases of Kueue took the template from the first pod, with all that was added to it.
        trusted = is_adopted(workload) and admission_of(workload) is not None
        return counts == [self._replicas] and (trusted or templates.same_shape(self._template, workload))

    def is_ready(self) -> bool:
        return self.ready_pods() >= self._replicas

    def start(self, workload: Json, injections: Mapping[str, Injection]) -> list[Write]:
        injection = injections[workload["spec"]["podSets"][0]["name"]]
        room = max(0, injection.size - sum(map(is_ungated, self.pods)))
        waiting = [pod for pod in self.pods if is_alive(pod) and is_gated(pod)]
        return [ungate(pod, injection) for pod in waiting[:room]]

    def stop(self, workload: Json | None, why: Stop) -> list[Write]:
        # Scaled to zero, it ends its pods itself, and in their order.
        return super().stop(workload, why) if self._replicas else []

    def housekeeping(self, workload: Json | None) -> JobAction | None:
        writes = remove_finalizers(filter(is_deleting, self.pods))  # Kueue may have left finalizers on them.
        return JobAction(writes) if writes else None


def _suspend(owner: Json) -> None:
    mark(owner["spec"]["template"], "annotations", keys.SUSPENDING_PARENT, _FRAMEWORK)


def _validate(owner: Json, old: Json | None) -> Iterator[str]:
    yield from queue_removal(owner, old)
    if old is None or not queue_of(old):
        return
    before, after = old["spec"].get("replicas", 1), owner["spec"].get("replicas", 1)
    if before and after and before != after:
        yield "spec.replicas: a queued StatefulSet can be scaled only to or from 0"
    if (
        before
        and after
        and templates.shape(old["spec"]["template"]) != templates.shape(owner["spec"]["template"])
    ):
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

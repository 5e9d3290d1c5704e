"""Plain pods, and what the webhooks do to every queued pod, alone or in a group."""

from collections.abc import Iterator, Mapping

from extender.jobs.framework import pod_writes, templates, topology_keys
from extender.jobs.framework.elastic import add_gate, is_annotated_elastic
from extender.jobs.framework.gated import GatedJob
from extender.jobs.framework.group_keys import (
    POD_SET_NAME_LENGTH,
    RETRIABLE,
    ROLE_HASH,
    SERVING,
    TOTAL_COUNT,
    group_of,
)
from extender.jobs.framework.job import JobResult
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import controller_of, is_object_name, mark, parse_count
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.shapes import demand_of, shape_of
from extender.jobs.framework.templates import MAIN, Injection, PodSetRequest, template_for_pod_set
from extender.jobs.framework.topology_faults import new_faults, template_faults
from extender.jobs.framework.topology_requests import IndexLabels
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Writes
from extender.queueing import keys
from extender.queueing.model.time_limits import as_seconds
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.requests import pod_nanos

INDEX_LABELS = IndexLabels(topology_keys.POD_GROUP_INDEX)
# Our start may add the annotation for no constraint, which must not cost a call to the webhook.
_VALIDATED_TOPOLOGY_KEYS = sorted(topology_keys.REQUEST_KEYS - {topology_keys.UNCONSTRAINED})


class SinglePod(GatedJob):
    """A pod that has a Workload to itself: a plain pod, or one pod of a Deployment."""

    api_version = "v1"
    kind = "Pod"

    def __init__(self, pods: PodIndex) -> None:
        self._pod = pods.all().eldest()
        super().__init__(self._pod.to_json(), pods.all())

    def pod_sets(self) -> list[PodSetRequest]:
        return [PodSetRequest(MAIN, 1, template_for_pod_set(self.object), index_labels=INDEX_LABELS)]

    def matches(self, workload: JobWorkload) -> bool:
        if [each.count for each in workload.pod_sets] != [1]:
            return False
        main = workload.pod_sets[0]
        if self._pod.state.is_gated:
            return workload.has_shape_of(self.object) and workload.has_topology_of(self.object, main)
        return demand_of(self.object) == main.demand or _requests_no_more(self.object, main.template)

    def is_active(self, now: float) -> bool:
        """Whether the pod is started. Its quota does not wait for the end of its grace period."""
        return self.is_running()

    def unready_pods(self, workload: JobWorkload) -> int:
        return 1 - self._count_ready_pods()

    def active_deadline_seconds(self) -> int | None:
        return as_seconds(self.object["spec"].get("activeDeadlineSeconds"))

    def result(self) -> JobResult | None:
        state = self._pod.state
        return JobResult(state.phase, _status_message(self.object)) if state.has_ended else None

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        if not self._waiting:
            return ()
        return pod_writes.ungate(self._waiting, injections[workload.pod_sets[0].name])


def _requests_no_more(pod: Json, template: Json) -> bool:
    """Whether a pod that was resized in place is still within what it is charged."""
    charged = pod_nanos(template.get("spec") or {})
    return all(amount <= charged.get(name, 0) for name, amount in pod_nanos(pod["spec"]).items())


def _status_message(pod: Json) -> str:
    message: str = pod["status"].get("message", "")
    return message


def _suspend(pod: Json) -> None:
    """Gate a new pod, and mark it as ours."""
    if pod["spec"].get("nodeName"):  # It cannot be gated, and `_validate` says so.
        return
    templates.restore(pod, None)  # It may be a copy of a pod that was started.
    mark(pod, "labels", keys.MANAGED, "true")
    add_gate(pod, keys.ADMISSION_GATE)
    add_gate(pod, keys.TOPOLOGY_GATE)  # It cannot be added later, when we know whether the pod has a domain.
    if group_of(pod) and not annotations_of(pod).keys() & {ROLE_HASH, keys.SUSPENDING_PARENT}:
        mark(pod, "annotations", ROLE_HASH, shape_of(pod).whole[:POD_SET_NAME_LENGTH])
    if index := labels_of(pod).get(annotations_of(pod).get(topology_keys.POD_GROUP_INDEX_SOURCE, "")):
        mark(pod, "labels", topology_keys.POD_GROUP_INDEX, index)
    # Only a group has to remember pods that have ended. Any other pod can be deleted while we are down.
    finalizers = pod["metadata"].get("finalizers") or []
    if group_of(pod) and annotations_of(pod).get(SERVING) != "true" and keys.MANAGED not in finalizers:
        pod["metadata"]["finalizers"] = [*finalizers, keys.MANAGED]


def _validate(pod: Json, old: Json | None) -> Iterator[str]:
    group, annotations = group_of(pod), annotations_of(pod)
    total = annotations.get(TOTAL_COUNT)
    if old is None and pod["spec"].get("nodeName"):
        yield "spec.nodeName: a queued pod cannot name its node; use a nodeSelector"
    if old is None and is_annotated_elastic(pod) and keys.SUSPENDING_PARENT not in annotations:
        yield f"metadata.annotations[{keys.ELASTIC_JOB}]: a pod or a pod group cannot be elastic"
    if group and not is_object_name(group):
        yield f"{keys.POD_GROUP_NAME}: must be a lower-case DNS name, not {group!r}"
    if bool(group) != (total is not None):
        yield f"{keys.POD_GROUP_NAME} and the annotation {TOTAL_COUNT} must be set together"
    elif total is not None and parse_count(total) is None:
        yield f"metadata.annotations[{TOTAL_COUNT}]: must be a whole number above 0, not {total!r}"
    if old is not None and group != group_of(old) and not _joins_kueues_group_of_replicas(pod, old):
        yield f"{keys.POD_GROUP_NAME}: cannot change"
    if old is not None and annotations_of(old).get(RETRIABLE) == "false" != annotations.get(RETRIABLE):
        yield f"metadata.annotations[{RETRIABLE}]: cannot change once it is false"
    # A suspending parent was judged when it was written, and must be able to replace its pods.
    if old is not None or keys.SUSPENDING_PARENT not in annotations:
        yield from new_faults(lambda each: template_faults((), each), pod, old)


def _joins_kueues_group_of_replicas(pod: Json, old: Json) -> bool:
    """Whether a StatefulSet's pod is put in a group, as Kueue does after its creation. We ignore it."""
    is_replica = (controller_of(old) or {}).get("kind") == "StatefulSet"
    return is_replica and not group_of(old) and group_of(pod).startswith("statefulset-")


KIND = Kind(
    "pod",
    "v1",
    "Pod",
    "pods",
    suspend=_suspend,
    is_suspended=templates.is_gated,
    validate=_validate,
    has_ended=lambda pod: (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"),
    validated_fields=(
        ("metadata", "labels", keys.POD_GROUP_NAME),
        *(("metadata", "annotations", key) for key in (keys.POD_GROUP_NAME, TOTAL_COUNT, RETRIABLE)),
        *(("metadata", "annotations", key) for key in _VALIDATED_TOPOLOGY_KEYS),
    ),
)

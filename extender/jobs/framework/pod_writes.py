"""The writes that start, stop and let go of gated pods."""

from collections.abc import Iterable, Iterator

from extender.jobs.framework.elastic import GATE, SLICE_NAME, has_gate
from extender.jobs.framework.group_keys import ROLE_HASH, group_of
from extender.jobs.framework.job import StopCause
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.pod_index import Pods
from extender.jobs.framework.pods import TERMINATION_TARGET, GatedPod
from extender.jobs.framework.templates import Injection, inject, lift_gates
from extender.jobs.framework.writes import LazyWrites, Write, delete, difference, drop_finalizer, patch
from extender.queueing import keys
from extender.values.objects import annotations_of
from extender.values.timestamps import format_time

_KIND = "Pod"


def ungate(pods: Iterable[GatedPod], injection: Injection) -> LazyWrites:
    """Lift the pods' gates, and give them what the admission does. A write may raise `ClashError`."""
    return LazyWrites(_ungate(pod, injection) for pod in pods)


def start_elastic(pods: Iterable[GatedPod], workload: str) -> LazyWrites:
    """Let pods that have the rest of the admission from their job's template run on this Workload."""
    return LazyWrites(_start_elastic(pod, workload) for pod in pods)


def stop(pods: Pods, cause: StopCause) -> LazyWrites:
    """Record the cause on each pod and delete it. A gate cannot be put back, so there is no gentler way."""
    return LazyWrites(write for pod in pods for write in _stop(pod, cause))


def remove_finalizers(pods: Pods) -> LazyWrites:
    """Take our finalizer off those of the pods that have it."""
    return LazyWrites(_remove_finalizer(pod) for pod in pods.where(lambda state: state.has_finalizer))


def delete_pods(pods: Iterable[GatedPod]) -> LazyWrites:
    return LazyWrites(delete(_KIND, pod) for pod in pods)


def _ungate(pod: GatedPod, injection: Injection) -> Write:
    ungated = pod.to_json()
    was_gated_for_topology = has_gate(ungated, keys.TOPOLOGY_GATE)
    inject(ungated, injection)
    if not was_gated_for_topology:  # It is older than that gate, and none can be added to a pod.
        lift_gates(ungated["spec"])
    if group_of(ungated) and not pod.state.owner_uid:
        mark(ungated, "annotations", ROLE_HASH, injection.labels[keys.POD_SET])
    return patch(_KIND, pod, difference(pod.to_json(), ungated))


def _start_elastic(pod: GatedPod, workload: str) -> Write:
    started = pod.to_json()
    lift_gates(started["spec"], (keys.ADMISSION_GATE, GATE))
    mark(started, "annotations", SLICE_NAME, annotations_of(started).get(SLICE_NAME, workload))
    # A pod that names no Workload may be a tenant's own, and must not be given the Workload's cards.
    if pod.state.workload_name:
        mark(started, "annotations", keys.WORKLOAD, workload)
    return patch(_KIND, pod, difference(pod.to_json(), started))


def _stop(pod: GatedPod, cause: StopCause) -> Iterator[Write]:
    if not pod.state.was_stopped:
        condition = {
            "type": TERMINATION_TARGET,
            "status": "True",
            "reason": cause.reason,
            "message": cause.message,
            "lastTransitionTime": format_time(cause.now),
        }
        others = (pod.to_json().get("status") or {}).get("conditions") or ()
        yield patch(_KIND, pod, {"status": {"conditions": [*others, condition]}}, "status")
    yield delete(_KIND, pod)


def _remove_finalizer(pod: GatedPod) -> Write:
    return drop_finalizer(_KIND, pod, pod.to_json()["metadata"]["finalizers"], keys.MANAGED)

"""The writes that start, stop and let go of gated pods."""

from collections.abc import Iterable, Iterator

from extender.jobs.framework.job import StopCause
from extender.jobs.framework.pod_index import Pods
from extender.jobs.framework.pods import TERMINATION_TARGET, GatedPod
from extender.jobs.framework.templates import Injection, inject
from extender.jobs.framework.writes import LazyWrites, Write, delete, difference, drop_finalizer, patch
from extender.queueing import keys
from extender.values.timestamps import format_time

_KIND = "Pod"


def ungate(pods: Iterable[GatedPod], injection: Injection) -> LazyWrites:
    """Lift the pods' gates, and give them what the admission does. A write may raise `ClashError`."""
    return LazyWrites(_ungate(pod, injection) for pod in pods)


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
    inject(ungated, injection)
    return patch(_KIND, pod, difference(pod.to_json(), ungated))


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

"""The writes that pin a pod, and that end one which has lost its place. Each has a precondition."""

from collections.abc import Mapping

from extender.jobs.framework import topology_keys
from extender.jobs.framework.writes import Write, delete, drop_finalizer, patch
from extender.jobs.pinning.pods import TopologyPod
from extender.queueing import keys
from extender.values.events import Event
from extender.values.objects import Json
from extender.values.timestamps import format_time

STRAY = Event(
    "UnschedulableOnAssignedNode",
    "The pod is ended, because its Workload no longer has a place in the domain that it was pinned to",
    warning=True,
)

_KIND = "Pod"
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"


def pin(pod: TopologyPod, labels: Mapping[str, str]) -> Write:
    """Lift the topology gate, and select the nodes that have these labels, if there are any."""
    others = [{"name": name} for name in pod.gates if name != keys.TOPOLOGY_GATE]
    changes: Json = {"spec": {"schedulingGates": others or None}}
    if labels:
        changes["spec"]["nodeSelector"] = dict(labels)
        if not pod.names_topology:
            changes["metadata"] = {"annotations": {topology_keys.UNCONSTRAINED: "true"}}
    return patch(_KIND, pod, changes)


def end_stray(pod: TopologyPod, now: float) -> list[Write]:
    """Have a pod that has no node replaced. The later write must not be made if the first fails.

    A pod with a controller is deleted, since many count a failed pod against their job. A Job counts a
    deleted one too, unless it has lost the finalizer by which the Job tracks it.
    """
    if not pod.has_controller:
        return [_fail(pod, now)]
    if _JOB_TRACKING in pod.finalizers:
        return [drop_finalizer(_KIND, pod, pod.finalizers, _JOB_TRACKING), delete(_KIND, pod)]
    unchanged = {"uid": pod.uid, "resourceVersion": pod.resource_version}
    return [Write("delete", _KIND, pod.key, {"preconditions": unchanged})]


def _fail(pod: TopologyPod, now: float) -> Write:
    cause = {"reason": STRAY.reason, "message": STRAY.message}
    condition = {"type": "TerminatedByKueue", "status": "True", "lastTransitionTime": format_time(now)}
    status = {"phase": "Failed", "conditions": [condition | cause], **cause}
    return patch(_KIND, pod, {"status": status}, "status")

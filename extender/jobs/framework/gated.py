"""Pods that wait behind a scheduling gate. A gate cannot be put back, so to stop a pod is to delete it."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

from extender.jobs.framework import templates
from extender.jobs.framework.job import WORKLOAD_DELETED, Job, JobResult, Stop
from extender.jobs.framework.metadata import is_deleting
from extender.jobs.framework.templates import MAIN, Injection, is_gated
from extender.jobs.framework.writes import Write, delete, difference, drop_finalizer, patch
from extender.queueing import keys
from extender.values.conditions import is_true
from extender.values.objects import Json
from extender.values.timestamps import format_time, parse_time

TERMINATION_TARGET = "TerminationTarget"


def phase_of(pod: Json) -> str:
    phase: str = (pod.get("status") or {}).get("phase", "Pending")
    return phase


def has_ended(pod: Json) -> bool:
    return phase_of(pod) in ("Succeeded", "Failed")


def is_alive(pod: Json) -> bool:
    return not has_ended(pod) and not is_deleting(pod)


def is_ungated(pod: Json) -> bool:
    return is_alive(pod) and not is_gated(pod)


def ungate(pod: Json, injection: Injection) -> Write:
    released = deepcopy(pod)
    templates.inject(released, injection)
    return patch("Pod", pod, difference(pod, released))


def remove_finalizers(pods: Iterable[Json]) -> list[Write]:
    return [write for pod in pods for write in drop_finalizer("Pod", pod, keys.MANAGED)]


class GatedPods(Job):
    """What all kinds with gated pods share."""

    def is_running(self) -> bool:
        return any(map(is_ungated, self.pods))

    def is_active(self, now: float) -> bool:
        # The deletion timestamp is the end of the grace period.
        return self.is_running() or any(
            phase_of(pod) == "Running" and now < parse_time(pod["metadata"]["deletionTimestamp"])
            for pod in self.pods
            if is_deleting(pod)
        )

    def ready_pods(self) -> int:
        return sum(is_ungated(pod) and is_true(pod, "Ready") for pod in self.pods)

    def stop(self, workload: Json | None, why: Stop) -> list[Write]:
        condition = {
            "type": TERMINATION_TARGET,
            "status": "True",
            "reason": why.reason,
            "message": why.message,
            "lastTransitionTime": format_time(why.now),
        }
        writes = []
        # Deleting the Workload is how a user ends a whole group, waiting pods included.
        for pod in filter(is_alive if why.reason == WORKLOAD_DELETED else is_ungated, self.pods):
            if not is_true(pod, TERMINATION_TARGET):
                conditions = [*((pod.get("status") or {}).get("conditions") or ()), condition]
                writes.append(patch("Pod", pod, {"status": {"conditions": conditions}}, "status"))
            writes.append(delete("Pod", pod))
        return writes


class SinglePod(GatedPods):
    """A plain pod, or one pod of a Deployment."""

    api_version = "v1"
    kind = "Pod"

    def __init__(self, pod: Json) -> None:
        self.object = pod
        self.pods = [pod]

    def pod_sets(self) -> list[Json]:
        return [templates.pod_set(MAIN, self.object, 1)]

    def matches(self, workload: Json) -> bool:
        main, *others = workload["spec"]["podSets"]
        if others or main.get("count", 1) != 1:
            return False
        if is_gated(self.object):
            return templates.same_shape(self.object, workload)
        return templates.demand(self.object) == templates.demand(main["template"])

    def is_active(self, now: float) -> bool:
        return self.is_running()

    def is_ready(self) -> bool:
        return self.ready_pods() == 1

    def outcome(self) -> JobResult | None:
        if not has_ended(self.object):
            return None
        return JobResult(phase_of(self.object), self.object["status"].get("message", ""))

    def start(self, workload: Json, injections: Mapping[str, Injection]) -> list[Write]:
        name = workload["spec"]["podSets"][0]["name"]
        return [ungate(self.object, injections[name])] if is_gated(self.object) else []

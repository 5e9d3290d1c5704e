"""What a kubelet reads from a pod, and the statuses that it writes. No I/O."""

from collections import Counter
from typing import NamedTuple

from extender.values.conditions import find_condition
from extender.values.objects import Json
from extender.values.quantities import parse_amount
from extender.values.timestamps import format_time

ADMISSION_ERROR = "UnexpectedAdmissionError"


class Rejection(NamedTuple):
    """Why a kubelet refuses a pod that was bound to its node."""

    reason: str
    message: str


def is_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def containers_of(pod: Json) -> list[Json]:
    """List a pod's containers in the order in which kubelet allocates to them."""
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def passing_slots(pod: Json, slot_count: int) -> set[int]:
    """Find the positions, in a device list, of the init containers that end before the next container starts.

    `slot_count` includes the empty last slot. Older schedulers wrote no slots for init containers.
    """
    if slot_count <= len(containers_of(pod)):
        return set()
    init = pod["spec"].get("initContainers", ())
    return {position for position, container in enumerate(init) if not is_sidecar(container)}


def container_requests(container: Json) -> Counter[str]:
    return _amounts(container.get("resources", {}).get("requests", {}))


def container_limits(container: Json) -> Counter[str]:
    return _amounts(container.get("resources", {}).get("limits", {}))


def pod_requests(pod: Json) -> Counter[str]:
    """Add up what a pod takes of its node. This is kept apart from `values.requests`, which it checks."""
    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in pod["spec"].get("initContainers", ()):
        if is_sidecar(container):
            running += container_requests(container)
        else:
            init_peak |= running + container_requests(container)
    for container in pod["spec"]["containers"]:
        running += container_requests(container)
    return (running | init_peak) + _amounts(pod["spec"].get("overhead", {})) + Counter(pods=1)


def _amounts(quantities: Json) -> Counter[str]:
    return Counter({name: parse_amount(name, value) for name, value in quantities.items()})


def rejected_status(rejection: Rejection, now: float) -> Json:
    message = f"Pod was rejected: {rejection.message}"
    return {"phase": "Failed", "reason": rejection.reason, "message": message, "startTime": format_time(now)}


def initializing_status(pod: Json, now: float) -> Json:
    """Build the status of a pod whose sidecars run up to its first init container, which never ends."""
    states, blocked = [], False
    for container in pod["spec"].get("initContainers", ()):
        states.append(_WAITING if blocked else _running(now))
        blocked = blocked or not is_sidecar(container)
    return _status(pod, "Pending", states, _WAITING, now, ready=False)


def running_status(pod: Json, now: float, *, ready: bool) -> Json:
    init = pod["spec"].get("initContainers", ())
    states = [_running(now) if is_sidecar(container) else _terminated(0, now) for container in init]
    return _status(pod, "Running", states, _running(now), now, ready=ready)


def finished_status(pod: Json, exit_code: int, now: float) -> Json:
    states = [_terminated(0, now) for _ in pod["spec"].get("initContainers", ())]
    phase = "Failed" if exit_code else "Succeeded"
    return _status(pod, phase, states, _terminated(exit_code, now), now, ready=False)


_WAITING: Json = {"waiting": {"reason": "PodInitializing"}}


def _running(now: float) -> Json:
    return {"running": {"startedAt": format_time(now)}}


def _terminated(exit_code: int, now: float) -> Json:
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": format_time(now)}}


def _status(pod: Json, phase: str, init_states: list[Json], state: Json, now: float, *, ready: bool) -> Json:
    """Build a pod's status from its phase, its init containers' states and its app containers' one state."""

    def describe(container: Json, state: Json, ready: bool) -> Json:
        # The API server allows a resize in place only if the status has `resources`, even empty.
        identity = {"name": container["name"], "image": container["image"], "imageID": "", "resources": {}}
        return {**identity, "state": state, "ready": ready, "started": "running" in state, "restartCount": 0}

    def condition(kind: str, is_met: bool) -> Json:
        wanted = {"type": kind, "status": str(is_met), "lastTransitionTime": format_time(now)}
        current = find_condition(pod, kind)
        return current if current and current["status"] == wanted["status"] else wanted

    ours = {"PodScheduled": True, "Initialized": phase != "Pending", "ContainersReady": ready, "Ready": ready}
    others = [each for each in pod["status"].get("conditions", ()) if each["type"] not in ours]
    init = zip(pod["spec"].get("initContainers", ()), init_states, strict=True)
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime") or format_time(now),
        "conditions": [*others, *(condition(kind, is_met) for kind, is_met in ours.items())],
        "initContainerStatuses": [
            describe(each, its, "running" in its if is_sidecar(each) else "terminated" in its)
            for each, its in init
        ],
        "containerStatuses": [describe(each, state, ready) for each in pod["spec"]["containers"]],
    }

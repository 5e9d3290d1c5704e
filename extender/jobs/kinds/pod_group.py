"""Pod groups: plain pods that are admitted together or not at all."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping

import orjson

from extender.jobs.framework import templates
from extender.jobs.framework.gated import (
    TERMINATION_TARGET,
    GatedPods,
    has_ended,
    is_alive,
    phase_of,
    remove_finalizers,
    ungate,
)
from extender.jobs.framework.job import JobResult
from extender.jobs.framework.metadata import (
    is_adopted,
    is_deleting,
    owners_of,
    parse_count,
    queue_of,
    reference_to,
)
from extender.jobs.framework.templates import Injection, is_gated
from extender.jobs.framework.workloads import admission_of
from extender.jobs.framework.writes import JobAction, Write, delete, patch
from extender.queueing import keys
from extender.values.conditions import find_condition, is_true, set_condition
from extender.values.events import Event
from extender.values.objects import Json, annotations_of, key_of, labels_of

TOTAL_COUNT = f"{keys.GROUP}/pod-group-total-count"
FAST_ADMISSION = f"{keys.GROUP}/pod-group-fast-admission"
SERVING = f"{keys.GROUP}/pod-group-serving"
RETRIABLE = f"{keys.GROUP}/retriable-in-group"
IS_GROUP_WORKLOAD = f"{keys.GROUP}/is-group-workload"

_ROLE_HASH = f"{keys.GROUP}/role-hash"
_WAITING = "WaitingForReplacementPods"
_MAX_ROLES = 18


def group_of(pod: Json) -> str:
    return labels_of(pod).get(keys.POD_GROUP_NAME) or annotations_of(pod).get(keys.POD_GROUP_NAME, "")


class PodGroup(GatedPods):
    api_version = "v1"
    kind = "Pod"

    def __init__(self, pods: list[Json]) -> None:
        self.pods = sorted(pods, key=_seniority)
        self.object = self.pods[0]
        annotations = annotations_of(self.object)
        self._total = parse_count(annotations.get(TOTAL_COUNT)) or 0
        self._fast = annotations.get(FAST_ADMISSION) == "true"
        self._serving = annotations.get(SERVING) == "true"
        # The pods that fill a place. Whatever has been released does, whatever it says now.
        self._members = [
            pod
            for pod in self.pods
            if (is_alive(pod) or self._has_succeeded(pod)) and (not is_gated(pod) or self._agrees(pod))
        ]

    def _agrees(self, pod: Json) -> bool:
        total = parse_count(annotations_of(pod).get(TOTAL_COUNT))
        return total == self._total and queue_of(pod) == queue_of(self.object)

    def _has_succeeded(self, pod: Json) -> bool:
        # A pod that we stopped may well exit with 0.
        return phase_of(pod) == "Succeeded" and not self._serving and not is_true(pod, TERMINATION_TARGET)

    def _is_complete(self) -> bool:
        return len(self._members) >= (1 if self._fast else self._total) > 0

    def _roles(self, workload: Json | None) -> dict[str, list[Json]]:
        """The members by pod set, eldest first."""
        pod_sets = workload["spec"]["podSets"] if workload else []
        ours = workload is None or not is_adopted(workload)
        names = {_hash(each["template"], ours): each["name"] for each in pod_sets}
        counts = _counts(workload) if workload else {}
        roles = defaultdict(list)
        for pod in self._members:
            # Release changes a pod's shape, so from then on it is known by its label.
            role = None if is_gated(pod) else labels_of(pod).get(keys.POD_SET)
            if not role and not ours and annotations_of(pod).get(_ROLE_HASH) in counts:
                role = annotations_of(pod)[_ROLE_HASH]
            if not role:
                digest = _hash(pod, ours)
                role = names.get(digest, digest)
            roles[role].append(pod)
        return roles

    def name(self) -> str:
        return group_of(self.object)

    def workload_metadata(self) -> Json:
        return {
            "name": self.name(),
            "annotations": {IS_GROUP_WORKLOAD: "true"},
            "ownerReferences": [reference_to("v1", "Pod", pod) for pod in self.pods],
        }

    def pod_sets(self) -> list[Json]:
        roles = self._roles(None)
        if not self._is_complete() or len(roles) > _MAX_ROLES or not any(map(is_alive, self.pods)):
            return []
        if self._fast:
            role, pods = next(iter(roles.items()))
            return [templates.pod_set(role, pods[-1], self._total)]
        return [templates.pod_set(role, pods[-1], len(pods)) for role, pods in sorted(roles.items())]

    def matches(self, workload: Json) -> bool:
        counts = _counts(workload)
        if admission_of(workload) and self.is_running():
            return True
        if sum(counts.values()) != self._total:
            return False
        if self._fast or len(self._members) != self._total:
            return True
        return counts == {role: len(pods) for role, pods in self._roles(workload).items()}

    def is_deleted(self) -> bool:
        return all(map(is_deleting, self.pods))

    def is_ready(self) -> bool:
        return self.ready_pods() + sum(map(self._has_succeeded, self.pods)) >= self._total

    def outcome(self) -> JobResult | None:
        succeeded = sum(map(self._has_succeeded, self.pods))
        given_up = any(map(_ends_group, self.pods)) and not any(map(is_alive, self.pods))
        if self._serving or not (given_up or succeeded >= self._total > 0):
            return None
        reason = "Succeeded" if succeeded >= self._total else "Failed"
        return JobResult(reason, f"Pods succeeded: {succeeded}/{self._total}.")

    def reclaimable(self, workload: Json) -> dict[str, int]:
        counts = _counts(workload)
        done = Counter(labels_of(pod).get(keys.POD_SET) for pod in self.pods if self._has_succeeded(pod))
        return {role: min(count, done[role]) for role, count in counts.items() if done[role]}

    def start(self, workload: Json, injections: Mapping[str, Injection]) -> list[Write]:
        if not self._is_complete() and not self.is_running():
            return []
        return [
            ungate(pod, injections[role])
            for role, pods in self._roles(workload).items()
            if role in injections
            for pod in pods[: injections[role].size]
            if is_gated(pod)
        ]

    def housekeeping(self, workload: Json | None) -> JobAction | None:
        # An owner that is left keeps the collector away from the Workload.
        if workload is not None:
            known = {owner["uid"] for owner in owners_of(workload)}
            if any(pod["metadata"]["uid"] not in known for pod in self._members):
                owners = self.workload_metadata()["ownerReferences"]
                return JobAction([patch("Workload", workload, {"metadata": {"ownerReferences": owners}})])
        over = workload is None and not any(map(is_alive, self.pods))
        if writes := remove_finalizers(pod for pod in self.pods if over or self._is_spent(pod)):
            return JobAction(writes)
        if surplus := [pod for pod in self._surplus(workload) if is_gated(pod)]:
            names = ", ".join(key_of(pod).name for pod in surplus)
            event = Event("ExcessPodDeleted", f"Excess pod deleted: {names}")
            return JobAction([delete("Pod", pod) for pod in surplus], event, destructive=True)
        return None

    def _is_spent(self, pod: Json) -> bool:
        """Whether the group's outcome no longer depends on this pod being remembered."""
        if self._has_succeeded(pod) or _ends_group(pod):
            return False
        return is_deleting(pod) or (has_ended(pod) and len(self._members) >= self._total)

    def _surplus(self, workload: Json | None) -> list[Json]:
        if workload is None or not admission_of(workload):
            return self._members[self._total :]
        counts, roles = _counts(workload), self._roles(workload)
        return [pod for role, count in counts.items() for pod in roles.get(role, [])[count:]]

    def report(self, workload: Json, now: float) -> bool:
        if len(self._members) < self._total and (not self._fast or any(map(has_ended, self.pods))):
            return set_condition(workload, _WAITING, True, "PodsFailed", "Some pods need replacement", now)
        return find_condition(workload, _WAITING) is not None and set_condition(
            workload, _WAITING, False, "PodsReplaced", "No pods need replacement", now
        )

    def user_error(self, workload: Json | None) -> str:
        group = f"pod group {self.name()}"
        waiting = [pod for pod in self.pods if is_alive(pod) and is_gated(pod)]
        if not waiting:
            return ""
        if odd := next((pod for pod in waiting if not self._agrees(pod)), None):
            return f"Pod {key_of(odd).name} differs from the rest of {group} in its queue or its total count"
        roles = self._roles(workload)
        if workload is None:
            if len(roles) > _MAX_ROLES:
                return f"The {group} has {len(roles)} shapes of pod, and at most {_MAX_ROLES} are allowed"
            return "" if self._is_complete() else f"The {group} has fewer than its {self._total} pods"
        if is_true(workload, "Finished"):
            return f"The {group} has finished; delete its Workload to queue new pods under that name"
        if strays := sorted(roles.keys() - _counts(workload).keys()):
            return f"Pod {key_of(roles[strays[0]][0]).name} fits no pod set of {group}"
        return ""


def _seniority(pod: Json) -> tuple[bool, bool, str, str]:
    metadata = pod["metadata"]
    counts = is_alive(pod) or (phase_of(pod) == "Succeeded" and not is_deleting(pod))
    return not counts, is_gated(pod), metadata["creationTimestamp"], metadata["name"]


def _ends_group(pod: Json) -> bool:
    return has_ended(pod) and annotations_of(pod).get(RETRIABLE) == "false"


def _hash(template: Json, annotations: bool) -> str:
    shape = templates.shape(template, annotations=annotations)
    return hashlib.sha256(orjson.dumps(shape, option=orjson.OPT_SORT_KEYS)).hexdigest()[:8]


def _counts(workload: Json) -> dict[str, int]:
    return {each["name"]: each.get("count", 1) for each in workload["spec"]["podSets"]}

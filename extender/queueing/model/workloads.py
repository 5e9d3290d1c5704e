"""What the admission cycle knows of a Workload."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.placement.holds import PodSetKey
from extender.queueing import keys
from extender.queueing.model.queues import Usage
from extender.queueing.model.templates import Template, TemplateReader
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import find_condition, is_true
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.quantities import parse_amount
from extender.values.timestamps import parse_time

# An arrival further than this from the creation is a copy's, or no time at all.
_CREATION_SECONDS = 60


class PodSetSpec(NamedTuple):
    name: str
    pods: int  # without the reclaimable ones
    min_pods: int | None
    template: Template


class Assignment(NamedTuple):
    pod_set: str
    pods: int
    flavors: Mapping[str, str]  # by resource
    usage: Mapping[str, int]  # by resource, for all the pods


class Admission(NamedTuple):
    cluster_queue: str
    assignments: tuple[Assignment, ...]

    def usage(self, pods: Mapping[str, int] | None = None) -> Usage:
        """The charge, which shrinks when a pod set needs fewer `pods` than it was given."""
        usage: Usage = {}
        for name, assigned, flavors, amounts in self.assignments:
            needed = min(assigned, assigned if pods is None else pods.get(name, assigned))
            for resource, amount in amounts.items():
                pair = flavors.get(resource, ""), resource
                usage[pair] = usage.get(pair, 0) + (amount * needed // assigned if assigned else 0)
        return usage


@dataclass(frozen=True, slots=True)
class Workload:
    key: Key
    uid: str
    generation: int
    queue: Key
    priority: int
    queued_at: float
    arrival: int
    pod_sets: tuple[PodSetSpec, ...]
    has_pods: bool  # Nothing starts pods for a Workload without an owner, so it needs no place.
    job_uid: str
    problem: str  # why it can never be admitted as it stands
    waiting: bool  # active, unfinished and without a reservation
    held_back: bool  # waiting, but not to be tried yet
    admission: Admission | None  # None once finished
    admitted: bool
    reserved_at: float
    evicted: bool
    pods_ready: bool

    @property
    def order(self) -> tuple[int, float, int, str]:
        return -self.priority, self.queued_at, self.arrival, self.uid

    def pod_set_key(self, name: str) -> PodSetKey:
        return PodSetKey(self.key.namespace, self.key.name, name)


def read_workload(
    obj: Json, templates: TemplateReader, settings: QueueingSettings, known: Workload | None = None
) -> Workload:
    """`known` is the last record of the same Workload, whose place in the queue is kept."""
    metadata, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
    key = key_of(obj)
    reclaimable = {each["name"]: each["count"] for each in status.get("reclaimablePods") or ()}
    pod_sets = tuple(
        PodSetSpec(
            name := sys.intern(each.get("name", "main")),
            max(0, each.get("count", 1) - reclaimable.get(name, 0)),
            each.get("minCount"),
            templates.read(each.get("template") or {}, key.namespace),
        )
        for each in spec.get("podSets") or ()
    )
    finished = is_true(obj, "Finished")
    reserved = find_condition(obj, "QuotaReserved")
    requeued = find_condition(obj, "Requeued") or {}
    stated = annotations_of(obj).get(keys.ARRIVAL, "")
    first_seen = known.arrival if known else int(metadata.get("resourceVersion", 0))
    arrival = int(stated) if stated.isdecimal() and len(stated) < 20 else first_seen
    admission = None if finished else _admission(status.get("admission"), spec)
    return Workload(
        key=key,
        uid=metadata["uid"],
        generation=metadata.get("generation", 1),
        queue=Key(key.namespace, spec.get("queueName") or ""),
        priority=spec.get("priority") or 0,
        queued_at=_queued_at(obj, arrival, settings),
        arrival=arrival,
        pod_sets=pod_sets,
        has_pods=bool(metadata.get("ownerReferences")),
        job_uid=labels_of(obj).get(keys.JOB_UID, "UNKNOWN"),
        problem=next(filter(None, (each.template.problem for each in pod_sets)), "") or _unsupported(spec),
        waiting=spec.get("active", True) and not finished and admission is None and not _on_hold(reserved),
        held_back=requeued.get("status") == "False"
        or "deletionTimestamp" in metadata
        or is_true(obj, "DeactivationTarget"),
        admission=admission,
        admitted=admission is not None and is_true(obj, "Admitted"),
        reserved_at=parse_time(reserved["lastTransitionTime"]) if reserved and admission else 0,
        evicted=admission is not None and is_true(obj, "Evicted"),
        pods_ready=is_true(obj, "PodsReady"),
    )


def _on_hold(reserved: Json | None) -> bool:
    """How Kueue leaves a StatefulSet that was scaled to zero."""
    return reserved is not None and reserved.get("reason") == "OnHold"


def _admission(admission: Json | None, spec: Json) -> Admission | None:
    if not admission:
        return None
    counts = {each.get("name", "main"): each.get("count", 1) for each in spec.get("podSets") or ()}
    assignments = tuple(
        Assignment(
            name := each.get("name", "main"),
            each.get("count", counts.get(name, 1)),
            dict(each.get("flavors") or {}),
            {
                resource: parse_amount(resource, value)
                for resource, value in (each.get("resourceUsage") or {}).items()
            },
        )
        for each in admission.get("podSetAssignments") or ()
    )
    return Admission(admission["clusterQueue"], assignments)


def _queued_at(obj: Json, arrival: int, settings: QueueingSettings) -> float:
    """A preempted Workload keeps its place. One that failed to start goes to the back."""
    evicted, waiting = find_condition(obj, "Evicted") or {}, settings.wait_for_pods_ready
    timed_out = evicted.get("status") == "True" and evicted.get("reason") == "PodsReadyTimeout"
    if timed_out and not (waiting and waiting.requeue_by_creation):
        return parse_time(evicted["lastTransitionTime"])
    created, sent = parse_time(obj["metadata"]["creationTimestamp"]), arrival // 10**6
    return sent if abs(created - sent) <= _CREATION_SECONDS else created


def _unsupported(spec: Json) -> str:
    for pod_set in spec.get("podSets") or ():
        if (pod_set.get("topologyRequest") or {}).get("required"):
            return f"pod set {pod_set.get('name')} has topologyRequest.required, which is not supported"
    return ""

"""What the admission cycle knows of a Workload, and how that is read from the object."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from extender.placement.ledger.entries import PodSetKey
from extender.queueing import keys
from extender.queueing.model.admission_checks import has_failed_check, rules_added_by_checks
from extender.queueing.model.phases import Trigger
from extender.queueing.model.pod_labels import added_labels
from extender.queueing.model.real_pods import DryRunState, RealPod, is_made_from_pods
from extender.queueing.model.status import Admission, CheckState, ConditionType, WorkloadStatus
from extender.queueing.model.status_changes import ADMISSION_CHECK
from extender.queueing.model.status_json import read_status
from extender.queueing.model.templates import Template, TemplateReader
from extender.queueing.model.time_limits import with_grace_period, workload_limit
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.selectors import NodeRules
from extender.values.timestamps import parse_time
from extender.values.topology import TopologyRequest, read_topology_request

# The arrival annotation is believed only this close to the creation time. One that is further off was
# copied from another Workload, and must not move this one up the queue.
ARRIVAL_TOLERANCE_SECONDS = 60
_ELASTIC_IN_KUEUE = ("Job", "RayCluster", "RayJob", "RayService")
_NO_RULES = NodeRules()

Order = tuple[int, float, int, str]


class PodSetSpec(NamedTuple):
    name: str
    pods: int  # without the reclaimable ones
    min_pods: int | None
    template: Template
    time_limit: int | None = None  # the most seconds from admission until its pods are gone, if declared
    topology: TopologyRequest | None = None
    added_rules: NodeRules = _NO_RULES  # by its admission checks, or to keep a top-up in its domain

    @property
    def rules(self) -> NodeRules:
        """Where its pods may run, flavors aside."""
        own, added = self.template.rules, self.added_rules
        if not (added.selector or added.tolerations):
            return own
        return NodeRules(own.selector + added.selector, own.terms, own.tolerations + added.tolerations)


class TopUpKind(Enum):
    GROWTH = auto()  # The pods are new, and need quota.
    RECOVERY = auto()  # They have lost their places.
    FIRST_PLACES = auto()  # They got quota before their nodes existed, and have never had places.


class TopUp(NamedTuple):
    """Makes a record the request of a Workload with quota for more places; see `admission.top_ups`."""

    workload: Key
    admission: Admission  # that it has. The new pods must have the same flavors.
    kind: TopUpKind

    @property
    def is_growth(self) -> bool:
        return self.kind is TopUpKind.GROWTH


@dataclass(frozen=True, slots=True)
class Workload:
    """A Workload as the API server has it. `QueueManager` adds what we have decided since."""

    key: Key
    uid: str
    generation: int
    queue: Key
    seen_as: Trigger  # what its spec and status amount to
    priority: int = 0
    created_at: float = 0
    queued_at: float = 0
    arrival: int = 0
    pod_sets: tuple[PodSetSpec, ...] = ()
    has_pods: bool = False  # Nothing starts pods for a Workload without an owner, so it needs no place.
    job_uid: str = ""
    problem: str = ""  # why it can never be admitted as it stands
    dry_run: DryRunState = DryRunState.ENDED
    active: bool = True
    max_execution_seconds: int | None = None
    admission: Admission | None = None  # None once finished
    admitted: bool = False
    reserved_at: float = 0
    admitted_at: float = 0
    pods_ready: bool = False
    reports_readiness: bool = True  # One that Kueue admitted may have no PodsReady condition.
    elastic: bool = False  # Its size may change while it is admitted.
    growing_since: float = 0  # as its condition ScaleUpPending has it
    serving: bool = False  # Its pods are of use one by one, and so are no gang.
    gated_by: str = ""  # the controllers that keep it from being admitted
    ready_checks: frozenset[str] = frozenset()  # of its admission checks, while it has quota
    top_up: TopUp | None = None

    @property
    def waiting(self) -> bool:
        """Whether it is active and unfinished, and has no quota stored."""
        return self.seen_as in (Trigger.SEEN_PENDING, Trigger.SEEN_BLOCKED)

    @property
    def evicted(self) -> bool:
        return self.seen_as is Trigger.SEEN_EVICTED

    @property
    def awaits_pods(self) -> bool:
        """Whether, once it has quota, it has pods that are known not to be ready."""
        return self.has_pods and not self.pods_ready and (self.reports_readiness or not self.admitted)

    @property
    def is_recovery(self) -> bool:
        """Whether it is a top-up for pods that have their quota, and lack only places."""
        return self.top_up is not None and not self.top_up.is_growth

    @property
    def time_limit(self) -> int | None:
        """The most seconds for which one admission keeps its quota and places. None: it declares no limit."""
        return max((spec.time_limit for spec in self.pod_sets if spec.time_limit is not None), default=None)

    @property
    def order(self) -> Order:
        """Its place in a queue: lower goes first."""
        return -self.priority, self.queued_at, self.arrival, self.uid

    def pod_set(self, name: str) -> PodSetSpec:
        return next(spec for spec in self.pod_sets if spec.name == name)

    def pods(self) -> dict[str, int]:
        """Return how many pods each pod set needs."""
        return {spec.name: spec.pods for spec in self.pod_sets}

    def unadmitted_pods(self) -> dict[str, int]:
        """Count by pod set the pods by which an elastic Workload has outgrown its admission."""
        if not self.elastic or self.admission is None:
            return {}
        admitted = self.admission.pods()
        return {name: pods - admitted[name] for name, pods in self.pods().items() if pods > admitted[name]}

    def pod_set_key(self, name: str) -> PodSetKey:
        return PodSetKey(self.key, name)

    def pod_set_keys(self) -> list[PodSetKey]:
        return [self.pod_set_key(spec.name) for spec in self.pod_sets]


def asks_the_same(before: Workload, after: Workload) -> bool:
    """Whether two records of a Workload differ in nothing that admission depends on."""
    constraints = [[spec.template.request.constraints for spec in each.pod_sets] for each in (before, after)]
    return constraints[0] == constraints[1] and before == replace(after, generation=before.generation)


def top_up_key(workload: Key) -> Key:
    """Return the key of a Workload's top-up. No object can have such a name."""
    return Key(workload.namespace, f"{workload.name}/top-up")


def object_key(key: Key) -> Key:
    """Undo `top_up_key`. Any other key stays as it is."""
    return Key(key.namespace, key.name.removesuffix("/top-up"))


class ReadTemplates(NamedTuple):
    """What a Workload's templates say. It is the costly part of a record, and no status changes it."""

    templates: tuple[Template, ...]  # one for each pod set
    problem: str
    dry_run: DryRunState


def read_templates(
    obj: Json, templates: TemplateReader, real_pods: Sequence[RealPod] | None = None
) -> ReadTemplates:
    """Read a Workload's templates. `real_pods` has the result of each one's dry run, if any are made."""
    pod_sets, namespace = (obj.get("spec") or {}).get("podSets") or (), key_of(obj).namespace
    real_pods, exist = real_pods or [RealPod()] * len(pod_sets), is_made_from_pods(obj)
    read = tuple(
        templates.read(
            each.get("template") or {}, namespace, real.pod, added_labels(obj, each), pods_exist=exist
        )
        for each, real in zip(pod_sets, real_pods, strict=True)
    )
    problems = [*(real.refusal for real in real_pods), *(each.problem for each in read)]
    problems += map(_topology_problem, pod_sets)
    dry_run = max((real.state for real in real_pods), default=DryRunState.ENDED)
    return ReadTemplates(read, next(filter(None, problems), ""), dry_run)


def unchanged_templates(known: Workload, obj: Json) -> ReadTemplates | None:
    """Return what a Workload's last record has of its templates, if those cannot have changed."""
    metadata = obj["metadata"]
    now = metadata["uid"], metadata.get("generation", 1), bool(metadata.get("ownerReferences"))
    if not known.pod_sets or now != (known.uid, known.generation, known.has_pods):
        return None
    return ReadTemplates(tuple(spec.template for spec in known.pod_sets), known.problem, known.dry_run)


def read_arrival(obj: Json, *, default: int) -> int:
    """Read from its annotation when we sent a Workload, in microseconds since the epoch."""
    stated = annotations_of(obj).get(keys.ARRIVAL, "")
    return int(stated) if stated.isdecimal() and len(stated) < 20 else default


def read_workload(
    obj: Json, read: ReadTemplates, settings: QueueingSettings, known: Workload | None = None
) -> Workload:
    """Read a Workload object. `known` is its last record, whose place in the queue is kept."""
    metadata, spec, status = obj["metadata"], obj.get("spec") or {}, read_status(obj)
    key, seen_as = key_of(obj), _seen_as(obj, status)
    stored_pod_sets = zip(spec.get("podSets") or (), read.templates, strict=True)
    limit = workload_limit(obj, status)
    pod_sets = tuple(_read_pod_set(each, template, status, limit) for each, template in stored_pod_sets)
    first_seen = known.arrival if known else int(metadata.get("resourceVersion", 0))
    arrival = read_arrival(obj, default=first_seen)
    created_at = parse_time(metadata["creationTimestamp"])
    has_quota = seen_as in (Trigger.SEEN_QUOTA_RESERVED, Trigger.SEEN_ADMITTED, Trigger.SEEN_EVICTED)
    admission = status.admission if has_quota else None
    reserved = status.conditions.get(ConditionType.QUOTA_RESERVED)
    admitted = admission is not None and status.is_true(ConditionType.ADMITTED)
    growing = status.conditions.get(ConditionType.SCALE_UP_PENDING)
    owners = metadata.get("ownerReferences") or ()
    return Workload(
        key=key,
        uid=metadata["uid"],
        generation=status.generation,
        queue=Key(key.namespace, spec.get("queueName") or ""),
        seen_as=seen_as,
        priority=spec.get("priority") or 0,
        created_at=created_at,
        queued_at=_queued_at(status, created_at, arrival, settings),
        arrival=arrival,
        pod_sets=pod_sets,
        has_pods=bool(owners),
        job_uid=labels_of(obj).get(keys.JOB_UID, "UNKNOWN"),
        problem=read.problem,
        dry_run=read.dry_run,
        active=spec.get("active", True),
        max_execution_seconds=spec.get("maximumExecutionTimeSeconds"),
        admission=admission,
        admitted=admitted,
        reserved_at=reserved.since if reserved and admission else 0,
        admitted_at=status.conditions[ConditionType.ADMITTED].since if admitted else 0,
        pods_ready=status.is_true(ConditionType.PODS_READY),
        reports_readiness=ConditionType.PODS_READY in status.conditions,
        elastic=annotations_of(obj).get(keys.ELASTIC_JOB) == "true",
        growing_since=growing.since if growing and growing.status else 0,
        serving=any(owner.get("kind") == "StatefulSet" for owner in owners),
        gated_by=annotations_of(obj).get(keys.ADMISSION_GATED_BY, ""),
        ready_checks=frozenset(status.checks_in(CheckState.READY) if admission else ()),
    )


def unreadable_workload(obj: Json) -> Workload:
    """Make a record, of its identity alone, for a Workload on which `read_workload` failed."""
    key, metadata = key_of(obj), obj["metadata"]
    queue = Key(key.namespace, obj["spec"].get("queueName") or "")
    return Workload(key, metadata["uid"], metadata.get("generation", 1), queue, Trigger.SEEN_PENDING)


def _read_pod_set(pod_set: Json, template: Template, status: WorkloadStatus, limit: int | None) -> PodSetSpec:
    name = sys.intern(pod_set.get("name", "main"))
    pods = max(0, pod_set.get("count", 1) - status.reclaimable_pods.get(name, 0))
    time_limit = with_grace_period(limit, pod_set.get("template") or {})
    topology = read_topology_request(pod_set.get("topologyRequest"))
    added_rules = rules_added_by_checks(status, name) if status.admission_checks else _NO_RULES
    return PodSetSpec(name, pods, pod_set.get("minCount"), template, time_limit, topology, added_rules)


def _topology_problem(pod_set: Json) -> str:
    request = read_topology_request(pod_set.get("topologyRequest"))
    fault = request.fault() if request else ""
    return fault and f"the topologyRequest of pod set {pod_set.get('name', 'main')} is invalid: {fault}"


def _seen_as(obj: Json, status: WorkloadStatus) -> Trigger:
    if status.is_true(ConditionType.FINISHED):
        return Trigger.SEEN_FINISHED
    # A server-side apply that ends an eviction cannot remove an admission that another manager wrote.
    if status.admission is not None and not status.is_false(ConditionType.QUOTA_RESERVED):
        if status.is_true(ConditionType.EVICTED):
            return Trigger.SEEN_EVICTED
        return (
            Trigger.SEEN_ADMITTED if status.is_true(ConditionType.ADMITTED) else Trigger.SEEN_QUOTA_RESERVED
        )
    # OnHold is how Kueue leaves a StatefulSet that was scaled to zero.
    on_hold = status.reason(ConditionType.QUOTA_RESERVED) == "OnHold"
    if on_hold or not (obj.get("spec") or {}).get("active", True):
        return Trigger.SEEN_INACTIVE
    blocked = (
        status.is_false(ConditionType.REQUEUED)
        or status.is_true(ConditionType.DEACTIVATION_TARGET)
        or status.requeue_at is not None
        or has_failed_check(status)
        or status.admission is not None  # It must be cleared before another can be set.
        or bool(annotations_of(obj).get(keys.ADMISSION_GATED_BY))
        or "deletionTimestamp" in obj["metadata"]
        or _is_slice_of_a_job(obj)
    )
    return Trigger.SEEN_BLOCKED if blocked else Trigger.SEEN_PENDING


def _is_slice_of_a_job(obj: Json) -> bool:
    """Whether Kueue made it to replace the Workload of an elastic job that has grown.

    It asks again for the pods that run. The job controller deletes it, or unmarks it if it is the only one.
    """
    owners = obj["metadata"].get("ownerReferences") or ()
    is_slice = keys.REPLACES_SLICE in annotations_of(obj)
    return is_slice and any(each.get("kind") in _ELASTIC_IN_KUEUE for each in owners)


def _queued_at(status: WorkloadStatus, created_at: float, arrival: int, settings: QueueingSettings) -> float:
    """Date a Workload for the queue. One that was preempted keeps its place.

    One that timed out, or that a check sent back, goes to the end.
    """
    evicted, waiting = status.conditions.get(ConditionType.EVICTED), settings.wait_for_pods_ready
    by_creation = waiting is not None and waiting.requeue_by_creation
    reason = evicted.reason if evicted and evicted.status else ""
    if evicted and (reason == ADMISSION_CHECK or (reason == "PodsReadyTimeout" and not by_creation)):
        return evicted.since
    sent_at = arrival // 10**6
    return sent_at if abs(created_at - sent_at) <= ARRIVAL_TOLERANCE_SECONDS else created_at

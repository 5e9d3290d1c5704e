"""What happens to a Workload, as a trace states it: seeing the events in a cluster, and reading them back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from extender.queueing import keys
from extender.queueing.model.status import ConditionType
from extender.queueing.model.status_json import read_status
from extender.queueing.model.workloads import ARRIVAL_TOLERANCE_SECONDS, read_arrival
from extender.replay.trace import LATEST_TIME, TracePod
from extender.values.objects import Json, annotations_of
from extender.values.timestamps import parse_time


class Change(StrEnum):
    ADMITTED = "admitted"
    STARTED = "started"
    RESIZED = "resized"
    EVICTED = "evicted"
    FINISHED = "finished"
    DELETED = "deleted"
    DEACTIVATED = "deactivated"


ENDINGS = (Change.FINISHED, Change.DELETED, Change.DEACTIVATED)


class WorkloadState(NamedTuple):
    """What the recorder compares between two versions of a Workload."""

    pods: dict[str, int]  # that it needs, by pod set
    admitted_at: float | None = None  # None unless it is admitted now
    holds_cards: bool = False
    is_ready: bool = False
    ending: Change | None = None


def read_state(obj: Json) -> WorkloadState:
    status = read_status(obj)
    pods = {
        each["name"]: max(0, each.get("count", 1) - status.reclaimable_pods.get(each["name"], 0))
        for each in obj["spec"]["podSets"]
    }
    ending = None
    if status.is_true(ConditionType.FINISHED):
        ending = Change.FINISHED
    elif not obj["spec"].get("active", True) or annotations_of(obj).get(keys.ADMISSION_GATED_BY):
        ending = Change.DEACTIVATED
    is_admitted = status.is_true(ConditionType.ADMITTED) and not status.is_true(ConditionType.EVICTED)
    if not is_admitted or status.admission is None:
        return WorkloadState(pods, ending=ending)
    admitted = status.admission.pods()
    return WorkloadState(
        pods={name: min(count, admitted.get(name, 0)) for name, count in pods.items()},
        admitted_at=status.conditions[ConditionType.ADMITTED].since,
        holds_cards=bool(status.held_cards),
        is_ready=status.is_true(ConditionType.PODS_READY),
        ending=ending,
    )


def created_at(obj: Json) -> float:
    """Date a Workload to the microsecond if we made it, since that is its order in the queue."""
    created = parse_time(obj["metadata"]["creationTimestamp"])
    sent = read_arrival(obj, default=0) / 10**6
    return sent if abs(sent - created) <= ARRIVAL_TOLERANCE_SECONDS else created


def changes_between(before: WorkloadState, after: WorkloadState) -> Iterator[Json]:
    """Yield the events that lead from one state to the next, without their ids and times."""
    was_admitted, is_admitted = before.admitted_at is not None, after.admitted_at is not None
    if after.ending is None:
        if was_admitted and not is_admitted:
            yield {"event": Change.EVICTED}
        if after.pods != before.pods:
            yield {"event": Change.RESIZED, "pods": after.pods}
    if is_admitted and not was_admitted:
        yield {"event": Change.ADMITTED} | ({} if after.holds_cards else {"quotaOnly": True})
    if after.is_ready and not before.is_ready:
        yield {"event": Change.STARTED}
    if after.ending is not None:
        yield {"event": after.ending}


_Seconds = Annotated[float, Field(ge=-LATEST_TIME, le=LATEST_TIME, strict=True)]
_Count = Annotated[int, Field(ge=0, strict=True)]


class _Part(BaseModel):
    """A part of a Kubernetes object, of which only what the reader relies on is checked."""

    model_config = ConfigDict(alias_generator=to_camel)


class _Metadata(_Part):
    annotations: dict[str, str] = {}


class _PodSpec(_Part):
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []


class _Template(_Part):
    metadata: _Metadata = _Metadata()
    spec: _PodSpec


class _PodSet(_Part):
    name: str
    count: _Count
    template: _Template
    topology_request: Json = {}


class _PriorityClassRef(_Part):
    kind: str
    name: str


class _Spec(_Part):
    queue_name: str = ""
    priority: int = Field(default=0, strict=True)
    priority_class_ref: _PriorityClassRef | None = None
    maximum_execution_time_seconds: _Count | None = None
    pod_sets: list[_PodSet]


class _Workload(_Part):
    spec: _Spec


class WorkloadLine(_Part):
    """The line that brings a Workload, or its edited spec."""

    workload: _Workload
    arrival: _Seconds | None = None


class Event(_Part):
    """The line of one event."""

    event: Change
    at: _Seconds
    pods: dict[str, _Count] = {}
    quota_only: bool = Field(default=False, strict=True)


@dataclass
class History:
    """A recorded Workload with all that happened to it. Times before the recording began are negative."""

    obj: Json  # its latest version
    where: str
    arrival: float
    pod_sets: dict[str, Json] = field(default_factory=dict)  # of all its versions, by name
    events: list[Event] = field(default_factory=list)
    pods: list[TracePod] = field(default_factory=list)  # that ran on it

    @property
    def namespace(self) -> str:
        return str(self.obj["metadata"].get("namespace") or "default")

    @property
    def queue(self) -> tuple[str, str]:
        return self.namespace, self.obj["spec"].get("queueName", "")

    @property
    def owner(self) -> Json:
        owner: Json = next(iter(self.obj["metadata"].get("ownerReferences") or ()), {})
        return owner

    def take_version(self, obj: Json) -> None:
        """Take in a version of the object. The counts of the first are its size until an event says more."""
        pod_sets = obj["spec"]["podSets"]
        if not self.events:
            pods = {each["name"]: each["count"] for each in pod_sets}
            self.events.append(Event(event=Change.RESIZED, at=-LATEST_TIME, pods=pods))
        self.obj = obj
        self.pod_sets |= {each["name"]: each for each in pod_sets}

"""Workload and WorkloadPriorityClass. One model serves both versions, so that nothing needs converting."""

from typing import Annotated, Literal

from pydantic import Field

from extender.api.fields import BY_NAME, Count, Int32, ObjectName, PodSetName, Positive, Quantity, Time
from extender.api.schema import ATOMIC, Keywords, Model, OpenModel, check, checks
from extender.api.topology import TopologyRequest
from extender.api.workload_status import MAX_POD_SETS, Named, WorkloadStatus

_Amounts = Annotated[dict[str, Quantity], check("!('pods' in self)", "the key pods is reserved for quota")]


class Resources(OpenModel):
    requests: _Amounts | None = None
    limits: _Amounts | None = None


class Container(OpenModel):
    resources: Resources | None = None


class PodSpec(OpenModel):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Resources | None = None


class PodMetadata(OpenModel):
    # Named so that the null which Go clients send is dropped, and does not count as an edit.
    creation_timestamp: Time | None = None


class PodTemplate(OpenModel):
    """A pod template. Only its resource amounts are checked."""

    metadata: PodMetadata | None = None
    spec: PodSpec | None = None


class PodSet(Model):
    """Pods of one shape."""

    model_config = checks(
        check("!has(self.minCount) || self.minCount <= self.count", "must not exceed count", ".minCount")
    )

    name: PodSetName = "main"
    template: Annotated[PodTemplate, ATOMIC]
    count: Count = 1
    min_count: Positive | None = None
    """The fewest pods worth starting when not all of them fit."""
    topology_request: TopologyRequest | None = None


class PriorityClassRef(Model):
    """The class from which the priority came."""

    model_config = checks(
        check(
            "(self.group == 'scheduling.k8s.io') == (self.kind == 'PriorityClass')",
            "must be PriorityClass in scheduling.k8s.io, or WorkloadPriorityClass in kueue.x-k8s.io",
            ".kind",
        )
    )

    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"]
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: ObjectName


class WorkloadSpec(Model):
    model_config = checks(
        check(
            "has(self.priority) || !has(self.priorityClassRef) && !has(self.priorityClassName)",
            "must be set when a priority class is named",
            ".priority",
        )
    )

    pod_sets: Annotated[
        list[PodSet],
        Field(min_length=1, max_length=MAX_POD_SETS),
        BY_NAME,
        check(
            "size(self) == 1 || size(self.filter(p, has(p.minCount))) <= 1",
            "at most one pod set can use minCount",
        ),
    ]
    queue_name: ObjectName | None = None
    """The LocalQueue, in the same namespace, in which this Workload waits."""
    priority: Int32 | None = None
    """Higher goes first."""
    priority_class_ref: PriorityClassRef | None = None
    priority_class_name: ObjectName | None = None
    """With priorityClassSource, the v1beta1 spelling of priorityClassRef."""
    priority_class_source: (
        Literal["kueue.x-k8s.io/workloadpriorityclass", "scheduling.k8s.io/priorityclass", ""] | None
    ) = None
    active: bool = True
    """False evicts the Workload and keeps it out of the queue."""
    maximum_execution_time_seconds: Positive | None = None
    """The Workload is deactivated once it has been admitted for this long in all."""
    preemption_gates: Annotated[list[Named], BY_NAME] | None = None
    """Kept, but not implemented."""


def _reserved(workload: str) -> str:
    return f"has({workload}.status) && has({workload}.status.admission)"


def _same(field: str, new: str = "self.spec", old: str = "oldSelf.spec") -> str:
    return (
        f"(has({new}.{field}) ? has({old}.{field}) && {new}.{field} == {old}.{field} : !has({old}.{field}))"
    )


def _frozen(field: str, unchanged: str, message: str = "field is immutable") -> Keywords:
    return check(
        f"!({_reserved('oldSelf')}) || {unchanged}", f"{message} while quota is reserved", f".spec.{field}"
    )


def _fixed_part_of_class(spec: str) -> str:
    """Build the CEL for the part of a Workload's priority class that may not change.

    In either spelling that is a PriorityClass's name, '*' for any WorkloadPriorityClass, or '' for no class.
    """
    ref, name, source = (f"{spec}.priorityClass{part}" for part in ("Ref", "Name", "Source"))
    return (
        f"(has({ref}) ? ({ref}.kind == 'PriorityClass' ? {ref}.name : '*')"
        f" : !has({name}) || !has({source}) || {source} == '' ? ''"
        f" : {source} == 'scheduling.k8s.io/priorityclass' ? {name} : '*')"
    )


class Workload(Model):
    """A job's request for quota: the pods that are to be admitted together."""

    model_config = checks(
        check(
            f"!({_reserved('self')})"
            " || size(self.status.admission.podSetAssignments) == size(self.spec.podSets)"
            " && self.status.admission.podSetAssignments.all(a,"
            " self.spec.podSets.exists(p, p.name == a.name))",
            "must have one entry for each of spec.podSets",
            ".status.admission.podSetAssignments",
        ),
        check(
            "!has(self.status) || !has(self.status.reclaimablePods) || self.status.reclaimablePods.all(r,"
            " self.spec.podSets.exists(p, p.name == r.name && r.count <= p.count))",
            "each entry must name a pod set and stay within its count",
            ".status.reclaimablePods",
        ),
        _frozen(
            "podSets",
            "size(self.spec.podSets) == size(oldSelf.spec.podSets) && self.spec.podSets.all(new,"
            " oldSelf.spec.podSets.exists(old, new.name == old.name"
            f" && new.template == old.template && {_same('minCount', 'new', 'old')}"
            f" && {_same('topologyRequest', 'new', 'old')}))",
            "only the count can change",
        ),
        _frozen("queueName", _same("queueName")),
        _frozen("maximumExecutionTimeSeconds", _same("maximumExecutionTimeSeconds")),
        _frozen(
            "priorityClassRef",
            f"{_fixed_part_of_class('self.spec')} == {_fixed_part_of_class('oldSelf.spec')}",
            "only a change from one WorkloadPriorityClass to another is allowed",
        ),
    )

    spec: WorkloadSpec
    status: WorkloadStatus | None = None


class WorkloadPriorityClass(Model):
    """A priority for queueing and preemption that leaves the pods' own priority alone."""

    value: Int32
    """Higher goes first."""
    description: str | None = None

"""The class that a Workload takes its priority from, and how a Workload's spec spells it."""

from typing import NamedTuple, Protocol

from extender.queueing import keys
from extender.values.objects import Json

WORKLOAD_CLASS = "WorkloadPriorityClass"
POD_CLASS = "PriorityClass"

_API_GROUPS = {WORKLOAD_CLASS: keys.GROUP, POD_CLASS: "scheduling.k8s.io"}


class PriorityClass(NamedTuple):
    """Names a WorkloadPriorityClass or one of Kubernetes' PriorityClasses."""

    kind: str
    name: str


class PriorityClasses(Protocol):
    """The cluster's priority classes of both kinds."""

    def value(self, source: PriorityClass) -> int | None:
        """Return the priority that the class stands for, or None if there is no such class."""

    def global_default(self) -> PriorityClass | None:
        """Return the PriorityClass of pods that name none."""


def read_priority_class(spec: Json) -> PriorityClass | None:
    """Read the class from a Workload's spec, in the spelling of v1beta2 or else of v1beta1."""
    if reference := spec.get("priorityClassRef"):
        return PriorityClass(reference["kind"], reference["name"])
    for kind in _API_GROUPS:
        if spec.get("priorityClassName") and spec.get("priorityClassSource") == _v1beta1_source(kind):
            return PriorityClass(kind, spec["priorityClassName"])
    return None


def priority_fields(source: PriorityClass | None, value: int) -> Json:
    """Build the fields of a Workload's spec that give its priority.

    The class is written in both spellings, because one stored object serves v1beta1 and v1beta2.
    """
    if source is None:
        return {"priority": value}
    return {
        "priority": value,
        "priorityClassRef": {"group": _API_GROUPS[source.kind], "kind": source.kind, "name": source.name},
        "priorityClassName": source.name,
        "priorityClassSource": _v1beta1_source(source.kind),
    }


def _v1beta1_source(kind: str) -> str:
    return f"{_API_GROUPS[kind]}/{kind.lower()}"

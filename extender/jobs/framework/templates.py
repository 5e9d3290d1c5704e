"""Copying and editing pod templates: into a pod set, for a start, and back after a stop.

A pod has `metadata` and `spec` as a template does, so these functions take either.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from extender.jobs.framework import elastic
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.shapes import CONTAINER_FIELDS
from extender.jobs.framework.topology_requests import NO_INDEX, IndexLabels
from extender.queueing import keys
from extender.values.objects import Json, annotations_of, labels_of

MAIN = "main"  # the name of the pod set of a job that has only one
MAX_POD_SETS = 18  # as in the Workload's schema
# What a start writes into a template's metadata: these labels, and these annotations.
INJECTED_LABELS = (keys.POD_SET, keys.LOCAL_QUEUE_NAME, keys.CLUSTER_QUEUE_NAME)
MARKS = (keys.WORKLOAD, elastic.SLICE_NAME)

_GATES = (keys.ADMISSION_GATE, keys.TOPOLOGY_GATE, elastic.GATE)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class ClashError(Exception):
    """The job's node selector contradicts the flavor that it was given, so it can never start on it."""


@dataclass(frozen=True)
class PodSetRequest:
    """A pod set that a job wants in its Workload."""

    name: str
    count: int
    template: Json
    min_count: int | None = None
    index_labels: IndexLabels = NO_INDEX

    @property
    def priority_class_name(self) -> str:
        name: str = self.template["spec"].get("priorityClassName") or ""
        return name


class Injection(NamedTuple):
    """What an admission gives to the pods of one pod set."""

    size: int  # how many pods are admitted
    workload: str
    labels: Mapping[str, str]
    node_labels: Mapping[str, str]
    tolerations: Sequence[Json]


def copy_json(obj: Json) -> Json:
    """Make a deep copy, several times faster than `copy.deepcopy` does."""
    copy: Json = orjson.loads(orjson.dumps(obj))
    return copy


def template_for_pod_set(template: Json) -> Json:
    """Copy a template as a Workload records it: the spec without our gates, the labels and annotations."""
    spec = copy_json(template["spec"])
    metadata = {"labels": dict(labels_of(template)), "annotations": dict(annotations_of(template))}
    copy = {"metadata": {section: entries for section, entries in metadata.items() if entries}, "spec": spec}
    mark(copy, "annotations", _LAST_APPLIED, None)
    lift_gates(spec)
    for field in CONTAINER_FIELDS:
        for container in spec.get(field) or ():
            if container.get("env"):  # A pod may repeat a variable's name, but Kueue's schema refuses that.
                container["env"] = list({each["name"]: each for each in container["env"]}.values())
    return copy


def inject(template: Json, injection: Injection) -> None:
    """Add what the admission gives to the template, in place, and lift our gates. May raise `ClashError`."""
    spec = template["spec"]
    for key, value in injection.node_labels.items():
        selector = spec["nodeSelector"] = spec.get("nodeSelector") or {}
        own = selector.setdefault(key, value)
        if own != value:
            raise ClashError(f"nodeSelector has {key}={own}, but the assigned flavor needs {key}={value}")
    if injection.tolerations:
        spec["tolerations"] = merge_tolerations(spec.get("tolerations") or (), injection.tolerations)
    for key, value in injection.labels.items():
        mark(template, "labels", key, value)
    mark(template, "annotations", keys.WORKLOAD, injection.workload)
    lift_gates(spec)


def merge_tolerations(own: Sequence[Json], others: Sequence[Json]) -> list[Json]:
    """Append to a list of tolerations the others that it lacks."""
    merged, known = list(own), set(map(_identity, own))
    for toleration in others:
        if _identity(toleration) not in known:
            known.add(_identity(toleration))
            merged.append(toleration)
    return merged


def restore(template: Json, original: Json | None) -> None:
    """Undo `inject` in place, given the template that the Workload recorded.

    Without that `original`, the node selector and tolerations stay, since a flavor's cannot be told from
    the user's.
    """
    for key in INJECTED_LABELS:
        mark(template, "labels", key, None)
    for key in MARKS:
        mark(template, "annotations", key, None)
    if original is not None:
        original_spec = copy_json(original["spec"])
        for field in ("nodeSelector", "tolerations"):
            template["spec"].pop(field, None)
            if value := original_spec.get(field):
                template["spec"][field] = value


def is_gated(pod: Json) -> bool:
    """Whether the pod has a scheduling gate that we lift. Other parties' gates do not count."""
    return any(gate["name"] in _GATES for gate in pod["spec"].get("schedulingGates") or ())


def lift_gates(spec: Json) -> None:
    gates = spec.pop("schedulingGates", None) or ()
    if others := [gate for gate in gates if gate["name"] not in _GATES]:
        spec["schedulingGates"] = others


def _identity(toleration: Json) -> tuple[str, ...]:
    """Return the fields that make two tolerations the same. `tolerationSeconds` is not among them."""
    operator = toleration.get("operator") or "Equal"
    return operator, *(toleration.get(field, "") for field in ("key", "value", "effect"))

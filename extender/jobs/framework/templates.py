"""Copying and editing pod templates: into a pod set, for a start, and back after a stop.

A pod has `metadata` and `spec` as a template does, so these functions take either.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from extender.jobs.framework import additions, elastic, topology_keys
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.shapes import CONTAINER_FIELDS
from extender.jobs.framework.topology_requests import NO_INDEX, IndexLabels
from extender.queueing import keys
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.paths import value_at

MAIN = "main"  # the name of the pod set of a job that has only one
MAX_POD_SETS = 18  # as in the Workload's schema
# What a start writes into a template's metadata: these labels, and these annotations.
INJECTED_LABELS = (keys.POD_SET, keys.LOCAL_QUEUE_NAME, keys.CLUSTER_QUEUE_NAME)
MARKS = (keys.WORKLOAD, elastic.SLICE_NAME)

_STARTING_GATES = (keys.ADMISSION_GATE, elastic.GATE)
_GATES = (*_STARTING_GATES, keys.TOPOLOGY_GATE)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class ClashError(Exception):
    """The job contradicts its flavor or an admission check, so it can never start on that admission."""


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


class CheckUpdate(NamedTuple):
    """One entry of an admission check's `podSetUpdates`."""

    check: str
    fields: Json


class Injection(NamedTuple):
    """What an admission gives to the pods of one pod set."""

    size: int  # how many pods are admitted
    workload: str
    labels: Mapping[str, str]
    node_labels: Mapping[str, str]
    tolerations: Sequence[Json]
    updates: Sequence[CheckUpdate] = ()
    has_domains: bool = False  # Its pods wait behind the topology gate, to be pinned one by one.
    index_offset: int = 0  # the index of the pod that has rank 0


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
    """Add what the admission gives to the template, in place. May raise `ClashError`.

    Of our gates, it leaves only that for topology, and only if the pods have domains.
    """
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
    for update in injection.updates:
        _apply_update(template, update)
    lift_gates(spec)
    if injection.has_domains:
        _prepare_for_pinning(template, injection.index_offset)


def injected_parts(template: Json, injection: Injection, kept: Sequence[str]) -> Json:
    """Build a template with only what `inject` would add to this one, and the `kept` fields of its spec.

    It is for an operator that merges the admission in itself. May raise `ClashError`.
    """
    own = {"labels": labels_of(template), "annotations": annotations_of(template)}
    spec = {field: template["spec"][field] for field in kept if template["spec"].get(field)}
    parts = copy_json({"metadata": own, "spec": spec})
    inject(parts, injection)
    for section, entries in own.items():
        for key in entries.keys() - {*injection.labels, keys.WORKLOAD}:
            mark(parts, section, key, None)
    return parts


def _apply_update(template: Json, update: CheckUpdate) -> None:
    """Add what an admission check asks for. It can change no value that the pods already have."""
    check, spec = f"admission check {update.check}", template["spec"]
    for holder, field in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        own = value_at(template, (holder, field)) or {}
        for key, value in (update.fields.get(field) or {}).items():
            if key in own and own[key] != value:
                raise ClashError(f"{field} has {key}={own[key]!s:.80}, but {check} needs {key}={value:.80}")
            if key not in own and holder == "metadata" and key in additions.OWN_MARKS:
                raise ClashError(f"{check} cannot set {key}, which ties a pod to its queue")
    for section in additions.SECTIONS:
        additions.add(template, section, update.fields.get(section) or {})
    if selector := update.fields.get("nodeSelector"):
        spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | selector
    if tolerations := update.fields.get("tolerations"):
        spec["tolerations"] = merge_tolerations(spec.get("tolerations") or (), tolerations)


def _prepare_for_pinning(template: Json, index_offset: int) -> None:
    """Gate the pods. Kueue and we know a pinned pod by a topology annotation, so it must have one."""
    elastic.add_gate(template, keys.TOPOLOGY_GATE)
    if annotations_of(template).keys().isdisjoint(topology_keys.MODES):
        additions.add(template, "annotations", {topology_keys.UNCONSTRAINED: "true"})
    if index_offset:
        additions.add(template, "annotations", {topology_keys.INDEX_OFFSET: str(index_offset)})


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
    additions.remove(template, original)
    lift_gates(template["spec"], (keys.TOPOLOGY_GATE,))
    if original is not None:
        original_spec = copy_json(original["spec"])
        for field in ("nodeSelector", "tolerations"):
            template["spec"].pop(field, None)
            if value := original_spec.get(field):
                template["spec"][field] = value


def is_gated(pod: Json) -> bool:
    """Whether the pod waits for us to start it. One that only waits to be pinned has been started."""
    ours = _STARTING_GATES if keys.WORKLOAD in annotations_of(pod) else _GATES
    return any(gate["name"] in ours for gate in pod["spec"].get("schedulingGates") or ())


def lift_gates(spec: Json, names: Sequence[str] = _GATES) -> None:
    """Lift these gates, or else all of ours. Other parties' gates stay."""
    gates = spec.pop("schedulingGates", None) or ()
    if others := [gate for gate in gates if gate["name"] not in names]:
        spec["schedulingGates"] = others


def _identity(toleration: Json) -> tuple[str, ...]:
    """Return the fields that make two tolerations the same. `tolerationSeconds` is not among them."""
    operator = toleration.get("operator") or "Equal"
    return operator, *(toleration.get(field, "") for field in ("key", "value", "effect"))

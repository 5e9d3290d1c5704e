"""Pod templates: what goes into a pod set, what tells two apart, and what an admission adds.

A pod has `metadata` and `spec` as a template does, so these functions take either.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

from extender.jobs.framework.metadata import is_adopted, is_label_value, mark
from extender.queueing import keys
from extender.values.objects import Json, annotations_of, labels_of

MAIN = "main"

_GATES = (keys.ADMISSION_GATE, keys.TOPOLOGY_GATE)
_DEVICE_ANNOTATIONS = ("nvidia.com/", "hygon.com/", "hami.io/", "vgpu-extender/requests")
_CONTAINERS = ("initContainers", "containers")
_PLACEMENT = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "runtimeClassName",
    "priorityClassName",
)


class ClashError(Exception):
    """The admission contradicts the job, so the job can never start on it."""


class Injection(NamedTuple):
    """What the pods of one pod set get from an admission."""

    size: int
    workload: str
    labels: dict[str, str]
    node_labels: dict[str, str]
    tolerations: list[Json]


def pod_set(name: str, template: Json, count: int) -> Json:
    spec = deepcopy(template["spec"])
    metadata = {"labels": dict(labels_of(template)), "annotations": dict(annotations_of(template))}
    copy = {"metadata": {section: entries for section, entries in metadata.items() if entries}, "spec": spec}
    mark(copy, "annotations", "kubectl.kubernetes.io/last-applied-configuration", None)
    _lift_gates(spec)
    for container in (each for field in _CONTAINERS for each in spec.get(field) or ()):
        if "env" in container:  # Pods may repeat a name, and Kueue's own schema may not.
            container["env"] = list({variable["name"]: variable for variable in container["env"]}.values())
    return {"name": name, "count": count, "template": copy}


def demand(template: Json) -> Json:
    """What a pod asks for. An admission leaves it alone."""
    spec = template["spec"]
    containers = {
        field: [(_resources(each), each.get("restartPolicy")) for each in spec.get(field) or ()]
        for field in _CONTAINERS
    }
    return containers | {"resources": _resources(spec)}


def _resources(holder: Json) -> Json:
    resources = holder.get("resources") or {}
    limits = resources.get("limits") or {}
    return {"limits": limits, "requests": limits | (resources.get("requests") or {})}


def shape(template: Json, *, annotations: bool = True) -> Json:
    """Everything that decides a pod's charge and place."""
    spec = template["spec"]
    fields = demand(template) | {field: spec[field] for field in _PLACEMENT if spec.get(field)}
    # Each pod may have claims of its own, under the same local names.
    if claims := spec.get("resourceClaims"):
        fields["resourceClaims"] = [claim["name"] for claim in claims]
    fields["ports"] = [port for each in spec.get("containers") or () for port in each.get("ports") or ()]
    if annotations:
        fields |= {k: v for k, v in annotations_of(template).items() if k.startswith(_DEVICE_ANNOTATIONS)}
    return fields


def same_shape(template: Json, workload: Json) -> bool:
    # Kueue leaves the annotations of pods out of the Workloads that it makes.
    ours = not is_adopted(workload)
    recorded = workload["spec"]["podSets"][0]["template"]
    return shape(template, annotations=ours) == shape(recorded, annotations=ours)


def injections(workload: Json, flavors: Mapping[str, Json]) -> dict[str, Injection]:
    """By pod set. `flavors` holds the spec of each ResourceFlavor."""
    admission = workload["status"]["admission"]
    counts = {each["name"]: each.get("count", 1) for each in workload["spec"]["podSets"]}
    queues = {
        keys.LOCAL_QUEUE_NAME: workload["spec"].get("queueName", ""),
        keys.CLUSTER_QUEUE_NAME: admission["clusterQueue"],
    }
    result = {}
    for assignment in admission["podSetAssignments"]:
        name = assignment["name"]
        specs = [flavors.get(flavor, {}) for flavor in dict.fromkeys(assignment.get("flavors", {}).values())]
        result[name] = Injection(
            size=assignment.get("count", counts.get(name, 0)),
            workload=workload["metadata"]["name"],
            labels={keys.POD_SET: name} | {k: v for k, v in queues.items() if is_label_value(v)},
            node_labels={k: v for spec in reversed(specs) for k, v in (spec.get("nodeLabels") or {}).items()},
            tolerations=[toleration for spec in specs for toleration in spec.get("tolerations") or ()],
        )
    return result


def inject(template: Json, injection: Injection) -> None:
    spec = template["spec"]
    for key, value in injection.node_labels.items():
        if (own := spec.setdefault("nodeSelector", {}).setdefault(key, value)) != value:
            raise ClashError(f"nodeSelector has {key}={own}, but the assigned flavor needs {key}={value}")
    for toleration in injection.tolerations:
        if _identity(toleration) not in map(_identity, spec.setdefault("tolerations", [])):
            spec["tolerations"].append(toleration)
    for key, value in injection.labels.items():
        mark(template, "labels", key, value)
    mark(template, "annotations", keys.WORKLOAD, injection.workload)
    _lift_gates(spec)


def _identity(toleration: Json) -> tuple[str, ...]:
    operator = toleration.get("operator") or "Equal"
    return operator, *(toleration.get(field, "") for field in ("key", "value", "effect"))


def restore(template: Json, original: Json | None) -> None:
    """Undo `inject`. Without the Workload's template, a flavor's selector cannot be told from the user's."""
    for key in (keys.POD_SET, keys.LOCAL_QUEUE_NAME, keys.CLUSTER_QUEUE_NAME):
        mark(template, "labels", key, None)
    mark(template, "annotations", keys.WORKLOAD, None)
    if original is not None:
        for field in ("nodeSelector", "tolerations"):
            template["spec"].pop(field, None)
            if value := original["spec"].get(field):
                template["spec"][field] = deepcopy(value)


def is_gated(pod: Json) -> bool:
    return any(gate["name"] in _GATES for gate in pod["spec"].get("schedulingGates") or ())


def _lift_gates(spec: Json) -> None:
    if others := [gate for gate in spec.pop("schedulingGates", None) or () if gate["name"] not in _GATES]:
        spec["schedulingGates"] = others

"""Comparing pods and pod templates by what matters to admission.

The *demand* of a pod is the resources that its containers ask for. Its *shape* is its demand and everything
else that decides what it is charged and where it can run. Starting a job changes the shape of its pods,
since it adds a flavor's node selector and tolerations, but never their demand.

A pod has `metadata` and `spec` as a template does, so these functions take either.
"""

import hashlib
from typing import NamedTuple

import orjson

from extender.values.objects import Json, annotations_of

CONTAINER_FIELDS = ("initContainers", "containers")

# Annotations that begin so are part of a shape, beside those that the configured vendors name.
_DEVICE_ANNOTATIONS = ("nvidia.com/", "hygon.com/", "hami.io/", "vgpu-extender/requests")
_PLACEMENT_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "runtimeClassName",
    "priorityClassName",
)


class Shape(NamedTuple):
    """Hashes of a shape. They name the pod sets of stored Workloads, so an upgrade must keep them."""

    whole: str
    without_annotations: str

    def hash_for(self, *, made_by_kueue: bool) -> str:
        """Pick the hash to compare with a Workload's. Kueue leaves pods' annotations out of its Workloads."""
        return self.without_annotations if made_by_kueue else self.whole


def shape_of(template: Json, vendor_annotations: frozenset[str] = frozenset()) -> Shape:
    spec = template.get("spec") or {}
    fields = _demand(spec) | {field: spec[field] for field in _PLACEMENT_FIELDS if spec.get(field)}
    # Each pod may have ResourceClaims of its own, under the same local names.
    if claims := spec.get("resourceClaims"):
        fields["resourceClaims"] = [claim["name"] for claim in claims]
    fields["ports"] = [port for each in spec.get("containers") or () for port in each.get("ports") or ()]
    annotations = {
        key: value
        for key, value in annotations_of(template).items()
        if key.startswith(_DEVICE_ANNOTATIONS) or key in vendor_annotations
    }
    without_annotations = _hash(fields)
    return Shape(_hash(fields | annotations) if annotations else without_annotations, without_annotations)


def demand_of(template: Json) -> str:
    """Return a hash of the resources that the pod asks for."""
    return _hash(_demand(template.get("spec") or {}))


def _demand(spec: Json) -> Json:
    containers = {
        field: [(_resources(each), each.get("restartPolicy")) for each in spec.get(field) or ()]
        for field in CONTAINER_FIELDS
    }
    return containers | {"resources": _resources(spec)}


def _resources(container_or_pod: Json) -> Json:
    """Read limits and requests. A request defaults to its limit, as in a pod that the API server stores."""
    resources = container_or_pod.get("resources") or {}
    limits = resources.get("limits") or {}
    return {"limits": limits, "requests": limits | (resources.get("requests") or {})}


def _hash(fields: Json) -> str:
    return hashlib.sha256(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)).hexdigest()

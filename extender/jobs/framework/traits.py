"""A pod's *traits* are its labels and its PersistentVolumeClaims, each as one string.

They decide where it can run, but are no part of its shape: the pods of one pod set may differ in them. So
the pod set's template has only those that all its pods share.
"""

from collections.abc import Set

from extender.jobs.framework.shapes import CONTAINER_FIELDS
from extender.values.objects import Json, labels_of


def traits_of(pod: Json) -> frozenset[str]:
    labels = (f"{key}={value}" for key, value in labels_of(pod).items())
    claims = map(_claim_of, (pod.get("spec") or {}).get("volumes") or ())
    return frozenset((*labels, *filter(None, claims)))


def only_labels(traits: Set[str]) -> frozenset[str]:
    return frozenset(trait for trait in traits if "=" in trait)


def keep_only(template: Json, traits: Set[str]) -> None:
    """Take all other traits out of a template, in place."""
    metadata, spec = template["metadata"], template["spec"]
    labels = {key: value for key, value in metadata.pop("labels", {}).items() if f"{key}={value}" in traits}
    if labels:
        metadata["labels"] = labels
    volumes = spec.get("volumes") or ()
    dropped = {each["name"] for each in volumes if (claim := _claim_of(each)) and claim not in traits}
    drop_volumes(spec, dropped)


def drop_volumes(spec: Json, names: Set[str]) -> None:
    """Remove volumes and all that refers to them, in place, so that a valid pod remains."""
    _drop_named(spec, "volumes", names)
    for field in CONTAINER_FIELDS:
        for container in spec.get(field) or ():
            _drop_named(container, "volumeMounts", names)
            _drop_named(container, "volumeDevices", names)


def _drop_named(parent: Json, field: str, names: Set[str]) -> None:
    if kept := [each for each in parent.pop(field, None) or () if each["name"] not in names]:
        parent[field] = kept


def _claim_of(volume: Json) -> str:
    source = volume.get("persistentVolumeClaim")
    return f"claim {source['claimName']}" if source else ""

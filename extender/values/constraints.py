"""What a pod demands of the other pods around it, and what they can see of it."""

from dataclasses import dataclass

from extender.values.objects import Json, labels_of


@dataclass(frozen=True, slots=True)
class PodConstraints:
    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()


def constraint_fields(spec: Json) -> Json:
    """Return the parts of a pod's spec that `read_constraints` reads, or nothing if it has no constraints."""
    return {}


def read_constraints(pod: Json, namespace: str) -> PodConstraints:
    """Read a pod or a template. Its spec may be cut down to `constraint_fields`."""
    return PodConstraints(namespace, tuple(sorted(labels_of(pod).items())))

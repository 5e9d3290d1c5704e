"""Kubernetes objects as decoded JSON, and their identities."""

from typing import Any, NamedTuple

Json = dict[str, Any]

# A pod that is still there this long after its grace period is stuck, say on a dead node.
STUCK_SECONDS = 60


class Key(NamedTuple):
    """An object's identity. Cluster-scoped objects have an empty namespace."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def key_of(obj: Json) -> Key:
    metadata = obj["metadata"]
    return Key(metadata.get("namespace", ""), metadata["name"])


def labels_of(obj: Json) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("labels") or {}


def annotations_of(obj: Json) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}

"""API writes as values, so that deciding on them needs no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from extender.values.events import Event
from extender.values.objects import Json, Key, key_of


class Write(NamedTuple):
    verb: Literal["create", "replace", "patch", "delete"]
    kind: str
    key: Key
    body: Json
    subresource: str = ""


@dataclass(frozen=True)
class JobAction:
    """Writes to make in order, and the event that the job gets once they are made."""

    writes: Sequence[Write] = ()
    event: Event | None = None
    destructive: bool = False  # A cache may lag, so decide again on fresh reads first.
    starts: Json | None = None  # The Workload that fails if a policy keeps refusing the writes.
    lacks: tuple[str, str] | None = None  # The kind and name of a priority class that is missing.
    waits: bool = False  # Time alone may change the answer.


def patch(kind: str, obj: Json, changes: Json, subresource: str = "") -> Write:
    """A merge patch that fails if the object has changed since it was read."""
    metadata = changes.get("metadata", {}) | {"resourceVersion": obj["metadata"]["resourceVersion"]}
    return Write("patch", kind, key_of(obj), changes | {"metadata": metadata}, subresource)


def delete(kind: str, obj: Json) -> Write:
    return Write("delete", kind, key_of(obj), {"preconditions": {"uid": obj["metadata"]["uid"]}})


def drop_finalizer(kind: str, obj: Json, finalizer: str) -> list[Write]:
    finalizers = obj["metadata"].get("finalizers") or ()
    if finalizer not in finalizers:
        return []
    return [patch(kind, obj, {"metadata": {"finalizers": [f for f in finalizers if f != finalizer]}})]


def difference(old: Json, new: Json) -> Json:
    """The merge patch that turns `old` into `new`."""
    changes: Json = dict.fromkeys(old.keys() - new.keys())
    for field, value in new.items():
        before = old.get(field)
        if value != before:
            nested = isinstance(before, dict) and isinstance(value, dict)
            changes[field] = difference(old[field], value) if nested else value
    return changes

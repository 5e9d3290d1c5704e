"""API writes as values, so that deciding on them needs no I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from extender.values.objects import Json, Key


class Write(NamedTuple):
    """One call that changes an object."""

    verb: Literal["create", "replace", "patch", "delete"]
    kind: str  # as `Kind.name` has it
    key: Key
    body: Json
    subresource: str = ""
    only_prepares: bool = False  # for a later write that starts the job


class LazyWrites:
    """Writes that are each built only when their turn comes. They can be gone through only once.

    A job may have thousands of pods, and building a patch for all of them at once would stall the event
    loop. The first is built at once, so that, like a list, this is false if there are none.
    """

    def __init__(self, writes: Iterable[Write]) -> None:
        self._rest = iter(writes)
        self._first = next(self._rest, None)

    def __bool__(self) -> bool:
        return self._first is not None

    def __iter__(self) -> Iterator[Write]:
        if self._first is not None:
            yield self._first
            yield from self._rest


Writes = Sequence[Write] | LazyWrites


class WriteTarget(Protocol):
    """The record of an object, as far as a write needs it."""

    @property
    def key(self) -> Key: ...

    @property
    def uid(self) -> str: ...

    @property
    def resource_version(self) -> str: ...


def patch(kind: str, target: WriteTarget, changes: Json, subresource: str = "") -> Write:
    """Build a merge patch that fails if the object has changed since it was read."""
    metadata = changes.get("metadata", {}) | {"resourceVersion": target.resource_version}
    return Write("patch", kind, target.key, changes | {"metadata": metadata}, subresource)


def delete(kind: str, target: WriteTarget) -> Write:
    """Build a deletion that spares any later object of the same name."""
    return Write("delete", kind, target.key, {"preconditions": {"uid": target.uid}})


def drop_finalizer(kind: str, target: WriteTarget, finalizers: Sequence[str], dropped: str) -> Write:
    return patch(kind, target, {"metadata": {"finalizers": [each for each in finalizers if each != dropped]}})


def difference(old: Json, new: Json) -> Json:
    """Return the merge patch that turns `old` into `new`."""
    changes: Json = dict.fromkeys(old.keys() - new.keys())
    for field, value in new.items():
        before = old.get(field)
        if value != before:
            nested = isinstance(before, dict) and isinstance(value, dict)
            changes[field] = difference(old[field], value) if nested else value
    return changes

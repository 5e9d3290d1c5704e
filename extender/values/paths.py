"""Paths to fields of a JSON object, for the kinds whose layout is data and not code."""

from collections.abc import Iterator
from typing import Any

from extender.values.objects import Json

FieldPath = tuple[str, ...]
# A path that may also have positions in lists.
Location = tuple[str | int, ...]

EACH = "*"  # in a path: every item of a list


def parse_path(text: str) -> FieldPath:
    return tuple(text.split("."))


def format_location(location: Location) -> str:
    """Write a location as Kubernetes does in its messages, such as `spec.groups[0].template`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def value_at(obj: object, location: Location) -> Any:
    """Return the value at a location, or None if anything on the way is absent or of another type."""
    value: Any = obj
    for part in location:
        if isinstance(part, int):
            value = value[part] if isinstance(value, list) and part < len(value) else None
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


def values_at(obj: object, path: FieldPath, prefix: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Yield each value that a path with `EACH` in it leads to, with its location."""
    if EACH not in path:
        if (value := value_at(obj, path)) is not None:
            yield (*prefix, *path), value
        return
    split = path.index(EACH)
    items = value_at(obj, path[:split])
    for position, item in enumerate(items if isinstance(items, list) else ()):
        yield from values_at(item, path[split + 1 :], (*prefix, *path[:split], position))


def set_at(obj: Json, path: FieldPath, value: object) -> None:
    """Set a field in place, and create the objects on the way to it."""
    for part in path[:-1]:
        if not isinstance(obj.get(part), dict):
            obj[part] = {}
        obj = obj[part]
    obj[path[-1]] = value

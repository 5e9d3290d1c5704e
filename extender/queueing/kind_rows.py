"""A kind of job as a row of data. The built-in custom kinds are written so, and the declared ones read so."""

from collections.abc import Callable
from dataclasses import dataclass

from extender.values.conditions import find_condition
from extender.values.objects import Json
from extender.values.paths import FieldPath, format_location, value_at


class InvalidJobError(Exception):
    """No pod sets can be made of a job as it is written. The message tells its user why."""


def count_at(obj: Json, path: FieldPath, default: int = 1) -> int:
    """Read a number of pods, which a CRD need not have checked."""
    count = value_at(obj, path)
    if count is None:
        return default
    if type(count) is not int or count < 0:
        raise InvalidJobError(f"{format_location(path)}: must be a whole number, not {count!r:.40}")
    return count


@dataclass(frozen=True)
class Product:
    """Counts pods by multiplying fields. One that is absent counts as 1."""

    factors: tuple[FieldPath, ...] = ()

    def __call__(self, entry: Json) -> int:
        count = 1
        for path in self.factors:
            count *= count_at(entry, path)
        return count


_ONE = Product()


@dataclass(frozen=True)
class PodSetSource:
    """Where an object has one pod set or, with `for_each`, a list of them.

    The other paths begin at an *entry*, which is an item of that list or else the object itself.
    """

    template: FieldPath
    name: str = ""
    for_each: FieldPath = ()
    name_field: FieldPath = ()  # in place of `name`, for the items of a list
    count: Callable[[Json], int] = _ONE  # given the entry


# Reads an object's status.
StatusTest = Callable[[Json], bool]


@dataclass(frozen=True)
class HasCondition:
    """Tests that a condition of the status is true."""

    kind: str

    def __call__(self, obj: Json) -> bool:
        return (find_condition(obj, self.kind) or {}).get("status") == "True"


@dataclass(frozen=True)
class FieldIn:
    """Tests that a field has one of some values."""

    path: FieldPath
    values: tuple[str, ...]

    def __call__(self, obj: Json) -> bool:
        return value_at(obj, self.path) in self.values


@dataclass(frozen=True)
class KindRow:
    """All that must be known of a custom kind that has a field to suspend it, and templates for its pods."""

    api_version: str
    kind: str
    plural: str
    suspend: FieldPath
    pod_sets: tuple[PodSetSource, ...]
    succeeded: StatusTest | None = None
    failed: StatusTest | None = None
    active: StatusTest | None = None  # It is also active while it has pods.
    ready: StatusTest | None = None  # Without it, the job is ready when all its pods are.
    priority_class: FieldPath = ()  # names a PriorityClass, which goes before those of the templates
    active_deadline: FieldPath = ()  # has the seconds after each start at which its operator stops it

    @property
    def framework(self) -> str:
        """Its name in Kueue's `integrations.frameworks`."""
        return f"{self.api_version.partition('/')[0]}/{self.kind.lower()}"

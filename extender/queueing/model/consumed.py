"""A LocalQueue's `status.fairSharing.admissionFairSharingStatus`, as a record and as JSON."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.values.objects import Json
from extender.values.paths import value_at
from extender.values.quantities import NANOS, parse_nanos
from extender.values.timestamps import format_time, parse_time

_LARGEST = 1e40  # A stored quantity has at most 64 characters.


class Consumed(NamedTuple):
    """A decaying average of what a LocalQueue's admitted Workloads were charged."""

    resources: Mapping[str, float]
    at: float  # of the last sample


def read_consumed(obj: Json) -> Consumed | None:
    stored = value_at(obj, ("status", "fairSharing", "admissionFairSharingStatus"))
    if not stored or not stored.get("lastUpdate"):
        return None
    quantities = stored.get("consumedResources") or {}
    resources = {name: max(0, parse_nanos(quantity)) / NANOS for name, quantity in quantities.items()}
    return Consumed(resources, parse_time(stored["lastUpdate"]))


def consumed_json(consumed: Consumed) -> Json:
    quantities = {name: _quantity(amount) for name, amount in sorted(consumed.resources.items())}
    return {"consumedResources": quantities, "lastUpdate": format_time(consumed.at)}


def _quantity(amount: float) -> str:
    """Print a quantity to a billionth, which is as fine as Kubernetes keeps them."""
    return f"{min(amount, _LARGEST):.9f}".rstrip("0").removesuffix(".")

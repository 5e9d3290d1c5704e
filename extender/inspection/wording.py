"""Counts, amounts and lists in running text."""

from collections.abc import Iterable

from extender.devices.instances import NO_LAYOUT, Instance
from extender.devices.mig import Geometry
from extender.values.quantities import CARDS, format_amount, to_number

_NAMES_SHOWN = 5


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def amount(resource: str, value: int) -> str:
    """MiB and cores read better as 4000 than as Kubernetes' 4k, and cards as 1.5 than as 1500m."""
    if resource == CARDS:
        return f"{to_number(resource, value):.3f}".rstrip("0").removesuffix(".")
    return str(value) if "/" in resource else format_amount(resource, value)


def some(things: Iterable[object]) -> str:
    names = [str(thing) for thing in things]
    rest = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + rest


def describe_instance(instance: Instance, geometry: Geometry | None = None) -> str:
    """Name a MIG instance or a template. Only its card's geometry knows the profile of one in a layout."""
    if not instance.is_mig:
        return instance.profile
    if instance.layout == NO_LAYOUT:
        return f"{instance.profile} at {instance.start}"
    profile = geometry.profile_of(instance) if geometry else None
    return f"{profile.name if profile else 'an instance'} at {instance.start} of layout {instance.layout}"

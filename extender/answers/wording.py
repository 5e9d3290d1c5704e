"""Counts, amounts and lists in running text."""

import re
from collections.abc import Iterable

from extender.devices.instances import NO_LAYOUT, Instance
from extender.devices.mig import Geometry
from extender.values.quantities import CARDS, format_amount, to_number

_NAMES_SHOWN = 5
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MAKER = re.compile(r"^(NVIDIA[- ])+")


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


def nodes_named(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    return f"{'node' if len(distinct) == 1 else 'nodes'} {some(distinct)}"


def sentence(text: str) -> str:
    """Begin with a capital, and end with a full stop."""
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def quota_amount(resource: str, value: int) -> str:
    if resource != CARDS:
        return f"{amount(resource, value)} {resource}"
    return f"{amount(resource, value)} {'card' if to_number(resource, value) == 1 else 'cards'}"


def short_model(model: str) -> str:
    """Leave out the maker, which HAMi's plugin may have put in front twice."""
    return _MAKER.sub("", model) or model


def printable(text: str) -> str:
    """Replace control characters, with which a tenant's text could command an operator's terminal."""
    return _CONTROL.sub(" ", text)


def continuing(summary: str) -> str:
    """Make a sentence the end of another. Its capital stays if its first word is the name of a kind."""
    first = summary.partition(" ")[0]
    return summary[0].lower() + summary[1:] if first[1:] == first[1:].lower() else summary

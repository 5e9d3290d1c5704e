"""Kueue's labels, annotations and fields for which a new job is refused, or gets a warning."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from extender.queueing.model.admission_checks import MULTI_KUEUE_CONTROLLER
from extender.queueing.model.coverage import FIELDS, MAX_WARNINGS, key_warnings
from extender.values.objects import Json
from extender.values.paths import format_location, value_at

_MANAGED_BY = (("spec", "managedBy"), ("spec", "runPolicy", "managedBy"))


def unsupported_features(obj: Json) -> Iterator[str]:
    """Give the reasons to refuse a new queued object, each with the field that it must not have."""
    for path in _MANAGED_BY:
        if value_at(obj, path) == MULTI_KUEUE_CONTROLLER:  # No controller would ever make its pods.
            yield FIELDS["managedBy"].refusal(format_location(path))


def ineffective_features(obj: Json, templates: Sequence[Json] = ()) -> list[str]:
    """Give the warnings for a new queued object that is not refused, each with a key that has no effect."""
    holders = [obj, *_or_only_template(templates, obj)]
    warnings = islice(chain.from_iterable(map(key_warnings, holders)), MAX_WARNINGS)
    return list(dict.fromkeys(warnings))


def _or_only_template(templates: Sequence[Json], obj: Json) -> Sequence[Json]:
    only = value_at(obj, ("spec", "template"))
    return templates or ([only] if only else [])

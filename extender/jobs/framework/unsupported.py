"""Kueue's labels, annotations and fields for which a new job is refused, or gets a warning."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from extender.queueing import keys
from extender.queueing.model.coverage import FIELDS, MAX_WARNINGS, Support, key_warnings, kueue_keys
from extender.values.objects import Json, annotations_of
from extender.values.paths import format_location, value_at

_MULTI_KUEUE = f"{keys.GROUP}/multikueue"
_MANAGED_BY = (("spec", "managedBy"), ("spec", "runPolicy", "managedBy"))


def unsupported_features(obj: Json, templates: Sequence[Json] = ()) -> Iterator[str]:
    """Give the reasons to refuse a new queued object, each with the key that it must not have.

    A key counts only where Kueue reads it. Elsewhere it has no effect there either. `templates` are those of
    a custom kind; Kubernetes' own kinds have theirs in one place.
    """
    for key, coverage in kueue_keys(obj):
        if coverage and coverage.support is Support.REFUSED and not coverage.on_pods:
            yield coverage.refusal(key)
    pods = _or_only_template(templates, obj)
    # A pod's suspending parent was judged when it was created, and must be able to replace its pods.
    if not pods and keys.SUSPENDING_PARENT not in annotations_of(obj):
        pods = [obj]
    for key, coverage in dict(chain.from_iterable(map(kueue_keys, pods))).items():
        if coverage and coverage.support is Support.REFUSED and coverage.on_pods:
            yield coverage.refusal(key)
    for path in _MANAGED_BY:
        if value_at(obj, path) == _MULTI_KUEUE:  # No controller would ever make its pods.
            yield FIELDS["managedBy"].refusal(format_location(path))


def ineffective_features(obj: Json, templates: Sequence[Json] = ()) -> list[str]:
    """Give the warnings for a new queued object that is not refused, each with a key that has no effect."""
    holders = [obj, *_or_only_template(templates, obj)]
    warnings = islice(chain.from_iterable(map(key_warnings, holders)), MAX_WARNINGS)
    return list(dict.fromkeys(warnings))


def _or_only_template(templates: Sequence[Json], obj: Json) -> Sequence[Json]:
    only = value_at(obj, ("spec", "template"))
    return templates or ([only] if only else [])

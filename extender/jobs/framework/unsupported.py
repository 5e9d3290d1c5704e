"""Kueue's labels, annotations and fields for which a new job is refused, or gets a warning."""

from collections.abc import Iterator
from itertools import chain, islice

from extender.queueing import keys
from extender.queueing.model.coverage import FIELDS, MAX_WARNINGS, Support, key_warnings, kueue_keys
from extender.values.objects import Json, annotations_of

_MULTI_KUEUE = f"{keys.GROUP}/multikueue"


def unsupported_features(obj: Json) -> Iterator[str]:
    """Give the reasons to refuse a new queued object, each with the key that it must not have.

    A key counts only where Kueue reads it. Elsewhere it has no effect there either.
    """
    spec = obj.get("spec") or {}
    for key, coverage in kueue_keys(obj):
        if coverage and coverage.support is Support.REFUSED and not coverage.on_pods:
            yield coverage.refusal(key)
    # A Deployment or StatefulSet was judged when it was created, and must be able to replace its pods.
    if "template" in spec or keys.SUSPENDING_PARENT not in annotations_of(obj):
        for key, coverage in kueue_keys(spec.get("template", obj)):
            if coverage and coverage.support is Support.REFUSED and coverage.on_pods:
                yield coverage.refusal(key)
    if spec.get("managedBy") == _MULTI_KUEUE:  # No controller would ever make its pods.
        yield FIELDS["managedBy"].refusal("spec.managedBy")


def ineffective_features(obj: Json) -> list[str]:
    """Give the warnings for a new queued object that is not refused, each with a key that has no effect."""
    template = (obj.get("spec") or {}).get("template") or {}
    warnings = islice(chain(key_warnings(obj), key_warnings(template)), MAX_WARNINGS)
    return list(dict.fromkeys(warnings))

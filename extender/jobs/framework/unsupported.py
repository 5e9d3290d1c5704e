"""Kueue's labels and annotations for which a job is refused."""

from collections.abc import Iterator

from extender.queueing import keys
from extender.values.objects import Json, annotations_of, labels_of

_PREBUILT = f"{keys.GROUP}/prebuilt-workload-name"


def unsupported_features(obj: Json) -> Iterator[str]:
    """Give the reasons to refuse a new queued object, each with the key that it must not have."""
    if _PREBUILT in labels_of(obj) or _PREBUILT in annotations_of(obj):
        yield f"{_PREBUILT}: prebuilt Workloads are not supported"

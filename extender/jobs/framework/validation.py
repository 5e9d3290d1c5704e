"""The rules for Kueue's labels, which are the same on every kind."""

from collections.abc import Iterator

from extender.jobs.framework.admission_gates import invalid_admission_gates
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import is_object_name, parse_count
from extender.jobs.framework.prebuilt import invalid_prebuilt_name
from extender.jobs.framework.unsupported import unsupported_features
from extender.queueing import keys
from extender.values.objects import Json, labels_of

VALIDATED_LABELS = (keys.QUEUE_NAME, keys.PRIORITY_CLASS, keys.MAX_EXEC_TIME, keys.PREBUILT_WORKLOAD)
VALIDATED_ANNOTATIONS = (keys.ADMISSION_GATED_BY, keys.PREBUILT_WORKLOAD)


def validate(kind: Kind, obj: Json, old: Json | None) -> list[str]:
    """List the reasons to refuse a queued object, each with its field. `old` is None for a new object."""
    found = [*_invalid_labels(obj, old), *invalid_admission_gates(obj, old)]
    found += invalid_prebuilt_name(kind, obj, old)
    found += kind.validate(obj, old)
    found += unsupported_features(obj) if old is None else _forbidden_changes(kind, obj, old)
    return found


def _invalid_labels(obj: Json, old: Json | None) -> Iterator[str]:
    """Check the labels that are new or changed. One that was accepted before must not block an edit."""
    changed = dict(labels_of(obj).items() - labels_of(old or {}).items())
    if (queue := changed.get(keys.QUEUE_NAME)) and not is_object_name(queue):
        yield f"metadata.labels[{keys.QUEUE_NAME}]: must be the name of a LocalQueue, not {queue!r}"
    if (seconds := changed.get(keys.MAX_EXEC_TIME)) is not None and parse_count(seconds) is None:
        yield f"metadata.labels[{keys.MAX_EXEC_TIME}]: must be a whole number above 0, not {seconds!r}"


def _forbidden_changes(kind: Kind, obj: Json, old: Json) -> Iterator[str]:
    """Check the changes to Kueue's labels, most of which are fixed while the object runs."""
    before, after = labels_of(old), labels_of(obj)
    running = not kind.is_suspended(obj)
    for key in (keys.QUEUE_NAME, keys.MAX_EXEC_TIME):
        if running and before.get(key) != after.get(key):
            yield f"metadata.labels[{key}]: cannot change while the {kind.kind} is running"
    had, has = before.get(keys.PRIORITY_CLASS), after.get(keys.PRIORITY_CLASS)
    if had and not has:
        yield f"metadata.labels[{keys.PRIORITY_CLASS}]: cannot be removed"
    if has and not had and running:
        yield f"metadata.labels[{keys.PRIORITY_CLASS}]: cannot be added while the {kind.kind} is running"

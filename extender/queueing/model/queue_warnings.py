"""What the operator should know of a flavor, a queue or a cohort that works, but not quite as written."""

from collections.abc import Iterator
from itertools import islice

from extender.queueing.model.card_memory import quota_warnings
from extender.queueing.model.coverage import FIELDS, MAX_WARNINGS, key_warnings
from extender.queueing.settings import QueueingSettings
from extender.values.events import Event
from extender.values.objects import Json
from extender.values.quantities import NANOS, parse_nanos


def queue_warnings(obj: Json, settings: QueueingSettings) -> list[Event]:
    """List the warnings for a ResourceFlavor, a ClusterQueue, a LocalQueue or a Cohort."""
    spec = obj.get("spec") or {}
    by_reason = {"CardMemoryUnit": quota_warnings(spec, settings), "NotSupported": _without_effect(obj, spec)}
    return [
        Event(reason, message, warning=True)
        for reason, messages in by_reason.items()
        for message in islice(messages, MAX_WARNINGS)
    ]


def _without_effect(obj: Json, spec: Json) -> Iterator[str]:
    if parse_nanos((spec.get("fairSharing") or {}).get("weight", 1)) != NANOS:
        yield FIELDS["fairSharing.weight"].warning("fairSharing.weight")
    if spec.get("concurrentAdmissionPolicy"):
        yield FIELDS["concurrentAdmissionPolicy"].warning("concurrentAdmissionPolicy")
    yield from key_warnings(obj)

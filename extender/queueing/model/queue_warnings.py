"""What the operator should know of a flavor, a queue or a cohort that works, but not quite as written."""

from collections.abc import Iterator
from itertools import islice

from extender.queueing.model.card_memory import quota_warnings
from extender.queueing.model.coverage import FIELDS, MAX_WARNINGS, key_warnings
from extender.queueing.model.queues import is_usage_based, read_weight
from extender.queueing.settings import QueueingSettings
from extender.values.events import Event
from extender.values.objects import Json


def queue_warnings(obj: Json, settings: QueueingSettings) -> list[Event]:
    """List the warnings for a ResourceFlavor, a ClusterQueue, a LocalQueue or a Cohort."""
    spec = obj.get("spec") or {}
    by_reason = {
        "CardMemoryUnit": quota_warnings(spec, settings),
        "NotConfigured": _not_configured(obj, spec, settings),
        "NotSupported": _not_supported(obj, spec),
    }
    return [
        Event(reason, message, warning=True)
        for reason, messages in by_reason.items()
        for message in islice(messages, MAX_WARNINGS)
    ]


def _not_configured(obj: Json, spec: Json, settings: QueueingSettings) -> Iterator[str]:
    """Name the fields that need a kind of fair sharing which is off."""
    message = "{} has no effect, because Kueue's Configuration does not turn on {}"
    is_local, is_weighted = obj.get("kind") == "LocalQueue", read_weight(spec) != 1
    if is_weighted and not is_local and settings.fair_sharing is None:
        yield message.format("fairSharing.weight", "fairSharing")
    if is_weighted and is_local and settings.admission_fair_sharing is None:
        yield message.format("fairSharing.weight", "admissionFairSharing")
    by_usage = settings.admission_fair_sharing
    if is_usage_based(spec) and not (by_usage and by_usage.half_life):
        yield message.format("admissionScope.admissionMode", "admissionFairSharing with a usageHalfLifeTime")


def _not_supported(obj: Json, spec: Json) -> Iterator[str]:
    if spec.get("concurrentAdmissionPolicy"):
        yield FIELDS["concurrentAdmissionPolicy"].warning("concurrentAdmissionPolicy")
    yield from key_warnings(obj)

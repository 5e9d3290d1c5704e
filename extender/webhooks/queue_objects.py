"""The webhooks for the objects that set queues up."""

from extender.queueing.keys import RESOURCE_IN_USE
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.settings import QueueingSettings
from extender.webhooks.review import Review

FINALIZER_PATH = "/add-finalizer"
WARNINGS_PATH = "/warn-of-queue"


async def add_finalizer(review: Review) -> None:
    """Give a new flavor, ClusterQueue, Topology or AdmissionCheck its finalizer.

    Adding it afterwards would change the object under its creator, whose next update would then conflict.
    """
    metadata = review.object["metadata"]
    finalizers = metadata.get("finalizers") or []
    if RESOURCE_IN_USE not in finalizers:
        metadata["finalizers"] = [*finalizers, RESOURCE_IN_USE]


async def warn_of_queue(settings: QueueingSettings, review: Review) -> None:
    """Tell whoever writes a queue or a cohort what its events will say. Nothing is refused."""
    review.warnings += [event.message for event in queue_warnings(review.object, settings)]

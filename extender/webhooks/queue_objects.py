"""The webhooks for flavors, queues and cohorts."""

from extender.queueing.keys import RESOURCE_IN_USE
from extender.webhooks.review import Review

FINALIZER_PATH = "/add-finalizer"


async def add_finalizer(review: Review) -> None:
    """Give a new flavor or ClusterQueue its finalizer.

    Adding it afterwards would change the object under its creator, whose next update would then conflict.
    """
    metadata = review.object["metadata"]
    finalizers = metadata.get("finalizers") or []
    if RESOURCE_IN_USE not in finalizers:
        metadata["finalizers"] = [*finalizers, RESOURCE_IN_USE]

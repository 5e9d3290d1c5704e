"""Making sure that a new leader knows all that earlier ones wrote, without listing a large cluster again."""

import asyncio
import logging
import time

from extender.devices import keys
from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.informer import Informer
from extender.kube.resources import NODES, PODS, RESOURCE_CLAIMS, WORKLOADS
from extender.values.objects import Key

log = logging.getLogger(__name__)

FEW_OBJECTS = 300  # Up to so many are listed in a moment.
_WATCH_SECONDS = 2.0
_POLL_SECONDS = 0.01


async def catch_up(client: Client, informer: Informer, own_namespace: str) -> None:
    """Bring an informer as far up to date as a new leader needs it.

    Only Nodes, Pods, Workloads and ResourceClaims say who has which locks, cards and quota. A watch of any
    other kind that is behind does no more harm now than at other times, so many such objects are left to it.
    """
    known = list(informer)
    if len(known) <= FEW_OBJECTS or informer.resource == RESOURCE_CLAIMS:  # We may not change a claim.
        await informer.relist()
    elif informer.resource in (NODES, PODS, WORKLOADS):
        own = (key for key in known if key.namespace == own_namespace)
        if not await _watch_shows_new_write(client, informer, next(own, known[0])):
            await informer.relist()


async def _watch_shows_new_write(client: Client, informer: Informer, key: Key) -> bool:
    """Change an annotation of one object, and say whether the watch shows that in time.

    The events of a kind come in order, so it has then shown every earlier write too. Bookmarks cannot prove
    that: with some versions of etcd they advance only when an object of the kind changes.
    """
    patch = {"metadata": {"annotations": {keys.TOUCHED: str(time.time_ns())}}}
    try:
        async with asyncio.timeout(_WATCH_SECONDS):
            written = await client.patch(informer.resource, key, patch)
            version = int(written["metadata"]["resourceVersion"])
            while informer.version < version:  # noqa: ASYNC110 (once for each takeover)
                await asyncio.sleep(_POLL_SECONDS)
    except (ApiError, TimeoutError) as error:
        reason = str(error) or "their watch is behind"
        log.info("listing %s again: %s", informer.resource.plural, reason)
        return False
    return True

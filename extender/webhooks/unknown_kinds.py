"""The webhook that hears of objects which name a queue, and whose kind we do not queue. It refuses none."""

from collections.abc import Callable

import orjson

from extender.jobs.framework.metadata import queue_of
from extender.jobs.framework.registry import KINDS
from extender.queueing import keys
from extender.webhooks.review import Review

UNKNOWN_KIND_PATH = "/warn-of-kind"

_FRAMEWORKS = {(kind.api_version, kind.kind): kind.framework for kind in KINDS}


def advice_for(api_version: str, kind: str) -> str:
    """Say how an administrator can have a kind queued."""
    if framework := _FRAMEWORKS.get((api_version, kind)):
        return f"add {framework} to integrations.frameworks in Kueue's Configuration"
    if api_version.partition("/")[0] in ("apps", "batch"):
        return "put the label in its template"
    return "declare the kind under queueing.kinds in vgpu-extender's config"


async def warn_of_kind(report: Callable[[str, str], None], review: Review) -> None:
    """Warn whoever creates the object, and pass its UID and the same text to `report`, for its pods."""
    obj = review.object
    if not (queue := queue_of(obj)):
        return
    message = (
        f"{obj['kind']} {obj['metadata'].get('name', '')} names the queue {queue}, but its kind "
        f"({obj['apiVersion']}) is not queued, so its pods run outside quota; "
        f"{advice_for(obj['apiVersion'], obj['kind'])}"
    )
    report(obj["metadata"]["uid"], message[:1024])
    passes_label_on = keys.QUEUE_NAME.encode() in orjson.dumps(obj.get("spec"))
    if review.old_object is None and not passes_label_on:
        review.warnings.append(message)

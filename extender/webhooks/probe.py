"""How a replica tells `doctor` of itself: in an annotation of the pod that `doctor` creates as a dry run.

The webhook is the only way to a replica that every installation has.
"""

from collections.abc import Callable
from typing import NamedTuple

import orjson

from extender.values.objects import Json, Key, annotations_of
from extender.webhooks.review import Hook, Review

PROBE = "vgpu-extender/probe"


class ProbeAnswer(NamedTuple):
    lease: Key | None  # the Lease that the replica follows
    obstacle: str  # why it does not schedule, although it is its turn to


def answering_probes(hook: Hook, answer: Callable[[], ProbeAnswer]) -> Hook:
    """Extend a pod hook, so that it writes the answer into a pod that has the probe's annotation."""

    async def extended(review: Review) -> None:
        await hook(review)
        annotations = annotations_of(review.object)
        if PROBE in annotations:
            lease, obstacle = answer()
            content = {"lease": lease and lease._asdict(), "obstacle": obstacle}
            annotations[PROBE] = orjson.dumps(content).decode()

    return extended


def read_answer(pod: Json) -> ProbeAnswer | None:
    """Read the answer from a pod that was sent with an empty annotation. The first release gives none."""
    text = annotations_of(pod).get(PROBE)
    if not text:
        return None
    content = orjson.loads(text)
    return ProbeAnswer(Key(**content["lease"]) if content["lease"] else None, content["obstacle"])

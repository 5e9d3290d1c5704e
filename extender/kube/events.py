"""Events, written in the background at a bounded rate so that they never crowd out decisions."""

import asyncio
import logging
import time
from collections import deque

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.resources import EVENTS, Resource
from extender.values.objects import Json, Key
from extender.values.timestamps import format_time

log = logging.getLogger(__name__)

_PER_SECOND = 10
_BURST = 40
_BACKLOG = 500  # Beyond it the oldest events are dropped. Statuses state the same facts.


class Recorder:
    """Collects Kubernetes Events, and writes them while `run` runs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._backlog: deque[Json] = deque(maxlen=_BACKLOG)
        self._arrived = asyncio.Event()

    def record(
        self,
        resource: Resource,
        key: Key,
        uid: str,
        reason: str,
        message: str,
        *,
        warning: bool = False,
        source: str = "vgpu-extender",
    ) -> None:
        """Queue an Event about an object, and return at once."""
        now = time.time_ns()
        stamp = format_time(now / 1e9)
        subject = {"apiVersion": resource.api_version, "kind": resource.kind, "uid": uid, **key._asdict()}
        self._backlog.append(
            {
                "metadata": {
                    "namespace": key.namespace or "default",
                    "name": f"{key.name[:200].rstrip('-.')}.{now:x}",
                },
                "involvedObject": subject,
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "message": message[:1024],
                "source": {"component": source},
                "count": 1,
                "firstTimestamp": stamp,
                "lastTimestamp": stamp,
            }
        )
        self._arrived.set()

    async def run(self) -> None:
        """Write the queued Events, at `_PER_SECOND` after a first burst. One that fails is dropped."""
        allowed_at = 0.0
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._backlog:
                now = time.monotonic()
                allowed_at = max(allowed_at, now - _BURST / _PER_SECOND) + 1 / _PER_SECOND
                await asyncio.sleep(max(0, allowed_at - now))
                try:
                    await self._client.create(EVENTS, self._backlog.popleft())
                except ApiError as error:
                    log.debug("an event was lost: %s", error)

"""Following kube-scheduler's Lease, so that the writer is the extender beside the active scheduler.

The Lease is polled, not watched. An answer proves something about the moment its question was sent, however
long it then sat in a buffer; a watch event proves nothing about any moment.
"""

import asyncio
import logging
import math
import time
from typing import NamedTuple

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.resources import LEASES
from extender.values.objects import Json, Key

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
# kube-scheduler gives the Lease up early when it stops, so its duration alone protects nothing. A leader
# writes for this long after a read, and its successor keeps still for as long.
CONFIRMED_SECONDS = 1.5
_SAFE_SHARE = 0.7  # of leaseDurationSeconds
_READ_SECONDS = 3.0


class Term(NamedTuple):
    """One unbroken spell of one holder."""

    holder: str
    acquired: str
    transitions: int


class Tenure:
    """What a series of reads proves. Times are of one monotonic clock."""

    def __init__(self, identity: str) -> None:
        self.seen: Term | None = None
        self._prefix = f"{identity}_"
        self._renewed = ""
        self._asked = -math.inf
        self._starts = math.inf
        self._ends = -math.inf

    def observe(self, spec: Json, asked: float, answered: float) -> None:
        holder = spec.get("holderIdentity") or ""
        term = Term(holder, spec.get("acquireTime") or "", spec.get("leaseTransitions") or 0)
        renewed = (spec.get("renewTime") or "")[:19]  # Rivals notice a renewal only in whole seconds.
        before = self.seen
        if term != before:
            stood_empty = before and not before.holder and term.transitions == before.transitions + 1
            if not stood_empty:
                self._starts = answered + CONFIRMED_SECONDS
        if (term, renewed) != (before, self._renewed):
            # It was written after the read before this one was sent, and rivals count from later still.
            self._ends = self._asked + _SAFE_SHARE * (spec.get("leaseDurationSeconds") or 0)
        self.seen, self._renewed, self._asked = term, renewed, asked

    def term(self, now: float) -> Term | None:
        """Our spell as leader, unless it is known to be over."""
        ours = self.seen is not None and self.seen.holder.startswith(self._prefix)
        return self.seen if ours and self._starts <= now < self._ends else None

    def is_due(self) -> bool:
        """Whether the Lease is ours, or was just given up and so may be."""
        seen = self.seen
        return seen is not None and (
            seen.holder.startswith(self._prefix) or bool(seen.acquired and not seen.holder)
        )

    def leading(self, now: float) -> bool:
        """Whether no other replica can be writing."""
        return self.term(now) is not None and now < self._asked + CONFIRMED_SECONDS


class Follower:
    def __init__(self, client: Client, key: Key, identity: str) -> None:
        self.key = key
        self.tenure = Tenure(identity)
        self._client = client

    async def run(self) -> None:
        failures = 0
        while True:
            asked = time.monotonic()
            try:
                lease = await self._client.call(
                    "GET", LEASES.path(self.key), timeout=_READ_SECONDS, attempts=1
                )
            except ApiError as error:
                if error.status == 404:
                    self.tenure.observe({}, asked, time.monotonic())
                failures += 1
                if failures % 240 == 20:
                    log.warning("cannot read the Lease %s: %s", self.key, error)
            else:
                failures = 0
                self.tenure.observe(lease.get("spec") or {}, asked, time.monotonic())
            await asyncio.sleep(asked + POLL_SECONDS - time.monotonic())

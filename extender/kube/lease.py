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
# writes for this long after a read, and its successor waits for as long before it writes.
CONFIRMED_SECONDS = 1.5
_SAFE_SHARE = 0.7  # of leaseDurationSeconds
_READ_SECONDS = 3.0


class Term(NamedTuple):
    """One unbroken period in which one process has the Lease."""

    holder: str
    acquired: str
    transitions: int


class LeaseHistory:
    """Works out from a series of reads of the Lease whether we lead. All times are of one monotonic clock."""

    def __init__(self, identity: str) -> None:
        self.seen: Term | None = None
        self._prefix = f"{identity}_"
        self._renewed = ""
        self._asked = -math.inf  # when the last read was sent
        self._starts = math.inf  # from when the previous leader has surely stopped writing
        self._ends = -math.inf  # from when another replica could take the Lease

    def observe(self, spec: Json, asked: float, answered: float) -> None:
        """Take in the Lease's spec from a read that was sent at `asked` and came back at `answered`."""
        holder = spec.get("holderIdentity") or ""
        term = Term(holder, spec.get("acquireTime") or "", spec.get("leaseTransitions") or 0)
        renewed = (spec.get("renewTime") or "")[:19]  # Rivals notice a renewal only in whole seconds.
        before = self.seen
        if term != before:
            # If we saw the Lease free just before, the wait for the previous leader began then.
            stood_empty = before and not before.holder and term.transitions == before.transitions + 1
            if not stood_empty:
                self._starts = answered + CONFIRMED_SECONDS
        if (term, renewed) != (before, self._renewed):
            # The renewal came after our previous read was sent, so counting from that read is safe.
            self._ends = self._asked + _SAFE_SHARE * (spec.get("leaseDurationSeconds") or 0)
        self.seen, self._renewed, self._asked = term, renewed, asked

    def term(self, now: float) -> Term | None:
        """Return our term as leader, or None if it has not begun or may be over."""
        ours = self.seen is not None and self.seen.holder.startswith(self._prefix)
        return self.seen if ours and self._starts <= now < self._ends else None

    def is_due(self) -> bool:
        """Whether we may be about to lead, because the Lease is ours or has just been given up."""
        seen = self.seen
        return seen is not None and (
            seen.holder.startswith(self._prefix) or bool(seen.acquired and not seen.holder)
        )

    def leading(self, now: float) -> bool:
        """Whether we may write: the term is ours, and a recent read shows that nobody else can be writing."""
        return self.term(now) is not None and now < self._asked + CONFIRMED_SECONDS


class LeasePoller:
    """Reads the Lease four times a second, and records each answer in `history`."""

    def __init__(self, client: Client, key: Key, identity: str) -> None:
        self.key = key
        self.history = LeaseHistory(identity)
        self._client = client.reserved()  # Writes wait for these reads, so the reads must not wait for them.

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
                    self.history.observe({}, asked, time.monotonic())
                failures += 1
                if failures % 240 == 20:
                    log.warning("cannot read the Lease %s: %s", self.key, error)
            else:
                failures = 0
                self.history.observe(lease.get("spec") or {}, asked, time.monotonic())
            await asyncio.sleep(asked + POLL_SECONDS - time.monotonic())

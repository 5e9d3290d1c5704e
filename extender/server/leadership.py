"""Whether this replica may write now. Every answer is worked out from the clock when it is asked for."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from extender.kube.lease import LeasePoller, Term
from extender.sync.peers import HAMI, KUEUE, Peers
from extender.sync.pool import PoolBoundary

STEP_SECONDS = 0.05


class Role(NamedTuple):
    """The work that a leader may do: scheduling, and perhaps admission. A change restarts the stages."""

    term: Term | None  # None without a Lease
    admitting: bool


class Restriction(NamedTuple):
    """Why this replica leaves some or all of its work undone."""

    message: str
    log_level: int  # An active peer needs the operator's attention. Being a standby does not.


class Leadership:
    """Decides what this replica may do, from the Lease and from whether a peer is active."""

    def __init__(self, lease: LeasePoller | None, peers: Peers, pool: PoolBoundary | None) -> None:
        self.started_role: Role | None = None  # the role in which the running stages were started
        self._lease = lease
        self._peers = peers
        self._pool = pool

    def role(self) -> Role | None:
        """Return the role that this replica should have now, or None if it must not write at all."""
        term = self._lease.history.term(time.monotonic()) if self._lease else None
        if self._why_hami_excludes_us() or (self._lease and term is None):
            return None
        return Role(term, admitting=not self._peers.active(KUEUE))

    def is_current(self) -> bool:
        """Whether stages are running, and in the role that this replica should still have."""
        return self.started_role is not None and self.started_role == self.role()

    def may_write(self) -> bool:
        """Whether the role is current, and a recent read of the Lease confirms it."""
        return self.is_current() and (self._lease is None or self._lease.history.leading(time.monotonic()))

    async def guard_write(self) -> Callable[[], bool]:
        """Serve as the client's `WriteGuard`. A slow read of the Lease delays a write, but does not fail it.

        Roles are compared by identity, so that a write from stopped stages fails even if new ones have
        started.
        """
        role = self.started_role
        while role is self.started_role and self.is_current() and not self.may_write():  # noqa: ASYNC110
            await asyncio.sleep(STEP_SECONDS)  # No event can tell of this, since it depends on the clock.
        return lambda: role is self.started_role and self.may_write()

    def is_due(self) -> bool:
        """Whether this replica is probably about to lead."""
        return self._lease is not None and self._lease.history.is_due() and not self._why_hami_excludes_us()

    def restriction(self) -> Restriction | None:
        """Say what keeps this replica from some or all of its work, if anything does."""
        if reason := self._why_hami_excludes_us():
            message = f"{reason}; vgpu-extender neither binds nor admits until it stops"
            return Restriction(message, logging.WARNING)
        if self._lease and self.role() is None:
            message = f"this replica of vgpu-extender does not lead: it follows the Lease {self._lease.key}"
            return Restriction(message, logging.INFO)
        if reason := self._peers.active(KUEUE):
            return Restriction(f"{reason}; vgpu-extender admits nothing until it stops", logging.WARNING)
        return None

    def _why_hami_excludes_us(self) -> str:
        """Say why HAMi's scheduler may be binding to any of our nodes, or return an empty string."""
        if self._pool is not None and self._pool.hami_is_confined():
            return ""
        reason = self._peers.active(HAMI)
        return f"{reason}, and we see no --node-label-selector on it" if reason and self._pool else reason

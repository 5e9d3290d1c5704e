"""Whether this replica may write now. Every answer is worked out from the clock when it is asked for."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from extender.kube.lease import Follower, Term
from extender.sync.peers import HAMI, KUEUE, Peers

STEP_SECONDS = 0.05


class Mandate(NamedTuple):
    """What we may do. The stages run for as long as it stays the same."""

    term: Term | None  # None without a Lease
    admitting: bool


class Leadership:
    def __init__(self, follower: Follower | None, peers: Peers) -> None:
        self.acting: Mandate | None = None  # what the stages were started under
        self._follower = follower
        self._peers = peers

    def mandate(self) -> Mandate | None:
        term = self._follower.tenure.term(time.monotonic()) if self._follower else None
        if self._peers.active(HAMI) or (self._follower and term is None):
            return None
        return Mandate(term, admitting=not self._peers.active(KUEUE))

    def holds(self, mandate: Mandate | None) -> bool:
        return mandate is not None and mandate is self.acting and mandate == self.mandate()

    def leading(self) -> bool:
        return self.holds(self.acting) and (
            self._follower is None or self._follower.tenure.leading(time.monotonic())
        )

    async def permit(self) -> Callable[[], bool]:
        """For the client. A slow read of the Lease delays a write; it does not fail it."""
        mandate = self.acting
        while self.holds(mandate) and not self.leading():  # noqa: ASYNC110 (it depends on the clock)
            await asyncio.sleep(STEP_SECONDS)
        return lambda: mandate is self.acting and self.leading()

    def is_due(self) -> bool:
        return self._follower is not None and self._follower.tenure.is_due() and not self._peers.active(HAMI)

    def standing(self) -> str:
        """What keeps us from some or all of our work, if anything."""
        if reason := self._peers.active(HAMI):
            return f"{reason}; vgpu-extender neither binds nor admits until it stops"
        if self._follower and self.mandate() is None:
            return f"this replica of vgpu-extender does not lead: it follows the Lease {self._follower.key}"
        if reason := self._peers.active(KUEUE):
            return f"{reason}; vgpu-extender admits nothing until it stops"
        return ""

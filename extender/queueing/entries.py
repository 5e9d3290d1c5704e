"""A Workload's one entry in the `QueueManager`: its record, its phase, and our decision if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from extender.placement.ledger.entries import Preemptor
from extender.queueing.admission.outcomes import Eviction
from extender.queueing.model.phases import HOLDING, Phase
from extender.queueing.model.status import Admission, HeldCards
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.reservations import Reservation


class Nomination(NamedTuple):
    """The quota that is kept for a Workload while others leave. Its places are in the ledger."""

    admission: Admission
    at: float
    replan_at: float
    awaited: Sequence[Preemptor]  # the Workloads and pods that must go first
    collecting: bool  # It waits for work to end by itself.
    moving: bool = False  # Pods are being moved for it, or its own pod replaces one that was moved.


class Assumption(NamedTuple):
    """An admission that we have decided on, and that is not stored yet."""

    admission: Admission
    at: float
    generation: int  # of the Workload that was judged
    held_cards: Sequence[HeldCards]
    awaits_nodes: bool = False  # It has no places yet, because a check is to bring the nodes.


class Setback(NamedTuple):
    """What went wrong with a Workload that is set aside."""

    reason: str
    message: str
    retry_at: float


@dataclass
class WorkloadEntry:
    workload: Workload
    phase: Phase
    nomination: Nomination | None = None  # while NOMINATED
    assumption: Assumption | None = None  # while ASSUMED, and while EVICTING if it is still not stored
    eviction: Eviction | None = None  # while EVICTING
    setback: Setback | None = None  # while SET_ASIDE
    growth: Assumption | None = None  # while ADMITTED or EVICTING: a larger admission, not stored yet
    growth_setback: Setback | None = None  # for its next top-up, after a growth could not be stored
    give_back_at: float | None = None  # when to evict it, if it is a gang that still lacks places then
    has_places: bool = False  # while QUOTA_RESERVED: its present record has all the places that it needs
    first_places: Sequence[HeldCards] | None = None  # while QUOTA_RESERVED: those found after its quota
    pending_in: str | None = None  # the ClusterQueue in whose order it stands

    def reservation(self) -> Reservation | None:
        """Return the quota that it has, is about to have, or is nominated for."""
        workload, decision = self.workload, self.assumption or self.nomination
        admission = workload.admission or (decision.admission if decision else None)
        if self.growth is not None:
            admission = self.growth.admission
        if admission is None:
            return None
        needed = admission.limited_to(workload.pods())
        since = decision.at if decision else workload.reserved_at
        return Reservation(
            workload, self.phase, admission.cluster_queue, needed.usage(), needed.pods(), since
        )

    def declared_end(self) -> float | None:
        """Return when its pods will be gone at the latest, if it is admitted and declares a limit."""
        since = self.assumption.at if self.assumption else self.workload.admitted_at
        time_limit = self.workload.time_limit
        return since + time_limit if since and time_limit is not None else None

    def forget_places(self) -> None:
        """Drop what was known of its holds, which a process that ceases to lead gives up."""
        self.give_back_at, self.has_places, self.first_places = None, False, None

    def drop_outdated_decisions(self) -> None:
        """Keep only the decisions that the phase calls for."""
        if self.phase is not Phase.NOMINATED:
            self.nomination = None
        if self.phase not in (Phase.ASSUMED, Phase.EVICTING) or self.workload.admission is not None:
            self.assumption = None
        if self.phase is not Phase.EVICTING:
            self.eviction = None
        if self.phase not in (Phase.ADMITTED, Phase.EVICTING):
            self.growth = None
        if self.phase not in HOLDING:
            self.give_back_at = None
        if self.phase is not Phase.QUOTA_RESERVED:
            self.first_places = None
        self.has_places = False
        if self.phase is not Phase.SET_ASIDE:
            self.setback = None

"""What one attempt to admit a Workload can come to: it fits, it must preempt, or it does not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.placement.ledger.entries import Preemptor
from extender.placement.search.gangs import Plan
from extender.queueing.admission.reasons import NamespaceNotSelected, NoPlace, Reason, Wake
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.queues import ClusterQueue, FlavorResource, Usage
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.reservations import Reservation


class Assignment(NamedTuple):
    """The quota and the places that a Workload would get."""

    admission: Admission
    plan: Plan  # empty if its queue admits on quota alone
    borrowing: int  # 0 if it stays within its queue's own quota; see `QuotaTree.borrowing`


class PreemptionCause(StrEnum):
    """The reasons of the Preempted condition."""

    IN_CLUSTER_QUEUE = "InClusterQueue"
    IN_COHORT_RECLAMATION = "InCohortReclamation"
    IN_COHORT_FAIR_SHARING = "InCohortFairSharing"
    IN_COHORT_RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"


class Eviction(NamedTuple):
    """Why we evict a Workload."""

    cause: PreemptionCause
    preemptor: Workload | None = None  # None if an earlier leader admitted the victim too late
    preemptor_path: tuple[str, ...] = ()  # from the root cohort down to the ClusterQueue
    victim_path: tuple[str, ...] = ()


class Target(NamedTuple):
    """A Workload that must be evicted, or lose its nomination."""

    reservation: Reservation
    eviction: Eviction
    reclaimed: bool  # It may go only if the preemptor then borrows nothing.
    contested: Sequence[FlavorResource]  # If it is another queue's, that must be borrowing one of these.


@dataclass(frozen=True)
class Fit:
    assignment: Assignment


@dataclass(frozen=True)
class NoFit:
    reasons: tuple[Reason, ...]
    wake: Wake
    requests: Mapping[str, Mapping[str, int]] | None = None  # by pod set, what it would be charged
    # Quota of its own queue that the head of a StrictFIFO queue needs, and that is not all free.
    lent_out: Usage | None = field(default=None, compare=False)

    @property
    def blocks_strict_fifo(self) -> bool:
        return NamespaceNotSelected() not in self.reasons

    @property
    def waits_for_room(self) -> bool:
        """Whether its pods lacked places, and it is woken when room frees."""
        return Wake.ROOM in self.wake and any(isinstance(reason, NoPlace) for reason in self.reasons)


@dataclass(frozen=True)
class Preempt:
    """It fits once others are gone."""

    assignment: Assignment
    targets: Sequence[Target]
    awaited: Sequence[Preemptor]  # all that must be gone first, those that are leaving already included
    no_fit: NoFit  # why it does not fit before that
    collecting: bool = False  # It evicts nobody, and waits for work to end by itself.


Outcome = Fit | Preempt | NoFit


def awaits_nodes(catalog: Catalog, workload: Workload, queue: ClusterQueue, admission: Admission) -> bool:
    """Whether a Workload gets its quota without places, because a check is to bring its nodes."""
    if not queue.checks or workload.top_up is not None:
        return False
    return bool(catalog.checks_that_bring_nodes(queue, admission.flavors()))

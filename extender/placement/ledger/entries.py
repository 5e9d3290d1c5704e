"""Whose a booking is, the state that it is in, and how that state may change.

    NOMINATED --.
                +--filter--> ASSUMED --bind--> COMMITTED --watch--> BOUND
         HELD --'               |                  |                  |
          ^                     |                  |                  |
          '---------------------'------------------'------------------'
             the pod expires, fails or ends while its Workload needs the room

A booking can begin in any state, skip ahead, and be released from any state. The first three states are
soft: they keep others out, but may be moved or overlap. The last two are firm. A pod is bound only after a
check against the firm bookings, so no card is given out twice, whatever becomes of the soft ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from extender.devices.allocations import Allocation
from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Booking, Placement
from extender.values.objects import Key


class BookingState(Enum):
    NOMINATED = auto()  # kept for a preemptor, over the bookings of the pods that it waits for
    HELD = auto()  # kept for whichever pod of an admitted Workload comes next
    ASSUMED = auto()  # kept for one pod between filter and bind
    COMMITTED = auto()  # its pod's Binding is on its way
    BOUND = auto()  # the API server says that its pod has it

    @property
    def is_kept(self) -> bool:
        """Whether the place waits for a pod, and so is unknown to kube-scheduler."""
        return self is BookingState.NOMINATED or self is BookingState.HELD

    @property
    def is_firm(self) -> bool:
        return self is BookingState.COMMITTED or self is BookingState.BOUND


_FOR_A_POD = (BookingState.ASSUMED, BookingState.COMMITTED, BookingState.BOUND)

# The states that may follow each state.
TRANSITIONS: Mapping[BookingState, tuple[BookingState, ...]] = {
    BookingState.NOMINATED: _FOR_A_POD,
    BookingState.HELD: (BookingState.HELD, *_FOR_A_POD),
    BookingState.ASSUMED: (BookingState.HELD, *_FOR_A_POD),
    BookingState.COMMITTED: (BookingState.HELD, BookingState.COMMITTED, BookingState.BOUND),
    BookingState.BOUND: (BookingState.HELD, BookingState.BOUND),
}


class PodSetKey(NamedTuple):
    workload: Key
    pod_set: str


Preemptor = Key | str  # a Workload's key, or a pod's UID


@dataclass(frozen=True, slots=True)
class PodOwner:
    uid: str


@dataclass(frozen=True, slots=True)
class HoldOwner:
    pod_set: PodSetKey
    number: int


@dataclass(frozen=True, slots=True)
class NominationOwner:
    preemptor: Preemptor
    node: str
    number: int


@dataclass(frozen=True, slots=True)
class ExternalOwner:
    """Something other than a pod that Kubernetes has given cards."""

    name: str


@dataclass(frozen=True, slots=True)
class PlannedOwner:
    """A pod that a search has placed. It exists only in a simulation."""

    number: int


Owner = PodOwner | HoldOwner | NominationOwner | ExternalOwner | PlannedOwner


class Entry(NamedTuple):
    """One booking as the ledger records it."""

    booking: Booking
    state: BookingState
    pod_set: PodSetKey | None = None  # whose count of pods it is part of
    # A soft booking says what it was made for, so that a pod which asks for the same can take it as it is.
    request: PodRequest | None = None
    allocation: Allocation = ()
    leaving_until: float = 0  # Its pod is on its way out, and worth waiting for until then.
    disowned: bool = False  # Its pod is from an earlier admission of a Workload.

    @property
    def placement(self) -> Placement:
        return Placement(self.booking, self.allocation)

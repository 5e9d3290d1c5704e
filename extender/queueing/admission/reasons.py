"""Why a Workload does not fit, as values, and what could change that. `queueing.wording` gives the text."""

from dataclasses import dataclass
from enum import Enum, Flag, auto

from extender.placement.search.shortages import Shortage, depends_on_bookings, is_of_constraints
from extender.values.selectors import Taint


class Wake(Flag):
    """The kinds of change after which a Workload that did not fit is worth another try."""

    SETUP = auto()  # of nodes, queues, flavors, namespaces, volumes or ResourceQuotas. It wakes all.
    QUOTA = auto()  # Usage has changed in its cohort.
    ROOM = auto()  # A booking has left a node.
    # A pod has come to a node, has new labels or has begun to terminate, or the pods without a node have
    # changed in a namespace that has a ResourceQuota, or the free storage has changed.
    POD_BOUND = auto()


@dataclass(frozen=True)
class NamespaceNotSelected:
    pass


@dataclass(frozen=True)
class TooManyPods:
    pods: int
    limit: int


@dataclass(frozen=True)
class UncoveredResource:
    pod_set: str
    resource: str


@dataclass(frozen=True)
class UntoleratedTaint:
    pod_set: str
    flavor: str
    taint: Taint


@dataclass(frozen=True)
class AffinityMismatch:
    pod_set: str
    flavor: str


class TopologyFault(Enum):
    ONLY_TOPOLOGY = auto()  # The flavor has a Topology, and the pod set asks for none.
    NO_TOPOLOGY = auto()  # The reverse.
    LEVEL_MISSING = auto()
    SECOND_TOPOLOGY = auto()  # The pod set, or its group, has another flavor with a Topology.


@dataclass(frozen=True)
class TopologyMismatch:
    pod_set: str
    flavor: str  # empty if the pod set asks for nothing that the queue covers
    fault: TopologyFault


@dataclass(frozen=True)
class QuotaShortage:
    pod_set: str
    flavor: str
    resource: str
    earlier: int  # asked by the pod sets before this one
    amount: int
    available: int
    maximum: int  # if the whole cohort were idle

    @property
    def needed(self) -> int:
        return self.earlier + self.amount


@dataclass(frozen=True)
class NoPlace:
    pod_set: str
    flavors: tuple[str, ...]  # those that select its nodes
    pods: int
    room: int  # for this many of them
    shortage: Shortage
    has_quota: bool = False  # It is a top-up's reason.


PodSetReason = (
    UncoveredResource | UntoleratedTaint | AffinityMismatch | TopologyMismatch | QuotaShortage | NoPlace
)
Reason = NamespaceNotSelected | TooManyPods | PodSetReason


def wake_of(reason: Reason) -> Wake:
    """Return the changes that could end this reason."""
    if isinstance(reason, QuotaShortage) and reason.needed <= reason.maximum:
        return Wake.SETUP | Wake.QUOTA
    if isinstance(reason, NoPlace) and depends_on_bookings(reason.shortage):
        is_constraint = is_of_constraints(reason.shortage)
        return Wake.SETUP | Wake.ROOM | Wake.POD_BOUND if is_constraint else Wake.SETUP | Wake.ROOM
    return Wake.SETUP

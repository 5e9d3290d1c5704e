"""The equal pods that a search places, and the plans that it makes for them."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.constraints.unmet import Unmet
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.columns import Mask
from extender.placement.ledger.entries import PlannedOwner
from extender.values.selectors import NodeRules
from extender.values.topology import Domain, TopologyNeeds

_ANY_NODE = NodeRules()


class PodSet(NamedTuple):
    """Equal pods to be placed."""

    name: str
    request: PodRequest
    pods: int
    allowed: Mask  # by row
    rules: NodeRules = _ANY_NODE  # with its flavors'. They say over which nodes a topology spread counts.
    tied_by: Unmet | None = None  # the volume that has narrowed `allowed`, for some replicas of a StatefulSet
    topology: TopologyNeeds | None = None  # None once `allowed` has been narrowed to a domain


class PlannedPod(NamedTuple):
    pod_set: PodSet
    placement: Placement


Plan = Sequence[PlannedPod]
BookedPlan = dict[PlannedOwner, PlannedPod]  # with the owners that its pods have in the simulation


class Lacking(Enum):
    CARDS = auto()
    HOST = auto()


class BestDomain(NamedTuple):
    """The domain that came nearest to holding a pod set."""

    level: str
    path: Domain | None  # None if it is only the slices that need domains
    slice_size: int = 0  # of the slices in which its room was counted


class Shortfall(NamedTuple):
    """Where a gang stopped fitting."""

    pod_set: PodSet  # the first to find no place
    room: int  # for this many of its pods
    placed: Plan = ()  # the pods that the search had placed by then
    counted: Lacking | None = None  # Counting found this lacking, so nothing was searched.
    unmet: Unmet | None = None  # A constraint is known to be the cause.
    domain: BestDomain | None = None  # The `room` is that of this domain.

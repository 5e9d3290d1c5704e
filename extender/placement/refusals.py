"""Why a node cannot take a pod, as values. `wording` turns them into text.

kube-scheduler writes the reason onto the pod, and that write makes it try again. So a refusal has only
figures that stay put, the request's and the cards' sizes, and never what happens to be free.
"""

from enum import Enum, auto
from typing import NamedTuple

from extender.devices.slices import SliceRequest


class Cause(Enum):
    # The pod could fit once other pods have left.
    NO_FREE_MEMORY = auto()
    NO_FREE_CORES = auto()
    NO_FREE_SLOT = auto()
    NO_FREE_INSTANCE = auto()
    OTHER_MODE_IN_USE = auto()
    NO_FREE_MODULES = auto()
    NO_FREE_UNITS = auto()
    NOT_TOGETHER_NOW = auto()
    SEARCH_LIMIT = auto()
    RESOURCE_QUOTA = auto()
    IN_THE_WAY_OF_A_HOLD = auto()
    HELD_ELSEWHERE = auto()
    UNREADABLE_ALLOCATION = auto()
    UNKNOWN_NODE = auto()
    INTERNAL_ERROR = auto()
    # Only a change to the node or to the pod would help.
    INVALID_REQUEST = auto()
    NODE_PROBLEM = auto()
    NO_CARDS = auto()
    TOO_FEW_CARDS = auto()
    NOT_SHAREABLE = auto()
    TYPE_MISMATCH = auto()
    UUID_MISMATCH = auto()
    NO_SLOTS = auto()
    CARDS_TOO_SMALL = auto()
    TOO_FEW_CORES = auto()
    INSTANCES_TOO_SMALL = auto()
    TOO_FEW_INSTANCES = auto()
    TOO_FEW_MODULES = auto()
    NUMA_MISMATCH = auto()
    NEVER_TOGETHER = auto()


class Refusal(NamedTuple):
    cause: Cause
    wanted: SliceRequest | None = None  # the container that was refused
    has: int = 0  # what the node has, of the cards, instances, MiB or cores that are too few
    limits: tuple[tuple[str, float], ...] = ()  # of the namespace's ResourceQuotas, by resource
    detail: str = ""  # what the reader of the pod or the node found wrong with it

    @property
    def never(self) -> bool:
        """Whether the node could not take the pod even if it were empty."""
        return self.cause.value >= Cause.INVALID_REQUEST.value

"""Which constraint keeps a pod from its place, as a value. `placement.wording` gives the text."""

from enum import Enum, auto
from typing import NamedTuple


class Constraint(Enum):
    # Other pods decide these, or take the room on the nodes that they allow.
    POD_AFFINITY = auto()
    POD_ANTI_AFFINITY = auto()
    EXISTING_ANTI_AFFINITY = auto()
    TOPOLOGY_SPREAD = auto()
    HOST_PORTS = auto()
    DISK_CONFLICT = auto()
    RESOURCE_QUOTA = auto()
    VOLUME_IN_USE = auto()
    VOLUME_NODE_AFFINITY = auto()
    VOLUME_ZONE = auto()
    VOLUME_PROVISIONING = auto()
    # Only a change to a PersistentVolumeClaim or its volume would help.
    VOLUME_CLAIM_MISSING = auto()
    VOLUME_CLAIM_DELETED = auto()
    VOLUME_CLAIM_UNBOUND = auto()
    VOLUME_MISSING = auto()


class Unmet(NamedTuple):
    constraint: Constraint
    subject: str = ""  # the topology key, the PersistentVolumeClaim or the resource
    limit: int = 0  # of a ResourceQuota

    @property
    def depends_on_bookings(self) -> bool:
        return self.constraint.value < Constraint.VOLUME_CLAIM_MISSING.value

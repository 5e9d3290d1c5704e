"""The phases of a Workload, and the one table of how it moves between them.

                  .--> NOMINATED --.
                  |                v
    BLOCKED <-> PENDING ------> ASSUMED --> QUOTA_RESERVED --> ADMITTED --> FINISHED
                  ^                '--------------+---------------'
                  |                               v
                  '---------- EVICTED <------- EVICTING

Our own decisions move a Workload at once, and only along the table. What the API server shows can move it
from any phase, since a watch may skip versions. It does not undo a decision that is still to be stored.
"""

from collections.abc import Mapping
from enum import Enum, auto


class Phase(Enum):
    INACTIVE = auto()  # It is deactivated or scaled to zero, and has no quota.
    BLOCKED = auto()  # It waits, but is not tried: it is in backoff or invalid, or its LocalQueue is no use.
    PENDING = auto()  # It waits for its turn in a ClusterQueue.
    SET_ASIDE = auto()  # It is not tried for a while, because the last try went wrong.
    NOMINATED = auto()  # Quota and room are kept for it while others leave.
    ASSUMED = auto()  # We have given it quota and holds, and that is not stored yet.
    QUOTA_RESERVED = auto()  # Its quota is stored, and it waits for its admission checks or for places.
    ADMITTED = auto()
    EVICTING = auto()  # We have chosen it as a victim, and that is not stored yet.
    EVICTED = auto()  # Its job has been told to stop, and keeps its quota until it has.
    FINISHED = auto()


# The phases in which a Workload's quota is stored, and places are kept for it or looked for.
HOLDING = (Phase.QUOTA_RESERVED, Phase.ADMITTED)


class Trigger(Enum):
    # What we decide.
    NOMINATE = auto()
    RESERVE_QUOTA = auto()
    EVICT = auto()
    SET_ASIDE = auto()
    UNDO = auto()
    # What the API server shows.
    SEEN_INACTIVE = auto()
    SEEN_BLOCKED = auto()
    SEEN_PENDING = auto()
    SEEN_QUOTA_RESERVED = auto()
    SEEN_ADMITTED = auto()
    SEEN_EVICTED = auto()
    SEEN_FINISHED = auto()


def _from_any_to(phase: Phase, but: Phase | None = None) -> dict[Phase, Phase]:
    return {before: before if before is but else phase for before in Phase}


# For each trigger, the phases that it can start from and where it leads.
TRANSITIONS: Mapping[Trigger, Mapping[Phase, Phase]] = {
    Trigger.NOMINATE: dict.fromkeys((Phase.PENDING, Phase.NOMINATED), Phase.NOMINATED),
    Trigger.RESERVE_QUOTA: dict.fromkeys((Phase.PENDING, Phase.NOMINATED), Phase.ASSUMED),
    Trigger.EVICT: dict.fromkeys((Phase.ASSUMED, Phase.QUOTA_RESERVED, Phase.ADMITTED), Phase.EVICTING),
    Trigger.SET_ASIDE: dict.fromkeys((Phase.PENDING, Phase.NOMINATED, Phase.ASSUMED), Phase.SET_ASIDE),
    Trigger.UNDO: {
        Phase.NOMINATED: Phase.PENDING,
        Phase.ASSUMED: Phase.PENDING,
        Phase.SET_ASIDE: Phase.PENDING,
        Phase.EVICTING: Phase.ADMITTED,
    },
    Trigger.SEEN_INACTIVE: _from_any_to(Phase.INACTIVE),
    Trigger.SEEN_BLOCKED: _from_any_to(Phase.BLOCKED),
    Trigger.SEEN_PENDING: _from_any_to(Phase.PENDING, but=Phase.SET_ASIDE),
    Trigger.SEEN_QUOTA_RESERVED: _from_any_to(Phase.QUOTA_RESERVED, but=Phase.EVICTING),
    Trigger.SEEN_ADMITTED: _from_any_to(Phase.ADMITTED, but=Phase.EVICTING),
    Trigger.SEEN_EVICTED: _from_any_to(Phase.EVICTED),
    Trigger.SEEN_FINISHED: _from_any_to(Phase.FINISHED),
}


def allows(phase: Phase, trigger: Trigger) -> bool:
    return phase in TRANSITIONS[trigger]


def next_phase(phase: Phase, trigger: Trigger) -> Phase:
    if not allows(phase, trigger):
        raise ValueError(f"{trigger.name} cannot happen to a Workload that is {phase.name}")
    return TRANSITIONS[trigger][phase]

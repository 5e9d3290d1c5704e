"""What the queueing core publishes on the engine's bus."""

from typing import NamedTuple

from extender.queueing.admission.outcomes import Eviction
from extender.queueing.model.phases import Phase
from extender.values.objects import Key


class WorkloadChanged(NamedTuple):
    """A Workload's record or phase has changed. A new one comes from INACTIVE."""

    key: Key
    before: Phase
    after: Phase | None  # None once it is deleted


class WorkloadAdopted(NamedTuple):
    """A Workload that had no owner has got one, and so will have pods."""

    key: Key


class QueueFiguresChanged(NamedTuple):
    """What the statuses of these two queues report may have changed."""

    local_queue: Key
    cluster_queue: str


class SetupChanged(NamedTuple):
    """A flavor, a Topology, an AdmissionCheck or a ClusterQueue has changed."""


class WorkDue(NamedTuple):
    """The admission cycle may have something to do."""


class WaitChanged(NamedTuple):
    """There is a new reason for which a Workload waits."""

    key: Key


class DryRunNeeded(NamedTuple):
    """A Workload whose dry run is deferred would get room by its template."""

    key: Key


class AttemptEnded(NamedTuple):
    key: Key
    admitted: bool
    seconds: float


class PreemptionStored(NamedTuple):
    """The API server shows an eviction that we decided on."""

    key: Key
    eviction: Eviction

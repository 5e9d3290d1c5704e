"""What the reconciler decides on, and the controller carries out."""

from dataclasses import dataclass

from extender.jobs.framework.priority import PriorityClass
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Writes
from extender.values.events import Event


@dataclass(frozen=True)
class JobAction:
    """Writes to make in order, and the event that the job gets once they are made."""

    writes: Writes = ()
    event: Event | None = None
    # The writes do harm if the cache was behind, so the action must be decided again on fresh reads.
    destructive: bool = False
    # The writes create the job's Workload, which has to wait for those of the jobs that came earlier.
    creates_workload: bool = False
    # The writes start the job on this Workload, which fails if a pod clashes with its flavor.
    starts: JobWorkload | None = None
    # Nothing can be done until this class exists.
    missing_class: PriorityClass | None = None
    # Time alone may change the answer, so the job must be looked at again even if nothing happens.
    waits: bool = False


def action_for(writes: Writes) -> JobAction | None:
    """Return an action that only makes these writes, or None if there are none."""
    return JobAction(writes) if writes else None

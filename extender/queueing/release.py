"""The second step of an eviction, on a Workload object."""

from extender.queueing.model.status_changes import release_quota
from extender.queueing.model.status_json import read_status, write_status
from extender.values.objects import Json

PAST_SECONDS = ("accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds")


def release_reservation(workload: Json, now: float) -> None:
    write_status(workload, release_quota(read_status(workload), now))

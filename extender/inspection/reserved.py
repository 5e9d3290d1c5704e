"""Why a Workload that has its quota has not started. Its own status tells, so a tenant can be told too."""

from collections.abc import Iterator

from extender.inspection.obstacles import Fact
from extender.queueing.model.status import CheckState, ConditionType
from extender.queueing.model.status_json import read_status
from extender.values.objects import Json
from extender.values.timestamps import format_time


def awaits_admission(workload: Json) -> bool:
    """Whether a Workload has quota, and is neither admitted yet nor on its way out."""
    status = read_status(workload)
    beyond = (ConditionType.ADMITTED, ConditionType.EVICTED, ConditionType.FINISHED)
    return status.admission is not None and not any(status.is_true(kind) for kind in beyond)


def what_it_awaits(workload: Json) -> Iterator[Fact]:
    """Name each admission check that is not Ready, or else say why there are no places."""
    status = read_status(workload)
    checks = status.admission_checks
    unready = sorted(name for name in checks if checks[name].state is not CheckState.READY)
    for name in unready:
        check = checks[name]
        message = check.message or "its controller has given no message"
        yield Fact("Check", f"{name} is {check.state} since {format_time(check.since)}: {message}")
    if not unready and status.is_false(ConditionType.ADMITTED):
        yield Fact("Not admitted", status.message(ConditionType.ADMITTED))

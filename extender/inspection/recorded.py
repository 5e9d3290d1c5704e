"""What a Workload's own status says of it. That needs no more than the right to read its namespace."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.wording import sentence, some
from extender.queueing.model.status import CheckState, ConditionType, WorkloadStatus
from extender.values.objects import Key
from extender.values.timestamps import format_time

_PREEMPTION = re.compile(r"\(UID: (?P<uid>[^,]+),.* due to (?P<cause>[^;]+); preemptor path: (?P<path>[^;]*)")


class Preemption(NamedTuple):
    """What the Preempted condition says, in the words that Kueue has too."""

    preemptor_uid: str
    cluster_queue: str  # the preemptor's
    cause: str
    since: float
    preemptor: Key | None = None  # if the reader may know it

    def by_whom(self) -> str:
        work = f"Workload {self.preemptor}" if self.preemptor else "a job"
        return f"{work} of ClusterQueue {self.cluster_queue}"


def read_preemption(status: WorkloadStatus) -> Preemption | None:
    """Read who has preempted the Workload since its last admission, if anyone has."""
    found = _PREEMPTION.search(status.message(ConditionType.PREEMPTED))
    if not status.is_true(ConditionType.PREEMPTED) or found is None:
        return None
    since = status.conditions[ConditionType.PREEMPTED].since
    return Preemption(found["uid"], found["path"].rpartition("/")[2], found["cause"], since)


def history(status: WorkloadStatus, preemption: Preemption | None) -> Iterator[Fact]:
    """Say what has befallen the Workload."""
    if preemption is not None:
        when = format_time(preemption.since)
        yield Fact("Preempted", f"at {when} by {preemption.by_whom()}, due to {preemption.cause}")
    elif status.is_true(ConditionType.EVICTED):
        yield Fact("Evicted", status.message(ConditionType.EVICTED))
    for kind in (ConditionType.FINISHED, ConditionType.SCALE_UP_PENDING):
        if status.is_true(kind):
            yield Fact(kind.value, status.message(kind))


def why_not_queued(status: WorkloadStatus, *, is_active: bool) -> Explanation | None:
    """Find why a Workload without quota is not even tried."""
    if not is_active:
        return Explanation(Cause.BLOCKED, "Is deactivated.", ["Set the Workload's spec.active to true."])
    if status.reason(ConditionType.QUOTA_RESERVED) == "OnHold":
        return Explanation(Cause.BLOCKED, "Is on hold, since it was scaled to zero.")
    if status.requeue_at is not None:
        return Explanation(
            Cause.BLOCKED, f"Was evicted, and is not tried before {format_time(status.requeue_at)}."
        )
    if status.is_false(ConditionType.REQUEUED):
        cause = status.message(ConditionType.REQUEUED)
        return Explanation(Cause.BLOCKED, sentence(f"was evicted, and is not back in its queue yet: {cause}"))
    return None


def why_not_admitted(status: WorkloadStatus) -> Explanation:
    """Name each admission check that is not Ready, or else say why a Workload with quota has no places."""
    checks = status.admission_checks
    unready = sorted(name for name in checks if checks[name].state is not CheckState.READY)
    if unready:
        facts = []
        for name in unready:
            check = checks[name]
            message = check.message or "its controller has given no message"
            facts.append(
                Fact("Check", f"{name} is {check.state} since {format_time(check.since)}: {message}")
            )
        summary = f"Has its quota, and waits for the admission check {some(unready)}."
        return Explanation(Cause.ADMISSION_CHECK, summary, facts=facts)
    if status.is_false(ConditionType.ADMITTED):
        cause = status.message(ConditionType.ADMITTED)
        return Explanation(Cause.NO_ROOM, sentence(f"has its quota, but is not admitted: {cause}"))
    return Explanation(Cause.STARTING, "Has its quota, and is about to be admitted.")

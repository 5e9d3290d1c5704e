"""What `explain` gives: a cause in one sentence, what would help, and the facts behind it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.queueing.model.status import Admission
from extender.values.objects import Json
from extender.values.timestamps import format_time, parse_time


class Cause(StrEnum):
    """Why work has not started, or that it has. The values are public."""

    # Waiting does not help.
    NEVER_FITS = "NeverFits"
    ABOVE_QUOTA = "AboveQuota"
    BLOCKED = "Blocked"
    # Something has to end, or be mended.
    NO_QUOTA = "NoQuota"
    NO_ROOM = "NoRoom"
    CARD_UNUSABLE = "CardUnusable"
    NODE_OUT_OF_SERVICE = "NodeOutOfService"
    KEPT_FOR_OTHERS = "KeptForOthers"
    OWN_OLD_REPLICAS = "OwnOldReplicas"
    BEHIND_OTHERS = "BehindOthers"
    PREEMPTING = "Preempting"
    ADMISSION_CHECK = "AdmissionCheck"
    # Nothing is in its way.
    STARTING = "Starting"
    RUNNING = "Running"
    ENDED = "Ended"
    UNKNOWN = "Unknown"


class Fact(NamedTuple):
    topic: str
    text: str


@dataclass
class Explanation:
    cause: Cause
    summary: str
    help: list[str] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    free_by: float | None = None  # by declared time limits alone
    admission: Admission | None = None  # the charge on the choice of flavors that it is about
    subject: Json = field(default_factory=dict)  # its kind, namespace and name

    def as_json(self) -> Json:
        return self.subject | {
            "cause": self.cause.value,
            "summary": self.summary,
            "help": self.help,
            "freeBy": None if self.free_by is None else format_time(self.free_by),
            "facts": [fact._asdict() for fact in self.facts],
        }

    @classmethod
    def from_json(cls, answer: Json) -> "Explanation":
        """Read an answer. The leader may be of a later release, and know more causes."""
        return cls(
            cause=Cause(answer["cause"]) if answer["cause"] in set(Cause) else Cause.UNKNOWN,
            summary=answer["summary"],
            help=answer["help"],
            facts=[Fact(each["topic"], each["text"]) for each in answer["facts"]],
            free_by=parse_time(answer["freeBy"]) if answer.get("freeBy") else None,
        )

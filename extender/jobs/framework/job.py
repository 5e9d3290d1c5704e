"""What an adapter provides: a `Kind` for the webhooks, and a `Job` for the reconciler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from extender.jobs.framework.metadata import is_deleting, reference_to, workload_name
from extender.jobs.framework.templates import Injection
from extender.jobs.framework.writes import JobAction, Write
from extender.values.objects import Json, key_of

Path = tuple[str, ...]


class JobResult(NamedTuple):
    reason: str
    message: str


class Stop(NamedTuple):
    reason: str
    message: str
    now: float


WORKLOAD_DELETED = "WorkloadDeleted"


class Job(Protocol):
    """One snapshot of something that is queued as a whole. Methods return writes and change nothing."""

    api_version: str
    kind: str
    object: Json  # Its labels name the queue and the priority, and it gets the events.
    pods: Sequence[Json] = ()  # Only for kinds whose pods wait behind a gate.

    def pod_sets(self) -> list[Json]:
        """Empty while there is nothing to queue."""

    def matches(self, workload: Json) -> bool:
        """Whether the Workload's pod sets still describe the job."""

    def is_running(self) -> bool:
        """Whether it has been let go and not yet told to stop."""

    def is_active(self, now: float) -> bool:
        """Whether it has pods that need its quota."""

    def is_ready(self) -> bool: ...

    def start(self, workload: Json, injections: Mapping[str, Injection]) -> list[Write]:
        """The next writes towards running as admitted. None are left once it does."""

    def stop(self, workload: Json | None, why: Stop) -> list[Write]:
        """The next writes towards being stopped and as its user wrote it."""

    def outcome(self) -> JobResult | None:
        return None

    def is_deleted(self) -> bool:
        return is_deleting(self.object)

    def reclaimable(self, workload: Json) -> dict[str, int]:
        """By pod set, how many of its count will never be needed again."""
        return {}

    def name(self) -> str:
        return key_of(self.object).name

    def workload_metadata(self) -> Json:
        """The name and the owners of its Workload."""
        owner = reference_to(self.api_version, self.kind, self.object)
        return {
            "name": workload_name(self.api_version, self.kind, self.object),
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        }

    def housekeeping(self, workload: Json | None) -> JobAction | None:
        """Whatever else the kind needs done before it is queued or started."""
        return None

    def report(self, workload: Json, now: float) -> bool:
        """Set the kind's own conditions on an admitted Workload, and say whether any changed."""
        return False

    def user_error(self, workload: Json | None) -> str:
        """What its user must put right before all of it can run."""
        return ""


@dataclass(frozen=True)
class Kind:
    framework: str  # Its name in Kueue's `integrations.frameworks`.
    api_version: str
    kind: str
    plural: str
    suspend: Callable[[Json], None]  # Keeps a new object from running, in place.
    is_suspended: Callable[[Json], bool]  # While true, its queue may change.
    validate: Callable[[Json, Json | None], Iterable[str]]  # Given the object and, on an update, the old one.
    validated_fields: tuple[Path, ...] = ()  # The fields whose change needs `validate`.
    resuspend_on: tuple[Path, ...] = ()  # The fields whose change needs `suspend` again.
    load: Callable[[Json, list[Json]], Job] | None = None  # Given the object and its gated pods.
    covers_children: bool = False  # Whether what it creates runs on its own Workload, with no gate.

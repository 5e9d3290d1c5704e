"""The rate limit and the rests, which keep consolidation from disturbing a cluster without end."""

from collections.abc import Callable
from dataclasses import dataclass, field

from extender.consolidation.settings import ConsolidationSettings

MAX_FAILURES = 3  # of one pod or Workload to start in the room that was made for it
_MAX_REMEMBERED = 4000  # rests, and as many counts of failures. They are all stored in one object.
_MINUTE = 60


@dataclass
class History:
    """All that the limits depend on. Pods and Workloads are known by their UIDs."""

    moved_at: list[float] = field(default_factory=list)  # for each move of the last minute
    rests: dict[str, float] = field(default_factory=dict)  # when each ends
    failures: dict[str, int] = field(default_factory=dict)


class Limits:
    """A pod that rests is not moved, and nothing is moved for a pod or a Workload that rests."""

    def __init__(self, settings: ConsolidationSettings, clock: Callable[[], float]) -> None:
        self.history = History()
        self._settings = settings
        self._clock = clock

    def moves_left(self) -> int:
        """Count the moves that the rate limit allows now."""
        since = self._clock() - _MINUTE
        self.history.moved_at = [at for at in self.history.moved_at if at > since]
        return self._settings.moves_per_minute - len(self.history.moved_at)

    def count_move(self) -> None:
        self.history.moved_at.append(self._clock())

    def rest(self, uid: str, seconds: float | None = None) -> None:
        """Leave a pod or a Workload alone, by default for the time that the settings give."""
        rests, now = self.history.rests, self._clock()
        rests.pop(uid, None)
        rests[uid] = now + (self._settings.rest_seconds if seconds is None else seconds)
        while len(rests) > _MAX_REMEMBERED or (rests and next(iter(rests.values())) <= now):
            del rests[next(iter(rests))]

    def count_failure(self, uid: str) -> None:
        failures = self.history.failures
        failures[uid] = failures.pop(uid, 0) + 1
        if len(failures) > _MAX_REMEMBERED:
            del failures[next(iter(failures))]

    def is_resting(self, uid: str) -> bool:
        return self.history.rests.get(uid, 0) > self._clock()

    def may_move_for(self, uid: str) -> bool:
        return not self.is_resting(uid) and self.history.failures.get(uid, 0) < MAX_FAILURES

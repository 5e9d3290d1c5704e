"""Backfill windows: until when the room that a nomination is collecting may be used by other work.

The room will be complete at the latest declared end of the work that it awaits. Whatever ends by then may use
it meanwhile. Work is named as a preemptor is: a Workload by its key, and a pod by its UID.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from extender.placement.ledger.entries import Preemptor

_OVERDUE_SECONDS = 60  # Work that outlasts its declared end by this much is no longer relied on to end.
_NO_END = math.inf
_CLOSED = -math.inf


@dataclass
class _Window:
    awaited: dict[Preemptor, float]  # with their declared ends
    # With the ends that they were let in on. These never extend the window: if they did, backfillers would
    # let each other in long after the awaited work had ended early.
    backfillers: dict[Preemptor, float] = field(default_factory=dict)
    complete_at: float = _CLOSED


class BackfillWindows:
    """Follows the declared ends of running work, and tells who may backfill which nomination."""

    def __init__(self, clock: Callable[[], float], on_extended: Callable[[Preemptor], None]) -> None:
        """`on_extended` is called when a nomination's window opens, or lasts longer than it did."""
        self._clock = clock
        self._on_extended = on_extended
        self._ends: dict[Preemptor, float] = {}  # of all running work that has declared one
        self._windows: dict[Preemptor, _Window] = {}

    # When the room will be complete.

    def allow(self, preemptor: Preemptor, awaited: Iterable[Preemptor]) -> None:
        """Give a nomination a window, from the running Workloads and pods that are in its way.

        The window follows their declared ends from then on. Call this again only for a new plan.
        """
        self._windows[preemptor] = _Window({name: self._ends.get(name, _NO_END) for name in awaited})
        self._update(preemptor)

    def allow_until(self, preemptor: Preemptor, complete_at: float) -> None:
        """Give a nomination the window that another process has worked out for it."""
        self._windows[preemptor] = _Window({}, complete_at=complete_at)

    def forbid(self, preemptor: Preemptor) -> None:
        self._windows.pop(preemptor, None)

    def declare_end(self, name: Preemptor, end: float | None) -> None:
        """Record when a running Workload or pod will have given back its room. None: that is not known."""
        if self._ends.get(name) == end:
            return
        if end is None:
            del self._ends[name]
        else:
            self._ends[name] = end
        for preemptor, window in list(self._windows.items()):
            if name in window.awaited:
                window.awaited[name] = self._ends.get(name, _NO_END)
                self._update(preemptor)

    def work_ended(self, name: Preemptor) -> None:
        """Stop waiting for a Workload or a pod. If it starts again, it is other work."""
        self._ends.pop(name, None)
        for preemptor, window in list(self._windows.items()):
            window.backfillers.pop(name, None)
            if window.awaited.pop(name, None) is not None:
                self._update(preemptor)

    def declared_end(self, name: Preemptor) -> float | None:
        return self._ends.get(name)

    def complete_at(self, preemptor: Preemptor) -> float | None:
        """Return when the work that a nomination awaits will have ended. None: it cannot be backfilled."""
        window = self._windows.get(preemptor)
        return None if window is None or window.complete_at == _CLOSED else window.complete_at

    def is_worth_keeping(self, preemptor: Preemptor, awaited_elsewhere: Iterable[Preemptor]) -> bool:
        """Whether a nomination should stay where it is, however few are in the way elsewhere.

        It stays while it is backfilled, and does not trade a time that is certain for a later one.
        """
        window, overdue = self._windows.get(preemptor), self._clock() - _OVERDUE_SECONDS
        if window is None:
            return False
        if any(end >= overdue for end in window.backfillers.values()):
            return True
        if window.complete_at < overdue:
            return False
        return any(self._ends.get(name, _NO_END) > window.complete_at for name in awaited_elsewhere)

    # Who may backfill.

    def open_to(self, name: Preemptor, time_limit: int | None) -> list[Preemptor]:
        """List the others' nominations that work may use if it starts now and takes at most so long."""
        if time_limit is None or not self._windows:
            return []
        end = self._clock() + time_limit
        return [each for each, window in self._windows.items() if end <= window.complete_at and each != name]

    def backfilled_by(self, name: Preemptor) -> list[Preemptor]:
        return [each for each, window in self._windows.items() if name in window.backfillers]

    def backfillers(self, preemptor: Preemptor) -> Collection[Preemptor]:
        return self._windows[preemptor].backfillers if preemptor in self._windows else ()

    def add_backfiller(self, preemptor: Preemptor, name: Preemptor, time_limit: int) -> None:
        """Record that work which ends in time has just been given some of a nomination's room."""
        if (window := self._windows.get(preemptor)) is not None:
            window.backfillers[name] = self._clock() + time_limit

    def remove_backfiller(self, name: Preemptor) -> None:
        """Record that work which has not started yet has lost the place that it was given."""
        for window in self._windows.values():
            window.backfillers.pop(name, None)

    def is_too_late(self, name: Preemptor, time_limit: int | None) -> bool:
        """Whether work that was let in to backfill, and has not started yet, would no longer end in time."""
        if time_limit is None:
            return False
        end = self._clock() + time_limit
        return any(end > self._windows[each].complete_at for each in self.backfilled_by(name))

    def _update(self, preemptor: Preemptor) -> None:
        window = self._windows[preemptor]
        before, latest = window.complete_at, max(window.awaited.values(), default=_CLOSED)
        window.complete_at = _CLOSED if latest == _NO_END else latest
        if window.complete_at > max(before, self._clock()):
            self._on_extended(preemptor)

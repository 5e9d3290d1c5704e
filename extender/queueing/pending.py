"""One ClusterQueue's waiting Workloads, in order.

Workloads that ask for the same thing form a line. Only the first of a line is tried, and when it does not fit
the whole line is parked, so ten thousand copies of a Job cost as much as one.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from extender.queueing.model.workloads import Workload
from extender.values.objects import Key

_ORDER = attrgetter("order")


class Wait(NamedTuple):
    """Why a Workload was not admitted."""

    message: str
    requests: Mapping[str, Mapping[str, int]] | None = None  # by pod set and resource
    for_cards: bool = False  # so that free room is a reason to try again
    set_aside: bool = False  # It does not block a StrictFIFO queue.


@dataclass(eq=False)
class Line:
    likeness: Hashable
    workloads: list[Workload] = field(default_factory=list)
    wait: Wait | None = None  # from the last try
    parked: bool = False
    hopeless: bool = False  # It would not fit even if all running work ended.
    collections: int = 0  # times that it was chosen to collect room
    tried_at: int = -1  # the ledger's revision, while nothing but room has changed since


class Pending:
    def __init__(self) -> None:
        self.lines: dict[Hashable, Line] = {}
        self._line_of: dict[Key, Line] = {}
        self._claiming: dict[Line, None] = {}
        self._parked: set[Line] = set()
        self._parked_for_cards: set[Line] = set()
        # A heap of (order, id, line). An entry is stale once its line has another first Workload.
        self._active: list[tuple[object, int, Line]] = []

    def __len__(self) -> int:
        return len(self._line_of)

    def line_of(self, key: Key) -> Line | None:
        return self._line_of.get(key)

    def in_order(self) -> list[Workload]:
        return list(heapq.merge(*(line.workloads for line in self.lines.values()), key=_ORDER))

    def add(self, workload: Workload, *, alone: bool = False) -> None:
        likeness = (
            workload.uid
            if alone
            else (workload.key.namespace, workload.priority, workload.pod_sets, workload.has_pods)
        )
        line = self.lines.get(likeness) or self.lines.setdefault(likeness, Line(likeness))
        insort(line.workloads, workload, key=_ORDER)
        self._line_of[workload.key] = line
        if alone:
            self._claiming[line] = None
        if line.workloads[0] is workload:
            self.unpark(line)  # Being older, it may have the right to preempt.

    def remove(self, workload: Workload) -> None:
        line = self._line_of.pop(workload.key, None)
        if line is None:
            return
        position = bisect_left(line.workloads, workload.order, key=_ORDER)
        del line.workloads[position]
        if not line.workloads:
            del self.lines[line.likeness]
            self._claiming.pop(line, None)
            self._parked.discard(line)
            self._parked_for_cards.discard(line)
        elif position == 0 and not line.parked:
            self._push(line)

    def replace(self, workload: Workload) -> None:
        """Take a newer record that differs in nothing that admission depends on."""
        line = self._line_of[workload.key]
        line.workloads[bisect_left(line.workloads, workload.order, key=_ORDER)] = workload

    def head(self, *, strict: bool) -> Line | None:
        """The line to try next, if any."""
        while self._active:
            order, _, line = self._active[0]
            if line.workloads and not line.parked and line.workloads[0].order == order:
                blocker = self._first_parked() if strict else None
                if blocker is None or line.workloads[0].order < blocker.workloads[0].order:
                    return line
                # The blocker may be waiting for the very room that is claimed.
                return next((each for each in self._claiming if not each.parked), None)
            heapq.heappop(self._active)
        return None

    def parked(self) -> list[Line]:
        return list(self._parked)

    def _first_parked(self) -> Line | None:
        blocking = (line for line in self._parked if not (line.wait and line.wait.set_aside))
        return min(blocking, key=lambda line: line.workloads[0].order, default=None)

    def park(self, line: Line, wait: Wait, revision: int) -> None:
        line.wait, line.parked, line.tried_at = wait, True, revision
        self._parked.add(line)
        if wait.for_cards:
            self._parked_for_cards.add(line)

    def unpark(self, line: Line, *, only_room: bool = False) -> None:
        line.parked = False
        line.tried_at = line.tried_at if only_room else -1
        self._parked.discard(line)
        self._parked_for_cards.discard(line)
        self._push(line)

    def unpark_all(self) -> None:
        for line in list(self._parked):
            line.hopeless = False
            self.unpark(line)
        for *_, line in self._active:
            line.tried_at = -1

    def unpark_for_room(self) -> bool:
        lines = list(self._parked_for_cards)
        for line in lines:
            self.unpark(line, only_room=True)
        return bool(lines)

    def _push(self, line: Line) -> None:
        if len(self._active) > 2 * len(self.lines) + 16:  # A stopped queue pops nothing.
            self._active = [
                (each.workloads[0].order, id(each), each) for each in self.lines.values() if not each.parked
            ]
            heapq.heapify(self._active)
        else:
            heapq.heappush(self._active, (line.workloads[0].order, id(line), line))

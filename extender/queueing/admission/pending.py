"""One ClusterQueue's waiting Workloads, and the sweep that tries them in order.

Workloads that ask for the same thing form an equivalence class. Only the first of a class is tried, and when
it does not fit the whole class is inadmissible, so ten thousand copies of a Job cost as much as one.

A sweep tries the active classes in order. A change that comes during a sweep wakes the inadmissible classes
only when the sweep is over, or else a busy cluster would keep it from ever reaching the back of the queue.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from operator import attrgetter

from extender.queueing.admission.class_labels import label_values, rules_of
from extender.queueing.admission.class_lists import ClassList, EquivalenceClass, Place, UsageBasedClassList
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.admission.reasons import Wake
from extender.queueing.model.workloads import Workload
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches

__all__ = ["EquivalenceClass", "Pending"]

MAX_WOKEN_AHEAD = 32

_ORDER = attrgetter("order")
_NOTHING = Wake(0)


class Pending:
    """Keeps the classes sorted: the active ones in one list, and the others by what would wake them."""

    def __init__(self, usage_of: Callable[[Key], float] | None = None) -> None:
        """With admission fair sharing, `usage_of` gives the figure by which a LocalQueue's Workloads go."""
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.wakes = 0  # counts the calls of `wake`
        self._usage_of = usage_of
        self._class_of: dict[Key, EquivalenceClass] = {}
        self._nominated: dict[EquivalenceClass, None] = {}
        self._active = self._new_list()
        self._inadmissible: dict[tuple[Wake, bool], ClassList | UsageBasedClassList] = {}  # see `_list_of`
        self._last_wake = dict.fromkeys(Wake, 0)
        self._deferred = _NOTHING
        self._tries_left = 0  # until the sweep counts as over, even if classes are still active

    def __len__(self) -> int:
        return len(self._class_of)

    def class_of(self, key: Key) -> EquivalenceClass | None:
        return self._class_of.get(key)

    def place_of(self, workload: Workload) -> Place:
        return self._usage_of(workload.queue) if self._usage_of else 0, workload.order

    def reorder(self, local_queue: Key) -> None:
        """Move a LocalQueue's classes to where its usage now puts them."""
        for classes in (self._active, *self._inadmissible.values()):
            if isinstance(classes, UsageBasedClassList):
                classes.move(local_queue)

    def add(self, workload: Workload, *, nominated: bool) -> None:
        """Add a Workload. One that is nominated is a class of its own, since room is kept for it alone."""
        key = workload.key if nominated or workload.top_up else self._class_key(workload)
        peers = self.classes.get(key)
        if peers is None:
            peers = self.classes[key] = EquivalenceClass(key, workload.order, workload.queue)
            self._active.add(peers)
        insort(peers.workloads, workload, key=_ORDER)
        self._class_of[workload.key] = peers
        if nominated:
            self._nominated[peers] = None
        if peers.workloads[0] is workload:
            self.activate(peers)  # Being older, it may have the right to preempt.

    def remove(self, workload: Workload) -> None:
        peers = self._class_of.pop(workload.key)
        position = bisect_left(peers.workloads, workload.order, key=_ORDER)
        del peers.workloads[position]
        if position == 0:
            self._unlist(peers)
            peers.gave_way = False
            if peers.workloads:
                self._list(peers)
            else:
                del self.classes[peers.key]
                self._nominated.pop(peers, None)

    def replace(self, workload: Workload) -> None:
        """Take a newer record that differs in nothing that admission depends on."""
        workloads = self._class_of[workload.key].workloads
        workloads[bisect_left(workloads, workload.order, key=_ORDER)] = workload

    def split(self, peers: EquivalenceClass, label_keys: frozenset[str]) -> Steps[None]:
        """Move to other classes the Workloads that differ from the first of a class in these labels."""
        if label_keys <= peers.label_keys or not peers.workloads:
            return
        peers.label_keys |= label_keys
        peers.label_values = label_values(peers.workloads[0], peers.label_keys)
        for batch in in_batches(peers.workloads[1:], 8):
            for earlier in batch:
                workload = self._current(earlier, peers)
                if workload is not None and label_values(workload, peers.label_keys) != peers.label_values:
                    self.remove(workload)
                    self.add(workload, nominated=False)
            yield 1

    def head(self, *, strict: bool) -> EquivalenceClass | None:
        """Return the class to try next, if any. When the sweep is over, this begins the next."""
        if self._deferred and (self._tries_left <= 0 or self._first_active(strict=strict) is None):
            self._begin_sweep()
        self._tries_left -= 1
        return self._first_active(strict=strict)

    def first_active_of(self, keys: Iterable[Key]) -> EquivalenceClass | None:
        """Return the first class, of those that these Workloads are in, that is still to be tried."""
        classes = filter(None, map(self.class_of, keys))
        return min((peers for peers in classes if not peers.inadmissible), key=_ORDER, default=None)

    def mark_inadmissible(self, peers: EquivalenceClass, no_fit: NoFit, tried_at: int, revision: int) -> None:
        self._unlist(peers)
        peers.inadmissible, peers.no_fit, peers.gave_way = True, no_fit, False
        peers.tried_at, peers.ledger_revision = tried_at, revision
        self._list(peers)

    def activate(self, peers: EquivalenceClass) -> None:
        """Have one class tried in the present sweep, whether or not anything has changed."""
        self._unlist(peers)
        peers.inadmissible, peers.tried_at = False, None
        self._list(peers)

    def wake(self, change: Wake) -> None:
        """Note a change. The classes that wait for it are tried in the next sweep."""
        self.wakes += 1
        self._last_wake[change] = self.wakes
        if not self._deferred:
            self._tries_left = 2 * len(self.classes)
        self._deferred |= change

    def changes_since(self, wakes: int) -> Wake:
        changes = _NOTHING
        for change, last in self._last_wake.items():
            if last > wakes:
                changes |= change
        return changes

    def inadmissible_ahead_of(self, peers: EquivalenceClass, limit: int) -> int:
        """Count the inadmissible classes ahead of this one. The count is exact only up to the limit."""
        return sum(len(classes.ahead_of(peers, limit)) for classes in self._inadmissible.values())

    def wake_ahead_of(self, peers: EquivalenceClass) -> bool:
        """Wake at once the first few classes ahead of one that fits, and say whether there were any.

        What it is about to take may have been freed during the sweep, after they had their try.
        """
        lists = [classes for (wake, _), classes in self._inadmissible.items() if wake & self._deferred]
        ahead = heapq.merge(
            *(classes.ahead_of(peers, MAX_WOKEN_AHEAD) for classes in lists),
            key=lambda other: self.place_of(other.workloads[0]),
        )
        woken = [other for other in islice(ahead, MAX_WOKEN_AHEAD) if self._has_news(other)]
        for other in woken:
            self._unlist(other)
            other.inadmissible = False
            self._list(other)
        return bool(woken)

    def _class_key(self, workload: Workload) -> Hashable:
        asked = workload.pod_sets, rules_of(workload), workload.has_pods
        submitter = workload.key.namespace if self._usage_of is None else workload.queue
        key: Hashable = submitter, workload.priority, asked
        while (peers := self.classes.get(key)) is not None and peers.label_keys:
            values = label_values(workload, peers.label_keys)
            if values == peers.label_values:
                break
            key = key, values
        return key

    def _current(self, earlier: Workload, peers: EquivalenceClass) -> Workload | None:
        """Return the present record of a Workload, if it still has its place in the class."""
        position = bisect_left(peers.workloads, earlier.order, key=_ORDER)
        return next(
            (each for each in peers.workloads[position : position + 1] if each.key == earlier.key), None
        )

    def _has_news(self, peers: EquivalenceClass) -> bool:
        if peers.no_fit is None or peers.tried_at is None:
            return True
        return bool(peers.no_fit.wake & self.changes_since(peers.tried_at))

    def _begin_sweep(self) -> None:
        woken = []
        for (wake, _), classes in self._inadmissible.items():
            if wake & self._deferred:
                woken += classes.take_all()
        for peers in woken:
            peers.inadmissible = False
        self._active.add_all(woken)
        self._deferred = _NOTHING

    def _first_active(self, *, strict: bool) -> EquivalenceClass | None:
        first = self._active.first()
        if first is None or not strict:
            return first
        blockers = [classes for (_, blocks), classes in self._inadmissible.items() if blocks]
        if not any(classes.ahead_of(first, 1) for classes in blockers):
            return first
        # The blocker may be waiting for the very room that is nominated, so a nominee may pass it.
        return next((each for each in self._nominated if not each.inadmissible), None)

    def _new_list(self) -> ClassList | UsageBasedClassList:
        return ClassList() if self._usage_of is None else UsageBasedClassList(self._usage_of)

    def _list_of(self, peers: EquivalenceClass) -> ClassList | UsageBasedClassList:
        if not peers.inadmissible or peers.no_fit is None:
            return self._active
        key = peers.no_fit.wake, peers.no_fit.blocks_strict_fifo
        if key not in self._inadmissible:
            self._inadmissible[key] = self._new_list()
        return self._inadmissible[key]

    def _list(self, peers: EquivalenceClass) -> None:
        peers.order = peers.workloads[0].order
        self._list_of(peers).add(peers)

    def _unlist(self, peers: EquivalenceClass) -> None:
        self._list_of(peers).remove(peers)

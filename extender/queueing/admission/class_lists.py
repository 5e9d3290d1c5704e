"""Equivalence classes of waiting Workloads, and lists that keep them in the order of their ClusterQueue."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from extender.queueing.admission.class_labels import LabelValues
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.model.workloads import Order, Workload
from extender.values.objects import Key

Place = tuple[float, Order]  # its LocalQueue's usage, where that counts, and then its own order

_ORDER = attrgetter("order")


@dataclass(eq=False)
class EquivalenceClass:
    key: Hashable
    order: Order  # of its first Workload
    local_queue: Key  # With admission fair sharing, all its Workloads are of this one.
    workloads: list[Workload] = field(default_factory=list)
    inadmissible: bool = False
    no_fit: NoFit | None = None  # from the last try
    tried_at: int | None = None  # `Pending.wakes` when that try began; None if it is no guide to the next
    ledger_revision: int = 0  # that it was tried on
    label_keys: frozenset[str] = frozenset()  # Its Workloads agree in these; see `class_labels`.
    label_values: LabelValues = ()
    gave_way: bool = False  # Its first Workload fitted, and let those ahead of it try once more.
    collections: int = 0  # times that it was chosen to collect room
    never_fits_at: int | None = None  # `Pending.wakes` when it was found not to fit even an empty cluster


class ClassList:
    """Classes by priority and age."""

    def __init__(self) -> None:
        self._classes: list[EquivalenceClass] = []

    def add(self, peers: EquivalenceClass) -> None:
        insort(self._classes, peers, key=_ORDER)

    def add_all(self, classes: list[EquivalenceClass]) -> None:
        self._classes += classes
        self._classes.sort(key=_ORDER)

    def remove(self, peers: EquivalenceClass) -> None:
        del self._classes[self._classes.index(peers, bisect_left(self._classes, peers.order, key=_ORDER))]

    def take_all(self) -> list[EquivalenceClass]:
        classes, self._classes = self._classes, []
        return classes

    def first(self) -> EquivalenceClass | None:
        return self._classes[0] if self._classes else None

    def ahead_of(self, peers: EquivalenceClass, limit: int) -> list[EquivalenceClass]:
        """List from the front the classes that go before this one, up to a limit."""
        return self._classes[: min(limit, bisect_left(self._classes, peers.order, key=_ORDER))]


class UsageBasedClassList:
    """Classes by the usage of their LocalQueues, and then by priority and age.

    Each admission changes a LocalQueue's usage. So each LocalQueue has a list of its own, and only its first
    class is sorted among the others'.
    """

    def __init__(self, usage_of: Callable[[Key], float]) -> None:
        self._usage_of = usage_of
        self._classes: dict[Key, list[EquivalenceClass]] = {}  # by LocalQueue; none is empty
        self._places: dict[Key, Place] = {}  # of each LocalQueue's first class
        self._firsts: list[tuple[Place, Key]] = []

    def add(self, peers: EquivalenceClass) -> None:
        insort(self._classes.setdefault(peers.local_queue, []), peers, key=_ORDER)
        self.move(peers.local_queue)

    def add_all(self, classes: list[EquivalenceClass]) -> None:
        for peers in classes:
            self._classes.setdefault(peers.local_queue, []).append(peers)
        for queue in {peers.local_queue for peers in classes}:
            self._classes[queue].sort(key=_ORDER)
            self._places[queue] = self._usage_of(queue), self._classes[queue][0].order
        self._firsts = sorted((place, queue) for queue, place in self._places.items())

    def remove(self, peers: EquivalenceClass) -> None:
        classes = self._classes[peers.local_queue]
        del classes[classes.index(peers, bisect_left(classes, peers.order, key=_ORDER))]
        if not classes:
            del self._classes[peers.local_queue]
        self.move(peers.local_queue)

    def take_all(self) -> list[EquivalenceClass]:
        classes = [peers for _, queue in self._firsts for peers in self._classes[queue]]
        self._classes, self._places, self._firsts = {}, {}, []
        return classes

    def first(self) -> EquivalenceClass | None:
        return self._classes[self._firsts[0][1]][0] if self._firsts else None

    def ahead_of(self, peers: EquivalenceClass, limit: int) -> list[EquivalenceClass]:
        """List from the front the classes that go before this one, up to a limit."""
        own_usage, lines = self._usage_of(peers.local_queue), []
        for place, queue in self._firsts[:limit]:
            if place >= (own_usage, peers.order):
                break
            classes = self._classes[queue]
            ahead = limit if place[0] < own_usage else bisect_left(classes, peers.order, key=_ORDER)
            lines.append(classes[: min(ahead, limit)])
        merged = heapq.merge(*lines, key=lambda each: (self._places[each.local_queue][0], each.order))
        return list(islice(merged, limit))

    def move(self, queue: Key) -> None:
        """Put a LocalQueue where its present usage and its first class belong."""
        if queue in self._places:
            del self._firsts[bisect_left(self._firsts, (self._places.pop(queue), queue))]
        if queue in self._classes:
            self._places[queue] = self._usage_of(queue), self._classes[queue][0].order
            insort(self._firsts, (self._places[queue], queue))

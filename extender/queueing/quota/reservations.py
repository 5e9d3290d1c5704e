"""Who has quota, and what each queue's status reports of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from extender.queueing.model.catalog import Catalog
from extender.queueing.model.phases import Phase
from extender.queueing.model.queues import Usage
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.tree import QuotaTree
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches


@dataclass(frozen=True, slots=True)
class Reservation:
    """The quota that one Workload has, or is nominated for."""

    workload: Workload
    phase: Phase
    cluster_queue: str
    usage: Usage
    pods: Mapping[str, int]  # that the usage is for, by pod set
    since: float

    @property
    def nominated(self) -> bool:
        return self.phase is Phase.NOMINATED

    @property
    def evicted(self) -> bool:
        return self.phase in (Phase.EVICTING, Phase.EVICTED)


@dataclass
class Totals:
    """What a queue's status reports. Only admissions that the API server has stored count."""

    reserving: int = 0
    admitted: int = 0
    reserved: Usage = field(default_factory=dict)
    used: Usage = field(default_factory=dict)

    def add(self, reservation: Reservation, sign: int) -> None:
        admitted = reservation.workload.admitted
        self.reserving += sign
        self.admitted += sign * admitted
        _add_usage(self.reserved, reservation.usage, sign)
        _add_usage(self.used, reservation.usage, sign * admitted)


@dataclass
class _OfQueue:
    reservations: dict[Key, Reservation] = field(default_factory=dict)
    usage: Usage = field(default_factory=dict)
    last_in_order: Reservation | None = None  # None until it is asked for after a change


class Reservations:
    """Indexes the reservations, and keeps the live quota tree charged with them."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_key: dict[Key, Reservation] = {}
        self._by_queue: dict[str, _OfQueue] = {}
        self._nominated_or_evicted: dict[Key, Reservation] = {}
        self._totals: dict[str | Key, Totals] = {}
        self._kept: dict[Key, Admission] = {}
        self._tree: QuotaTree | None = None
        self._stored_tree: QuotaTree | None = None

    @property
    def tree(self) -> QuotaTree:
        if self._tree is None:
            self._tree = QuotaTree(self._catalog.cluster_queues.values(), self._catalog.cohorts)
            for name, of_queue in self._by_queue.items():
                self._tree.add(name, of_queue.usage)
            for admission in self._kept.values():
                self._tree.add(admission.cluster_queue, admission.usage())
        return self._tree

    @property
    def stored_tree(self) -> QuotaTree:
        """A tree with only the admissions that the API server has stored, for reporting shares."""
        if self._stored_tree is None:
            self._stored_tree = QuotaTree(self._catalog.cluster_queues.values(), self._catalog.cohorts)
            for name in self._by_queue:
                self._stored_tree.add(name, self.totals(name).reserved)
        return self._stored_tree

    def get(self, key: Key) -> Reservation | None:
        return self._by_key.get(key)

    def all(self) -> list[Reservation]:
        return list(self._by_key.values())

    def of_queue(self, name: str) -> list[Reservation]:
        return list(self._by_queue[name].reservations.values()) if name in self._by_queue else []

    def last_in_order(self, name: str) -> Reservation | None:
        """Return a ClusterQueue's reservation of the lowest priority, and the newest among those."""
        of_queue = self._by_queue.get(name)
        if of_queue is None:
            return None
        if of_queue.last_in_order is None:
            of_queue.last_in_order = max(of_queue.reservations.values(), key=lambda each: each.workload.order)
        return of_queue.last_in_order

    def nominated_or_evicted(self) -> list[Reservation]:
        return list(self._nominated_or_evicted.values())

    def totals(self, queue: str | Key) -> Totals:
        """Return the totals for a ClusterQueue's name or a LocalQueue's key."""
        return self._totals.get(queue) or Totals()

    def quotas_changed(self) -> None:
        self._tree = self._stored_tree = None

    def keep(self, name: Key, admission: Admission | None) -> Admission | None:
        """Charge the tree with quota that no Workload has yet, and return what was kept under the name."""
        tree, before = self.tree, self._kept.pop(name, None)
        if before is not None:
            tree.add(before.cluster_queue, before.usage(), -1)
        if admission is not None:
            self._kept[name] = admission
            tree.add(admission.cluster_queue, admission.usage())
        return before

    def set(self, key: Key, reservation: Reservation | None) -> None:
        if (old := self._by_key.pop(key, None)) is not None:
            self._count(old, -1)
            self._nominated_or_evicted.pop(key, None)
            del self._by_queue[old.cluster_queue].reservations[key]
            if not self._by_queue[old.cluster_queue].reservations:
                del self._by_queue[old.cluster_queue]
        if reservation is not None:
            self._by_key[key] = reservation
            self._by_queue.setdefault(reservation.cluster_queue, _OfQueue()).reservations[key] = reservation
            if reservation.nominated or reservation.evicted:
                self._nominated_or_evicted[key] = reservation
            self._count(reservation, 1)

    def _count(self, reservation: Reservation, sign: int) -> None:
        of_queue = self._by_queue[reservation.cluster_queue]
        of_queue.last_in_order = None
        _add_usage(of_queue.usage, reservation.usage, sign)
        if self._tree is not None:
            self._tree.add(reservation.cluster_queue, reservation.usage, sign)
        if reservation.workload.admission is not None:
            if self._stored_tree is not None:
                self._stored_tree.add(reservation.cluster_queue, reservation.usage, sign)
            for queue in (reservation.cluster_queue, reservation.workload.queue):
                totals = self._totals.setdefault(queue, Totals())
                totals.add(reservation, sign)
                if not totals.reserving:
                    del self._totals[queue]


def give_back(quota: QuotaTree, reservations: Iterable[Reservation]) -> Steps[None]:
    """Take reservations out of a copy of the tree. Adding them up by queue first saves most walks up it."""
    for batch in in_batches(reservations, 32):
        by_queue: dict[str, Usage] = {}
        for reservation in batch:
            _add_usage(by_queue.setdefault(reservation.cluster_queue, {}), reservation.usage, 1)
        for queue, usage in by_queue.items():
            quota.add(queue, usage, -1)
        yield len(by_queue)


def _add_usage(total: Usage, usage: Usage, sign: int) -> None:
    for pair, amount in usage.items():
        total[pair] = total.get(pair, 0) + sign * amount

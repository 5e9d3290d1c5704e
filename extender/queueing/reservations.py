"""Who has quota: reservations, and the claims of Workloads that wait for others to leave."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from extender.queueing.model.catalog import Catalog
from extender.queueing.model.queues import Usage
from extender.queueing.model.workloads import Workload
from extender.queueing.quota import QuotaNode, build_tree
from extender.values.objects import Key


@dataclass(frozen=True, slots=True)
class Reservation:
    workload: Workload
    cluster_queue: str
    usage: Usage
    since: float
    evicted: bool = False
    claim: bool = False  # It keeps others out, but is not reported as usage.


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
        for pair, amount in reservation.usage.items():
            self.reserved[pair] = self.reserved.get(pair, 0) + sign * amount
            self.used[pair] = self.used.get(pair, 0) + sign * admitted * amount


class Reservations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_key: dict[Key, Reservation] = {}
        self._by_queue: dict[str, dict[Key, Reservation]] = {}
        self._passing: dict[Key, Reservation] = {}
        self._totals: dict[str | Key, Totals] = {}
        self._tree: dict[str, QuotaNode] | None = None
        self._families: dict[QuotaNode, list[str]] = {}

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._by_key.values())

    def get(self, key: Key) -> Reservation | None:
        return self._by_key.get(key)

    def of_queue(self, name: str) -> list[Reservation]:
        return list(self._by_queue.get(name, {}).values())

    def passing(self) -> list[Reservation]:
        """Claims, and those that have been evicted."""
        return list(self._passing.values())

    def totals(self, queue: str | Key) -> Totals:
        """Of a ClusterQueue's name or a LocalQueue's key."""
        return self._totals.get(queue) or Totals()

    @property
    def tree(self) -> dict[str, QuotaNode]:
        if self._tree is None:
            self._tree = build_tree(self._catalog.cluster_queues.values(), self._catalog.cohorts)
            self._families = {}
            for name, node in self._tree.items():
                self._families.setdefault(node.root, []).append(name)
                for reservation in self._by_queue.get(name, {}).values():
                    node.add(reservation.usage)
        return self._tree

    def family(self, name: str) -> list[str]:
        """The ClusterQueues that share quota with this one, itself included."""
        return self._families[node.root] if (node := self.tree.get(name)) else []

    def quotas_changed(self) -> None:
        self._tree = None

    def set(self, key: Key, reservation: Reservation | None) -> None:
        if (old := self._by_key.pop(key, None)) is not None:
            del self._by_queue[old.cluster_queue][key]
            if not self._by_queue[old.cluster_queue]:
                del self._by_queue[old.cluster_queue]
            self._passing.pop(key, None)
            self._count(old, -1)
        if reservation is not None:
            self._by_key[key] = self._by_queue.setdefault(reservation.cluster_queue, {})[key] = reservation
            if reservation.claim or reservation.evicted:
                self._passing[key] = reservation
            self._count(reservation, 1)

    def _count(self, reservation: Reservation, sign: int) -> None:
        if self._tree is not None and reservation.cluster_queue in self._tree:
            self._tree[reservation.cluster_queue].add(reservation.usage, sign)
        if reservation.workload.admission is not None:
            for queue in (reservation.cluster_queue, reservation.workload.queue):
                totals = self._totals.setdefault(queue, Totals())
                totals.add(reservation, sign)
                if not totals.reserving:
                    del self._totals[queue]

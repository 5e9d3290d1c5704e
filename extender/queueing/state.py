"""Every Workload's standing: waiting in a queue, claiming, or holding quota and cards.

A decision takes effect here at once, and is `assumed` until the API server shows it. One function, `_file`,
derives where a Workload belongs from its record and those decisions.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from extender.placement.bookings import Placement
from extender.placement.gangs import Plan
from extender.placement.holds import Holds
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.queues import ClusterQueue, Cohort, Flavor, LocalQueue
from extender.queueing.model.workloads import Admission, Workload
from extender.queueing.pending import Pending, Wait
from extender.queueing.reservations import Reservation, Reservations
from extender.values.objects import Key

K = TypeVar("K")
V = TypeVar("V")


class Admitted(NamedTuple):
    admission: Admission
    plan: Plan
    at: float
    generation: int  # of the Workload that was judged
    collecting: bool = False  # a claim that waits for work to end by itself


class Evicted(NamedTuple):
    cause: str  # the reason of the Preempted condition
    message: str


class Queues:
    def __init__(self, holds: Holds) -> None:
        self.catalog = Catalog()
        self.reservations = Reservations(self.catalog)
        self.holds = holds
        self.workloads: dict[Key, Workload] = {}
        self.pending: dict[str, Pending] = {}  # by ClusterQueue
        self.assumed: dict[Key, Admitted] = {}
        self.assumed_evictions: dict[Key, Evicted] = {}
        self.claims: dict[Key, Admitted] = {}
        self.due: set[str] = set()  # ClusterQueues that may have something to try
        self.unready: set[Key] = set()  # admitted, and their pods not ready yet
        # The pods of evicted Workloads that have given up their quota. A standby never collects them.
        self.just_released: deque[str] = deque(maxlen=10_000)
        self.waiting: Counter[Key] = Counter()  # by LocalQueue
        self.members: dict[Key, set[Key]] = {}  # unfinished Workloads by LocalQueue
        self.on_change: Callable[[Key, str], None] = lambda _local_queue, _cluster_queue: None
        self._filed_in: dict[Key, str] = {}

    def set_flavor(self, name: str, flavor: Flavor | None) -> None:
        if _update(self.catalog.flavors, name, flavor):
            self.retry(self.pending)

    def set_cohort(self, name: str, cohort: Cohort | None) -> None:
        if _update(self.catalog.cohorts, name, cohort):
            self.reservations.quotas_changed()
            self.retry(self.pending)

    def set_cluster_queue(self, name: str, queue: ClusterQueue | None) -> None:
        if _update(self.catalog.cluster_queues, name, queue):
            self.reservations.quotas_changed()
            self.retry(self.pending)

    def set_local_queue(self, key: Key, queue: LocalQueue | None) -> None:
        if _update(self.catalog.local_queues, key, queue):
            for member in list(self.members.get(key, ())):
                self._file(member)

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if _update(self.catalog.namespaces, name, labels):
            self.retry(
                {
                    local.cluster_queue
                    for key, local in self.catalog.local_queues.items()
                    if key.namespace == name
                }
            )

    def set_workload(self, key: Key, workload: Workload | None) -> None:
        old = self.workloads.get(key)
        if old == workload:
            return
        if key in self.assumed and not (
            workload and workload.waiting and workload.generation == self.assumed[key].generation
        ):
            del self.assumed[
                key
            ]  # Stored, or overtaken by an edit that makes our write fail its precondition.
        reserving = workload is not None and (workload.admission is not None or key in self.assumed)
        if not reserving or (workload and workload.evicted):
            self.assumed_evictions.pop(key, None)
        if (
            old is not None
            and workload is not None
            and key in self._filed_in
            and _same_for_admission(old, workload)
        ):
            self.workloads[key] = workload
            self.pending[self._filed_in[key]].replace(workload)
            return
        self._drop_claim(key)
        self._file(key, lambda: _update(self.workloads, key, workload))

    def wait_of(self, key: Key) -> Wait | None:
        """Why a Workload in a queue was not admitted, if it or its like has been tried."""
        line = self.pending[self._filed_in[key]].line_of(key) if key in self._filed_in else None
        return line.wait if line else None

    def retry(self, cluster_queues: Iterable[str]) -> None:
        for name in cluster_queues:
            if name in self.pending:
                self.pending[name].unpark_all()
                self.due.add(name)

    def retry_for_room(self) -> None:
        self.due.update([name for name, pending in self.pending.items() if pending.unpark_for_room()])

    def admit(self, key: Key, decision: Admitted) -> None:
        claimed = self.claims.pop(key, None)
        self.holds.disown(self.owners_of(self.workloads[key]))  # Any pods that it has are from before.
        self.assumed[key] = decision
        self._file(key)
        if claimed:
            self.holds.unclaim(self.workloads[key].uid)
        if decision.plan:
            self.hold(key, [(pod_set.name, placement) for pod_set, placement in decision.plan])

    def hold(self, key: Key, placements: list[tuple[str, Placement]]) -> None:
        """Hold room for an admitted Workload's pods: these places while they are free, and others if not."""
        workload = self.workloads[key]
        admission = workload.admission or self.assumed[key].admission
        specs = {spec.name: spec for spec in workload.pod_sets}
        for name, pods, flavors, _ in admission.assignments:
            if spec := specs.get(name):
                rules = self.catalog.rules_on(spec.template.rules, flavors.values())
                own = [placement for pod_set, placement in placements if pod_set == name]
                self.holds.admit(
                    workload.pod_set_key(name), spec.template.request, rules, min(pods, spec.pods), own
                )

    def evict(self, key: Key, decision: Evicted) -> None:
        self.assumed_evictions[key] = decision
        self._file(key)

    def claim(self, key: Key, decision: Admitted) -> None:
        """Keep quota and room for a Workload that has to wait for others to leave."""
        if decision.collecting and key in self.claims and _places(self.claims[key]) != _places(decision):
            del self.claims[key]  # Claims are in order of precedence, and a collector that moves goes last.
        self.claims[key] = decision
        self.holds.claim(
            self.workloads[key].uid, [(pod_set.request, place) for pod_set, place in decision.plan]
        )
        self._file(key)

    def forget(self, key: Key) -> None:
        """Undo whatever was decided about a Workload and not stored."""
        self._drop_claim(key)
        self.assumed.pop(key, None)
        self.assumed_evictions.pop(key, None)
        self._file(key)

    def owners_of(self, workload: Workload) -> list[str]:
        """Its bookings in the ledger."""
        own = [
            owner
            for spec in workload.pod_sets
            for owner in self.holds.owners_of(workload.pod_set_key(spec.name))
        ]
        return own + self.holds.claimed(workload.uid)

    def _drop_claim(self, key: Key) -> None:
        if self.claims.pop(key, None):
            self.holds.unclaim(self.workloads[key].uid)

    def _file(self, key: Key, change: Callable[[], object] = lambda: None) -> None:
        old = self.workloads.get(key)
        if old is not None:
            self._unlist(old)
        change()
        workload = self.workloads.get(key)
        queue = self.catalog.local_queues.get(workload.queue) if workload else None
        admissible = bool(workload and workload.waiting and not workload.held_back and not workload.problem)
        if not (admissible and queue and queue.stop_policy == "None"):
            self._drop_claim(key)
            admissible = False
        before, after = self.reservations.get(key), self._reservation(workload) if workload else None
        self.reservations.set(key, after)
        if before is not None:
            self._after_reservation(before, after)
        if workload is None:
            return
        if workload.waiting or workload.admission:
            self.members.setdefault(workload.queue, set()).add(key)
            self.waiting[workload.queue] += workload.waiting
        if after and not after.claim and workload.has_pods and not workload.pods_ready:
            self.unready.add(key)
        if admissible and queue and key not in self.assumed:
            name = self._filed_in[key] = queue.cluster_queue
            self.pending.setdefault(name, Pending()).add(workload, alone=key in self.claims)
            self.due.add(name)
        self.on_change(
            workload.queue, after.cluster_queue if after else self.catalog.cluster_queue_of(workload.queue)
        )

    def _unlist(self, workload: Workload) -> None:
        key = workload.key
        self.unready.discard(key)
        if (name := self._filed_in.pop(key, None)) is not None:
            self.pending[name].remove(workload)
            self.due.add(name)  # It may have been blocking a StrictFIFO queue.
        if key in self.members.get(workload.queue, ()):
            self.members[workload.queue].remove(key)
            self.waiting[workload.queue] -= workload.waiting
            if not self.members[workload.queue]:
                del self.members[workload.queue], self.waiting[workload.queue]
        reserved_in = workload.admission.cluster_queue if workload.admission else ""
        self.on_change(workload.queue, reserved_in or self.catalog.cluster_queue_of(workload.queue))

    def _reservation(self, workload: Workload) -> Reservation | None:
        key = workload.key
        decision = self.assumed.get(key) or self.claims.get(key)
        admission = workload.admission or (decision.admission if decision else None)
        if admission is None:
            return None
        return Reservation(
            workload,
            admission.cluster_queue,
            admission.usage({spec.name: spec.pods for spec in workload.pod_sets}),
            decision.at if decision else workload.reserved_at,
            evicted=workload.evicted or key in self.assumed_evictions,
            claim=key in self.claims,
        )

    def _after_reservation(self, before: Reservation, after: Reservation | None) -> None:
        workload = before.workload
        if after is None and before.evicted:
            self.just_released += self.owners_of(workload)
        pods = (
            {}
            if after is None or after.evicted
            else {spec.name: spec.pods for spec in after.workload.pod_sets}
        )
        for spec in workload.pod_sets:
            if spec.name not in pods:
                self.holds.dismiss(workload.pod_set_key(spec.name))
            else:
                self.holds.shrink(workload.pod_set_key(spec.name), pods[spec.name])
        # Freed quota can let others in, and so can a new chance to preempt.
        if after is None or _standing(after) != _standing(before):
            self.retry(self.reservations.family(before.cluster_queue))


def _places(decision: Admitted) -> tuple[Admission, list[Placement]]:
    return decision.admission, [placement for _, placement in decision.plan]


def _standing(reservation: Reservation) -> tuple[object, ...]:
    return reservation.usage, reservation.evicted, reservation.workload.priority


def _same_for_admission(old: Workload, new: Workload) -> bool:
    return replace(old, generation=new.generation) == new


def _update(mapping: dict[K, V], key: K, value: V | None) -> bool:
    if mapping.get(key) == value:
        return False
    if value is None:
        del mapping[key]
    else:
        mapping[key] = value
    return True

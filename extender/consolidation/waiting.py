"""The pods and Workloads that wait for room, and the pod sets that each could start with."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from extender.consolidation.limits import Limits
from extender.consolidation.pods import CardPod
from extender.consolidation.queued_pods import QueuedPods
from extender.placement.ledger.entries import Preemptor
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.pods import PodBookings
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import PodSet
from extender.queueing.admission.judge import Judge
from extender.queueing.admission.snapshot import Snapshots
from extender.queueing.manager import QueueManager
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches

_FLAVORS_TRIED = 4  # choices of flavors for one Workload


class WaitingWork(NamedTuple):
    """A pod without a node, or a pending Workload."""

    key: Key
    uid: str
    is_workload: bool
    priority: int = 0
    since: float = 0

    @property
    def name(self) -> Preemptor:
        """What its nominations are known by."""
        return self.key if self.is_workload else self.uid


class Way(NamedTuple):
    """One way in which waiting work could start, if its pods had places."""

    pod_sets: tuple[PodSet, ...]
    admission: Admission | None = None  # None for a pod


class Ways(NamedTuple):
    placer: Placer[Simulation]  # on which to look for the places
    ways: list[Way]
    workload: Workload | None = None  # the record that they were worked out from
    left_out: frozenset[Key] = frozenset()  # as in `Snapshot`


class Waiting:
    """Finds the work that lacks nothing but room."""

    def __init__(
        self,
        placer: Placer[Ledger],
        holds: Holds,
        bookings: PodBookings,
        manager: QueueManager,
        judge: Judge,
        snapshots: Snapshots,
        queued: QueuedPods,
        pods: Mapping[str, CardPod],
    ) -> None:
        """`pods` are those that wait, by UID. `snapshots` must not be the cycle's, which runs meanwhile."""
        self._placer = placer
        self._holds = holds
        self._bookings = bookings
        self._manager = manager
        self._judge = judge
        self._snapshots = snapshots
        self._queued = queued
        self._pods = pods

    def since(self, time: float, limits: Limits) -> Steps[list[WaitingWork]]:
        """List the work that has waited since then. Of several that ask for the same, only the first."""
        first_pods: dict[Hashable, WaitingWork] = {}
        for batch in in_batches(list(self._pods.values()), 32):
            for pod in batch:
                if pod.since <= time and limits.may_move_for(pod.uid) and self._has_no_place(pod):
                    work = WaitingWork(pod.key, pod.uid, False, pod.priority, pod.since)
                    kind = pod.key.namespace, pod.request, pod.request.pod_rules, pod.rules
                    first_pods[kind] = min(work, first_pods.get(kind, work), key=turn_of)
            yield 1
        found = list(first_pods.values())
        for name in list(self._manager.pending) if self._queued.can_admit() else ():
            for workload in (yield from self._workloads_without_room(name)):
                if workload.queued_at <= time and limits.may_move_for(workload.uid):
                    work = WaitingWork(
                        workload.key, workload.uid, True, workload.priority, workload.queued_at
                    )
                    found.append(work)
        return found

    def still_waits(self, work: WaitingWork) -> bool:
        if not work.is_workload:
            return work.uid in self._pods and self._bookings.entry(work.uid) is None
        entry = self._manager.entries.get(work.key)
        return entry is not None and entry.workload.uid == work.uid and entry.pending_in is not None

    def has_no_plan(self, work: WaitingWork) -> bool:
        """Whether work still waits, and no preemption or move is making room for it."""
        if not self.still_waits(work):
            return False
        if not work.is_workload:
            return self._has_no_place(self._pods[work.uid])
        nomination = self._manager.entries[work.key].nomination
        return nomination is None or nomination.collecting

    def ways(self, work: WaitingWork) -> Steps[Ways | None]:
        """Work out how work could start. A Workload's ways are within the quota that is free."""
        if not self.has_no_plan(work):
            return None
        if work.is_workload:
            return (yield from self._ways_of_workload(self._manager.entries[work.key].workload))
        pod, placer = self._pods[work.uid], self._placer.simulate()
        pod_set = PodSet("", pod.request, 1, placer.eligibility.nodes(pod.rules), pod.rules)
        yield placer.ledger.scan_work
        return Ways(placer, [Way((pod_set,))])

    def _has_no_place(self, pod: CardPod) -> bool:
        """Whether a pod is on its own. One whose Workload lacks a hold is served through its top-up."""
        is_booked = self._bookings.entry(pod.uid) is not None or self._bookings.nominations.of(pod.uid)
        return not is_booked and pod.pod_set not in self._holds.pod_sets

    def _workloads_without_room(self, name: str) -> Steps[list[Workload]]:
        """List the first Workload of each class of a ClusterQueue that has quota, and may be admitted."""
        queue = self._manager.catalog.cluster_queues.get(name)
        if queue is None or self._manager.catalog.why_inactive(queue):
            return []
        pending = self._manager.pending[name]
        heads, without_room = [], []
        for batch in in_batches(list(pending.classes.values()), 32):
            for peers in (each for each in batch if each.workloads):
                heads.append(peers.workloads[0])
                if peers.no_fit is not None and peers.no_fit.waits_for_room:
                    without_room.append(peers.workloads[0])
            if queue.strict_fifo and heads:
                heads = [min(heads, key=pending.place_of)]
                without_room = [workload for workload in without_room if workload is heads[0]]
            yield 1
        return without_room

    def _ways_of_workload(self, workload: Workload) -> Steps[Ways | None]:
        catalog = self._manager.catalog
        queue = catalog.cluster_queues.get(catalog.cluster_queue_of(workload.queue))
        if queue is None or catalog.why_inactive(queue):
            return None
        snapshot = yield from self._snapshots.take(workload.key)
        for_borrowers = snapshot.quota.copy()
        self._judge.kept_for_heads.charge_to(for_borrowers, queue.name)
        counts = [workload.pod_sets]
        if any(spec.min_pods for spec in workload.pod_sets):
            counts.append(tuple(spec._replace(pods=spec.min_pods or spec.pods) for spec in workload.pod_sets))
        ways = []
        for specs in counts:
            nominator = self._judge.nominator(snapshot, workload, queue)
            options = yield from nominator.assigner(specs).options(preempting=False)
            for option in list(filter(nominator.to_place, options))[:_FLAVORS_TRIED]:
                usage = option.admission.usage()
                if not snapshot.quota.borrowing(queue.name, usage) or for_borrowers.fits(queue.name, usage):
                    ways.append(Way(option.pod_sets, option.admission))
        return Ways(snapshot.placer, ways, workload, snapshot.left_out)


def turn_of(work: WaitingWork) -> tuple[int, float]:
    """Return the key by which work is served: the highest priority first, and then the longest wait."""
    return -work.priority, work.since

"""The queues and every Workload's entry, with the indexes that are derived from those.

A decision takes effect here at once, and is written to the API server afterwards. Every change to an entry
goes through `_change`, which takes the entry out of the indexes, gives it its new phase, and puts it back.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from extender.placement.ledger.holds import Holds
from extender.placement.ledger.nominations import Nominations
from extender.queueing import keys
from extender.queueing.admission.outcomes import Eviction, NoFit
from extender.queueing.admission.pending import EquivalenceClass, Pending
from extender.queueing.admission.reasons import Wake
from extender.queueing.entries import Assumption, Nomination, Setback, WorkloadEntry
from extender.queueing.model.admission_checks import AdmissionCheck
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.consumed import Consumed
from extender.queueing.model.phases import HOLDING, Phase, Trigger, allows, next_phase
from extender.queueing.model.queues import ClusterQueue, Cohort, Flavor, LocalQueue
from extender.queueing.model.real_pods import DryRunState
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload, asks_the_same, object_key, top_up_key
from extender.queueing.notices import (
    PreemptionStored,
    QueueFiguresChanged,
    SetupChanged,
    WorkDue,
    WorkloadAdopted,
    WorkloadChanged,
)
from extender.queueing.quota.consumption import Consumption
from extender.queueing.quota.preemption_history import PreemptionHistory
from extender.queueing.quota.reservations import Reservation, Reservations
from extender.queueing.settings import QueueingSettings
from extender.queueing.workload_holds import WorkloadHolds
from extender.values.bus import Bus, SetAside
from extender.values.objects import Key
from extender.values.steps import Steps
from extender.values.topology import Levels

K = TypeVar("K")
V = TypeVar("V")

SET_ASIDE_SECONDS = 300


class QueueManager:
    """Takes in what the API server shows and what the admission cycle decides."""

    def __init__(
        self,
        holds: Holds,
        nominations: Nominations,
        settings: QueueingSettings,
        bus: Bus,
        clock: Callable[[], float],
    ) -> None:
        self.settings = settings
        self.catalog = Catalog()
        self.reservations = Reservations(self.catalog)
        self.workload_holds = WorkloadHolds(holds, self.catalog, clock)
        self.history = PreemptionHistory(self.catalog, self.reservations)  # empty without fair sharing
        self.consumption: Consumption | None = None
        if settings.admission_fair_sharing is not None:
            self.consumption = Consumption(
                settings.admission_fair_sharing, self.catalog, self.reservations, clock
            )
        self.entries: dict[Key, WorkloadEntry] = {}
        self.took_over_at = 0.0  # when this process last began to admit
        # Read these, but leave changing them to this class.
        self.pending: dict[str, Pending] = {}  # by ClusterQueue
        self.nominated: dict[Key, None] = {}  # in order of precedence
        self.set_aside_keys: set[Key] = set()
        self.unready: set[Key] = set()  # They have quota, and their pods are not ready yet.
        self.recoveries: set[Key] = set()  # the top-ups for pods that have lost their places
        self.members: dict[Key, set[Key]] = {}  # by LocalQueue, those that wait or have quota
        self.waiting: Counter[Key] = Counter()  # by LocalQueue
        self.nominations = nominations
        self._bus = bus
        self._clock = clock
        self._due: set[str] = set()  # ClusterQueues that may have a head to try
        self._to_reindex: set[Key] = set()

    # What the API server shows.

    def set_flavor(self, name: str, flavor: Flavor | None) -> None:
        if _update(self.catalog.flavors, name, flavor):
            self._on_new_setup()

    def set_topology(self, name: str, levels: Levels | None) -> None:
        if _update(self.catalog.topologies, name, levels):
            self._on_new_setup()

    def set_admission_check(self, name: str, check: AdmissionCheck | None) -> None:
        if _update(self.catalog.admission_checks, name, check):
            self._on_new_setup()

    def set_cohort(self, name: str, cohort: Cohort | None) -> None:
        if _update(self.catalog.cohorts, name, cohort):
            self.reservations.quotas_changed()
            self.history.clear()
            self.wake(self.pending, Wake.SETUP)

    def set_cluster_queue(self, name: str, queue: ClusterQueue | None) -> None:
        before = self.catalog.cluster_queues.get(name)
        if _update(self.catalog.cluster_queues, name, queue):
            self.reservations.quotas_changed()
            self.history.clear()
            if self.consumption is not None and any(each and each.usage_based for each in (before, queue)):
                self.consumption.changed.update(self.members)
            self._on_new_setup()

    def set_local_queue(self, key: Key, queue: LocalQueue | None, consumed: Consumed | None = None) -> None:
        """Record the queue. Its Workloads follow in `reindex`, since there can be thousands."""
        if _update(self.catalog.local_queues, key, queue):
            self._to_reindex |= self.members.get(key, set())
            self._bus.publish(WorkDue())
        if self.consumption is not None:
            self.consumption.observe(key, consumed)

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if _update(self.catalog.namespaces, name, labels):
            self.wake_namespace(name)

    def set_workload(self, key: Key, workload: Workload | None) -> None:
        entry = self.entries.get(key)
        if entry is not None and self.history:
            self.wake(self.history.follow(entry.workload, workload), Wake.QUOTA)
        if entry is not None and (workload is None or workload.uid != entry.workload.uid):
            self._remove(entry)
            entry = None
        if workload is None or (entry is not None and entry.workload == workload):
            return
        if entry is not None and workload.has_pods and not entry.workload.has_pods:
            self._bus.publish(WorkloadAdopted(key))
        if entry is None:
            entry = self.entries[key] = WorkloadEntry(workload, Phase.INACTIVE)
            self._observe(entry, workload)
        elif entry.pending_in is not None and asks_the_same(entry.workload, workload):
            entry.workload = workload
            self.pending[entry.pending_in].replace(workload)
        else:
            self._observe(entry, workload)

    # What we decide.

    def note_takeover(self) -> None:
        self.took_over_at = self._clock()

    def nominate(self, key: Key, nomination: Nomination, *, goes_last: bool = False) -> None:
        """Keep quota for a Workload that has to wait for others to leave."""
        if goes_last:
            self.nominated.pop(key, None)
        self.entries[key].nomination = nomination
        self._decide(self.entries[key], Trigger.NOMINATE)

    def reserve_quota(self, key: Key, assumption: Assumption) -> None:
        self.entries[key].assumption = assumption
        self._decide(self.entries[key], Trigger.RESERVE_QUOTA)

    def grow(self, key: Key, assumption: Assumption) -> None:
        """Give an admitted Workload a larger admission. Its top-up goes, with any nomination that it had."""
        entry = self.entries[key]
        entry.growth = assumption
        self.set_workload(top_up_key(key), None)
        self._change(entry, entry.workload, entry.phase)

    def evict(self, key: Key, eviction: Eviction) -> None:
        self.entries[key].eviction = eviction
        self._decide(self.entries[key], Trigger.EVICT)

    def keep_quota(self, name: Key, admission: Admission | None) -> None:
        """Keep quota for a Workload that does not exist yet, or with None give it back."""
        if (before := self.reservations.keep(name, admission)) is not None:
            self.wake(self.reservations.tree.cohort_members(before.cluster_queue), Wake.QUOTA)

    def undo(self, key: Key) -> None:
        """Take back whatever was decided about a Workload and is not stored."""
        entry = self.entries.get(key)
        if entry is not None and entry.growth is not None:
            self.undo_growth(key)
        if entry is not None and allows(entry.phase, Trigger.UNDO):
            undone = next_phase(entry.phase, Trigger.UNDO)
            self._change(entry, entry.workload, next_phase(undone, self._seen_as(entry.workload)))

    def forget_decisions(self, key: Key) -> None:
        """Drop all that only a leader keeps about a Workload."""
        self.undo(key)
        self.set_workload(top_up_key(key), None)
        if key in self.entries:
            self.entries[key].forget_places()

    def undo_growth(self, key: Key, setback: Setback | None = None) -> None:
        """Take back a larger admission that is not stored. With a `setback`, the next try waits for that."""
        entry = self.entries[key]
        entry.growth, entry.growth_setback = None, setback
        self._change(entry, entry.workload, entry.phase)

    def set_aside(self, key: Key, setback: Setback) -> None:
        """Stop trying a waiting Workload until it is edited or its time to retry has come."""
        entry = self.entries.get(key)
        if entry is not None and allows(entry.phase, Trigger.SET_ASIDE):
            entry.setback = setback
            self._decide(entry, Trigger.SET_ASIDE)

    def set_aside_for(self, key: Key, error: Exception) -> None:
        """Report that our own code failed on a Workload, and set it aside if it is waiting."""
        uid = self.entries[key].workload.uid if key in self.entries else ""
        self._bus.publish(SetAside(f"{keys.GROUP}/v1beta2", "Workload", object_key(key), uid, error))
        message = f"vgpu-extender failed on this Workload ({type(error).__name__}), and will try it again"
        self.set_aside(key, Setback("SetAside", message, self._clock() + SET_ASIDE_SECONDS))

    # For the admission cycle.

    def is_blocked(self) -> bool:
        """Whether `waitForPodsReady` lets nobody be admitted now."""
        waiting = self.settings.wait_for_pods_ready
        return waiting is not None and waiting.block_admission and bool(self.unready)

    def wake(self, cluster_queues: Iterable[str], change: Wake) -> None:
        for name in cluster_queues:
            if self.pending.get(name):
                self.pending[name].wake(change)
                self._due.add(name)
        self._bus.publish(WorkDue())

    def wake_namespace(self, namespace: str) -> None:
        queues = {self.catalog.cluster_queue_of(key) for key in self.members if key.namespace == namespace}
        self.wake(queues, Wake.SETUP)

    def activate(self, cluster_queue: str, peers: EquivalenceClass) -> None:
        self.pending[cluster_queue].activate(peers)
        self._due.add(cluster_queue)

    def split_class(
        self, cluster_queue: str, peers: EquivalenceClass, label_keys: frozenset[str]
    ) -> Steps[None]:
        yield from self.pending[cluster_queue].split(peers, label_keys)
        self._due.add(cluster_queue)

    def heads(
        self, *, among: Iterable[str] | None = None, only_recoveries: bool = False
    ) -> Steps[list[tuple[str, EquivalenceClass]]]:
        """Take the class that is next in each active ClusterQueue that has one to try."""
        yield from self.reorder()
        heads = []
        for name in sorted(self._due) if among is None else among:
            queue, pending = self.catalog.cluster_queues.get(name), self.pending[name]
            is_active = queue is not None and not self.catalog.why_inactive(queue)
            head = pending.head(strict=queue.strict_fifo) if queue and is_active else None
            if only_recoveries and is_active:
                head = pending.first_active_of(self.recoveries)
            if head is not None and head.workloads[0].dry_run is DryRunState.AWAITED:
                head = None  # Its new record will make the queue due again.
            if head is None:
                if not only_recoveries:
                    self._due.discard(name)
            else:
                heads.append((name, head))
            yield 1
        return heads

    def reindex(self) -> Steps[None]:
        """Move the Workloads whose LocalQueue has changed."""
        keys_to_move, self._to_reindex = self._to_reindex, set()
        try:
            while keys_to_move:
                if (entry := self.entries.get(keys_to_move.pop())) is not None:
                    self._observe(entry, entry.workload)
                yield 1
        finally:
            self._to_reindex |= keys_to_move

    def reorder(self) -> Steps[None]:
        """Give the LocalQueues whose usage has changed their new places, and have their statuses written."""
        while self.consumption is not None and self.consumption.changed:
            local_queue = self.consumption.changed.pop()
            name = self.catalog.cluster_queue_of(local_queue)
            if name in self.pending:
                self.pending[name].reorder(local_queue)
                self._due.add(name)  # A StrictFIFO queue may have another head now.
            self._bus.publish(QueueFiguresChanged(local_queue, name))
            yield 1

    def no_fit_of(self, key: Key) -> NoFit | None:
        """Return why a pending Workload was not admitted, if it or its like has been tried."""
        name = self.entries[key].pending_in
        peers = None if name is None else self.pending[name].class_of(key)
        return None if peers is None else peers.no_fit

    def _on_new_setup(self) -> None:
        self.wake(self.pending, Wake.SETUP)
        self._bus.publish(SetupChanged())

    def _decide(self, entry: WorkloadEntry, decision: Trigger) -> None:
        self._change(entry, entry.workload, next_phase(entry.phase, decision))

    def _observe(self, entry: WorkloadEntry, workload: Workload) -> None:
        """Move an entry to where its stored object puts it."""
        phase, assumption = entry.phase, entry.assumption
        if phase is Phase.SET_ASIDE and workload.generation != entry.workload.generation:
            phase = next_phase(phase, Trigger.UNDO)
        # An assumed admission stands until it is stored, unless an edit has made its write fail for certain.
        if not (assumption and workload.waiting and workload.generation == assumption.generation):
            phase = next_phase(phase, self._seen_as(workload))
        if (workload.generation, workload.admission) != (entry.workload.generation, entry.workload.admission):
            entry.growth = None  # It is stored, or its write fails for certain.
            self.set_workload(top_up_key(workload.key), None)
        if entry.eviction is not None and phase is Phase.EVICTED:
            self._bus.publish(PreemptionStored(workload.key, entry.eviction))
        has_other_pods = (workload.pod_sets, workload.dry_run) != (
            entry.workload.pod_sets,
            entry.workload.dry_run,
        )
        self._change(entry, workload, phase)
        if has_other_pods:
            self.workload_holds.revise(entry)

    def _change(self, entry: WorkloadEntry, workload: Workload, phase: Phase) -> None:
        before = entry.phase
        self._unlist(entry)
        entry.workload, entry.phase = workload, phase
        entry.drop_outdated_decisions()
        self._list(entry)
        if before in HOLDING and phase not in HOLDING:
            self.set_workload(top_up_key(workload.key), None)
        self._bus.publish(WorkloadChanged(workload.key, before, phase))

    def _seen_as(self, workload: Workload) -> Trigger:
        local = self.catalog.local_queues.get(workload.queue)
        is_usable = local is not None and local.stop_policy == "None" and not workload.problem
        is_usable = is_usable and workload.dry_run is not DryRunState.OVERDUE
        if workload.seen_as is Trigger.SEEN_PENDING and not is_usable:
            return Trigger.SEEN_BLOCKED
        return workload.seen_as

    def _remove(self, entry: WorkloadEntry) -> None:
        key = entry.workload.key
        self._unlist(entry)
        del self.entries[key]
        self._to_reindex.discard(key)
        self._drop_nomination(key)
        self._set_reservation(key, None)
        self.set_workload(top_up_key(key), None)
        self._bus.publish(WorkloadChanged(key, entry.phase, None))

    def _unlist(self, entry: WorkloadEntry) -> None:
        workload, key = entry.workload, entry.workload.key
        self.unready.discard(key)
        self.set_aside_keys.discard(key)
        self.recoveries.discard(key)
        if entry.pending_in is not None:
            self.pending[entry.pending_in].remove(workload)
            self._due.add(entry.pending_in)  # It may have been blocking a StrictFIFO queue.
            entry.pending_in = None
        if key in self.members.get(workload.queue, ()):
            self.members[workload.queue].remove(key)
            self.waiting[workload.queue] -= workload.waiting and not workload.is_recovery
            if not self.members[workload.queue]:
                del self.members[workload.queue], self.waiting[workload.queue]
        self._publish_figures(workload)

    def _list(self, entry: WorkloadEntry) -> None:
        workload, key, phase = entry.workload, entry.workload.key, entry.phase
        if phase is Phase.NOMINATED:
            self.nominated[key] = None
        else:
            self._drop_nomination(key)
        if phase is Phase.SET_ASIDE:
            self.set_aside_keys.add(key)
        if workload.is_recovery:
            self.recoveries.add(key)
        reservation = entry.reservation()
        self._set_reservation(key, reservation)
        if workload.waiting or workload.admission:
            self.members.setdefault(workload.queue, set()).add(key)
            self.waiting[workload.queue] += workload.waiting and not workload.is_recovery
        if reservation and not reservation.nominated and workload.awaits_pods:
            self.unready.add(key)
        if phase in (Phase.PENDING, Phase.NOMINATED):
            name = entry.pending_in = self.catalog.cluster_queue_of(workload.queue)
            if name not in self.pending:
                self.pending[name] = Pending(self.consumption.rank if self.consumption else None)
            self.pending[name].add(workload, nominated=phase is Phase.NOMINATED)
            self._due.add(name)
        self._publish_figures(workload)

    def _publish_figures(self, workload: Workload) -> None:
        name = self.catalog.cluster_queue_of_workload(workload.queue, workload.admission)
        self._bus.publish(QueueFiguresChanged(workload.queue, name))

    def _drop_nomination(self, key: Key) -> None:
        self.nominated.pop(key, None)
        self.nominations.drop(key)

    def _set_reservation(self, key: Key, after: Reservation | None) -> None:
        """Replace a reservation, give back the holds that it no longer needs, and wake its cohort."""
        before = self.reservations.get(key)
        if self.consumption is not None:
            self.consumption.follow(before, after)
        self.reservations.set(key, after)
        self.workload_holds.follow(before, after)
        if before is None:
            return
        # Freed quota can let others in, and so can a new chance to preempt.
        if after is None or _as_others_see_it(after) != _as_others_see_it(before):
            self.wake(self.reservations.tree.cohort_members(before.cluster_queue), Wake.QUOTA)


def _as_others_see_it(reservation: Reservation) -> tuple[object, ...]:
    """Return the parts of a reservation on which another Workload's attempt depends."""
    return reservation.usage, reservation.evicted, reservation.workload.priority


def _update(mapping: dict[K, V], key: K, value: V | None) -> bool:
    """Set a value, or remove it with None, and say whether that changed anything."""
    if mapping.get(key) == value:
        return False
    if value is None:
        del mapping[key]
    else:
        mapping[key] = value
    return True

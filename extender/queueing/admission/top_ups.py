"""Top-ups: how a Workload that is admitted already asks for more places.

It needs them when it is elastic and has grown, and when pods have lost their places and no room is free. The
request stands in the queue as a record of its own, so it waits, preempts and is nominated like any Workload.
It has no object. What it gets goes to its Workload: see `FitCommitter`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from extender.placement.ledger.holds import Holds, Loss
from extender.queueing.entries import WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import Phase, Trigger
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import TopUp, Workload, object_key, top_up_key
from extender.queueing.notices import SetupChanged, WaitChanged, WorkloadChanged
from extender.queueing.settings import QueueingSettings
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps


class TopUps:
    """Keeps one top-up in the queue for each admitted Workload that needs one. Lost places come first."""

    def __init__(
        self,
        manager: QueueManager,
        holds: Holds,
        settings: QueueingSettings,
        bus: Bus,
        clock: Callable[[], float],
    ) -> None:
        self._manager = manager
        self._holds = holds
        self._settings = settings
        self._bus = bus
        self._clock = clock
        self._changed: set[Key] = set()
        self._with_top_up: set[Key] = set()
        bus.subscribe(WorkloadChanged, self._on_change)
        bus.subscribe(SetupChanged, lambda _: self._changed.update(self._with_top_up))

    def update(self) -> Steps[None]:
        """Add, change and remove the top-ups of the Workloads that have changed."""
        changed = sorted(self._changed | self._holds.changed)
        self._changed.clear()
        self._holds.changed.clear()
        for key in changed:
            entry = self._manager.entries.get(key)
            top_up = None
            if entry is not None and entry.phase is Phase.ADMITTED:
                stranded = self._stranded_pods(entry.workload)
                self._set_deadline(entry, misses_a_pod=self._misses_a_pod(entry.workload, stranded))
                top_up = self._top_up_for(entry, stranded)
            self._manager.set_workload(top_up_key(key), top_up)
            if entry is None or top_up is None:
                self._with_top_up.discard(key)
            else:
                self._with_top_up.add(key)
                if entry.growth_setback is not None:
                    self._manager.set_aside(top_up.key, entry.growth_setback)
                    entry.growth_setback = None
            yield 1

    def _on_change(self, notice: WorkloadChanged) -> None:
        key = object_key(notice.key)
        entry = self._manager.entries.get(key)
        if entry is None:
            self._changed.discard(key)
            self._with_top_up.discard(key)
        elif key in self._with_top_up or entry.workload.elastic or self._stranded_pods(entry.workload):
            self._changed.add(key)

    def _stranded_pods(self, workload: Workload) -> dict[str, int]:
        """Count by pod set the admitted pods that have no place."""
        incomplete = [key for key in workload.pod_set_keys() if key in self._holds.incomplete]
        return {key.pod_set: pods for key in incomplete if (pods := self._holds.stranded(key))}

    def _misses_a_pod(self, workload: Workload, stranded: Mapping[str, int]) -> bool:
        """Whether a lost place keeps a pod from running. A ready gang can lose an unused hold."""
        if not workload.pods_ready:
            return bool(stranded)
        held = (self._holds.pod_sets[workload.pod_set_key(name)] for name in stranded)
        return any(Loss.CERTAIN in pod_set.losses.values() for pod_set in held)

    def _set_deadline(self, entry: WorkloadEntry, *, misses_a_pod: bool) -> None:
        """Note when a gang that lacks places must give back its other ones, which it cannot use alone."""
        workload, waiting = entry.workload, self._settings.wait_for_pods_ready
        seconds = min(self._settings.gang_recovery_seconds, waiting.recovery_timeout if waiting else 0)
        is_gang = sum(workload.pods().values()) > 1 and not workload.elastic and not workload.serving
        if not (misses_a_pod and is_gang and seconds):
            entry.give_back_at = None
        elif entry.give_back_at is None:
            entry.give_back_at = self._clock() + seconds
            self._bus.publish(WaitChanged(workload.key))

    def _top_up_for(self, entry: WorkloadEntry, stranded: Mapping[str, int]) -> Workload | None:
        workload, admission = entry.workload, entry.workload.admission
        if admission is None or entry.growth is not None:
            return None
        queue = self._manager.catalog.cluster_queues.get(admission.cluster_queue)
        if stranded and queue is not None and queue.check_fit and self._settings.check_fit:
            return self._record(workload, TopUp(workload.key, admission, is_growth=False), stranded)
        if pods := workload.unadmitted_pods():
            # New pods queue from when they were asked for, so that growing is no way round the queue.
            earlier = self._manager.entries.get(top_up_key(workload.key))
            is_same = earlier is not None and not earlier.workload.is_recovery
            queued_at = earlier.workload.queued_at if earlier and is_same else None
            record = self._record(workload, TopUp(workload.key, admission, is_growth=True), pods)
            return replace(record, queued_at=queued_at or workload.growing_since or self._clock())
        return None

    def _record(self, workload: Workload, top_up: TopUp, pods: Mapping[str, int]) -> Workload:
        return replace(
            workload,
            key=top_up_key(workload.key),
            seen_as=Trigger.SEEN_PENDING,
            pod_sets=tuple(
                spec._replace(pods=pods.get(spec.name, 0), min_pods=None) for spec in workload.pod_sets
            ),
            problem=self._why_stuck(workload, top_up.admission)
            or (workload.problem if top_up.is_growth else ""),
            admission=None,
            admitted=False,
            pods_ready=False,
            growing_since=0,
            top_up=top_up,
        )

    def _why_stuck(self, workload: Workload, admission: Admission) -> str:
        """Say why nothing can be added to an admission, if that is so."""
        catalog = self._manager.catalog
        if catalog.cluster_queue_of(workload.queue) != admission.cluster_queue:
            return (
                f"LocalQueue {workload.queue.name} no longer leads to ClusterQueue {admission.cluster_queue}"
            )
        for assignment in admission.assignments:
            for flavor in assignment.flavors.values():
                if flavor not in catalog.flavors:
                    return f"ResourceFlavor {flavor} no longer exists"
        return ""

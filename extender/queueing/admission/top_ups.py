"""Top-ups: how a Workload that has quota already asks for more places.

It needs them when it is elastic and has grown, when pods have lost their places and no room is free, and when
a check has brought the nodes that it got its quota for. The request stands in the queue as a record of its
own, so it waits, preempts and is nominated like any Workload. It has no object. What it gets goes to its
Workload: see `FitCommitter`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from extender.placement.ledger.holds import DomainsChanged, HeldPodSet, Holds, Loss
from extender.placement.search.topology.anchors import required_domain
from extender.queueing.entries import WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import HOLDING, Phase, Trigger
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import PodSetSpec, TopUp, TopUpKind, Workload, object_key, top_up_key
from extender.queueing.notices import SetupChanged, WaitChanged, WorkloadChanged
from extender.queueing.settings import QueueingSettings
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps


class TopUps:
    """Keeps one top-up in the queue for each Workload that needs one. Lost places come first."""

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
        self._unadmitted: set[Key] = set()  # those in the phase QUOTA_RESERVED
        bus.subscribe(WorkloadChanged, self._on_change)
        bus.subscribe(SetupChanged, lambda _: self._changed.update(self._with_top_up, self._unadmitted))
        bus.subscribe(DomainsChanged, self._on_new_domains)

    def take_over(self) -> None:
        """Look again at the Workloads that wait with their quota. What was known of their places is gone."""
        self._changed |= self._unadmitted

    def update(self) -> Steps[None]:
        """Add, change and remove the top-ups of the Workloads that have changed."""
        self._changed |= self._holds.changed
        self._holds.changed.clear()
        for key in sorted(self._changed):
            self._changed.discard(key)  # one by one, since a loss of the lead can end this at any pause
            entry = self._manager.entries.get(key)
            top_up = None
            if entry is not None and entry.phase in HOLDING:
                stranded = self._stranded_pods(entry.workload)
                self._set_deadline(entry, misses_a_pod=self._misses_a_pod(entry.workload, stranded))
                top_up = self._top_up_for(entry, stranded)
                if entry.phase is Phase.QUOTA_RESERVED:
                    self._note_whether_placed(entry, stranded)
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
        self._unadmitted.discard(key)
        if entry is None:
            self._changed.discard(key)
            self._with_top_up.discard(key)
        elif entry.phase is Phase.QUOTA_RESERVED:
            self._unadmitted.add(key)
            self._changed.add(key)
        elif key in self._with_top_up or entry.workload.elastic or self._stranded_pods(entry.workload):
            self._changed.add(key)

    def _on_new_domains(self, notice: DomainsChanged) -> None:
        if notice.key.workload in self._with_top_up:
            self._changed.add(notice.key.workload)

    def _note_whether_placed(self, entry: WorkloadEntry, stranded: Mapping[str, int]) -> None:
        """Let a Workload be admitted, as far as its places go, or keep it from that."""
        workload = entry.workload
        is_revised = not self._holds.revised.isdisjoint(workload.pod_set_keys())
        if is_revised:  # Its holds have yet to be checked against what a check has added to its pods.
            self._changed.add(workload.key)
        has_places = not (is_revised or stranded or self._lacks_first_places(workload))
        if has_places != entry.has_places:
            entry.has_places = has_places
            self._bus.publish(WaitChanged(workload.key))

    def _lacks_first_places(self, workload: Workload) -> bool:
        """Whether a Workload that is not admitted needs places, and none have ever been kept for it."""
        admission = workload.admission
        if admission is None or self._holds.any_open(workload.pod_set_keys()):
            return False
        return admission.has_topology or (workload.has_pods and self._checks_fit(admission))

    def _checks_fit(self, admission: Admission) -> bool:
        queue = self._manager.catalog.cluster_queues.get(admission.cluster_queue)
        return queue is not None and queue.check_fit and self._settings.check_fit

    def _has_its_nodes(self, workload: Workload, admission: Admission) -> bool:
        """Whether every check that is to bring nodes for the Workload is Ready."""
        catalog = self._manager.catalog
        queue = catalog.cluster_queues.get(admission.cluster_queue)
        return (
            queue is not None
            and catalog.checks_that_bring_nodes(queue, admission.flavors()) <= workload.ready_checks
        )

    def _stranded_pods(self, workload: Workload) -> dict[str, int]:
        """Count by pod set the admitted pods that have no place."""
        incomplete = [key for key in workload.pod_set_keys() if key in self._holds.incomplete]
        return {key.pod_set: pods for key in incomplete if (pods := self._holds.stranded(key))}

    def _misses_a_pod(self, workload: Workload, stranded: Mapping[str, int]) -> bool:
        """Whether a lost place keeps a pod from running. A ready gang can lose an unused hold."""
        held = [self._holds.pod_sets[workload.pod_set_key(name)] for name in stranded]
        # Where nobody reports readiness, a gang that Kueue placed may be running well without those pods.
        may_be_whole = workload.admitted and not workload.reports_readiness and all(map(_was_adopted, held))
        if not workload.pods_ready and not may_be_whole:
            return bool(stranded)
        return any(Loss.CERTAIN in pod_set.losses.values() for pod_set in held)

    def _set_deadline(self, entry: WorkloadEntry, *, misses_a_pod: bool) -> None:
        """Note when a gang that lacks places must give back its other ones, which it cannot use alone."""
        workload, waiting = entry.workload, self._settings.wait_for_pods_ready
        seconds = self._settings.gang_recovery_seconds
        # A gang that is tied to a domain could wait there for ever, so it does not need `waitForPodsReady`.
        if not (workload.admission and workload.admission.has_topology):
            seconds = min(seconds, waiting.recovery_timeout if waiting else 0)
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
        if not workload.admitted and self._lacks_first_places(workload):
            if not self._has_its_nodes(workload, admission):
                return None
            pods = admission.limited_to(workload.pods()).pods()
            return self._record(workload, TopUp(workload.key, admission, TopUpKind.FIRST_PLACES), pods)
        if stranded and (self._checks_fit(admission) or admission.has_topology):
            if not all(self._can_top_up(workload, name) for name in stranded):
                return None
            return self._record(workload, TopUp(workload.key, admission, TopUpKind.RECOVERY), stranded)
        if workload.admitted and (pods := workload.unadmitted_pods()):
            # New pods queue from when they were asked for, so that growing is no way round the queue.
            earlier = self._manager.entries.get(top_up_key(workload.key))
            is_same = earlier is not None and not earlier.workload.is_recovery
            queued_at = earlier.workload.queued_at if earlier and is_same else None
            record = self._record(workload, TopUp(workload.key, admission, TopUpKind.GROWTH), pods)
            return replace(record, queued_at=queued_at or workload.growing_since or self._clock())
        return None

    def _can_top_up(self, workload: Workload, pod_set: str) -> bool:
        """Whether any places in the pod set's domain would do. Slices need theirs in the domain of each."""
        key = workload.pod_set_key(pod_set)
        held = self._holds.pod_sets.get(key)
        if held is None or held.domains is None:
            return True
        needs = held.domains.needs
        return bool(needs and not needs.request.slices) and required_domain(self._holds, key) is not None

    def _as_asked(self, workload: Workload, spec: PodSetSpec, pods: int) -> PodSetSpec:
        """Describe further pods of a pod set. They must join the others in the domain that it requires."""
        spec = spec._replace(pods=pods, min_pods=None)
        if pods and spec.topology is not None and spec.topology.required:
            labels = required_domain(self._holds, workload.pod_set_key(spec.name)) or {}
            return spec._replace(added_rules=spec.added_rules.adding(labels, ()))
        return spec

    def _record(self, workload: Workload, top_up: TopUp, pods: Mapping[str, int]) -> Workload:
        return replace(
            workload,
            key=top_up_key(workload.key),
            seen_as=Trigger.SEEN_PENDING,
            pod_sets=tuple(
                self._as_asked(workload, spec, pods.get(spec.name, 0)) for spec in workload.pod_sets
            ),
            problem=self._why_stuck(workload, top_up.admission)
            or (self._why_not_growing(workload) if top_up.is_growth else ""),
            admission=None,
            admitted=False,
            pods_ready=False,
            growing_since=0,
            top_up=top_up,
        )

    def _why_not_growing(self, workload: Workload) -> str:
        for name in workload.unadmitted_pods():
            if not self._can_top_up(workload, name):
                return f"pod set {name} cannot grow, because it has slices or its domain is gone"
        return workload.problem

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


def _was_adopted(held: HeldPodSet) -> bool:
    return held.domains is not None and not held.domains.was_complete

"""The timed mode with Kueue objects: it plays the API server and the job controllers to the queue stage."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from extender.devices.settings import DeviceSettings
from extender.engine import Engine
from extender.jobs.framework.priority import WORKLOAD_CLASS, read_priority_class
from extender.jobs.framework.topology_requests import asked_by
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.entries import PodSetKey
from extender.queueing import keys
from extender.queueing.lifecycle import next_status
from extender.queueing.model.phases import Phase
from extender.queueing.model.queues import (
    read_cluster_queue,
    read_cohort,
    read_flavor,
    read_local_queue,
    read_topology,
)
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_changes import release_quota
from extender.queueing.model.status_json import read_status, write_status
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import Workload, read_templates, read_workload
from extender.queueing.notices import WorkloadChanged
from extender.queueing.wording import describe_wait
from extender.replay.first_fit import FirstFit
from extender.replay.scenario import Pod, blaming
from extender.replay.trace import TraceError, TraceWorkload
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.steps import run_to_end
from extender.values.timestamps import format_time

_NAME_LABEL = "kubernetes.io/metadata.name"


@dataclass
class _Gang:
    """The pods of one Workload."""

    key: Key
    numbers: list[int] = field(default_factory=list)
    first_departure: float = math.inf  # in the trace
    unfinished: dict[int, str] = field(default_factory=dict)  # their pod sets
    obj: Json = field(default_factory=dict)


class Queued:
    """Admits pods through their queues, and sends those that name none straight to the scheduler.

    Pods stop, and are ready, at once. Admission checks are skipped, since nobody would answer them.
    """

    def __init__(
        self, objects: Sequence[Json], devices: DeviceSettings, engine: Engine, pods: Sequence[Pod]
    ) -> None:
        self._pods = pods
        self._engine = engine
        self._queues = engine.queues
        self._templates = TemplateReader(devices, kueue_arithmetic=engine.charges.settings.kueue_arithmetic)
        self._scheduler = FirstFit(engine, pods)
        self._decided: dict[Key, None] = {}  # the Workloads whose admission or eviction is to be stored
        engine.bus.subscribe(WorkloadChanged, self._on_change)
        self._gang_of = _gangs(pods)
        self._by_key = {gang.key: gang for gang in self._gang_of.values()}
        self._priorities: dict[str, int] = {}
        for namespace in {pod.source.namespace for pod in pods}:
            self._queues.set_namespace(namespace, {_NAME_LABEL: namespace})
        for obj in objects:
            self._add(obj)

    def arrive(self, number: int, now: float) -> None:
        if (gang := self._gang_of.get(number)) is None:
            self._scheduler.arrive(number, now)
        elif number == gang.numbers[-1]:
            self._create_workload(gang, now)

    def leave(self, number: int, now: float) -> None:
        # The Workload hears first, or the room would be held for a replacement.
        if gang := self._gang_of.get(number):
            pod_set = gang.unfinished.pop(number)
            status = read_status(gang.obj)
            ended = {pod_set: status.reclaimable_pods.get(pod_set, 0) + 1}
            if gang.unfinished:
                self._store(gang, replace(status, reclaimable_pods={**status.reclaimable_pods, **ended}))
            else:
                self._queues.set_workload(gang.key, None)
        self._scheduler.leave(number, now)

    def settle(self, now: float) -> Iterator[tuple[int, Placement | None]]:
        run_to_end(self._engine.cycle.tick())
        while run_to_end(self._engine.cycle.run_round()):
            decided, self._decided = self._decided, {}
            for key in [key for key in decided if self._queues.entries[key].phase is Phase.EVICTING]:
                yield from self._stop(self._by_key[key], now)
            for key in [key for key in decided if self._queues.entries[key].phase is Phase.ASSUMED]:
                yield from self._start(self._by_key[key], now)
            self._decided.clear()
        for number, placement in self._scheduler.settle(now):
            if gang := self._gang_of.get(number):
                pod_set = PodSetKey(gang.key, gang.unfinished[number])
                self._engine.pods.bound(str(number), placement.booking, pod_set)
            yield number, placement

    def why_waiting(self, number: int) -> str:
        gang = self._gang_of.get(number)
        if gang is None or (entry := self._queues.entries[gang.key]).workload.admission:
            return self._scheduler.why_waiting(number)
        if reason := self._queues.catalog.why_inadmissible(entry.workload.queue) or entry.workload.problem:
            return reason
        if entry.setback is not None:
            return entry.setback.message
        no_fit = self._queues.no_fit_of(gang.key)
        return (
            describe_wait(no_fit, entry.nomination)
            if no_fit
            else "it is behind a Workload that cannot be admitted"
        )

    def _on_change(self, notice: WorkloadChanged) -> None:
        if notice.after in (Phase.ASSUMED, Phase.EVICTING):
            self._decided[notice.key] = None

    def _add(self, obj: Json) -> None:
        queues, key, settings = self._queues, key_of(obj), self._engine.charges.settings
        match obj["kind"]:
            case "ResourceFlavor":
                queues.set_flavor(key.name, read_flavor(obj))
            case "Topology":
                queues.set_topology(key.name, read_topology(obj))
            case "Cohort":
                queues.set_cohort(key.name, read_cohort(obj, settings))
            case "ClusterQueue":
                queues.set_cluster_queue(key.name, replace(read_cluster_queue(obj, settings), checks={}))
            case "LocalQueue":
                queues.set_local_queue(Key(key.namespace or "default", key.name), read_local_queue(obj))
            case "Namespace":
                queues.set_namespace(key.name, labels_of(obj) | {_NAME_LABEL: key.name})
            case "WorkloadPriorityClass":
                self._priorities[key.name] = int(obj["value"])

    def _create_workload(self, gang: _Gang, now: float) -> None:
        first = self._pods[gang.numbers[0]]
        if recorded := first.source.workload:
            gang.obj = self._as_recorded(gang, recorded)
        else:
            gang.obj = self._from_pods(gang)
        gang.obj["metadata"] |= gang.key._asdict() | {
            "uid": gang.key.name,
            "creationTimestamp": format_time(recorded.created_at if recorded else now),
            "resourceVersion": gang.numbers[-1],
        }
        with blaming(first.source.where):
            self._store(gang, read_status(gang.obj))

    def _as_recorded(self, gang: _Gang, recorded: TraceWorkload) -> Json:
        """Build a Workload as it was submitted, but with the priority that the queue files give its class."""
        gang.unfinished = {number: self._pods[number].source.pod_set for number in gang.numbers}
        counts = Counter(gang.unfinished.values())
        spec = recorded.obj["spec"] | {
            "podSets": [
                pod_set | {"count": counts[name]}
                for name, pod_set in recorded.pod_sets.items()
                if counts[name]
            ]
        }
        source = read_priority_class(spec)
        if source and source.kind == WORKLOAD_CLASS and source.name in self._priorities:
            spec["priority"] = self._priorities[source.name]
        owner: Json = next(iter(recorded.obj["metadata"].get("ownerReferences") or ()), {})
        metadata = {
            "annotations": annotations_of(recorded.obj),
            "ownerReferences": [{"name": gang.key.name, "uid": gang.key.name} | owner],
        }
        return {"metadata": metadata, "spec": spec}

    def _from_pods(self, gang: _Gang) -> Json:
        """Build a Workload with one pod set for each group of equal pods."""
        alike = defaultdict(list)
        for number in gang.numbers:
            pod = self._pods[number]
            alike[pod.request, pod.rules, repr(asked_by(pod.source.obj))].append(number)
        pod_sets = {f"set-{position}": numbers for position, numbers in enumerate(alike.values())}
        gang.unfinished = {number: name for name, numbers in pod_sets.items() for number in numbers}
        first = self._pods[gang.numbers[0]]
        priority_class = labels_of(first.source.obj).get(keys.PRIORITY_CLASS)
        if priority_class and priority_class not in self._priorities:
            raise TraceError(
                f"{first.source.where}: the queue files have no WorkloadPriorityClass {priority_class}"
            )
        return {
            "metadata": {"ownerReferences": [{"name": first.name}]},
            "spec": {
                "queueName": first.queue_name,
                "priority": self._priorities[priority_class] if priority_class else first.priority,
                "podSets": [self._pod_set(name, numbers) for name, numbers in pod_sets.items()],
            },
        }

    def _pod_set(self, name: str, numbers: list[int]) -> Json:
        template = self._pods[numbers[0]].source.obj
        pod_set = {"name": name, "count": len(numbers), "template": template}
        if request := asked_by(template):
            pod_set["topologyRequest"] = request
        return pod_set

    def _store(self, gang: _Gang, status: WorkloadStatus) -> Workload:
        """Write a Workload's status, and show the result to the engine."""
        write_status(gang.obj, status)
        templates = read_templates(gang.obj, self._templates)
        workload = read_workload(gang.obj, templates, self._engine.charges.settings)
        self._queues.set_workload(gang.key, workload)
        return workload

    def _due_status(self, gang: _Gang, now: float) -> WorkloadStatus:
        return next_status(self._queues, gang.key, read_status(gang.obj), None, now).status

    def _start(self, gang: _Gang, now: float) -> Iterator[tuple[int, Placement]]:
        """Store an admission, and start the pods in the places that are held for them."""
        status = self._due_status(gang, now).with_condition(
            ConditionType.PODS_READY, True, "Started", "", now
        )
        workload = self._store(gang, status)
        assignments = workload.admission.assignments if workload.admission else ()
        flavors = {each.pod_set: each.flavors.values() for each in assignments}
        for number, name in gang.unfinished.items():
            pod_set = workload.pod_set_key(name)
            held = self._engine.holds.pod_sets.get(pod_set)
            if held is not None and held.holds:
                placement = self._engine.ledger.entries[next(iter(held.holds))].placement
                self._engine.pods.bound(str(number), placement.booking, pod_set)
                yield number, placement
            else:  # It was admitted on quota alone.
                rules = self._queues.catalog.rules_on(workload.pod_set(name).rules, flavors[name])
                self._scheduler.arrive(number, now, rules)

    def _stop(self, gang: _Gang, now: float) -> Iterator[tuple[int, None]]:
        """Store an eviction, stop the pods, and give the quota back."""
        if self._queues.entries[gang.key].assumption is not None:  # It was admitted in this very round.
            self._store(gang, self._due_status(gang, now))
        self._store(gang, self._due_status(gang, now))
        for number in gang.unfinished:
            if self._engine.pods.entry(str(number)) is not None:
                self._engine.pods.release(str(number))
                yield number, None
            else:
                self._scheduler.withdraw(number)
        self._store(gang, release_quota(read_status(gang.obj), now))


def _gangs(pods: Sequence[Pod]) -> dict[int, _Gang]:
    """Find each queued pod's gang, by the pod's number.

    The pods of a recorded Workload are one gang. So are those of a Job or a pod group without one, if they
    came before the first of them left.
    """
    latest: dict[object, _Gang] = {}
    gangs = {}
    for number, pod in enumerate(pods):
        if not pod.queue_name and not pod.source.workload:
            continue
        owners = pod.source.obj["metadata"].get("ownerReferences") or ()
        jobs = tuple((owner.get("name"), owner.get("uid")) for owner in owners if owner.get("kind") == "Job")
        identity = pod.source.workload or (
            pod.source.namespace,
            pod.queue_name,
            labels_of(pod.source.obj).get(keys.POD_GROUP_NAME) or jobs or number,
        )
        if identity not in latest or latest[identity].first_departure <= pod.arrival:
            latest[identity] = _Gang(Key(pod.source.namespace, f"workload-{number}"))
        gang = gangs[number] = latest[identity]
        gang.numbers.append(number)
        if pod.source.departure is not None and not pod.source.workload:
            gang.first_departure = min(gang.first_departure, pod.source.departure)
    return gangs

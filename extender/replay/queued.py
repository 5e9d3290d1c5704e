"""The timed mode with Kueue objects: it plays the API server and the job controllers to the queue stage."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from extender.devices.vendors import DeviceSettings
from extender.placement.bookings import Placement
from extender.placement.holds import Holds
from extender.placement.placer import Placer
from extender.queueing import keys
from extender.queueing.cycle import Cycle
from extender.queueing.lifecycle import review
from extender.queueing.model.queues import read_cluster_queue, read_cohort, read_flavor, read_local_queue
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import Workload, read_workload
from extender.queueing.release import release_reservation
from extender.queueing.settings import QueueingSettings
from extender.queueing.state import Queues
from extender.replay.first_fit import FirstFit
from extender.replay.scenario import Pod
from extender.replay.trace import TraceError
from extender.values.conditions import set_condition
from extender.values.objects import Json, Key, key_of, labels_of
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
    """Pods that name no queue go straight to the scheduler. Pods stop, and are ready, at once."""

    def __init__(
        self,
        objects: Sequence[Json],
        devices: DeviceSettings,
        settings: QueueingSettings,
        placer: Placer,
        pods: Sequence[Pod],
    ) -> None:
        self._pods = pods
        self._settings = settings
        self._ledger = placer.ledger
        self._templates = TemplateReader(devices)
        self._holds = Holds(placer)
        self._queues = Queues(self._holds)
        self._cycle = Cycle(self._queues, placer, settings)
        self._scheduler = FirstFit(placer, pods)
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
            next(each for each in gang.obj["status"]["reclaimablePods"] if each["name"] == pod_set)[
                "count"
            ] += 1
            if gang.unfinished:
                self._publish(gang)
            else:
                self._queues.set_workload(gang.key, None)
        self._holds.release(str(number))

    def settle(self, now: float) -> Iterator[tuple[int, Placement | None]]:
        self._cycle.tick(now)
        while (step := self._cycle.step(now)) is not None:
            for key in step.evicted:
                yield from self._stop(self._by_key[key], now)
            if step.admitted:
                yield from self._start(self._by_key[step.admitted], now)
        for number, placement in self._scheduler.settle(now):
            if gang := self._gang_of.get(number):
                pod_set = self._queues.workloads[gang.key].pod_set_key(gang.unfinished[number])
                self._holds.bound(str(number), placement.booking, pod_set)
            yield number, placement

    def why_waiting(self, number: int) -> str:
        gang = self._gang_of.get(number)
        if gang is None or (workload := self._queues.workloads[gang.key]).admission:
            return self._scheduler.why_waiting(number)
        wait = self._queues.wait_of(gang.key)
        reason = self._queues.catalog.why_inadmissible(workload.queue) or workload.problem
        return reason or (wait.message if wait else "it is behind a Workload that cannot be admitted")

    def _add(self, obj: Json) -> None:
        queues, key = self._queues, key_of(obj)
        match obj["kind"]:
            case "ResourceFlavor":
                queues.set_flavor(key.name, read_flavor(obj))
            case "Cohort":
                queues.set_cohort(key.name, read_cohort(obj))
            case "ClusterQueue":
                queues.set_cluster_queue(key.name, read_cluster_queue(obj))
            case "LocalQueue":
                queues.set_local_queue(Key(key.namespace or "default", key.name), read_local_queue(obj))
            case "Namespace":
                queues.set_namespace(key.name, labels_of(obj) | {_NAME_LABEL: key.name})
            case "WorkloadPriorityClass":
                self._priorities[key.name] = int(obj["value"])

    def _create_workload(self, gang: _Gang, now: float) -> None:
        alike = defaultdict(list)
        for number in gang.numbers:
            alike[self._pods[number].request, self._pods[number].rules].append(number)
        pod_sets = {f"set-{position}": numbers for position, numbers in enumerate(alike.values())}
        gang.unfinished = {number: name for name, numbers in pod_sets.items() for number in numbers}
        first = self._pods[gang.numbers[0]]
        priority_class = labels_of(first.source.obj).get(keys.PRIORITY_CLASS)
        if priority_class and priority_class not in self._priorities:
            raise TraceError(
                f"{first.source.where}: the queue files have no WorkloadPriorityClass {priority_class}"
            )
        gang.obj = {
            "metadata": gang.key._asdict()
            | {
                "uid": gang.key.name,
                "creationTimestamp": format_time(now),
                "resourceVersion": gang.numbers[-1],
                "ownerReferences": [{"name": first.name}],
            },
            "spec": {
                "queueName": first.queue_name,
                "priority": self._priorities[priority_class] if priority_class else first.priority,
                "podSets": [
                    {"name": name, "count": len(numbers), "template": self._pods[numbers[0]].source.obj}
                    for name, numbers in pod_sets.items()
                ],
            },
            "status": {"reclaimablePods": [{"name": name, "count": 0} for name in pod_sets]},
        }
        self._publish(gang)

    def _publish(self, gang: _Gang) -> Workload:
        workload = read_workload(gang.obj, self._templates, self._settings)
        self._queues.set_workload(gang.key, workload)
        return workload

    def _start(self, gang: _Gang, now: float) -> Iterator[tuple[int, Placement]]:
        review(gang.obj, self._queues, None, now)
        set_condition(gang.obj, "PodsReady", True, "Started", "", now)
        workload = self._publish(gang)
        assignments = workload.admission.assignments if workload.admission else ()
        flavors = {each.pod_set: each.flavors.values() for each in assignments}
        for number, name in gang.unfinished.items():
            pod_set = workload.pod_set_key(name)
            if hold := next(self._holds.available_to(str(number), pod_set), None):
                self._holds.commit(str(number), hold.placement.booking, pod_set, hold.owner)
                yield number, hold.placement
            else:  # It was admitted on quota alone.
                rules = self._queues.catalog.rules_on(self._pods[number].rules, flavors[name])
                self._scheduler.arrive(number, now, rules)

    def _stop(self, gang: _Gang, now: float) -> Iterator[tuple[int, None]]:
        review(gang.obj, self._queues, None, now)
        self._publish(gang)
        for number in gang.unfinished:
            if str(number) in self._ledger.bookings:
                self._holds.release(str(number))
                yield number, None
            else:
                self._scheduler.withdraw(number)
        release_reservation(gang.obj, now)
        self._publish(gang)


def _gangs(pods: Sequence[Pod]) -> dict[int, _Gang]:
    """By pod. Those of a Job or a pod group are one Workload, if they came before the first of them left."""
    latest: dict[object, _Gang] = {}
    gangs = {}
    for number, pod in enumerate(pods):
        if not pod.queue_name:
            continue
        owners = pod.source.obj["metadata"].get("ownerReferences") or ()
        jobs = tuple((owner.get("name"), owner.get("uid")) for owner in owners if owner.get("kind") == "Job")
        identity = (
            pod.source.namespace,
            pod.queue_name,
            labels_of(pod.source.obj).get(keys.POD_GROUP_NAME) or jobs or number,
        )
        if identity not in latest or latest[identity].first_departure <= pod.arrival:
            latest[identity] = _Gang(Key(pod.source.namespace, f"workload-{number}"))
        gang = gangs[number] = latest[identity]
        gang.numbers.append(number)
        if pod.source.departure is not None:
            gang.first_departure = min(gang.first_departure, pod.source.departure)
    return gangs

"""From a recording's Workloads to the pods that a replay places, in the stead of those that ran on them."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count
from operator import attrgetter

from extender.jobs.framework import topology_keys
from extender.queueing import keys
from extender.queueing.admission.nominator import MAX_PODS
from extender.replay.histories import History
from extender.replay.run_times import Estimates, RunTimes
from extender.replay.trace import TraceError, TracePod, TraceWorkload
from extender.values.objects import Json, annotations_of, labels_of

_MAX_PODS_IN_ALL = 2_000_000

_Tie = tuple[str, str, str]  # the namespace, kind and name of a Workload or of its owner


def pods_to_replay(entries: Sequence[TracePod | History], end: float, warnings: list[str]) -> list[TracePod]:
    """List a recording's pods in file order, with one for each place of each Workload."""
    histories = [entry for entry in entries if isinstance(entry, History)]
    untied = [entry for entry in entries if isinstance(entry, TracePod)]
    if not histories:
        return untied
    untied = _tie_to_workloads(untied, histories)
    all_times = [RunTimes(history, end) for history in _within_limits(histories, warnings)]
    warnings += _describe_estimates(all_times)
    estimates, flavors = Estimates(all_times), _FlavorRules(histories)
    pods_of: dict[int, list[TracePod]] = {id(pod): [pod] for pod in untied}
    for pod in untied:
        pod.was_running = pod.start == 0
    for times in all_times:
        pods_of[id(times.history)] = list(_pods_of(times, estimates, flavors, end))
    return [pod for entry in entries for pod in pods_of.get(id(entry), ())]


def _tie_to_workloads(pods: Sequence[TracePod], histories: Sequence[History]) -> list[TracePod]:
    """Give each Workload the pods that ran on it, and return the others."""
    by_tie: dict[_Tie, list[History]] = defaultdict(list)
    for history in sorted(histories, key=attrgetter("arrival")):
        by_tie[history.namespace, "Workload", history.obj["metadata"]["name"]].append(history)
        if owner := history.owner:
            by_tie[history.namespace, str(owner.get("kind")), str(owner.get("name"))].append(history)
    untied = []
    for pod in pods:
        namesakes = next((by_tie[tie] for tie in _ties_of(pod) if tie in by_tie), None)
        if namesakes is None:
            untied.append(pod)
            continue
        # A name can be used again. The pod belongs to the last Workload that came before it started.
        started = math.inf if pod.start is None else pod.start
        namesakes[max(0, bisect_right(namesakes, started, key=attrgetter("arrival")) - 1)].pods.append(pod)
    return untied


def _ties_of(pod: TracePod) -> Iterator[_Tie]:
    """Yield what could lead from a pod to its Workload. Kueue does not always write the annotation."""
    metadata, labels = pod.obj["metadata"], labels_of(pod.obj)
    for name in (annotations_of(pod.obj).get(keys.WORKLOAD), labels.get(keys.POD_GROUP_NAME)):
        if name:
            yield pod.namespace, "Workload", name
    if keys.QUEUE_NAME in labels:
        yield pod.namespace, "Pod", metadata["name"]
    for owner in metadata.get("ownerReferences") or ():
        yield pod.namespace, str(owner.get("kind")), str(owner.get("name"))


def _within_limits(histories: Sequence[History], warnings: list[str]) -> Iterator[History]:
    """Leave out the Workloads that are too large for the server too. A tenant can ask for any count."""
    total = 0
    for history in histories:
        sizes = [sum(event.pods.values()) for event in history.events if event.pods]
        if max(sizes, default=0) > MAX_PODS:
            warnings.append(f"{history.where}: a Workload of over {MAX_PODS:,} pods is left out")
            continue
        total += sum(max(0, after - before) for before, after in zip([0, *sizes], sizes, strict=False))
        if total > _MAX_PODS_IN_ALL:
            raise TraceError(f"{history.where}: the Workloads so far have over {_MAX_PODS_IN_ALL:,} pods")
        yield history


def _describe_estimates(all_times: Sequence[RunTimes]) -> list[str]:
    """Warn of each kind of Workload whose run in a replay is not simply the recorded one."""
    unknown = [each for each in all_times if not each.is_complete]
    never_started = sum(each.admitted_at is None for each in unknown)
    counts = {
        "never started in the recording, so a run time is estimated": never_started,
        "had not run to the end in the recording, so the rest is estimated": len(unknown) - never_started,
        "ended while waiting, and will wait no longer here": sum(
            each.withdrawn_at is not None for each in all_times
        ),
        "had an eviction in the recording, so the longest run is taken": sum(
            each.was_evicted for each in all_times
        ),
    }
    return [f"{n:,} of {len(all_times):,} Workloads {what}" for what, n in counts.items() if n]


class _FlavorRules:
    """The selectors and tolerations that pods really ran with, for the modes that assign no flavor."""

    def __init__(self, histories: Sequence[History]) -> None:
        self._tolerations: dict[tuple[str, str], list[Json]] = defaultdict(list)  # that a queue has added
        for history in histories:
            added = self._tolerations[history.queue]
            for name, pod_set in history.pod_sets.items():
                own = pod_set["template"]["spec"].get("tolerations") or []
                for pod in _ran_in(history, name)[:1]:
                    given = pod.obj["spec"].get("tolerations")
                    for toleration in given if isinstance(given, list) else ():
                        if toleration not in own and toleration not in added:
                            added.append(toleration)

    def of(self, history: History, pod_set: str) -> Json:
        """Return the fields that replace those of a pod set's template."""
        own = history.pod_sets[pod_set]["template"]["spec"].get("tolerations") or []
        fields: Json = {"tolerations": own + self._tolerations[history.queue]}
        for pod in _ran_in(history, pod_set)[-1:]:
            # The selector of a pod with a topology annotation also pins it to one domain.
            if annotations_of(pod.obj).keys().isdisjoint(topology_keys.MODES):
                fields["nodeSelector"] = pod.obj["spec"].get("nodeSelector") or {}
        return fields


def _ran_in(history: History, pod_set: str) -> list[TracePod]:
    if len(history.pod_sets) == 1:
        return history.pods
    return [pod for pod in history.pods if labels_of(pod.obj).get(keys.POD_SET) == pod_set]


def _pods_of(times: RunTimes, estimates: Estimates, flavors: _FlavorRules, end: float) -> Iterator[TracePod]:
    """Yield a pod for each of a Workload's places. Each growth is replayed as a Workload of its own."""
    history = times.history
    admitted_before = min(0, times.admitted_at or 0)  # What it ran before the recording is not replayed.
    estimate = estimates.seconds_for(times)
    objects = {name: _pod_objects(history, name, flavors) for name in history.pod_sets}
    gangs: dict[float | None, TraceWorkload] = {}
    for place in times.places:
        is_growth = place.grown_at is not None
        created = history.arrival if place.grown_at is None else place.grown_at
        if place.grown_at not in gangs:
            gangs[place.grown_at] = TraceWorkload(history.obj, history.pod_sets, created)
        seconds = (place.longest or 0) if place.is_complete else estimate
        seconds = max(0, seconds + (0 if is_growth else admitted_before))
        arrival = max(0, created)
        yield TracePod(
            next(objects[place.pod_set]),
            history.where,
            arrival,
            departure=None if seconds == math.inf else arrival + seconds,
            workload=gangs[place.grown_at],
            pod_set=place.pod_set,
            waited=0 if is_growth else max(0, admitted_before - created),
            was_running=not is_growth and times.admitted_at is not None and times.admitted_at <= 0,
            withdrawn_at=None if times.withdrawn_at is None else max(arrival, times.withdrawn_at),
            latest_end=math.inf if place.is_complete else end,
        )


def _pod_objects(history: History, pod_set: str, flavors: _FlavorRules) -> Iterator[Json]:
    """Yield as many Pods of a pod set as are asked for. The first are named after those that really ran."""
    template, workload = history.pod_sets[pod_set]["template"], history.obj
    spec = template["spec"] | flavors.of(history, pod_set) | {"priority": workload["spec"].get("priority", 0)}
    of_deployment = annotations_of(template).get(keys.SUSPENDING_PARENT) == "deployment"
    metadata = {
        "namespace": workload["metadata"].get("namespace", ""),
        "labels": {keys.QUEUE_NAME: workload["spec"].get("queueName", "")},
        "annotations": annotations_of(template),
        "ownerReferences": [{"kind": "ReplicaSet"}] if of_deployment else [],
    }
    real_names = dict.fromkeys(pod.obj["metadata"]["name"] for pod in _ran_in(history, pod_set))
    made_up = (f"{workload['metadata']['name']}-{pod_set}-{index}" for index in count(len(real_names)))
    for name in chain(real_names, made_up):
        yield {"metadata": metadata | {"name": name}, "spec": spec}

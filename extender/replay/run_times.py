"""How long each pod of a recorded Workload kept its place, and an estimate where the trace does not say."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from extender.queueing import keys
from extender.queueing.model.status import WorkloadStatus
from extender.queueing.model.time_limits import workload_limit
from extender.replay.histories import ENDINGS, Change, Event, History
from extender.values.objects import annotations_of

_SERVING_KINDS = ("StatefulSet", "LeaderWorkerSet", "RayCluster", "RayService")


@dataclass(slots=True)
class Place:
    """The room of one pod in a Workload. Pods that replace each other in it count as one."""

    pod_set: str
    grown_at: float | None = None  # if it was added while the Workload ran
    since: float | None = None  # when its present run began
    longest: float | None = None  # of its runs, if it had any
    is_complete: bool = False  # It was given back, and not taken away.

    def stop(self, now: float) -> None:
        if self.since is not None:
            self.longest = max(self.longest or 0, now - self.since)
        self.since = None


class RunTimes:
    """Follows a Workload's events to the end of the recording, and times each of its places."""

    def __init__(self, history: History, end: float) -> None:
        self.history = history
        self.places: list[Place] = []
        self.admitted_at: float | None = None  # for the first time
        self.withdrawn_at: float | None = None  # if it ended while it waited
        self.was_evicted = False
        self._current: dict[str, list[Place]] = defaultdict(list)
        self._is_running = False
        self._awaits_start = False
        starts = [Event(event=Change.STARTED, at=pod.start) for pod in history.pods if pod.start is not None]
        for event in sorted(history.events + starts, key=attrgetter("at")):
            if event.event in ENDINGS:
                self._end(event.at)
                break
            self._follow(event)
        for place in self._current_places():
            place.stop(end)
            self.places.append(place)

    @property
    def is_complete(self) -> bool:
        return all(place.is_complete for place in self.places)

    @property
    def longest(self) -> float:
        return max((place.longest or 0 for place in self.places), default=0)

    @property
    def is_serving(self) -> bool:
        """Whether it is of a kind that runs until somebody deletes it. A Deployment only marks its pods."""
        return self.history.owner.get("kind") in _SERVING_KINDS or any(
            keys.SUSPENDING_PARENT in annotations_of(pod_set["template"])
            for pod_set in self.history.pod_sets.values()
        )

    def _follow(self, event: Event) -> None:
        match event.event:
            case Change.RESIZED:
                for name in self.history.pod_sets:
                    self._resize(name, event.pods.get(name, 0), event.at)
            case Change.ADMITTED:
                self.admitted_at = event.at if self.admitted_at is None else self.admitted_at
                # Without held cards its pods may yet wait for a node, which is no part of their run.
                self._awaits_start = event.quota_only and event.at >= 0
                self._begin_run(event.at)
            case Change.STARTED if self._awaits_start:
                self._awaits_start = False
                self._begin_run(event.at)
            case Change.EVICTED:
                self.was_evicted, self._is_running, self._awaits_start = True, False, False
                for place in self._current_places():
                    place.stop(event.at)

    def _begin_run(self, now: float) -> None:
        self._is_running = True
        for place in self._current_places():
            place.since = now

    def _resize(self, pod_set: str, count: int, now: float) -> None:
        places = self._current[pod_set]
        while len(places) < count:
            places.append(Place(pod_set, grown_at=now, since=now) if self._is_running else Place(pod_set))
        while len(places) > count:
            place = places.pop()
            place.stop(now)
            if place.longest is not None:  # One that never ran was only a size that it asked for once.
                place.is_complete = True
                self.places.append(place)

    def _end(self, now: float) -> None:
        if not self._is_running:
            self.withdrawn_at = now
        # An eviction deletes gated pods for good. Their replacements are recorded as new Workloads.
        is_over = self._is_running or (self.was_evicted and self.history.owner.get("kind") == "Pod")
        for place in self._current_places():
            place.stop(now)
            place.is_complete = is_over

    def _current_places(self) -> list[Place]:
        return [place for places in self._current.values() for place in places]


class Estimates:
    """Estimates run times from those of the Workloads that ran to their end."""

    def __init__(self, all_times: Iterable[RunTimes]) -> None:
        self._by_queue: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._of_all: list[float] = []
        known = [
            each
            for each in all_times
            if each.places and each.is_complete and each.withdrawn_at is None and not each.is_serving
        ]
        for each in sorted(known, key=attrgetter("longest")):
            self._by_queue[each.history.queue].append(each.longest)
            self._of_all.append(each.longest)

    def seconds_for(self, times: RunTimes) -> float:
        """Estimate the whole run of a Workload that the recording has seen little or nothing of."""
        if times.is_serving:
            withdrawn_at = math.inf if times.withdrawn_at is None else times.withdrawn_at
            estimate = withdrawn_at - times.history.arrival
        else:
            estimate = _median_above(self._by_queue[times.history.queue] or self._of_all, times.longest)
        limit = workload_limit(times.history.obj, WorkloadStatus())
        return max(times.longest, estimate if limit is None else min(estimate, limit))


def _median_above(ordered: list[float], least: float) -> float:
    """Return the median of the run times that are longer than `least`. With none, the run has no end."""
    first, last = bisect_right(ordered, least), len(ordered) - 1
    if first > last:
        return math.inf
    return (ordered[(first + last) // 2] + ordered[(first + last + 1) // 2]) / 2

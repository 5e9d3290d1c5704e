"""The timed mode: pods arrive, wait until they can start, run for as long as they did, and leave."""

import heapq
import math
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Protocol

from extender.devices.requests import PodRequest
from extender.placement.bookings import Placement, host_left, rooms_left
from extender.placement.placer import Placer
from extender.placement.search import fits
from extender.replay.causes import stranded
from extender.replay.runs import Run, Tick, observe
from extender.replay.scenario import Pod, Scenario
from extender.replay.trace import TraceError
from extender.values.selectors import NodeRules

_POINTS = 400


class Admission(Protocol):
    """Who decides when pods start. It books and releases their room. Pods are known by their numbers."""

    def arrive(self, number: int, now: float) -> None: ...

    def leave(self, number: int, now: float) -> None: ...

    def settle(self, now: float) -> Iterator[tuple[int, Placement | None]]:
        """The pods that start now, and with None those that are evicted."""

    def queue_of(self, number: int) -> str: ...


class FirstFit:
    """As kube-scheduler without preemption: by priority, then arrival, and no pod blocks another."""

    def __init__(self, placer: Placer, pods: Sequence[Pod]) -> None:
        self._placer = placer
        self._pods = pods
        self._waiting: dict[tuple[PodRequest, NodeRules, int], deque[int]] = defaultdict(deque)
        self._untried: set[tuple[PodRequest, NodeRules, int]] = set()
        self._freed: set[str] = set()
        placer.ledger.on_room(self._freed.add)

    def arrive(self, number: int, now: float) -> None:
        pod = self._pods[number]
        alike = pod.request, pod.rules, pod.priority
        if alike not in self._waiting:
            self._untried.add(alike)
        self._waiting[alike].append(number)

    def leave(self, number: int, now: float) -> None:
        self._placer.ledger.release(str(number))

    def settle(self, now: float) -> Iterator[tuple[int, Placement | None]]:
        ledger = self._placer.ledger
        while self._freed:
            node = ledger.node_at(ledger.rows[self._freed.pop()])
            bookings = ledger.bookings_on(node.name).values()
            rooms, left = rooms_left(node, bookings), host_left(node, bookings)
            self._untried.update(
                alike
                for alike in self._waiting
                if all(left.get(name, 0) >= amount for name, amount in alike[0].host)
                and fits(node, rooms, alike[0])
            )
        heads = sorted((-alike[2], self._waiting[alike][0], alike) for alike in self._untried)
        self._untried.clear()
        while heads:
            rank, number, alike = heapq.heappop(heads)
            if placement := self._placer.place(*alike[:2]):
                ledger.book(str(number), placement.booking)
                self._waiting[alike].popleft()
                if self._waiting[alike]:
                    heapq.heappush(heads, (rank, self._waiting[alike][0], alike))
                else:
                    del self._waiting[alike]
                yield number, placement

    def queue_of(self, number: int) -> str:
        return self._pods[number].queue or "(none)"


def by_arrival(pods: Sequence[Pod]) -> list[Pod]:
    if untimed := next((pod for pod in pods if pod.source.arrival is None), None):
        raise TraceError(f"{untimed.source.where}: {untimed.name} has no arrival, which --timed needs")
    return sorted(pods, key=lambda pod: pod.arrival)


def play(scenario: Scenario, placer: Placer, pods: Sequence[Pod], admission: Admission, tick: Tick) -> Run:
    """`pods` are in order of arrival. An evicted pod starts again from the beginning."""
    run = Run([(pod, None) for pod in pods])
    running: dict[int, tuple[float, float]] = {}  # when it ends, and its cards
    ends: list[tuple[float, int]] = []
    history: list[tuple[float, float]] = []
    arrived, cards = 0, 0.0
    while arrived < len(pods) or ends:
        now = min(
            pods[arrived].arrival if arrived < len(pods) else math.inf, ends[0][0] if ends else math.inf
        )
        while ends and ends[0][0] <= now:
            end, number = heapq.heappop(ends)
            if number in running and running[number][0] == end:
                cards -= running.pop(number)[1]
                admission.leave(number, now)
        while arrived < len(pods) and pods[arrived].arrival <= now:
            observe(placer, pods[arrived])
            admission.arrive(arrived, now)
            arrived += 1
            tick()
        for number, placement in admission.settle(now):
            pod, record = pods[number], run.queues[admission.queue_of(number)]
            if placement is None:
                cards -= running.pop(number)[1]
                record.evictions += 1
                continue
            if run.placements[number][1] is None:
                record.waits.append(now - pod.arrival)
            run.placements[number] = pod, placement
            running[number] = now + pod.source.duration, scenario.given(pod, placement)
            cards += running[number][1]
            if pod.source.departure is not None:
                heapq.heappush(ends, (running[number][0], number))
        history.append((now, 100 * max(cards, 0) / scenario.capacity))
        if arrived == len(pods) and not run.stranded:
            run.stranded = stranded(scenario, placer)
    for number, (_, placement) in enumerate(run.placements):
        run.queues[admission.queue_of(number)].never_started += placement is None
    _chart(run, history, pods[-1].arrival)
    return run


def _chart(run: Run, history: list[tuple[float, float]], last_arrival: float) -> None:
    """The mean stops at the last arrival, after which the cluster only drains."""
    times = [time for time, _ in history]
    first, count = times[0], bisect_right(times, last_arrival)
    area = sum((times[i + 1] - times[i]) * history[i][1] for i in range(count - 1))
    run.allocated = area / (last_arrival - first) if last_arrival > first else history[count - 1][1]
    for point in range(_POINTS + 1):
        offset = (times[-1] - first) * point / _POINTS
        run.curve[offset] = history[bisect_right(times, first + offset) - 1][1]

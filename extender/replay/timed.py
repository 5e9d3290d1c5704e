"""The timed mode: pods arrive, wait until they can start, run for as long as they did, and leave."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from extender.engine import Engine
from extender.placement.ledger.bookings import Placement
from extender.replay.causes import stranded
from extender.replay.runs import Run, Tick, learn
from extender.replay.scenario import Pod, Scenario
from extender.replay.trace import TraceError

_POINTS = 400


@dataclass
class Clock:
    """The trace's time, for the engine to read."""

    now: float = 0

    def __call__(self) -> float:
        return self.now


class Starter(Protocol):
    """Decides when pods start, and books and releases their room. Pods are known by their numbers."""

    def arrive(self, number: int, now: float) -> None: ...

    def leave(self, number: int, now: float) -> None: ...

    def settle(self, now: float) -> Iterator[tuple[int, Placement | None]]:
        """Yield the pods that start now, and with None those that are evicted."""

    def why_waiting(self, number: int) -> str: ...


def by_arrival(pods: Sequence[Pod]) -> list[Pod]:
    if untimed := next((pod for pod in pods if pod.source.arrival is None), None):
        raise TraceError(f"{untimed.source.where}: {untimed.name} has no arrival, which --timed needs")
    return sorted(pods, key=lambda pod: pod.arrival)


def play(
    scenario: Scenario, engine: Engine, clock: Clock, pods: Sequence[Pod], starter: Starter, tick: Tick
) -> Run:
    """Run pods, which are in order of arrival. An evicted pod starts again from the beginning."""
    run = Run([(pod, None) for pod in pods])
    running: dict[int, float] = {}  # when each ends
    ends: list[tuple[float, int]] = []
    history: list[tuple[float, float]] = []
    arrived, cards = 0, 0.0
    while arrived < len(pods) or ends:
        now = clock.now = min(
            pods[arrived].arrival if arrived < len(pods) else math.inf, ends[0][0] if ends else math.inf
        )
        while ends and ends[0][0] <= now:
            end, number = heapq.heappop(ends)
            if running.get(number) == end:
                del running[number]
                cards -= pods[number].cards
                starter.leave(number, now)
        while arrived < len(pods) and pods[arrived].arrival <= now:
            learn(engine, pods[arrived])
            starter.arrive(arrived, now)
            arrived += 1
            tick()
        for number, placement in starter.settle(now):
            pod, record = pods[number], run.queues[pods[number].queue]
            if placement is None:
                del running[number]
                cards -= pod.cards
                record.evictions += 1
                continue
            if run.placements[number][1] is None:
                record.waits.append(now - pod.arrival)
            run.placements[number] = pod, placement
            running[number] = now + pod.source.duration
            cards += pod.cards
            if pod.source.departure is not None:
                heapq.heappush(ends, (running[number], number))
        history.append((now, 100 * max(cards, 0) / scenario.capacity))
        if arrived == len(pods) and not run.stranded:
            run.stranded = stranded(scenario, engine.placer)
    for number, (pod, latest) in enumerate(run.placements):
        if latest is None:
            record = run.queues[pod.queue]
            record.never_started += 1
            record.reason = record.reason or f"{pod.name}: {starter.why_waiting(number)}"
    _chart(run, history, pods[-1].arrival)
    return run


def _chart(run: Run, history: list[tuple[float, float]], last_arrival: float) -> None:
    """Fill in the run's curve and mean. The mean stops at the last arrival, as the rest only drains."""
    times = [time for time, _ in history]
    first, count = times[0], bisect_right(times, last_arrival)
    area = sum((times[i + 1] - times[i]) * history[i][1] for i in range(count - 1))
    run.allocated = area / (last_arrival - first) if last_arrival > first else history[count - 1][1]
    for point in range(_POINTS + 1):
        offset = (times[-1] - first) * point / _POINTS
        run.curve[offset] = history[bisect_right(times, first + offset) - 1][1]

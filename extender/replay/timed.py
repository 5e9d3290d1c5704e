"""The timed mode: pods arrive, wait until they can start, run for as long as they did, and leave."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from extender.engine import Engine
from extender.placement.ledger.bookings import Placement
from extender.replay.causes import stranded
from extender.replay.moves import Moves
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
    """Run pods, which are in order of arrival. An evicted or moved pod starts again from the beginning."""
    run = Run([(pod, None) for pod in pods])
    moves = Moves(engine, pods)
    running = _Running(pods, run, moves)
    history: list[tuple[float, float]] = []
    arrived = 0
    while True:
        next_arrival = pods[arrived].arrival if arrived < len(pods) else math.inf
        now = min(next_arrival, running.next_end(), moves.next_round())
        if now == math.inf:
            break
        clock.now = now
        for number in running.take_ended(now):
            starter.leave(number, now)
        while arrived < len(pods) and pods[arrived].arrival <= now:
            learn(engine, pods[arrived])
            starter.arrive(arrived, now)
            moves.arrived(now)
            arrived += 1
            tick()
        running.follow(starter.settle(now), now)
        if running.move(now):
            running.follow(starter.settle(now), now)
        history.append((now, 100 * max(running.cards, 0) / scenario.capacity))
        if arrived == len(pods) and not run.stranded:
            run.stranded = stranded(scenario, engine.placer)
    for number, (pod, latest) in enumerate(run.placements):
        if latest is None:
            record = run.queues[pod.queue]
            record.never_started += 1
            record.reason = record.reason or f"{pod.name}: {starter.why_waiting(number)}"
    _chart(run, history, pods[-1].arrival)
    if span := pods[-1].arrival - pods[0].arrival:
        run.lost = 100 * running.lost_until_last_arrival / (span * scenario.capacity)
    return run


class _Running:
    """The pods that run, and when they will end. It notes each start, eviction and move in the `Run`."""

    def __init__(self, pods: Sequence[Pod], run: Run, moves: Moves) -> None:
        self.cards = 0.0
        self.lost_until_last_arrival = 0.0  # in card-seconds
        self._pods = pods
        self._run = run
        self._moves = moves
        self._started_at: dict[int, float] = {}
        self._ends: list[tuple[float, int, float]] = []  # each with its pod, and the start that it belongs to

    def next_end(self) -> float:
        return self._ends[0][0] if self._ends else math.inf

    def take_ended(self, now: float) -> Iterator[int]:
        while self.next_end() <= now:
            _, number, started_at = heapq.heappop(self._ends)
            if self._started_at.get(number) == started_at:
                self._stop(number)
                self._moves.stopped(number, now)
                yield number

    def follow(self, changes: Iterable[tuple[int, Placement | None]], now: float) -> None:
        """Take in the starts and evictions of a `Starter`."""
        for number, placement in changes:
            record = self._run.queues[self._pods[number].queue]
            if placement is None:
                record.evictions += 1
                self._stop(number)
                self._moves.stopped(number, now)
                continue
            if self._run.placements[number][1] is None:
                record.waits.append(now - self._pods[number].arrival)
            self._start(number, placement, now)
            self._moves.started(number, now)

    def move(self, now: float) -> bool:
        """Make the moves that are due, and say whether there were any."""
        before = self._run.moves
        for number, placement in self._moves.make(now):
            cards, started_at = self._pods[number].cards, self._started_at[number]
            self._run.moves += 1
            self._run.lost_card_seconds += cards * (now - started_at)
            self.lost_until_last_arrival += cards * max(0, min(now, self._pods[-1].arrival) - started_at)
            self._stop(number)
            self._start(number, placement, now)
        return self._run.moves > before

    def _start(self, number: int, placement: Placement, now: float) -> None:
        pod = self._pods[number]
        self._run.placements[number] = pod, placement
        self._started_at[number] = now
        self.cards += pod.cards
        if pod.source.departure is not None:
            heapq.heappush(self._ends, (now + pod.source.duration, number, now))

    def _stop(self, number: int) -> None:
        del self._started_at[number]
        self.cards -= self._pods[number].cards


def _chart(run: Run, history: list[tuple[float, float]], last_arrival: float) -> None:
    """Fill in the run's curve and mean. The mean stops at the last arrival, as the rest only drains."""
    times = [time for time, _ in history]
    first, count = times[0], bisect_right(times, last_arrival)
    area = sum((times[i + 1] - times[i]) * history[i][1] for i in range(count - 1))
    run.allocated = area / (last_arrival - first) if last_arrival > first else history[count - 1][1]
    for point in range(_POINTS + 1):
        offset = (times[-1] - first) * point / _POINTS
        run.curve[offset] = history[bisect_right(times, first + offset) - 1][1]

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
from extender.replay.runs import Run, Stay, Tick, learn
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

    def leave(self, number: int, now: float) -> None:
        """Let a pod go for good, whether it runs or waits."""

    def settle(self, now: float) -> Iterator[tuple[int, Placement | None]]:
        """Yield the pods that start now, and with None those that are evicted."""

    def why_waiting(self, number: int) -> str: ...


def by_arrival(pods: Sequence[Pod]) -> list[Pod]:
    if untimed := next((pod for pod in pods if pod.source.arrival is None), None):
        raise TraceError(f"{untimed.source.where}: {untimed.name} has no arrival, which --timed needs")
    return sorted(pods, key=_turn)


def _turn(pod: Pod) -> tuple[float, bool]:
    """Say when a pod is offered. What ran when the recording began gets its room before what waited."""
    return pod.arrival, not pod.source.was_running


def play(
    scenario: Scenario, engine: Engine, clock: Clock, pods: Sequence[Pod], starter: Starter, tick: Tick
) -> Run:
    """Run pods, which are in order of arrival. An evicted or moved pod starts again from the beginning."""
    run = Run([(pod, None) for pod in pods])
    moves = Moves(engine, pods)
    running = _Running(pods, run, moves)
    history: list[tuple[float, float]] = []
    reasons: dict[int, str] = {}  # why the pods that were withdrawn had to wait
    arrived = 0
    while True:
        next_arrival = pods[arrived].arrival if arrived < len(pods) else math.inf
        now = min(next_arrival, running.next_end(), running.next_withdrawal(), moves.next_round())
        if now == math.inf:
            break
        clock.now = now
        for number in running.take_ended(now):
            starter.leave(number, now)
        turn = _turn(pods[arrived]) if next_arrival <= now else None
        while arrived < len(pods) and _turn(pods[arrived]) == turn:
            learn(engine, pods[arrived])
            starter.arrive(arrived, now)
            moves.arrived(now)
            arrived += 1
            tick()
        running.follow(starter.settle(now), now)
        if running.move(now):
            running.follow(starter.settle(now), now)
        if withdrawn := running.take_withdrawn(now, arrived):
            reasons |= {number: f"it was withdrawn: {starter.why_waiting(number)}" for number in withdrawn}
            for number in withdrawn:
                starter.leave(number, now)
            running.follow(starter.settle(now), now)
        history.append((now, 100 * max(running.cards, 0) / scenario.capacity))
        if arrived == len(pods) and not run.stranded:
            run.stranded = stranded(scenario, engine.placer)
    running.note_stays_at_the_end()
    _count_never_started(run, starter, reasons)
    _chart(run, history, pods[-1].arrival)
    if span := pods[-1].arrival - pods[0].arrival:
        run.lost = 100 * running.lost_until_last_arrival / (span * scenario.capacity)
    return run


def _count_never_started(run: Run, starter: Starter, withdrawn: dict[int, str]) -> None:
    """Note by queue the pods that never started. The reason is that of one that still waits, if any does."""
    numbers = [number for number, (_, latest) in enumerate(run.placements) if latest is None]
    for number in sorted(numbers, key=withdrawn.__contains__):
        pod = run.placements[number][0]
        record = run.queues[pod.queue]
        record.never_started += 1
        record.withdrawn += number in withdrawn
        record.reason = record.reason or f"{pod.name}: {withdrawn.get(number) or starter.why_waiting(number)}"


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
        self._ended: set[int] = set()
        # The times at which pods stop waiting, each with its pod. A sorted list is a heap.
        self._withdrawals = sorted(
            (pod.source.withdrawn_at, number)
            for number, pod in enumerate(pods)
            if pod.source.withdrawn_at is not None
        )

    def next_end(self) -> float:
        return self._ends[0][0] if self._ends else math.inf

    def take_ended(self, now: float) -> Iterator[int]:
        while self.next_end() <= now:
            _, number, started_at = heapq.heappop(self._ends)
            if self._started_at.get(number) == started_at:
                self._stop(number, now)
                self._ended.add(number)
                self._moves.stopped(number, now)
                yield number

    def next_withdrawal(self) -> float:
        return self._withdrawals[0][0] if self._withdrawals else math.inf

    def take_withdrawn(self, now: float, arrived: int) -> list[int]:
        """Return those of the first `arrived` pods that wait, and whose time to do so is over."""
        numbers = []
        while self.next_withdrawal() <= now and self._withdrawals[0][1] < arrived:
            _, number = heapq.heappop(self._withdrawals)
            if number not in self._started_at and number not in self._ended:
                self._ended.add(number)
                numbers.append(number)
        return numbers

    def note_stays_at_the_end(self) -> None:
        for number in list(self._started_at):
            self._stop(number, math.inf)

    def follow(self, changes: Iterable[tuple[int, Placement | None]], now: float) -> None:
        """Take in the starts and evictions of a `Starter`."""
        for number, placement in changes:
            pod = self._pods[number]
            record = self._run.queues[pod.queue]
            if placement is None:
                record.evictions += 1
                self._stop(number, now)
                self._moves.stopped(number, now)
                if pod.source.withdrawn_at is not None and pod.source.withdrawn_at <= now:
                    heapq.heappush(self._withdrawals, (now, number))
                continue
            if number not in self._run.waits:
                self._run.waits[number] = now - pod.arrival + pod.source.waited
                record.waits.append(self._run.waits[number])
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
            self._stop(number, now)
            self._start(number, placement, now)
        return self._run.moves > before

    def _start(self, number: int, placement: Placement, now: float) -> None:
        pod = self._pods[number]
        self._run.placements[number] = pod, placement
        self._started_at[number] = now
        self.cards += pod.cards
        if pod.source.departure is not None and now + pod.source.duration <= pod.source.latest_end:
            heapq.heappush(self._ends, (now + pod.source.duration, number, now))

    def _stop(self, number: int, now: float) -> None:
        started_at = self._started_at.pop(number)
        pod, placement = self._run.placements[number]
        self.cards -= pod.cards
        if placement is not None:
            self._run.stays.append(Stay(placement.booking, self._part_of_mean(started_at, now)))

    def _part_of_mean(self, start: float, stop: float) -> float:
        """Work out what part a stay covers of the time from the first arrival to the last."""
        first, last = self._pods[0].arrival, self._pods[-1].arrival
        if first == last:
            return float(start <= last < stop)
        return max(0, min(stop, last) - start) / (last - first)


def _chart(run: Run, history: list[tuple[float, float]], last_arrival: float) -> None:
    """Fill in the run's curve and mean. The mean stops at the last arrival, as the rest only drains."""
    times = [time for time, _ in history]
    first, count = times[0], bisect_right(times, last_arrival)
    area = sum((times[i + 1] - times[i]) * history[i][1] for i in range(count - 1))
    run.allocated = area / (last_arrival - first) if last_arrival > first else history[count - 1][1]
    for point in range(_POINTS + 1):
        offset = (times[-1] - first) * point / _POINTS
        run.curve[offset] = history[bisect_right(times, first + offset) - 1][1]

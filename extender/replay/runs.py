"""One policy on one order of pods, and what is noted on the way."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from extender.engine import Engine
from extender.placement.ledger.bookings import Booking, Placement
from extender.replay.causes import stranded
from extender.replay.scenario import Pod, Scenario

Tick = Callable[[], None]  # called once for each pod

_MOST_LOAD = 1000


@dataclass
class QueueRecord:
    waits: list[float] = field(default_factory=list)  # from arrival to first start, for each pod that started
    never_started: int = 0
    withdrawn: int = 0  # of those, the pods that stopped waiting
    reason: str = ""  # why one of them did not start
    evictions: int = 0


class Stay(NamedTuple):
    """A pod's time in one place."""

    booking: Booking
    weight: float  # the part that it covers of the time over which allocation is averaged


@dataclass
class Run:
    """The results of one run. Allocation and load are in % of the cluster's cards."""

    placements: list[tuple[Pod, Placement | None]] = field(default_factory=list)
    allocated: float = 0  # at the end, or the mean over time
    curve: dict[float, float] = field(default_factory=dict)  # allocation by load, or by second
    stranded: dict[str, float] = field(default_factory=dict)
    queues: dict[str, QueueRecord] = field(default_factory=lambda: defaultdict(QueueRecord))
    waits: dict[int, float] = field(default_factory=dict)  # by the position in `placements`
    stays: list[Stay] = field(default_factory=list)
    moves: int = 0
    lost_card_seconds: float = 0  # that moved pods had run for
    lost: float = 0  # the part of `allocated` that was such work

    def refusals(self, until_cards: float = math.inf) -> tuple[Counter[str], Counter[str]]:
        """Count by size the pods offered and those refused, until this much demand had arrived."""
        offered: Counter[str] = Counter()
        refused: Counter[str] = Counter()
        for pod, placement in self.placements:
            until_cards -= pod.cards
            if until_cards < -1e-6:
                break
            offered[pod.size] += 1
            refused[pod.size] += placement is None
        return offered, refused


def learn(engine: Engine, pod: Pod) -> None:
    """Let the policy learn of a pod, as the server does in the background when one appears."""
    engine.placer.learn(pod.request)
    for _ in engine.rebuild_tables():
        pass


def fill(scenario: Scenario, engine: Engine, pods: Sequence[Pod], tick: Tick) -> Run:
    """Offer the pods in order. None leaves, and one that fits nowhere is dropped."""
    run = Run()
    steps = []
    for number, pod in enumerate(pods):
        placement = engine.placer.place(pod.request, pod.rules)
        if placement is not None:
            engine.pods.bound(str(number), placement.booking, None)
            run.stays.append(Stay(placement.booking, 1))
            run.allocated += 100 * pod.cards / scenario.capacity
        learn(engine, pod)
        run.placements.append((pod, placement))
        steps.append(run.allocated)
        tick()
    run.curve = by_load(scenario, pods, steps)
    run.stranded = stranded(scenario, engine.placer)
    return run


def by_load(scenario: Scenario, pods: Sequence[Pod], allocated: Sequence[float]) -> dict[float, float]:
    """Average `allocated`, which has a figure for each pod, over the pods at each whole % of load."""
    steps: dict[int, list[float]] = defaultdict(list)
    for arrived, percent in zip(accumulate(pod.cards for pod in pods), allocated, strict=True):
        steps[round(100 * arrived / scenario.capacity)].append(percent)
    curve: dict[float, float] = {}
    last = 0.0
    for load in range(min(max(steps), _MOST_LOAD) + 1):
        curve[load] = fmean(steps[load]) if load in steps else last
        last = steps[load][-1] if load in steps else last
    return curve

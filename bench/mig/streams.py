"""The streams, and what becomes of one under us and under the model. A pod that fits nowhere is dropped."""

import heapq
import random
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from bench.mig.hami_model import HamiModel
from extender.devices.inventory import read_node
from extender.devices.requests import read_request
from extender.engine import Engine
from extender.placement.settings import PlacementSettings
from extender.queueing.settings import QueueingSettings
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.nodes import objects_of
from extender.values.objects import Json
from extender.values.selectors import NodeRules
from tests.harness.device_config import A100_LAYOUTS, settings_with

# The MiB that pods ask for, each just within one of an A100's four profiles, and the sevenths that it takes.
SIZES = {4000: 1, 9000: 2, 19000: 3, 39000: 7}
MIXES = {"mostly small": (60, 25, 10, 5), "even": (25, 25, 25, 25), "mostly halves": (20, 20, 50, 10)}
PROTOCOLS = {"2.10 placements": "mig", "2.5 to 2.9 layouts": "mig-layouts"}
OURS, HAMI_DEFAULT, HAMI_BINPACK = "vgpu-extender", "HAMi", "HAMi, binpack"


class Setting(NamedTuple):
    protocol: str
    mix: str
    nodes: int = 8
    cards_per_node: int = 4
    pods: int = 4000
    load: float = 1.0  # what would run if every pod were placed, as a share of the cards


class Arrival(NamedTuple):
    at: float
    until: float
    memory_mib: int


class Placed(NamedTuple):
    """What was placed, in percent of what came."""

    pods: float
    work: float  # each pod weighed by its sevenths of a card and by how long it runs


class Scheduler(Protocol):
    def place(self, pod: int, memory_mib: int) -> bool: ...

    def release(self, pod: int) -> None: ...


class Ours:
    """The engine with its default policy, for pods that are in no queue, as all of HAMi's are."""

    def __init__(self, nodes: Sequence[Json]) -> None:
        devices = settings_with().devices
        self._engine = Engine(PlacementSettings(), QueueingSettings(), lambda: 0)
        self._requests = {}
        for node in nodes:
            self._engine.ledger.set_node(read_node(node, devices))
        for memory_mib in SIZES:
            spec = {"containers": [{"resources": {"limits": {"nvidia.com/gpumem": str(memory_mib)}}}]}
            self._requests[memory_mib] = read_request(spec, {}, devices, is_queued=False)

    def place(self, pod: int, memory_mib: int) -> bool:
        engine, request = self._engine, self._requests[memory_mib]
        placement = engine.placer.place(request, NodeRules())
        if placement is not None:
            engine.pods.bound(str(pod), placement.booking, None)
        engine.placer.learn(request)
        for _ in engine.rebuild_tables():
            pass
        return placement is not None

    def release(self, pod: int) -> None:
        self._engine.pods.release(str(pod))


def compare(setting: Setting, seed: int) -> dict[str, Placed]:
    """Play one stream to each scheduler."""
    group = NodeGroup(
        name="n",
        replicas=setting.nodes,
        kind=PROTOCOLS[setting.protocol],
        cards=[Card(count=setting.cards_per_node)],
    )
    nodes, stream = objects_of(group), _stream(setting, seed)
    schedulers: dict[str, Scheduler] = {
        OURS: Ours(nodes),
        HAMI_DEFAULT: HamiModel(nodes, A100_LAYOUTS, "spread"),
        HAMI_BINPACK: HamiModel(nodes, A100_LAYOUTS, "binpack"),
    }
    return {name: _play(stream, scheduler) for name, scheduler in schedulers.items()}


def _stream(setting: Setting, seed: int) -> list[Arrival]:
    """Draw Poisson arrivals that run for exponential times with a mean of 1."""
    rng, weights = random.Random(seed), MIXES[setting.mix]
    mean_sevenths = sum(size * weight for size, weight in zip(SIZES.values(), weights, strict=True)) / sum(
        weights
    )
    rate = setting.load * 7 * setting.nodes * setting.cards_per_node / mean_sevenths
    arrivals, now = [], 0.0
    for memory_mib in rng.choices(list(SIZES), weights, k=setting.pods):
        now += rng.expovariate(rate)
        arrivals.append(Arrival(now, now + rng.expovariate(1), memory_mib))
    return arrivals


def _play(stream: Sequence[Arrival], scheduler: Scheduler) -> Placed:
    running: list[tuple[float, int]] = []
    placed = []
    for pod, arrival in enumerate(stream):
        while running and running[0][0] <= arrival.at:
            scheduler.release(heapq.heappop(running)[1])
        if scheduler.place(pod, arrival.memory_mib):
            heapq.heappush(running, (arrival.until, pod))
            placed.append(arrival)
    return Placed(100 * len(placed) / len(stream), 100 * _work(placed) / _work(stream))


def _work(arrivals: Sequence[Arrival]) -> float:
    return sum(SIZES[each.memory_mib] * (each.until - each.at) for each in arrivals)

"""kube-scheduler's calls for a pod against the floor, and memory, on a cluster of a given size.

The benchmark plays kube-scheduler and the device plugin. The API server and etcd are real.
"""

import asyncio
import random
import sys
from collections import Counter
from itertools import count
from statistics import median
from typing import NamedTuple

import aiohttp
import numpy as np
import uvloop

from bench.speed import objects, probes
from bench.speed.cluster import serving
from bench.speed.report import Report
from extender.kube.client import Client, connect
from extender.kube.resources import NODES, PODS, PRIORITY_CLASSES
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.sandbox.probes import answers
from extender.values.objects import Json, Key, annotations_of

CALLS = 400  # in one round, at most
BIND_EVERY = 4
REST_SECONDS = 0.002  # so that what one server does after its answer cannot slow the other's
SETTLE_SECONDS = 1  # for the watch to show new pods, whose events have a measure of their own
EVENTS_PER_SECOND = 200
TIMES_FLOOR = {1000: 2.0, 5000: 2.2}
MOST_MIB = {5000: 300}


class Times(NamedTuple):
    """The milliseconds from request to reply of the calls for one pod."""

    filter: float
    prioritize: float
    cpu_prioritize: float

    def two_calls(self) -> float:
        return self.filter + self.prioritize

    def all_calls(self) -> float:
        return sum(self)


def measure(report: Report, plane: ControlPlane, nodes: int, rounds: int) -> None:
    with serving(report, plane) as extender:
        port = plane.workspace.free_port()
        floor = plane.workspace.process("floor", [sys.executable, "-m", "bench.speed.floor", port])
        floor.spawn()
        floor.wait_until(lambda: answers(port))
        uvloop.run(_run(report, plane, extender, port, nodes, rounds))


class Scheduler:
    """Sends each pod to the floor and then to us, so that both meet the same noise."""

    def __init__(
        self, client: Client, session: aiohttp.ClientSession, port: int, floor: int, nodes: int
    ) -> None:
        self._client = client
        self._session = session
        self._port = port
        self._floor = floor
        self._names = [objects.node_name(number) for number in range(nodes)]
        self._rng = random.Random(1)
        self._numbers = count()

    async def pods(self, number: int) -> list[Json]:
        pods = [objects.varied_pod(f"new-{next(self._numbers)}", self._rng) for _ in range(number)]
        created = await probes.create_all(self._client, PODS, pods)
        await asyncio.sleep(SETTLE_SECONDS)
        return created

    async def place(self, pods: list[Json], pause: float = 0) -> tuple[list[Times], list[Times]]:
        """Return the times of each pod: the floor's, and ours."""
        floors, ours = [], []
        for number, pod in enumerate(pods):
            self._rng.shuffle(self._names)  # kube-scheduler keeps no order either.
            floors.append((await self._timed(self._floor, pod))[0])
            times, node = await self._timed(self._port, pod)
            if not node:
                raise RuntimeError(f"{pod['metadata']['name']} found no node")
            ours.append(times)
            if number % BIND_EVERY == 0:
                await self._bind(pod, node)
            await asyncio.sleep(pause)
        return floors, ours

    async def refuse(self, pods: list[Json]) -> list[Times]:
        results = [await self._timed(self._port, pod) for pod in pods]
        if any(node for _, node in results):
            raise RuntimeError("the cluster is not full")
        return [times for times, _ in results]

    async def _timed(self, port: int, pod: Json) -> tuple[Times, str]:
        """Make kube-scheduler's calls for a pod, and return their times and the node that wins, if any."""
        await asyncio.sleep(REST_SECONDS)
        call = {"Pod": pod, "NodeNames": self._names}
        reply, filter_ms = await probes.call(self._session, port, "filter", call)
        if reply.get("Error"):
            raise RuntimeError(reply["Error"])
        if not reply["NodeNames"]:
            return Times(filter_ms, 0, 0), ""
        call = {"Pod": pod, "NodeNames": reply["NodeNames"]}
        scores, prioritize_ms = await probes.call(self._session, port, "prioritize", call)
        _, plain_ms = await probes.call(self._session, port, "cpu/prioritize", call)
        return Times(filter_ms, prioritize_ms, plain_ms), max(scores, key=lambda each: each["Score"])["Host"]

    async def _bind(self, pod: Json, node: str) -> None:
        metadata = pod["metadata"]
        call = {
            "PodName": metadata["name"],
            "PodNamespace": "default",
            "PodUID": metadata["uid"],
            "Node": node,
        }
        reply, _ = await probes.call(self._session, self._port, "bind", call)
        if reply["Error"]:
            raise RuntimeError(reply["Error"])
        await self._client.patch(
            NODES, Key("", node), {"metadata": {"annotations": {"hami.io/mutex.lock": None}}}
        )


async def _run(
    report: Report, plane: ControlPlane, extender: Extender, floor_port: int, nodes: int, rounds: int
) -> None:
    async with connect(plane.kubeconfig) as client, aiohttp.ClientSession() as session:
        for name, value in objects.PRIORITIES.items():
            await client.create(PRIORITY_CLASSES, {"metadata": {"name": name}, "value": value})
        scheduler = Scheduler(client, session, extender.port, floor_port, nodes)
        # Half a pod a node at most, or the calls themselves would fill a small cluster.
        calls = min(CALLS, nodes // 2 // rounds)
        await scheduler.place(await scheduler.pods(20))
        floors, ours = [], []
        for _ in range(rounds):
            floor_times, our_times = await scheduler.place(await scheduler.pods(calls))
            floors.append(floor_times)
            ours.append(our_times)
        limit = TIMES_FLOOR.get(nodes)
        for name, part in (("filter + prioritize", Times.two_calls), ("all three calls", Times.all_calls)):
            our_p50s, floor_p50s = ([median(map(part, each)) for each in runs] for runs in (ours, floors))
            report.ratio(f"{name}, p50", our_p50s, "floor", floor_p50s, "ms", limit)
        if limit:
            await _under_events(report, plane, scheduler, nodes)
        peak, most = probes.peak_mib(extender.process.pid), MOST_MIB.get(nodes)
        report.figure(
            "peak memory", f"{peak:.0f} MiB", f"{most} MiB" if most else "", not most or peak <= most
        )
        if limit:
            placing = median(times.all_calls() for each in ours for times in each)
            await _when_full(report, client, scheduler, nodes, placing)


async def _when_full(
    report: Report, client: Client, scheduler: Scheduler, nodes: int, placing: float
) -> None:
    """Time refusals. The pods with a priority come last, as each starts a search for victims."""
    pods = await scheduler.pods(CALLS)
    await _fill(client, nodes)
    ordinary = [pod for pod in pods if not pod["spec"]["priority"]]
    refusal = median(map(Times.all_calls, await scheduler.refuse(ordinary)))
    text = f"{refusal:.2f} ms, placing {placing:.2f} ms: {refusal / placing:.2f} x"
    report.figure("refusing on a full cluster, p50", text, "1 x", refusal <= placing)
    urgent = [pod for pod in pods if pod["spec"]["priority"]]
    refusal = median(map(Times.all_calls, await scheduler.refuse(urgent)))
    report.figure("the same, while victims are searched for", f"{refusal:.2f} ms")


async def _under_events(report: Report, plane: ControlPlane, scheduler: Scheduler, nodes: int) -> None:
    pods = await scheduler.pods(CALLS)
    arguments = map(str, (plane.kubeconfig, nodes, EVENTS_PER_SECOND))
    churn = plane.workspace.process("churn", [sys.executable, "-m", "bench.speed.churn", *arguments])
    churn.spawn()
    churn.wait_until(lambda: "started" in churn.log())
    floor, ours = ([times.all_calls() for times in each] for each in await scheduler.place(pods, pause=0.01))
    if await asyncio.to_thread(churn.stop, 60):
        raise RuntimeError(churn.log())
    rate = f"{churn.log().split()[-1]} a second"
    (p50, p99), (floor_p50, floor_p99) = np.percentile(ours, [50, 99]), np.percentile(floor, [50, 99])
    text = f"{p99:.2f} ms, p50 {p50:.2f} ms: {p99 / p50:.2f} x (floor {floor_p99:.2f} and {floor_p50:.2f} ms)"
    report.figure(f"p99 under watch events ({rate})", text, "3 x our p50", p99 <= 3 * p50)


async def _fill(client: Client, nodes: int) -> None:
    """One more pod on each node takes all the memory that is left."""
    used: Counter[str] = Counter()
    for pod in await client.items(PODS):
        for device in (
            annotations_of(pod).get("hami.io/vgpu-devices-allocated", "").replace(";", "").split(":")[:-1]
        ):
            uuid, _, memory, _ = device.split(",")
            used[uuid] += int(memory)
    fillers = []
    for number in range(nodes):
        name, size = objects.node_name(number), objects.card_mib(number)
        left = [(card, size - used[f"GPU-{name}-{card}"], 0) for card in range(objects.CARDS)]
        if slices := [each for each in left if each[1]]:
            fillers.append(objects.bound_pod(f"filler-{number}", name, slices))
    await probes.create_all(client, PODS, fillers)
    await asyncio.sleep(2)  # for the watch

"""Filter and prioritize against the floor, and memory, on a cluster of a given size.

The benchmark plays kube-scheduler and the device plugin. The API server and etcd are real.
"""

import asyncio
import random
import sys
import time
from collections import Counter
from itertools import count

import aiohttp
import numpy as np
import uvloop

from bench.speed import objects, probes
from bench.speed.cluster import populated
from bench.speed.report import Report
from extender.kube.client import Client, connect
from extender.kube.resources import NODES, PODS
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.sandbox.probes import answers
from extender.values.objects import Json, Key, annotations_of

CALLS = 400
BIND_EVERY = 4
REST_SECONDS = 0.002  # so that what one server does after its answer cannot slow the other's
EVENTS_PER_SECOND = 200
TIMES_FLOOR = {1000: 2.0, 5000: 2.5}
MOST_MIB = {5000: 400}


def measure(report: Report, nodes: int) -> None:
    with populated(report, nodes) as (plane, extender):
        port = plane.workspace.free_port()
        floor = plane.workspace.process("floor", [sys.executable, "-m", "bench.speed.floor", port])
        floor.spawn()
        floor.wait_until(lambda: answers(port))
        uvloop.run(_run(report, plane, extender, port, nodes))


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
        return await probes.create_all(self._client, PODS, pods)

    async def place(self, pods: list[Json], pause: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Milliseconds for each pod: the floor's, and ours."""
        times = []
        for number, pod in enumerate(pods):
            self._rng.shuffle(self._names)  # kube-scheduler keeps no order either.
            floor, _ = await self._timed(self._floor, pod)
            ours, node = await self._timed(self._port, pod)
            if not node:
                raise RuntimeError(f"{pod['metadata']['name']} found no node")
            times.append((floor, ours))
            if number % BIND_EVERY == 0:
                await self._bind(pod, node)
            await asyncio.sleep(pause)
        floors, ours = np.array(times).T
        return floors, ours

    async def refuse(self, pods: list[Json]) -> np.ndarray:
        results = [await self._timed(self._port, pod) for pod in pods]
        if any(node for _, node in results):
            raise RuntimeError("the cluster is not full")
        return np.array([milliseconds for milliseconds, _ in results])

    async def _timed(self, port: int, pod: Json) -> tuple[float, str]:
        await asyncio.sleep(REST_SECONDS)
        began = time.perf_counter()
        reply = await probes.call(self._session, port, "filter", {"Pod": pod, "NodeNames": self._names})
        if reply.get("Error"):
            raise RuntimeError(reply["Error"])
        scores = []
        if names := reply["NodeNames"]:
            scores = await probes.call(self._session, port, "prioritize", {"Pod": pod, "NodeNames": names})
        milliseconds = (time.perf_counter() - began) * 1000
        return milliseconds, max(scores, key=lambda each: each["Score"])["Host"] if scores else ""

    async def _bind(self, pod: Json, node: str) -> None:
        metadata = pod["metadata"]
        call = {
            "PodName": metadata["name"],
            "PodNamespace": "default",
            "PodUID": metadata["uid"],
            "Node": node,
        }
        if error := (await probes.call(self._session, self._port, "bind", call))["Error"]:
            raise RuntimeError(error)
        await self._client.patch(
            NODES, Key("", node), {"metadata": {"annotations": {"hami.io/mutex.lock": None}}}
        )


async def _run(report: Report, plane: ControlPlane, extender: Extender, floor_port: int, nodes: int) -> None:
    async with connect(plane.kubeconfig) as client, aiohttp.ClientSession() as session:
        scheduler = Scheduler(client, session, extender.port, floor_port, nodes)
        # Half a pod a node at most, or the calls themselves would fill a small cluster.
        calls = min(CALLS, nodes // 2)
        await scheduler.place(await scheduler.pods(20))
        floor, ours = map(np.median, await scheduler.place(await scheduler.pods(calls)))
        limit = TIMES_FLOOR.get(nodes)
        text = f"{ours:.2f} ms, floor {floor:.2f} ms: {ours / floor:.2f} x"
        report.figure(
            "filter + prioritize, p50",
            text,
            f"{limit} x" if limit else "",
            not limit or ours <= limit * floor,
        )
        if limit:
            await _under_events(report, plane, scheduler, nodes)
        peak, most = probes.peak_mib(extender.process.pid), MOST_MIB.get(nodes)
        report.figure(
            "peak memory", f"{peak:.0f} MiB", f"{most} MiB" if most else "", not most or peak <= most
        )
        if limit:
            pods = await scheduler.pods(calls)
            await _fill(client, nodes)
            refusal = np.median(await scheduler.refuse(pods))
            report.figure(
                "refusing on a full cluster, p50",
                f"{refusal:.2f} ms",
                "no slower than placing",
                refusal <= ours,
            )


async def _under_events(report: Report, plane: ControlPlane, scheduler: Scheduler, nodes: int) -> None:
    pods = await scheduler.pods(CALLS)
    arguments = map(str, (plane.kubeconfig, nodes, EVENTS_PER_SECOND))
    churn = plane.workspace.process("churn", [sys.executable, "-m", "bench.speed.churn", *arguments])
    churn.spawn()
    churn.wait_until(lambda: "started" in churn.log())
    floor, ours = await scheduler.place(pods, pause=0.01)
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

"""Running the extender with every feature on, and watching it from outside."""

import asyncio
import gc
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
import orjson
from prometheus_client.parser import text_string_to_metric_families

from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.resources import Resource
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.values.objects import Json, Key

CONFIG = "podPreemption: true\nrouteCpuPods: true\nqueueing: {starvationSeconds: 3600}\n"
PATIENCE_SECONDS = 600


def config_flags(plane: ControlPlane) -> list[str]:
    path = plane.workspace.folder / "config.yaml"
    path.write_text(CONFIG)
    return ["--config", str(path)]


def extender_for(plane: ControlPlane) -> Extender:
    return Extender(plane, config_flags(plane))


def seconds_to_ready(extender: Extender) -> float:
    began = time.monotonic()
    extender.start()
    return time.monotonic() - began


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def writes(extender: Extender) -> int:
    """How many writes it has sent to the API server."""
    lines = [
        line for line in extender.get("/metrics").text.splitlines() if "vgpu_extender_api_requests" in line
    ]
    families = text_string_to_metric_families("\n".join(lines))
    return int(sum(s.value for family in families for s in family.samples if s.labels["method"] != "GET"))


async def call(session: aiohttp.ClientSession, port: int, verb: str, body: Json) -> tuple[Json, float]:
    """Return a call's reply, and the milliseconds until it came, without our own encoding and decoding."""
    request = orjson.dumps(body)
    began = time.perf_counter()
    async with session.post(f"http://127.0.0.1:{port}/{verb}", data=request) as response:
        response.raise_for_status()
        reply = await response.read()
        milliseconds = (time.perf_counter() - began) * 1000
    return orjson.loads(reply), milliseconds


class Stall(NamedTuple):
    """Seconds, of probes sent every 5 ms."""

    busy: float  # the most CPU that the extender used while one waited: no step of its loop was longer
    waited: float  # the longest wait, which includes other processes' turns on the cores

    def __str__(self) -> str:
        return f"{self.busy * 1000:.0f} ms of CPU; the slowest answer took {self.waited * 1000:.0f} ms"


@contextmanager
def _without_collections() -> Iterator[None]:
    """Turn off this process's garbage collector.

    A full collection here takes a third of a second. A probe that waited through one would count all the
    steps that the extender took meanwhile as one.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def longest_stall(extender: Extender, during: Awaitable[object]) -> Stall:
    busy, waited, work = 0.0, 0.0, asyncio.ensure_future(during)
    statistics = Path(f"/proc/{extender.process.pid}/schedstat")

    def clocks() -> tuple[float, float]:
        return int(statistics.read_text().split()[0]) / 1e9, time.perf_counter()

    with _without_collections():
        async with aiohttp.ClientSession() as session:
            while not work.done():
                cpu_before, began = clocks()
                async with session.get(f"http://127.0.0.1:{extender.metrics_port}/healthz") as response:
                    await response.read()
                cpu, now = clocks()
                busy, waited = max(busy, cpu - cpu_before), max(waited, now - began)
                await asyncio.sleep(0.005)
    await work
    return Stall(busy, waited)


def is_running(pod: Json) -> bool:
    return pod["status"]["phase"] == "Running"


async def seconds_until(
    client: Client,
    resource: Resource,
    namespace: str,
    count: int,
    done: Callable[[Json], bool],
    work: Awaitable[object],
) -> float:
    """Start the work, and time it until `count` objects of the namespace are done."""
    finished: set[Key] = set()
    reached = asyncio.Event()

    def note(key: Key, obj: Json | None) -> None:
        if obj is not None and done(obj):
            finished.add(key)
            if len(finished) >= count:
                reached.set()

    informer = Informer(client, resource, namespace=namespace)
    informer.subscribe(note)
    async with asyncio.timeout(PATIENCE_SECONDS), asyncio.TaskGroup() as group:
        watch = group.create_task(informer.run())
        await informer.synced.wait()
        began = time.perf_counter()
        await work
        await reached.wait()
        seconds = time.perf_counter() - began
        watch.cancel()
    return seconds


async def create_all(client: Client, resource: Resource, objects: list[Json]) -> list[Json]:
    turns = asyncio.Semaphore(16)

    async def create(obj: Json) -> Json:
        async with turns:
            return await client.create(resource, obj)

    return await asyncio.gather(*map(create, objects))

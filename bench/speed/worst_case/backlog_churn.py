"""A Job that fits, behind 2,000 distinct ones that do not, while other Jobs keep ending."""

import asyncio
import time
from contextlib import aclosing

import uvloop

from bench.speed import objects, probes
from extender.kube.client import Client, connect
from extender.kube.resources import JOBS, PODS, WORKLOADS
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.values.objects import Json, key_of

NODES = 30
CARDS = NODES * objects.CARDS
BACKLOG = 2000
SMALL_JOBS = 30  # The first few are released before the Job controller has reported any ending.
SECONDS_BETWEEN_ENDINGS = 0.5


def seconds_to_release(within_cluster_queue: str) -> list[float]:
    """Time each of several small Jobs, in the real process, from its creation to its release."""
    with open_sandbox() as sandbox:
        plane = sandbox.control_plane
        sandbox.add_nodes([objects.node_group(number) for number in range(NODES)])
        probes.extender_for(plane).deploy()
        ample_quota = 10 * CARDS  # so that only the cards refuse
        plane.apply(objects.queue("q", ample_quota, preemption={"withinClusterQueue": within_cluster_queue}))
        return uvloop.run(_measure(plane))


async def _measure(plane: ControlPlane) -> list[float]:
    running = [objects.job(f"running-{n}", {"gpu": 1, "gpumem": 8000}, "q") for n in range(CARDS)]
    large = [_job_for_every_card(number) for number in range(BACKLOG)]
    async with connect(plane.kubeconfig) as client:
        creating = probes.create_all(client, JOBS, running)
        await probes.seconds_until(client, PODS, "default", CARDS, probes.is_running, creating)
        pods = await client.items(PODS)
        creating = probes.create_all(client, JOBS, large)
        await probes.seconds_until(client, WORKLOADS, "default", CARDS + BACKLOG, lambda _: True, creating)

        waits = []
        async with asyncio.TaskGroup() as group:
            endings = group.create_task(_keep_ending(client, pods))
            for number in range(SMALL_JOBS):
                waits.append(await _time_small_job(client, f"small-{number}"))
                await asyncio.sleep(SECONDS_BETWEEN_ENDINGS)
            endings.cancel()
        return waits


def _job_for_every_card(number: int) -> Json:
    """Make a Job unlike any other, which cannot fit while a single pod runs."""
    job = objects.job(f"large-{number}", {"gpu": 1, "gpucores": 100, "gpumem": 9000 + number}, "q")
    job["spec"] |= {"parallelism": CARDS, "completions": CARDS}
    return job


async def _keep_ending(client: Client, pods: list[Json]) -> None:
    for pod in pods:
        await client.patch(PODS, key_of(pod), {"status": {"phase": "Succeeded"}}, "status")
        await asyncio.sleep(SECONDS_BETWEEN_ENDINGS)
    raise RuntimeError("every running Job has ended, and a small one still waits")


async def _time_small_job(client: Client, name: str) -> float:
    began = time.perf_counter()
    created = await client.create(JOBS, objects.job(name, {"gpu": 1, "gpumem": 1000}, "q"))
    async with aclosing(client.watch(JOBS, created["metadata"]["resourceVersion"])) as events:
        async for event in events:
            job = event["object"]
            if job["metadata"].get("name") == name and not job["spec"]["suspend"]:
                return time.perf_counter() - began
    raise RuntimeError("the watch ended")

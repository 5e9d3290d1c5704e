"""Many pending Jobs on 100 queues: idle cost, the time to release a successor, and the longest step."""

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import aclosing
from statistics import median

import uvloop

from bench.speed import objects, probes
from bench.speed.report import Report
from extender.kube.client import Client, connect
from extender.kube.resources import CLUSTER_QUEUES, JOBS, PODS
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.values.conditions import is_true
from extender.values.objects import Json, key_of

QUEUES = 100
COHORTS = 10
SIZES = 20  # of slice, so that a queue's Jobs are not all alike
SUCCESSORS = 10
IDLE_SECONDS = 20


def measure(report: Report, sizes: Sequence[int]) -> None:
    with open_sandbox() as sandbox:
        plane = sandbox.control_plane
        sandbox.add_nodes([objects.node_group(number) for number in range(QUEUES)])
        extender = probes.extender_for(plane)
        extender.deploy()
        preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"}
        for number in range(QUEUES):
            plane.apply(
                objects.queue(f"q{number}", 1, cohortName=f"c{number % COHORTS}", preemption=preemption)
            )
        rng, made = random.Random(0), 0
        for pending in sorted(sizes):
            report.heading(f"{pending} pending Workloads on {QUEUES} queues")
            total = pending + QUEUES + SUCCESSORS * sorted(sizes).index(pending)
            limits = ({"gpu": 1, "gpumem": 512 * rng.randint(1, SIZES)} for _ in range(made, total))
            jobs = [objects.job(f"j{n}", each, f"q{n % QUEUES}") for n, each in enumerate(limits, made)]
            made = total
            plane.api.run(probes.create_all(plane.api.client, JOBS, jobs))
            _settle(plane, extender, pending)
            extender.process.stop()
            report.figure("start to ready", f"{probes.seconds_to_ready(extender):.1f} s")
            _settle(plane, extender, pending)
            uvloop.run(_run(report, plane, extender))


def _settle(plane: ControlPlane, extender: Extender, pending: int) -> None:
    """Until the queues count every Workload, and nothing is left to write."""
    deadline = time.monotonic() + probes.PATIENCE_SECONDS
    before = -1
    while time.monotonic() < deadline:
        time.sleep(3)
        counted = sum(
            each.get("status", {}).get("pendingWorkloads", 0) for each in plane.api.items(CLUSTER_QUEUES)
        )
        if before == (before := probes.writes(extender)) and counted == pending:
            return
    raise RuntimeError(f"{pending} Workloads did not settle")


async def _run(report: Report, plane: ControlPlane, extender: Extender) -> None:
    before = probes.cpu_seconds(extender.process.pid)
    await asyncio.sleep(IDLE_SECONDS)
    idle = (probes.cpu_seconds(extender.process.pid) - before) / IDLE_SECONDS
    report.figure("idle", f"{idle:.1%} of a core", "2%", idle < 0.02)
    async with connect(plane.kubeconfig) as client:
        running = [pod for pod in await client.items(PODS) if probes.is_running(pod)]
        waits: list[float] = []

        async def finish_some() -> None:
            for pod in running[:SUCCESSORS]:
                waits.append(await _successor_seconds(client, pod))  # noqa: PERF401
            await asyncio.to_thread(extender.get, "/metrics")

        stall = await probes.longest_stall(extender, finish_some())
    text = f"{median(waits) * 1000:.0f} ms, at most {max(waits) * 1000:.0f} ms"
    report.figure("a Job's end to its successor's release", text, "1 s", max(waits) <= 1)
    report.figure("longest step meanwhile, with a scrape", str(stall), "50 ms", stall.busy <= 0.05)
    report.figure("peak memory", f"{probes.peak_mib(extender.process.pid):.0f} MiB")


async def _successor_seconds(client: Client, pod: Json) -> float:
    finished = await client.patch(PODS, key_of(pod), {"status": {"phase": "Succeeded"}}, "status")
    owner, completed_at = pod["metadata"]["ownerReferences"][0]["name"], None
    async with (
        asyncio.timeout(60),
        aclosing(client.watch(JOBS, finished["metadata"]["resourceVersion"])) as events,
    ):
        async for event in events:
            job = event["object"]
            if job["metadata"].get("name") == owner and is_true(job, "Complete"):
                completed_at = completed_at or time.perf_counter()
            elif completed_at and not job["spec"].get("suspend", True) and not job["status"].get("startTime"):
                return time.perf_counter() - completed_at
    raise RuntimeError("the watch ended")

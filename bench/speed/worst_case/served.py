"""A large preemption in the real process, with its watches, webhooks and writes."""

import uvloop

from bench.speed import objects, probes
from bench.speed.worst_case.timing import Cost
from extender.kube.client import connect
from extender.kube.resources import JOBS, PODS
from extender.queueing.keys import PRIORITY_CLASS
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.values.objects import Json

_HIGH = {
    "apiVersion": objects.KUEUE,
    "kind": "WorkloadPriorityClass",
    "metadata": {"name": "high"},
    "value": 9,
}


def urgent_job(scale: float) -> Cost:
    """Measure the extender from the creation of a Job of 16 x 8 cards until its pods run."""
    nodes, pods = round(125 * scale), round(16 * scale)
    with open_sandbox() as sandbox:
        plane = sandbox.control_plane
        sandbox.add_nodes([objects.node_group(number) for number in range(nodes)])
        extender = probes.extender_for(plane)
        extender.deploy()
        cards = nodes * objects.CARDS
        plane.apply([_HIGH, *objects.queue("q", cards, preemption={"withinClusterQueue": "LowerPriority"})])
        client, jobs = plane.api.client, [objects.job(f"low-{n}", {"gpu": 1}, "q") for n in range(cards)]
        creating = probes.create_all(client, JOBS, jobs)
        plane.api.run(probes.seconds_until(client, PODS, "default", cards, probes.is_running, creating))
        return uvloop.run(_preempt(plane, extender, pods))


async def _preempt(plane: ControlPlane, extender: Extender, pods: int) -> Cost:
    job = objects.job("urgent", {"gpu": objects.CARDS}, "q")
    job["metadata"]["labels"][PRIORITY_CLASS] = "high"
    job["spec"] |= {"parallelism": pods, "completions": pods}

    def is_urgent_and_running(pod: Json) -> bool:
        return pod["metadata"]["name"].startswith("urgent-") and probes.is_running(pod)

    async with connect(plane.kubeconfig) as client:
        before = probes.cpu_seconds(extender.process.pid)
        running = probes.seconds_until(
            client, PODS, "default", pods, is_urgent_and_running, client.create(JOBS, job)
        )
        stall = await probes.longest_stall(extender, running)
        return Cost(probes.cpu_seconds(extender.process.pid) - before, stall.busy)

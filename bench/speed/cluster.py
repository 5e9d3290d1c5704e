"""A large cluster with no kube-scheduler and no kubelets, and the extender started on it."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager

from bench.speed import objects, probes, realistic
from bench.speed.report import Report
from extender.kube.client import Client
from extender.kube.resources import NODES, PODS
from extender.sandbox.binaries import control_plane_binaries
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.sandbox.nodes import node_object
from extender.sandbox.processes import Workspace
from extender.values.objects import Json, key_of

PODS_PER_NODE = 4


@contextmanager
def empty_control_plane() -> Iterator[ControlPlane]:
    with (
        closing(Workspace()) as workspace,
        closing(ControlPlane(workspace, control_plane_binaries(None))) as plane,
    ):
        plane.wait_ready()
        yield plane


@contextmanager
def populated(nodes: int) -> Iterator[ControlPlane]:
    """Run a control plane with this many nodes, and running pods on each."""
    with empty_control_plane() as plane:
        plane.controller_manager.stop()  # It would share the cores, and delete pods whose owners are missing.
        rng, api = random.Random(0), plane.api
        made = [realistic.as_real_node(node_object(objects.node_group(n)), n) for n in range(nodes)]
        api.run(probes.create_all(api.client, NODES, made))
        pods = [pod for number in range(nodes) for pod in _pods_on(number, rng)]
        api.run_all(_start(api.client, pod, number) for number, pod in enumerate(pods))
        yield plane


@contextmanager
def serving(report: Report, plane: ControlPlane) -> Iterator[Extender]:
    """Run one replica of the extender on the control plane."""
    extender = probes.extender_for(plane)
    plane.apply(extender.manifests()[0], "kube-system")
    report.figure("start to ready", f"{probes.seconds_to_ready(extender):.1f} s")
    yield extender
    extender.process.stop()


def describe(nodes: int) -> str:
    return f"{nodes} nodes of {objects.CARDS} cards, {nodes * PODS_PER_NODE} pods"


def _pods_on(number: int, rng: random.Random) -> list[Json]:
    size, pods = objects.card_mib(number), []
    for card in rng.sample(range(objects.CARDS - 1), PODS_PER_NODE):
        whole = rng.random() < 0.2
        piece = (card, size, 100) if whole else (card, rng.randrange(500, 14000), rng.randrange(0, 60, 5))
        pods.append(
            objects.bound_pod(f"p-{number}-{card}", objects.node_name(number), [piece], rng.randint(1, 8))
        )
    return pods


async def _start(client: Client, pod: Json, number: int) -> None:
    await client.create(PODS, realistic.as_real_pod(pod, number))
    await client.patch(PODS, key_of(pod), {"status": realistic.running_status(pod, number)}, "status")

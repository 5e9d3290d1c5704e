"""A large cluster with no kube-scheduler and no kubelets, and the extender started on it."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager

from bench.speed import objects, probes
from bench.speed.report import Report
from extender.kube.resources import NODES, PODS
from extender.sandbox.binaries import control_plane_binaries
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.sandbox.nodes import node_object
from extender.sandbox.processes import Workspace

PODS_PER_NODE = 4


@contextmanager
def populated(report: Report, nodes: int) -> Iterator[tuple[ControlPlane, Extender]]:
    report.heading(f"{nodes} nodes of {objects.CARDS} cards, {nodes * PODS_PER_NODE} pods")
    with (
        closing(Workspace()) as workspace,
        closing(ControlPlane(workspace, control_plane_binaries(None))) as plane,
    ):
        plane.wait_ready()
        _populate(plane, nodes)
        extender = probes.extender_for(plane)
        plane.apply(extender.manifests()[0], "kube-system")
        plane.controller_manager.stop()  # It has nothing to do here, and would share the cores.
        report.figure("start to ready", f"{probes.seconds_to_ready(extender):.1f} s")
        yield plane, extender


def _populate(plane: ControlPlane, nodes: int) -> None:
    rng, api = random.Random(0), plane.api
    api.run(probes.create_all(api.client, NODES, [node_object(objects.node_group(n)) for n in range(nodes)]))
    pods = []
    for number in range(nodes):
        size = objects.card_mib(number)
        for card in rng.sample(range(objects.CARDS - 1), PODS_PER_NODE):
            whole = rng.random() < 0.2
            piece = (card, size, 100) if whole else (card, rng.randrange(500, 14000), rng.randrange(0, 60, 5))
            pods.append(
                objects.bound_pod(f"p-{number}-{card}", objects.node_name(number), [piece], rng.randint(1, 8))
            )
    api.run(probes.create_all(api.client, PODS, pods))

"""How long scheduling stops when the leader gets SIGTERM, in a large cluster against an empty one."""

import signal
from contextlib import closing

from bench.faults.handover import PROBE, seconds_until_bound
from bench.speed import probes
from bench.speed.cluster import populated
from bench.speed.report import Report
from extender.devices.keys import NODE_LOCK
from extender.kube.resources import NODES, PODS
from extender.sandbox.control_plane import ControlPlane
from extender.values.objects import Key
from tests.harness.replicas import Replicas

TIMES_EMPTY = 2


def measure(report: Report, plane: ControlPlane, rounds: int) -> None:
    large = _outages(plane, rounds)
    with populated(nodes=1) as with_one_node:
        empty = _outages(with_one_node, rounds)
    report.ratio("hand-over on SIGTERM", large, "with one node", empty, "s", TIMES_EMPTY)


def _outages(plane: ControlPlane, rounds: int) -> list[float]:
    api, seconds = plane.api, []
    with closing(Replicas(plane, probes.config_flags(plane))) as replicas:
        replicas.deploy()
        for _ in range(rounds):
            leader = replicas.leader()
            seconds.append(seconds_until_bound(api, replicas, lambda each: each.signal(signal.SIGTERM)))
            # No device plugin runs here to clear the node's lock.
            node = Key("", api.run(api.client.get(PODS, PROBE))["spec"]["nodeName"])
            api.run(api.client.patch(NODES, node, {"metadata": {"annotations": {NODE_LOCK: None}}}))
            api.run(api.client.delete(PODS, PROBE, gracePeriodSeconds=0))
            leader.extender.stop()
            leader.revive()
    return seconds

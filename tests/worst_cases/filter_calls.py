"""The hardest calls from kube-scheduler, at 5,000 nodes. `searches` describes the form of a case."""

import asyncio
from functools import cache

from extender.devices.filters import MAX_UUIDS
from extender.devices.inventory import read_node
from extender.devices.requests import MAX_DEVICE_CONTAINERS
from extender.kube.informers import Informers
from extender.modes import watch_cluster
from extender.placement.pod_scheduler import MAX_PREFERRED_TERMS
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.scheduler.calls import NodesCall
from extender.scheduler.handlers import ExtenderHandlers
from extender.scheduler.preemption import PREEMPTION_IS_OFF, PodPreemptor
from extender.sync.cluster import PodChanged
from extender.sync.pods import read_pod
from extender.values.objects import key_of
from extender.values.selectors import MAX_REQUIREMENTS, MAX_TERMS
from tests.harness import container, pod
from tests.queueing.world import DEFAULTS, World
from tests.worst_cases.searches import scaled


def stored(obj):
    name = obj["metadata"]["name"]
    fields = {
        "namespace": "ns",
        "uid": name,
        "resourceVersion": "1",
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    obj["metadata"] |= fields
    return obj


@cache
def node_with_pod(number):
    """Read one node and the pod on its cards. The records never change, so all cases share them."""
    name, mib = f"n{number}", 1000 + number
    labels = {"flavor": "t4", "rank": str(number)}
    group = NodeGroup(name=name, cards=[{"count": 8, "memory": 15360}], labels=labels)
    obj = stored(pod(f"on-{name}", gpu=8, gpumem=mib, spec={"nodeName": name}))
    slices = "".join(f"GPU-{name}-{card},NVIDIA,{mib},0:" for card in range(8))
    obj["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = f"{slices};"
    devices = DEFAULTS.devices
    return read_node(node_object(group), devices), read_pod(key_of(obj), obj, devices, ("ours",))


class Scheduler:
    """The handlers of filter and prioritize, below HTTP. Every card has a pod, and no two nodes are alike."""

    def __init__(self, scale, measuring, settings=DEFAULTS):
        self.world = world = World()
        self._measuring = measuring
        cluster = watch_cluster(Informers(None), world.engine, settings)
        preemptor = PodPreemptor(None, world.engine, cluster, None, enabled=False)
        self.handlers = ExtenderHandlers(world.engine, cluster, preemptor)
        for number in range(scaled(5000, scale)):
            node, record = node_with_pod(number)
            world.nodes[node.name] = node
            world.ledger.set_node(node)
            cluster.update_pod(None, record)
            world.engine.bus.publish(PodChanged(None, record))
            world.placer.learn(record.request)
        list(world.placer.rebuild_tables())
        world.placer.refresh()

    def filter(self, obj):
        """Answer filter, and then prioritize if several nodes are left."""
        return asyncio.run(self._filter(stored(obj)))

    async def _filter(self, obj):
        call = NodesCall(obj, list(self.world.nodes), None)
        with self._measuring():
            reply = self.handlers.filter(call)
            await asyncio.sleep(0)  # Choosing the winner may follow the reply. It counts as the same step.
        assert not self.world.set_aside, self.world.set_aside
        if len(reply["NodeNames"]) > 1:
            with self._measuring():
                assert self.handlers.prioritize(NodesCall(obj, reply["NodeNames"], None))
        return reply


def refused_pod_of_high_priority(scale, measuring):
    reply = Scheduler(scale, measuring).filter(pod("urgent", gpu=1, spec={"priority": 1000}))
    assert not reply["NodeNames"]
    (reason,) = set(reply["FailedNodes"].values())
    assert reason.endswith(PREEMPTION_IS_OFF)


def most_containers_that_fit(scale, measuring):
    containers = [container(f"c{n}", gpu=1, gpumem=100 + n) for n in range(MAX_DEVICE_CONTAINERS)]
    assert Scheduler(scale, measuring).filter(pod("many", containers=containers))["NodeNames"]


def containers_that_nearly_fit(scale, measuring):
    """Their total is within what the emptier nodes have free, so only the search can tell."""
    sizes = [4700 + 13 * n for n in range(23)]
    containers = [container(f"c{n}", gpu=1, gpumem=size) for n, size in enumerate(sizes)]
    reply = Scheduler(scale, measuring).filter(pod("puzzle", containers=containers))
    assert not reply["NodeNames"]
    assert any("reached its limit" in reason for reason in reply["FailedNodes"].values())


def most_init_containers(scale, measuring):
    """Each must share cards with the next, and the widest need one card more than the sidecar leaves them."""
    sidecar = container("side", sidecar=True, gpu=2, gpumem=7000)
    init = [container(f"i{n}", gpu=1 + n * 3 % 7, gpumem=7500 - n) for n in range(MAX_DEVICE_CONTAINERS - 2)]
    reply = Scheduler(scale, measuring).filter(pod("chain", init=[sidecar, *init], gpu=4, gpumem=100))
    assert not reply["NodeNames"]


def most_uuids(scale, measuring):
    uuids = ",".join(f"GPU-n{number}-0" for number in range(scaled(MAX_UUIDS, scale)))
    obj = pod("named", gpu=1, annotations={"nvidia.com/use-gpuuuid": uuids})
    assert not Scheduler(scale, measuring).filter(obj)["NodeNames"]


def _terms(scale):
    """Each compares a label that has another number on every node."""
    each = MAX_REQUIREMENTS // MAX_TERMS
    return [
        {
            "matchExpressions": [
                {"key": "rank", "operator": "Gt", "values": [str(number + n)]} for n in range(each)
            ]
        }
        for number in range(scaled(MAX_TERMS, scale))
    ]


def most_preferred_terms(scale, measuring):
    preferred = [{"weight": 1, "preference": term} for term in _terms(scale)]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    scheduler = Scheduler(scale, measuring)
    scheduler.filter(pod("fussy", gpu=1, gpumem=100, spec={"affinity": affinity}))
    assert int(scheduler.world.engine.pods.entry("fussy").booking.node[1:]) > MAX_PREFERRED_TERMS


def most_required_terms(scale, measuring):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": _terms(scale)}}
    world = Scheduler(scale, measuring).world
    world.queue("q", {"t4": {"nvidia.com/gpu": 1, "nvidia.com/total-gpumem": 100}})
    world.measuring = measuring
    world.submit("fussy", gpu=1, gpumem=100, spec={"affinity": {"nodeAffinity": required}})
    world.decide()
    assert world.admitted() == ["fussy"]


CASES = {
    "a refused pod of priority 1000 at 5,000 nodes": refused_pod_of_high_priority,
    "the most containers with cards at 5,000 nodes": most_containers_that_fit,
    "23 containers that nearly fit 5,000 nodes": containers_that_nearly_fit,
    "the most init containers with cards at 5,000 nodes": most_init_containers,
    "the most UUIDs at 5,000 nodes": most_uuids,
    "the most preferred terms at 5,000 nodes": most_preferred_terms,
    "the most required terms at 5,000 nodes": most_required_terms,
}

"""What `cases` is for NVIDIA's shared cards, for Ascend and Moore Threads."""

from dataclasses import replace
from functools import cache

from extender.devices.inventory import read_node
from extender.devices.requests import read_request
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sync.pods import read_pending_pod
from tests.harness.device_config import ALL_VENDORS, CHIPS, settings_with
from tests.placement import cases
from tests.placement.oracle import Card, Container, Pod
from tests.placement.vendor_oracle import (
    TEMPLATES,
    AscendContainer,
    AscendNode,
    MooreThreadsContainer,
    MooreThreadsNode,
)


@cache
def all_settings():
    """Without `superPod`, so that a pod can take one card of a 910C's module."""
    chips = [chip | {"superPod": False} for chip in CHIPS]
    return settings_with(ALL_VENDORS | {"vnpus": {"configs": chips}})


class Cases:
    """Has the names of the module `cases`. A subclass adds `random_node`, `random_pod` and `node_object`."""

    QUOTA = cases.QUOTA
    CARD_STATES = cases.CARD_STATES

    def __init__(self, settings, word):
        self.settings, self.DEVICES = settings, settings.devices
        self.VENDOR = next(vendor for vendor in self.DEVICES.vendors if vendor.type_name == word)

    def node_record(self, node):
        return read_node(self.node_object(node), self.DEVICES)

    def engine_for(self, nodes, policy):
        return cases.engine_for(nodes, policy, self.node_record)

    def pod_object(self, pod):
        """The pod of `cases`, with this vendor's resources in place of NVIDIA's."""
        obj, vendor = cases.pod_object(pod), self.VENDOR
        for container in obj["spec"].get("initContainers", []) + obj["spec"]["containers"]:
            limits = container["resources"]["limits"]
            for theirs, ours, unit in [
                ("nvidia.com/gpu", vendor.count_resource, 1),
                ("nvidia.com/gpumem", vendor.memory_resource, vendor.memory_factor),
                ("nvidia.com/gpucores", vendor.cores_resource, 1),
            ]:
                if theirs in limits:
                    limits[ours] = str(int(limits.pop(theirs)) // unit)
        annotations = obj["metadata"]["annotations"]
        annotations[vendor.nouse_uuid_annotation] = ",".join(pod.nouse_uuids)
        if any(getattr(container, "soft", False) for container in pod.containers):
            annotations["huawei.com/vnpu-mode"] = "hami-core"
        return obj

    def pending(self, pod):
        obj = self.pod_object(pod)
        request = read_request(
            obj["spec"], obj["metadata"]["annotations"], self.DEVICES, is_queued=pod.queued
        )
        return replace(read_pending_pod(obj, self.DEVICES), request=request)

    def small_pod(self, rng, name):
        """One of at most two cards, and no `mutex`, with which the order of pods would matter."""
        while True:
            pod = self.random_pod(rng, name, [])
            if not pod.mutex and 1 <= sum(container.count for container in pod.containers) <= 2:
                return replace(pod, namespace="free")

    def assignment_of(self, node, pod, placement):
        return cases.assignment_of(node, pod, placement)


def random_phases(rng):
    first = rng.choices(["init", "sidecar"], [2, 1], k=rng.choice([0, 0, 0, 1, 1, 2]))
    return first + ["app"] * rng.choice([1, 1, 2])


def pod_of(rng, name, containers, nodes):
    """Give the containers a pod, with the options that all vendors have."""
    if len(containers) > 1 and rng.random() < 0.15:
        without_cards = rng.randrange(len(containers))
        containers[without_cards] = Container(containers[without_cards].phase, count=0)
    uuids = [card.uuid for node in nodes if not node.plain for card in node.cards]
    return Pod(
        name,
        containers,
        namespace=rng.choice(["free", "free", "limited"]),
        nouse_uuids=rng.sample(uuids, min(len(uuids), rng.choice([0, 0, 0, 2]))),
        mutex=rng.random() < 0.1,
        queued=rng.random() < 0.5,
    )


class AscendCases(Cases):
    """One chip, on nodes with and without soft splits."""

    CARD_STATES = cases.CARD_STATES[:2]

    def __init__(self, rng):
        self.chip = rng.choice([*TEMPLATES, "Ascend910C"])
        self.memory, self.ai_cores = (21527, 8) if self.chip == "Ascend310P" else (65536, 20)
        self.QUOTA = {"memory": 3 * self.memory, "cores": 150}
        super().__init__(all_settings(), self.chip)

    def random_node(self, rng, name, most_cards=6):
        soft_split = rng.random() < 0.7
        figures = self.memory, 100 if soft_split else self.ai_cores, self.memory // TEMPLATES[self.chip][0]
        count = rng.choice([n for n in (1, 2, 2, 3, 4, 4, 6) if n <= most_cards])
        cards = [Card(f"NPU-{name}-{n}", self.chip, *figures) for n in range(count)]
        return AscendNode(name, cards, soft_split=soft_split)

    def random_pod(self, rng, name, nodes):
        soft, phases = rng.random() < 0.45, random_phases(rng)[-3:]
        containers = []
        for phase in phases:
            count = rng.choice([1, 1, 1, 1, 2, 2, 4 if len(phases) == 1 else 1])
            # Some are a template's size, and some are rounded up to one.
            memory = rng.choice([None, 2000, 2000, *TEMPLATES[self.chip]]) if soft or count == 1 else None
            cores = rng.choice([None, None, 30, 50, 100]) if soft else None
            containers.append(AscendContainer(phase, count, memory, cores=cores, soft=soft))
        return pod_of(rng, name, containers, nodes)

    def has_one_size(self, _nodes, pod):
        """Whether the pod takes the same wherever it goes, and from its start to its end."""
        return all(container.phase != "init" for container in pod.containers)

    def node_object(self, node):
        cards = [{"model": card.model, "health": card.healthy} for card in node.cards]
        return node_object(
            NodeGroup(name=node.name, kind="ascend", cards=cards, cpu=node.cpu, soft_split=node.soft_split)
        )


class MooreThreadsCases(Cases):
    CARD_STATES = cases.CARD_STATES[:1]

    def __init__(self, _rng):
        self.QUOTA = {"memory": 100000, "cores": 40}
        super().__init__(all_settings(), "Mthreads")

    def random_node(self, rng, name, most_cards=3):
        uuids = [f"{name}-mthreads-{n}" for n in range(rng.randint(1, most_cards))]
        return MooreThreadsNode(
            name, [Card(uuid, "Mthreads", 96 * 512, 16, 100, all_cores=16) for uuid in uuids]
        )

    def random_pod(self, rng, name, nodes):
        containers = []
        for phase in (phases := random_phases(rng)):
            count = rng.choice([1, 1, 1, 2]) if len(phases) == 1 else 1
            memory = rng.choice([None, *(units * 512 for units in (4, 8, 16, 16, 32, 32, 64))])
            containers.append(
                MooreThreadsContainer(phase, count, memory, cores=rng.choice([None, 2, 4, 8, 16]))
            )
        return pod_of(rng, name, containers, nodes)

    def node_object(self, node):
        obj, count = node_object(NodeGroup(name=node.name, cpu=node.cpu)), len(node.cards)
        for resources in (obj["status"]["capacity"], obj["status"]["allocatable"]):
            resources["mthreads.com/sgpu-core"] = str(16 * count)
            resources["mthreads.com/sgpu-memory"] = str(96 * count)
        return obj

"""A stand-in for the cluster-autoscaler, by the rules of its release 1.36. A test runs each loop itself.

- It calls no extender. A pod fits a node by the node's allocatable, labels, taints and host ports, so a
  resource that the node does not advertise never fits.
- It looks at pods that a scheduler has found unschedulable, but not at those that consume a request.
- Nodes that exist come first, then those that are on their way, and only then new ones.
- A group's new nodes are copies of a real one, once it has had one. Before that they are as the cloud
  describes them, with one `nvidia.com/gpu` for each card.
- A request is granted from one group, in full or not at all. It is Provisioned before its nodes exist, and
  its pods keep their room from then on, until its booking expires.
"""

import copy
import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

from extender.kube.resources import NODES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.values.conditions import find_condition, is_true, set_condition
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.requests import containers_of, parse_quantities, pod_requests
from extender.values.selectors import parse_node_rules, parse_taints
from tests.provisioning.objects import ATOMIC, CHECK_CAPACITY, CONSUMES

GPU = "nvidia.com/gpu"
GROUP = "pool"  # the label that names a node's group


class SimulatedNode:
    def __init__(self, node: Json) -> None:
        self.name, self.labels = key_of(node).name, labels_of(node)
        self.taints = parse_taints(node["spec"].get("taints"))
        self.free = Counter(parse_quantities(node["status"]["allocatable"]))
        self.ports = set()

    def fits(self, spec: Json) -> bool:
        rules = parse_node_rules(spec)
        return (
            rules.selects(self.name, self.labels)
            and rules.untolerated(self.taints) is None
            and all(amount <= self.free[name] for name, amount in _requests(spec).items())
            and self.ports.isdisjoint(_ports(spec))
        )

    def take(self, spec: Json) -> None:
        self.free.subtract(_requests(spec))
        self.ports |= _ports(spec)


@dataclass
class Group:
    description: NodeGroup
    most: int
    size: int = 0
    booted: int = 0
    example: Json | None = None  # a real node, which is remembered after it has gone
    numbers: itertools.count = field(default_factory=itertools.count)

    def new_node(self) -> SimulatedNode:
        node = copy.deepcopy(self.example) or node_object(self.description)
        if self.example is None:
            node["status"]["allocatable"][GPU] = str(sum(card.count for card in self.description.cards))
        name = node["metadata"]["name"] = f"template-node-for-{self.description.name}-{next(self.numbers)}"
        labels_of(node).update(
            {"kubernetes.io/hostname": name, "cluster-autoscaler.kubernetes.io/template-node": "true"}
        )
        return SimulatedNode(node)


class Autoscaler:
    def __init__(self, api) -> None:
        self._api = api
        self.groups: dict[str, Group] = {}

    def add_group(self, name: str, cards: int, most: int = 10, **fields) -> None:
        """Add a group of no nodes. Its cards have 15360 MiB and, unless `slots` says otherwise, 10 slots."""
        of_each = [{"count": cards, "slots": fields.pop("slots", 10)}]
        self.groups[name] = Group(NodeGroup(name=name, cards=of_each, labels={GROUP: name}, **fields), most)

    def loop(self) -> int:
        """Answer the open requests, then see to the pending pods. Return the number of nodes ordered."""
        before = sum(group.size for group in self.groups.values())
        for request in self._requests():
            if not any(is_true(request, kind) for kind in ("Provisioned", "Failed")):
                self._answer(request)
        pending = [each["spec"] for each in self._api.items(PODS, "") if _is_for_the_autoscaler(each)]
        self._scale_up(_left_over(pending, self._snapshot(with_bookings=False)), all_or_nothing=False)
        return sum(group.size for group in self.groups.values()) - before

    def boot(self, most: int | None = None) -> None:
        """Let the nodes that were ordered join the cluster, or the first few of each group."""
        for name, group in self.groups.items():
            names = [f"{name}-{number}" for number in range(group.booted, group.size)][:most]
            self._api.sandbox.add_nodes(
                [group.description.model_copy(update={"name": each}) for each in names]
            )
            group.booted += len(names)

    def report(self, request: Json, kind: str, reason: str, message: str, *, status: bool = True) -> None:
        request = self._api.get(request)
        set_condition(request, "Accepted", True, "Accepted", "", time.time())
        set_condition(request, kind, status, reason, message, time.time())
        self._api.replace(request, "status")

    def _answer(self, request: Json) -> None:
        spec = request["spec"]
        if spec["provisioningClassName"] not in (ATOMIC, CHECK_CAPACITY):
            return
        left = _left_over(self._pods_of(request), self._snapshot(with_bookings=True))
        may_scale = spec["provisioningClassName"] == ATOMIC
        if not left:
            self.report(request, "Provisioned", "CapacityIsFound", "found")
        elif may_scale and self._scale_up(left, all_or_nothing=True):
            self.report(request, "Provisioned", "CapacityIsProvisioned", "ordered")
        elif not may_scale and spec.get("parameters", {}).get("noRetry") == "true":
            self.report(request, "Failed", "CapacityIsNotFound", "no capacity")
        else:
            self.report(request, "Provisioned", "CapacityIsNotFound", "no capacity yet", status=False)

    def _scale_up(self, specs: list[Json], *, all_or_nothing: bool) -> bool:
        for group in self.groups.values():
            helped = [spec for spec in specs if group.new_node().fits(spec)]
            nodes: list[SimulatedNode] = []
            for spec in helped:
                if _left_over([spec], nodes):
                    nodes.append(group.new_node())
                    nodes[-1].take(spec)
            is_enough = len(helped) == len(specs) and group.size + len(nodes) <= group.most
            if nodes and (is_enough or not all_or_nothing):
                group.size = min(group.most, group.size + len(nodes))
                return True
        return False

    def _snapshot(self, *, with_bookings: bool) -> list[SimulatedNode]:
        nodes = {}
        for node in self._api.items(NODES):
            nodes[key_of(node).name] = SimulatedNode(node)
            if group := self.groups.get(labels_of(node).get(GROUP)):
                group.example = node
        for pod in self._api.items(PODS, ""):
            if pod["spec"].get("nodeName") in nodes and pod["status"]["phase"] not in ("Succeeded", "Failed"):
                nodes[pod["spec"]["nodeName"]].take(pod["spec"])
        upcoming = [
            group.new_node() for group in self.groups.values() for _ in range(group.size - group.booted)
        ]
        snapshot = [*nodes.values(), *upcoming]
        for request in self._requests() if with_bookings else ():
            if is_true(request, "Provisioned") and not any(
                is_true(request, k) for k in ("BookingExpired", "Failed")
            ):
                _left_over(self._pods_of(request), snapshot)
        return snapshot

    def _requests(self) -> list[Json]:
        return self._api.items(PROVISIONING_REQUESTS, "")

    def _pods_of(self, request: Json) -> list[Json]:
        specs = []
        for pod_set in request["spec"]["podSets"]:
            key = Key(key_of(request).namespace, pod_set["podTemplateRef"]["name"])
            specs += [self._api.get(POD_TEMPLATES, key)["template"]["spec"]] * pod_set["count"]
        return specs


def _is_for_the_autoscaler(pod: Json) -> bool:
    is_unschedulable = (find_condition(pod, "PodScheduled") or {}).get("reason") == "Unschedulable"
    return is_unschedulable and not pod["spec"].get("nodeName") and CONSUMES not in annotations_of(pod)


def _left_over(specs: list[Json], nodes: list[SimulatedNode]) -> list[Json]:
    """Put each pod on the first node that it fits, and return those that fit none."""
    left = []
    for spec in specs:
        if node := next((each for each in nodes if each.fits(spec)), None):
            node.take(spec)
        else:
            left.append(spec)
    return left


def _requests(spec: Json) -> dict:
    return pod_requests(spec) | {"pods": 1}


def _ports(spec: Json) -> set:
    ports = (port for _, container in containers_of(spec) for port in container.get("ports") or ())
    return {(port.get("protocol", "TCP"), port["hostPort"]) for port in ports if port.get("hostPort")}

"""The pod templates of a request: stand-ins that name only what an autoscaler can count.

A pod set keeps its template, with all that kube-scheduler judges, but without its slices. Its cards become a
stand-in of their own. Where we know the nodes, that one takes a host port, so each copy needs a node to
itself whether the node is said to have 4 cards or 40 slots. Both keep off the nodes that exist, whose free
slots say nothing about their cards.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import orjson

from extender.devices.requests import PodRequest
from extender.devices.settings import DeviceSettings
from extender.provisioning.demands import Demand, NeededPods, Order, OrderedCards, OrderedPods
from extender.queueing.model.real_pods import pod_for_dry_run
from extender.values.objects import Json
from extender.values.requests import containers_of
from extender.values.selectors import NodeRules
from extender.values.steps import Steps
from extender.values.topology import HOSTNAME

# The autoscaler puts this label on the nodes of its simulation, from its release 1.35.1 on.
TEMPLATE_NODE = "cluster-autoscaler.kubernetes.io/template-node"
# All requests use the same port, so that none is given the nodes that are booked for another.
ONE_FOR_EACH_NODE = {"containerPort": 61999, "hostPort": 61999, "protocol": "SCTP"}

_IMAGE = "never-run"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SCHEDULING_FIELDS = ("resources", "nodeSelector", "tolerations", "affinity", "resourceClaims")


class StandIn(NamedTuple):
    """One entry of a request's `podSets`."""

    name: str
    copies: int
    template: Json


class TemplateWriter:
    """Turns an order into stand-ins."""

    def __init__(
        self,
        devices: DeviceSettings,
        undo_rewrite: Callable[[Json], None] = lambda pod: None,
        *,
        advertises_cards: bool = True,
    ) -> None:
        self._devices = devices
        self._undo_rewrite = undo_rewrite
        self._advertises_cards = advertises_cards

    def stand_ins(self, workload: Json, demand: Demand, order: Order) -> Steps[list[StandIn]]:
        written = {each.get("name", "main"): each["template"] for each in workload["spec"]["podSets"]}
        needed = {each.name: each for each in demand.pod_sets}
        stand_ins: list[StandIn] = []
        for pods in order.pods:
            template = self._for_pods(written[pods.pod_set], needed[pods.pod_set], pods)
            yield 1 + len(template["spec"]["containers"]) // 8
            _keep_off(template["spec"], order.judged_nodes.get(pods.pod_set, ()))
            _add(stand_ins, StandIn(pods.pod_set, pods.pods, template), demand.config.merge_policy)
            yield 1 + len(stand_ins)
        for_cards: list[StandIn] = []
        for cards in order.cards:
            template = self._for_cards(needed[cards.pod_set], cards)
            _keep_off(template["spec"], order.judged_nodes[cards.pod_set])
            # No pod set has a dot in its name.
            _add(
                for_cards, StandIn(f"{cards.pod_set}.cards", cards.copies, template), "IdenticalPodTemplates"
            )
            yield 1 + len(for_cards)
        return stand_ins + for_cards

    def _for_pods(self, written: Json, needed: NeededPods, pods: OrderedPods) -> Json:
        """Copy a template, with the resources that its real pods have and the rules of its flavors."""
        template: Json = orjson.loads(orjson.dumps(pod_for_dry_run(written)))
        self._undo_rewrite(template)
        spec, real = template["spec"], needed.template.charged_spec
        spec.pop("schedulingGates", None)
        for part in ("initContainers", "containers"):
            by_name = {each.get("name"): each for each in spec.get(part) or ()}
            spec[part] = [self._container(by_name.get(each["name"], {}), each) for each in real[part]]
        spec |= {field: real[field] for field in ("resources", "overhead") if field in real}
        _set_node_rules(spec, real, needed.rules)
        if pods.counts_cards:
            _name_cards(spec, needed.request)
        return template

    def _container(self, written: Json, real: Json) -> Json:
        """Give a container its real resources, less the vendors'. One that a webhook adds is not written."""
        limits, requests = (
            {
                name: amount
                for name, amount in real["resources"][part].items()
                if name not in self._devices.resources
            }
            for part in ("limits", "requests")
        )
        resources = (written.get("resources") or {}) | {"limits": limits, "requests": limits | requests}
        container = written | {
            "name": real["name"],
            "image": written.get("image") or _IMAGE,
            "resources": resources,
        }
        return container | ({"restartPolicy": real["restartPolicy"]} if real["restartPolicy"] else {})

    def _for_cards(self, needed: NeededPods, cards: OrderedCards) -> Json:
        container: Json = {"name": "cards", "image": _IMAGE}
        if self._advertises_cards:
            counts = {name: str(count) for name, count in cards.shape.card_counts().items()}
            container["resources"] = {"limits": counts, "requests": counts}
        if cards.shape.is_whole_node or not self._advertises_cards:
            container["ports"] = [ONE_FOR_EACH_NODE]
        spec: Json = {"containers": [container]}
        _set_node_rules(spec, needed.template.charged_spec, needed.rules)
        return {"spec": spec}


def _name_cards(spec: Json, request: PodRequest) -> None:
    """Write each container's number of whole cards."""
    containers = [container for _, container in containers_of(spec)]
    for wanted in request.slices:
        for part in ("limits", "requests"):
            containers[wanted.position]["resources"][part][wanted.vendor.count_resource] = str(wanted.count)


def _set_node_rules(spec: Json, real: Json, rules: NodeRules) -> None:
    """Give a spec the real pod's node affinity, and the selector and tolerations that its flavors add to."""
    spec["nodeSelector"] = {each.key: each.values[0] for each in rules.selector}
    spec["tolerations"] = [each._asdict() for each in dict.fromkeys(rules.tolerations)]
    if "affinity" in real:
        spec["affinity"] = (spec.get("affinity") or {}) | real["affinity"]


def _keep_off(spec: Json, hostnames: tuple[str, ...] | None) -> None:
    """Rule out the nodes with these hostnames or, for None, all that exist. New ones get other hostnames."""
    if hostnames == ():
        return
    is_new: Json = {"key": TEMPLATE_NODE, "operator": "Exists"}
    if hostnames is not None:
        is_new = {"key": HOSTNAME, "operator": "NotIn", "values": hostnames}
    affinity = spec["affinity"] = spec.get("affinity") or {}
    node_affinity = affinity["nodeAffinity"] = affinity.get("nodeAffinity") or {}
    terms = (node_affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    for term in terms:
        term["matchExpressions"] = [*(term.get("matchExpressions") or ()), is_new]
    node_affinity[_REQUIRED] = {"nodeSelectorTerms": terms}


def _add(stand_ins: list[StandIn], new: StandIn, merge_policy: str) -> None:
    """Add a stand-in, or its copies to the first that the `podSetMergePolicy` takes for the same."""
    if (compared := _COMPARED.get(merge_policy)) is not None:
        of_new = compared(new.template)
        for position, other in enumerate(stand_ins):
            if compared(other.template) == of_new:
                stand_ins[position] = other._replace(copies=other.copies + new.copies)
                return
    stand_ins.append(new)


def _scheduling_requirements(template: Json) -> object:
    spec = template["spec"]
    requests = [(phase, container["resources"]["requests"]) for phase, container in containers_of(spec)]
    return requests, [spec.get(field) for field in _SCHEDULING_FIELDS]


_COMPARED: Mapping[str, Callable[[Json], object]] = {
    "IdenticalPodTemplates": lambda template: template,
    "IdenticalWorkloadSchedulingRequirements": _scheduling_requirements,
}

"""Reading a Node object, with the cards that device plugins report on it."""

import sys
from collections.abc import Mapping

import orjson

from extender.devices.cards import Card, Node
from extender.devices.registration import NodeReport, RegistrationError
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.protocol import Vendor
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.quantities import parse_amount
from extender.values.selectors import Taint, parse_taints

_UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def read_node(obj: Json, settings: DeviceSettings) -> Node:
    """Read a Node and its cards. A broken registration raises nothing, and is noted in `Node.problems`."""
    annotations, labels, spec = annotations_of(obj), labels_of(obj), obj.get("spec") or {}
    status = obj.get("status") or {}
    advertised = status.get("allocatable") or {}
    allocatable = {sys.intern(name): parse_amount(name, value) for name, value in advertised.items()}
    report = NodeReport(
        obj["metadata"]["name"], annotations, labels, allocatable, status.get("capacity") or {}
    )
    cards: list[Card] = []
    links: dict[tuple[str, str], int] = {}
    problems = []
    for vendor in settings.vendors_on(report):
        try:
            own = vendor.behaviour.read_cards(vendor, report)
            cards += own
            if own and not vendor.advertises_count and not allocatable.get(vendor.count_resource):
                # A pod takes units of this from its node under every vendor. Here they set no limit.
                allocatable[vendor.count_resource] = sum(card.kind.slots for card in own)
            links |= _links(vendor, annotations)
        except RegistrationError as error:
            problems.append((vendor, str(error)))
    taints = spec.get("taints") or ()
    return Node(
        name=report.name,
        cards=tuple(cards),
        allocatable=allocatable,
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        taints=parse_taints(taints) + ((_UNSCHEDULABLE,) if spec.get("unschedulable") else ()),
        soft_taints=tuple(
            Taint(t["key"], t.get("value", ""), t["effect"])
            for t in taints
            if t["effect"] == "PreferNoSchedule"
        ),
        links=links,
        problems=tuple(problems),
    )


def _links(vendor: Vendor, annotations: Mapping[str, str]) -> dict[tuple[str, str], int]:
    """Read the topology score of each pair of cards."""
    text = annotations.get(vendor.score_annotation)
    try:
        return {
            (sys.intern(entry["uuid"]), sys.intern(other)): int(score)
            for entry in orjson.loads(text or "[]") or ()
            for other, score in (entry.get("score") or {}).items()
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise RegistrationError(f"cannot read the node's {vendor.score_annotation}") from error

"""Reading a Node object, with the cards that device plugins registered on it."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

import orjson

from extender.devices import keys
from extender.devices.cards import CORDONED, MIG_MODE, UNHEALTHY, Card, CardKind, Node, shared_kind
from extender.devices.vendors import DeviceSettings, Vendor
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.quantities import parse_amount
from extender.values.selectors import Taint, parse_taints

MAX_CARDS = 128
MAX_FIGURE = 2**24  # Keeps the ledger's arithmetic within 32 bits.
UNREGISTERED = "node unregistered: HAMi's device plugin has not reported its cards"
_DEFAULT_SPLIT_COUNT = 10  # the units that HAMi's plugin advertises for each card
_COMMA_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)
_UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class RegistrationError(ValueError):
    """A node's annotations about one vendor's cards cannot be read."""


def parse_boolean(text: str) -> bool | None:
    """Read a boolean in Go's spellings, which HAMi uses. Any other text gives None."""
    return _BOOLEANS.get(text)


def read_node(obj: Json, settings: DeviceSettings) -> Node:
    """Read a Node and its cards. A broken registration raises nothing, and is noted in `Node.problems`."""
    annotations, labels, spec = annotations_of(obj), labels_of(obj), obj.get("spec") or {}
    advertised = (obj.get("status") or {}).get("allocatable") or {}
    allocatable = {sys.intern(name): parse_amount(name, value) for name, value in advertised.items()}
    cards: list[Card] = []
    links: dict[tuple[str, str], int] = {}
    problems = []
    for vendor in settings.vendors:
        try:
            cards += _cards(vendor, annotations, labels, allocatable.get(vendor.count_resource, 0))
            links |= _links(vendor, annotations)
        except RegistrationError as error:
            problems.append((vendor, str(error)))
    taints = spec.get("taints") or ()
    return Node(
        name=obj["metadata"]["name"],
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


def _cards(
    vendor: Vendor, annotations: Mapping[str, str], labels: Mapping[str, str], units: int
) -> list[Card]:
    """Read one vendor's cards. `units` is how much of its count resource kubelet advertises."""
    text = annotations.get(vendor.register_annotation, "").strip()
    if not text:
        return _plain_cards(vendor, labels, units)
    try:
        cards = sorted(_registered(vendor, text), key=lambda card: (card.index, card.uuid))
        if len({card.uuid for card in cards}) < len(cards):
            raise ValueError("a card is listed twice")
        if len(cards) > MAX_CARDS:
            raise ValueError(f"it lists more than {MAX_CARDS} cards")
    except ValueError as error:
        raise RegistrationError(f"cannot read the node's {vendor.register_annotation}: {error}") from error
    cordoned = {uuid.strip() for uuid in annotations.get(keys.DEVICE_CORDON, "").split(",")}
    # The annotation outlives an uninstalled plugin, so only kubelet can tell that one is running.
    stopped = "" if units else f"CardNotHealth: the device plugin advertises no {vendor.count_resource}"
    return [_marked(card, stopped or (CORDONED if card.uuid in cordoned else "")) for card in cards]


def _marked(card: Card, reason: str) -> Card:
    """Mark a card as unusable for this reason, unless the reason is empty or the card has one already."""
    if not reason or card.kind.unusable:
        return card
    return replace(card, kind=shared_kind(replace(card.kind, unusable=reason)))


def _plain_cards(vendor: Vendor, labels: Mapping[str, str], units: int) -> list[Card]:
    """Infer a node's cards from its labels, if it runs the vendor's own plugin, which registers none."""
    if not units or vendor.count_resource != vendor.plain_resource:
        return []
    if labels.get("gpu") == "on":  # HAMi's plugin advertises slots, not cards, before it registers.
        raise RegistrationError(UNREGISTERED)
    count_label = f"{vendor.plain_resource}.count"
    copies = max(1, _number(labels, f"{vendor.plain_resource}.replicas"))
    if units % _DEFAULT_SPLIT_COUNT == 0 and units != _number(labels, count_label) * copies:
        raise RegistrationError(
            f"{UNREGISTERED}; if its {units} units are whole cards, label it {count_label}={units // copies}"
        )
    kind = CardKind(
        vendor,
        type=labels.get(f"{vendor.plain_resource}.product", vendor.type_name),
        memory_mib=min(_number(labels, f"{vendor.plain_resource}.memory"), MAX_FIGURE),
        slots=1,
        mode="",
        whole_only=True,
    )
    return [
        Card(f"{vendor.noun}#{index}", index, shared_kind(kind)) for index in range(min(units, MAX_CARDS))
    ]


def _number(labels: Mapping[str, str], name: str) -> int:
    value = labels.get(name, "")
    return int(value) if value.isdecimal() else 0


def _registered(vendor: Vendor, text: str) -> Iterator[Card]:
    """Read the cards of a registration annotation, in any of HAMi's encodings."""
    for position, entry in enumerate(orjson.loads(text) if text.startswith("[") else _comma_entries(text)):
        if not isinstance(entry, dict):
            raise ValueError("a card is not an object")
        uuid, mode = _text(entry, "id"), _text(entry, "mode") or "hami-core"
        if not uuid or any(separator in uuid for separator in ",:;"):
            raise ValueError(f"card {position} has no usable id")
        # The JSON encoding leaves out zero values, so no health means unhealthy.
        unusable = UNHEALTHY if entry.get("health") is not True else MIG_MODE if mode == "mig" else ""
        figures = [_figure(entry, name) for name in ("devmem", "devcore", "count")]
        kind = CardKind(
            vendor, _text(entry, "type"), figures[0], figures[1], figures[2], mode, unusable=unusable
        )
        yield Card(uuid, _figure(entry, "index"), shared_kind(kind), _figure(entry, "numa", lowest=-1))


def _comma_entries(text: str) -> Iterator[Json]:
    """Turn HAMi's older encodings, of 7 or 9 fields a card, into entries like those of its JSON."""
    if ":" not in text:
        raise ValueError("it is neither JSON nor a list of cards that end in ':'")
    for position, device in enumerate(filter(None, text.split(":"))):
        fields = device.split(",")
        if len(fields) not in (7, 9):
            raise ValueError(f"a card has {len(fields)} fields, not 7 or 9")
        entry: Json = {"index": position} | dict(zip(_COMMA_FIELDS, fields, strict=False))
        entry["health"] = parse_boolean(entry["health"])
        if entry["health"] is None:
            raise ValueError("health is not true or false")
        yield entry | {name: int(entry[name]) for name in ("count", "devmem", "devcore", "numa", "index")}


def _text(entry: Json, name: str) -> str:
    value = entry.get(name, "")
    if not isinstance(value, str):
        raise ValueError(f"{name} is not text")
    return value


def _figure(entry: Json, name: str, lowest: int = 0) -> int:
    value = entry.get(name, 0)
    if type(value) is not int or not lowest <= value <= MAX_FIGURE:
        raise ValueError(f"{name} is not a whole number from {lowest} to {MAX_FIGURE}")
    return value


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

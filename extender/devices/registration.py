"""The three ways in which a node tells of its cards: a registration, a capacity, or a count of whole ones."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import orjson

from extender.devices import keys
from extender.devices.cards import CORDONED, MAX_CARDS, MAX_FIGURE, UNHEALTHY, Card, CardKind, shared_kind
from extender.devices.vendors.protocol import Vendor
from extender.values.objects import Json
from extender.values.quantities import parse_amount

UNREGISTERED = "node unregistered: HAMi's device plugin has not reported its cards"
_COMMA_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)


class RegistrationError(ValueError):
    """What a node says about one vendor's cards cannot be read."""


class NodeReport(NamedTuple):
    """The parts of a Node in which device plugins report."""

    name: str
    annotations: Mapping[str, str]
    labels: Mapping[str, str]
    allocatable: Mapping[str, int]
    capacity: Json  # not parsed, since few vendors read it

    def capacity_of(self, resource: str) -> int:
        if resource in self.capacity:
            return parse_amount(resource, self.capacity[resource])
        return self.allocatable.get(resource, 0)

    def labelled_number(self, label: str) -> int:
        value = self.labels.get(label, "")
        return int(value) if value.isdecimal() else 0


class Counted(NamedTuple):
    """How HAMi makes up the cards of a vendor whose plugin reports only totals."""

    id_infix: str  # between the node's name and the card's index
    slots: int
    memory_mib: int = 0  # of each card, if the node has no total of memory either


def parse_boolean(text: str) -> bool | None:
    """Read a boolean in Go's spellings, which HAMi uses. Any other text gives None."""
    return _BOOLEANS.get(text)


def registered_cards(vendor: Vendor, node: NodeReport, complete: Callable[[Card, Json], Card]) -> list[Card]:
    """Read a registration annotation, in any of HAMi's encodings.

    `complete` gets each card with its entry, to add what only this vendor has. It may raise a `ValueError`.
    """
    text = node.annotations[vendor.register_annotation].strip()
    try:
        entries = orjson.loads(text) if text.startswith("[") else list(_comma_entries(text))
        if len(entries) > MAX_CARDS:
            raise ValueError(f"it lists more than {MAX_CARDS} cards")
        cards = [complete(_card(vendor, position, entry), entry) for position, entry in enumerate(entries)]
        if len({card.uuid for card in cards}) < len(cards):
            raise ValueError("a card is listed twice")
    except ValueError as error:
        raise RegistrationError(f"cannot read the node's {vendor.register_annotation}: {error}") from error
    # The annotation outlives an uninstalled plugin, so only kubelet can tell that one is running.
    is_running = any(
        node.allocatable.get(name) for name in (vendor.count_resource, *vendor.kubelet_resources)
    )
    stopped = "" if is_running else f"CardNotHealth: the device plugin advertises no {vendor.count_resource}"
    return _marked(sorted(cards, key=lambda card: (card.index, card.uuid)), node, stopped)


def counted_cards(vendor: Vendor, node: NodeReport, counted: Counted) -> list[Card]:
    """Make up a node's cards from its capacity, with the ids that HAMi would give them."""
    if vendor.advertises_count:
        count, memory_mib = node.capacity_of(vendor.count_resource), counted.memory_mib
    else:
        count = node.capacity_of(vendor.cores_resource) // vendor.cores_per_card
        memory_mib = node.capacity_of(vendor.memory_resource) * vendor.memory_factor // max(count, 1)
    if count > MAX_CARDS or memory_mib > MAX_FIGURE:
        raise RegistrationError(
            f"the node's capacity comes to {count} {vendor.type_name} cards of {memory_mib} MiB, "
            f"and the limits are {MAX_CARDS} and {MAX_FIGURE}"
        )
    # A plugin that is told its card could be told the one that has failed.
    failed = ""
    for name in () if vendor.plugin_chooses_cards else vendor.kubelet_resources:
        if node.allocatable.get(name, 0) < node.capacity_of(name):
            failed = f"CardNotHealth: some {name} is unhealthy, and the node does not say of which card"
    kind = shared_kind(
        CardKind(vendor, vendor.type_name, memory_mib, vendor.cores_per_card, counted.slots, "")
    )
    cards = [Card(f"{node.name}-{counted.id_infix}-{index}", index, kind) for index in range(count)]
    return _marked(cards, node, failed)


def plain_cards(vendor: Vendor, node: NodeReport) -> list[Card]:
    """Infer a node's cards from its labels, if it runs the vendor's own plugin, which registers none."""
    if vendor.count_resource != vendor.plain_resource:
        return []
    kind = CardKind(
        vendor,
        type=node.labels.get(f"{vendor.plain_resource}.product", vendor.type_name),
        memory_mib=min(node.labelled_number(f"{vendor.plain_resource}.memory"), MAX_FIGURE),
        cores=vendor.cores_per_card,
        slots=1,
        mode="",
        whole_only=True,
    )
    count = min(node.allocatable.get(vendor.count_resource, 0), MAX_CARDS)
    return [Card(f"{vendor.noun}#{index}", index, shared_kind(kind)) for index in range(count)]


def with_kind(card: Card, **changes: object) -> Card:
    """Return a card whose kind differs in these fields."""
    return replace(card, kind=shared_kind(replace(card.kind, **changes)))  # type: ignore[arg-type]


def unusable(card: Card, reason: str) -> Card:
    """Mark a card as unusable for this reason, unless the reason is empty or the card has one already."""
    return with_kind(card, unusable=reason) if reason and not card.kind.unusable else card


def text_of(entry: Json, name: str) -> str:
    value = entry.get(name, "")
    if not isinstance(value, str):
        raise ValueError(f"{name} is not text")
    return value


def figure_of(entry: Json, name: str, lowest: int = 0) -> int:
    value = entry.get(name, 0)
    if type(value) is not int or not lowest <= value <= MAX_FIGURE:
        raise ValueError(f"{name} is not a whole number from {lowest} to {MAX_FIGURE}")
    return value


def _marked(cards: list[Card], node: NodeReport, reason_for_all: str) -> list[Card]:
    cordoned = {uuid.strip() for uuid in node.annotations.get(keys.DEVICE_CORDON, "").split(",")}
    return [unusable(card, reason_for_all or (CORDONED if card.uuid in cordoned else "")) for card in cards]


def _card(vendor: Vendor, position: int, entry: object) -> Card:
    if not isinstance(entry, dict):
        raise ValueError("a card is not an object")
    uuid, mode = text_of(entry, "id"), text_of(entry, "mode") or "hami-core"
    if not uuid or any(separator in uuid for separator in ",:;"):
        raise ValueError(f"card {position} has no usable id")
    # The JSON encoding leaves out zero values, so no health means unhealthy.
    reason = "" if entry.get("health") is True else UNHEALTHY
    memory_mib, cores, slots = (figure_of(entry, name) for name in ("devmem", "devcore", "count"))
    kind = CardKind(vendor, text_of(entry, "type"), memory_mib, cores, slots, mode, unusable=reason)
    return Card(uuid, figure_of(entry, "index"), shared_kind(kind), figure_of(entry, "numa", lowest=-1))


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

"""What most of HAMi's vendors do. Their differences are the fields of `Standard`, so they need no code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from extender.devices.allocations import (
    Allocation,
    Asking,
    Handover,
    Slice,
    decode_allocation,
    device_id,
    encode_slots,
    with_slices_changed,
)
from extender.devices.cards import Card
from extender.devices.locks import COMMON_LOCK, NodeLock
from extender.devices.registration import (
    Counted,
    NodeReport,
    counted_cards,
    plain_cards,
    registered_cards,
    unusable,
    with_kind,
)
from extender.devices.slices import SliceRequest, WrittenRequest, written_resource
from extender.devices.vendors.protocol import Additions, Vendor
from extender.devices.vendors.sizing import Sizing
from extender.values.objects import Json, annotations_of
from extender.values.quantities import NANOS, parse_amount
from extender.values.requests import containers_of

_MIG_MODE = "CardMigMode: the cards are in MIG mode, which only the vendor nvidia supports"


@dataclass(frozen=True)
class Standard:
    """The `Behaviour` of a plugin that reads HAMi's allocation annotation. Others extend it."""

    lock: NodeLock | None = COMMON_LOCK
    sizing: Sizing = field(default_factory=Sizing)
    counted: Counted | None = None  # None: the plugin registers its cards
    group_field: str = ""  # the key of a registered card's `custominfo` that names its group
    # A card's `devcore` is its compute units. We count percent, and the plugin is told units and the model.
    in_compute_units: bool = False
    container_name_variable: str = ""
    count_annotation: str = ""  # The plugin reads the count here, if that is above 1.
    # Further annotations for the plugin, as keys and format strings. See `_extra_annotations`.
    extra_annotations: tuple[tuple[str, str], ...] = ()

    def read_cards(self, vendor: Vendor, node: NodeReport) -> list[Card]:
        if self.counted is not None:
            return counted_cards(vendor, node, self.counted)
        if not node.annotations.get(vendor.register_annotation, "").strip():
            return plain_cards(vendor, node)
        groups: dict[str, int] = {}

        def complete(card: Card, entry: Json) -> Card:
            details = entry.get("custominfo")
            if isinstance(details, dict) and self.group_field in details:
                card = replace(card, group=groups.setdefault(str(details[self.group_field]), len(groups) + 1))
            return self.complete_card(card, entry, node)

        return registered_cards(vendor, node, complete)

    def complete_card(self, card: Card, entry: Json, node: NodeReport) -> Card:
        """Correct what a registered card's entry says to what placement must count."""
        vendor = card.kind.vendor
        if not vendor.sizing_resources:  # It is shared by its slots alone.
            return with_kind(card, memory_mib=0, cores=0)
        if self.in_compute_units:
            return with_kind(card, cores=vendor.cores_per_card, compute_units=card.kind.cores)
        return unusable(card, _MIG_MODE if card.kind.mode == "mig" else "")

    def round(
        self, vendor: Vendor, containers: Sequence[WrittenRequest], annotations: Mapping[str, str]
    ) -> list[SliceRequest]:
        return self.sizing.round(vendor, containers)

    def additions(self, wanted: SliceRequest, container: Json) -> Additions:
        name, variable = container.get("name"), self.container_name_variable
        return Additions(
            self.sizing.resources_to_write(wanted, container),
            {variable: name} if variable and name else {},
            {self.count_annotation: str(wanted.count)} if self.count_annotation and wanted.count > 1 else {},
        )

    def write_allocation(self, vendor: Vendor, handover: Handover) -> dict[str, str]:
        text = encode_slots(handover.allocation, handover.container_count, partial(_encode, handover.cards))
        pair = filter(None, (vendor.to_allocate_annotation, vendor.allocated_annotation))
        return dict.fromkeys(pair, text) | self._extra_annotations(vendor, handover)

    def read_allocation(self, vendor: Vendor, pod: Json, asking: Asking) -> Allocation:
        text = annotations_of(pod).get(vendor.allocated_annotation, "")
        if vendor.consumes_allocated:
            text = max(text, annotations_of(pod).get(vendor.to_allocate_annotation, ""), key=_count_slices)
        asking = [(position, self.sizing.phase_of(phase)) for position, phase in asking]
        allocation = decode_allocation(vendor, text, asking)
        return _in_percent(vendor, allocation, pod) if self.in_compute_units else allocation

    def awaits_plugin(self, vendor: Vendor, pod: Json) -> bool:
        status = pod.get("status") or {}
        # Only the kubelet writes `startTime`, once it has admitted or refused the pod.
        if status.get("phase") == "Running" or "startTime" in status:
            return False
        unserved = annotations_of(pod).get(vendor.to_allocate_annotation, "")
        if vendor.consumes_allocated:
            unserved = min(
                unserved, annotations_of(pod).get(vendor.allocated_annotation, ""), key=_count_slices
            )
        return "," in unserved if self.in_compute_units else vendor.type_name in unserved

    def _extra_annotations(self, vendor: Vendor, handover: Handover) -> dict[str, str]:
        """Fill in the format strings. A vendor that names sizes or cards in them has all containers alike."""
        if not self.extra_annotations:
            return {}
        slices = handover.allocation[0].slices
        values = {
            "indexes": ",".join(str(handover.cards[each.uuid].index) for each in slices),
            "cores": slices[0].cores,
            "memory_units": slices[0].memory_mib // vendor.memory_factor,
            "node": handover.node,
            "seconds": int(handover.now),
            "nanoseconds": int(handover.now * NANOS),
        }
        return {key: text.format(**values) for key, text in self.extra_annotations}


def _count_slices(text: str) -> int:
    return text.count(":")


def _encode(cards: Mapping[str, Card], given: Slice) -> str:
    kind = cards[given.uuid].kind
    word, cores = kind.vendor.type_name, given.cores
    if kind.compute_units:
        word, cores = kind.type, max(1, kind.compute_units * given.cores // kind.cores)
    return f"{device_id(given)},{word},{given.memory_mib},{cores}"


def _in_percent(vendor: Vendor, allocation: Allocation, pod: Json) -> Allocation:
    """Put each container's percentage in place of its compute units, which mean nothing without the node."""
    percentages = [
        parse_amount("", written_resource(container, vendor.cores_resource) or 0) or vendor.default_cores
        for _, container in containers_of(pod["spec"])
        if parse_amount("", written_resource(container, vendor.count_resource) or 0)
    ]
    if len(percentages) != len(allocation):  # The slots cannot be paired with the containers.
        percentages = [max(percentages)] * len(allocation)
    by_position = {each.position: cores for each, cores in zip(allocation, percentages, strict=True)}
    return with_slices_changed(
        allocation,
        lambda position, given: given._replace(cores=min(by_position[position], vendor.cores_per_card)),
    )

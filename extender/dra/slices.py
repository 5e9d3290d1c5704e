"""The cards that HAMi's DRA driver publishes."""

from typing import NamedTuple

from extender.devices.cards import UNHEALTHY, Card, CardKind, shared_kind
from extender.devices.vendors.protocol import Vendor
from extender.values.objects import Json
from extender.values.quantities import MIB, parse_amount

DRIVER = "hami-core-gpu.project-hami.io"
_SLOTS = 100  # The driver has no split count, so this is only our own bound.
_MAX_FIGURE = 2**24


class ResourceSlice(NamedTuple):
    node: str
    pool: str
    generation: int
    cards: dict[str, Card]  # by device name


def read_slice(obj: Json, vendor: Vendor) -> ResourceSlice:
    """Decode a ResourceSlice into the cards that it advertises."""
    spec = obj["spec"]
    cards = {}
    for position, device in enumerate(spec.get("devices") or ()):
        attributes = {
            name.removeprefix(f"{DRIVER}/"): next(iter(value.values()), None)
            for name, value in (device.get("attributes") or {}).items()
        }
        capacity = {
            name.removeprefix(f"{DRIVER}/"): parse_amount("", entry["value"])
            for name, entry in (device.get("capacity") or {}).items()
        }
        if attributes.get("type") != "hami-gpu" or not isinstance(uuid := attributes.get("uuid"), str):
            continue
        name = str(attributes.get("productName", ""))
        tainted = any(taint.get("effect") != "None" for taint in device.get("taints") or ())
        kind = CardKind(
            vendor,
            type=name
            if name.startswith(vendor.type_name)
            else f"{vendor.type_name}-{name}",  # as the device plugin has it
            memory_mib=min(capacity.get("memory", 0) // MIB, _MAX_FIGURE),
            cores=min(capacity.get("cores", 0), _MAX_FIGURE),
            slots=_SLOTS if device.get("allowMultipleAllocations") else 1,
            unusable=UNHEALTHY if tainted else "",
        )
        minor = attributes.get("minor")
        cards[device["name"]] = Card(uuid, minor if isinstance(minor, int) else position, shared_kind(kind))
    return ResourceSlice(spec.get("nodeName", ""), spec["pool"]["name"], spec["pool"]["generation"], cards)

"""What one owner takes of one node, and the room that a set of bookings leaves."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from extender.devices.allocations import Allocation, CardUse, usage_of
from extender.devices.cards import Node
from extender.devices.fit import Room, empty_room
from extender.devices.requests import HostRequest, PodRequest
from extender.devices.vendors import Vendor
from extender.values.requests import Phase

_FULL = Room(0, 0, 0)


@dataclass(frozen=True, slots=True)
class Booking:
    node: str
    namespace: str = ""
    host: HostRequest = ()
    usage: tuple[CardUse, ...] = ()
    # Cards taken without our knowing which. That is normal under a vendor's own plugin. Under HAMi's it means
    # an allocation that cannot be read, and then all of the vendor's cards on the node count as taken.
    unnamed: tuple[tuple[Vendor, int], ...] = ()


class Placement(NamedTuple):
    """A node and cards chosen for a pod."""

    booking: Booking
    allocation: Allocation  # what the device plugin must be told, so nothing under a vendor's own plugin


def placement_on(node: Node, request: PodRequest, allocation: Allocation, namespace: str) -> Placement:
    plain = {card.kind.vendor for card in node.cards if card.kind.whole_only}
    if not plain:
        return Placement(Booking(node.name, namespace, request.host, usage_of(allocation)), allocation)
    named = tuple(each for each in allocation if each.vendor not in plain)
    unnamed = tuple(
        (vendor, peak_count((s.phase, s.count) for s in request.slices if s.vendor is vendor))
        for vendor in dict.fromkeys(s.vendor for s in request.slices if s.vendor in plain)
    )
    return Placement(Booking(node.name, namespace, request.host, usage_of(named), unnamed), named)


def peak_count(containers: Iterable[tuple[Phase, int]]) -> int:
    """The most whole cards that containers with these counts, in the pod's order, have at one time."""
    running = peak = 0
    for phase, count in containers:
        peak = max(peak, running + count)
        running += 0 if phase is Phase.INIT else count
    return peak


def rooms_left(node: Node, bookings: Iterable[Booking]) -> list[Room]:
    rooms = {card.uuid: empty_room(card.kind) for card in node.cards}
    unnamed: dict[Vendor, int] = {}
    for booking in bookings:
        for vendor, uuid, slots, memory_mib, cores in booking.usage:
            if uuid in rooms:
                rooms[uuid] = rooms[uuid].less(memory_mib, cores, slots)
            elif any(card.kind.whole_only and card.kind.vendor is vendor for card in node.cards):
                unnamed[vendor] = (
                    unnamed.get(vendor, 0) + 1
                )  # The annotation is stale, but the card is in use.
        for vendor, count in booking.unnamed:
            unnamed[vendor] = unnamed.get(vendor, 0) + count
    if unnamed:
        for card in node.cards:
            if unnamed.get(card.kind.vendor, 0) > 0:
                rooms[card.uuid] = _FULL
                unnamed[card.kind.vendor] -= card.kind.whole_only
    return list(rooms.values())


def host_left(node: Node, bookings: Iterable[Booking]) -> dict[str, int]:
    left = dict(node.allocatable)
    for booking in bookings:
        for resource, amount in booking.host:
            if resource in left:
                left[resource] -= amount
    return left


def host_fits(node: Node, bookings: Iterable[Booking], host: HostRequest) -> bool:
    left = host_left(node, bookings)
    return all(left.get(resource, 0) >= amount for resource, amount in host)


def cards_hold(node: Node, others: Iterable[Booking], booking: Booking) -> bool:
    """Whether the very cards of a booking are still usable, and have room for it beside the others."""
    rooms = list(zip(node.cards, rooms_left(node, others), strict=True))
    usable = {card.uuid: (card.kind, room) for card, room in rooms if not card.kind.unusable}
    for _, uuid, slots, memory_mib, cores in booking.usage:
        if uuid not in usable:
            return False
        kind, room = usable[uuid]
        # A card's users as (containers, cores). One container with all 100 cores tolerates no other.
        users = (slots, cores), (kind.slots - room.slots, kind.cores - room.cores)
        shared_exclusive = kind.cores == 100 and room.slots < kind.slots and (1, 100) in users
        if shared_exclusive or min(room.less(memory_mib, cores, slots)) < 0:
            return False
    return all(
        sum(kind.vendor is vendor and kind.whole_only and room.slots > 0 for kind, room in usable.values())
        >= count
        for vendor, count in booking.unnamed
    )

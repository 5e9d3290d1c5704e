"""What one owner takes of one node, and the room that a set of bookings leaves."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from extender.devices.allocations import Allocation, CardUse, usage_of
from extender.devices.cards import Node
from extender.devices.fit import Room, empty_room
from extender.devices.requests import HostRequest, PodRequest
from extender.devices.vendors import Vendor
from extender.values.pod_rules import PodConstraints

_FULL = Room(0, 0, 0)


@dataclass(frozen=True, slots=True)
class Booking:
    """The cpu, memory and parts of cards that one pod takes of one node."""

    node: str
    namespace: str = ""
    host: HostRequest = ()
    usage: tuple[CardUse, ...] = ()
    # Cards taken without our knowing which. That is normal under a vendor's own plugin. Under HAMi's it means
    # an allocation that cannot be read, and then all of the vendor's cards on the node count as taken.
    unnamed: tuple[tuple[Vendor, int], ...] = ()
    # Not compared, since a pod has more labels than the hold that it takes over, and yet frees no room.
    constraints: PodConstraints | None = field(default=None, compare=False)


class Placement(NamedTuple):
    """A node and cards chosen for a pod."""

    booking: Booking
    allocation: Allocation  # what the device plugin must be told, so nothing under a vendor's own plugin


def placement_on(node: Node, request: PodRequest, allocation: Allocation, namespace: str) -> Placement:
    """Build the placement that gives a pod these cards. A vendor's own plugin chooses its cards itself."""
    plain = {card.kind.vendor for card in node.cards if card.kind.whole_only}
    if not plain:
        booking = Booking(node.name, namespace, request.host, usage_of(allocation), (), request.constraints)
        return Placement(booking, allocation)
    named = tuple(each for each in allocation if each.vendor not in plain)
    unnamed = tuple(
        (vendor, request.amount(vendor.count_resource))
        for vendor in dict.fromkeys(s.vendor for s in request.slices if s.vendor in plain)
    )
    booking = Booking(node.name, namespace, request.host, usage_of(named), unnamed, request.constraints)
    return Placement(booking, named)


def rooms_left(node: Node, bookings: Iterable[Booking]) -> list[Room]:
    """Work out what the bookings leave free on each of the node's cards."""
    rooms = {card.uuid: empty_room(card.kind) for card in node.cards}
    unnamed: dict[Vendor, int] = {}
    for booking in bookings:
        for vendor, uuid, slots, memory_mib, cores in booking.usage:
            if uuid in rooms:
                rooms[uuid] = rooms[uuid].less(memory_mib, cores, slots)
            elif any(card.kind.whole_only and card.kind.vendor is vendor for card in node.cards):
                # The node has changed to the vendor's own plugin since, but the pod still uses a card.
                unnamed[vendor] = unnamed.get(vendor, 0) + 1
        for vendor, count in booking.unnamed:
            unnamed[vendor] = unnamed.get(vendor, 0) + count
    if unnamed:
        for card in node.cards:
            if unnamed.get(card.kind.vendor, 0) > 0:
                rooms[card.uuid] = _FULL
                if card.kind.whole_only:
                    unnamed[card.kind.vendor] -= 1
    return list(rooms.values())


def host_left(node: Node, bookings: Iterable[Booking]) -> dict[str, int]:
    """Work out what the bookings leave of the node's cpu, memory and other plain resources."""
    left = dict(node.allocatable)
    for booking in bookings:
        for resource, amount in booking.host:
            if resource in left:
                left[resource] -= amount
    return left


def host_fits(node: Node, bookings: Iterable[Booking], host: HostRequest) -> bool:
    left = host_left(node, bookings)
    return all(left.get(resource, 0) >= amount for resource, amount in host)


def cards_still_fit(node: Node, rooms: Sequence[Room], booking: Booking) -> bool:
    """Whether the very cards of a booking are usable, and the rooms that others leave are enough for it."""
    usable = {
        card.uuid: (card.kind, room)
        for card, room in zip(node.cards, rooms, strict=True)
        if not card.kind.unusable
    }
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


def could_be_given(node: Node, rooms: Sequence[Room], request: PodRequest, booking: Booking) -> bool:
    """Whether a pod that came now could be given the very cards of a booking.

    This is stricter than `cards_still_fit`, since some rules apply only to the pod that comes last.
    """
    if not cards_still_fit(node, rooms, booking):
        return False
    wants_idle = any(wanted.filter.mutex or wanted.cores == 100 for wanted in request.slices)
    used = {use.uuid for use in booking.usage}
    for card, room in zip(node.cards, rooms, strict=True):
        is_shared = card.uuid in used and room.slots < card.kind.slots
        if is_shared and (wants_idle or (card.kind.cores and room.cores <= 0)):
            return False
    return True


def combined(bookings: Sequence[Booking]) -> Booking:
    """Add up bookings on one node, so that they can be checked as one."""
    host: Counter[str] = Counter()
    unnamed: Counter[Vendor] = Counter()
    usage: dict[str, CardUse] = {}
    for booking in bookings:
        host.update(dict(booking.host))
        unnamed.update(dict(booking.unnamed))
        for use in booking.usage:
            _, _, slots, memory_mib, cores = usage.get(use.uuid, (None, None, 0, 0, 0))
            total = slots + use.slots, memory_mib + use.memory_mib, cores + use.cores
            usage[use.uuid] = CardUse(use.vendor, use.uuid, *total)
    return replace(
        bookings[0], host=tuple(host.items()), usage=tuple(usage.values()), unnamed=tuple(unnamed.items())
    )

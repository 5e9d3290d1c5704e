"""What one owner takes of one node, and the room that a set of bookings leaves."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from extender.devices.allocations import Allocation, CardUse, usage_of
from extender.devices.cards import CardKind, Node
from extender.devices.fit import Room, empty_room
from extender.devices.instances import BLOCKED, can_join, occupied_by
from extender.devices.requests import HostRequest, PodRequest
from extender.devices.vendors.protocol import Vendor
from extender.values.pod_rules import PodConstraints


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
    kinds = {card.uuid: card.kind for card in node.cards}
    rooms = {uuid: empty_room(kind) for uuid, kind in kinds.items()}
    unnamed: dict[Vendor, int] = {}
    for booking in bookings:
        for use in booking.usage:
            if use.uuid in rooms:
                rooms[use.uuid] = rooms[use.uuid].less(kinds[use.uuid], use)
            elif any(kind.whole_only and kind.vendor is use.vendor for kind in kinds.values()):
                # The node has changed to the vendor's own plugin since, but the pod still uses a card.
                unnamed[use.vendor] = unnamed.get(use.vendor, 0) + 1
        for vendor, count in booking.unnamed:
            unnamed[vendor] = unnamed.get(vendor, 0) + count
    if unnamed:
        for uuid, kind in kinds.items():
            if unnamed.get(kind.vendor, 0) > 0:
                if kind.is_chosen_by_plugin and rooms[uuid].slots > 0:
                    unnamed[kind.vendor] -= 1
                rooms[uuid] = Room(0, 0, 0, BLOCKED if kind.has_instances else 0)
    return list(rooms.values())


def with_a_core_kept(node: Node, booking: Booking) -> Booking:
    """Return the room that must stay free for a pod that has yet to be given a booking's cards.

    A container without cores cannot join a card whose cores are all taken, so one is kept for it.
    """
    with_cores = {card.uuid for card in node.cards if card.kind.cores}
    usage = (use._replace(cores=use.cores or 1) if use.uuid in with_cores else use for use in booking.usage)
    return replace(booking, usage=tuple(usage))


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
    if not all(use.uuid in usable and _use_fits(*usable[use.uuid], use) for use in booking.usage):
        return False
    return all(
        sum(
            kind.vendor is vendor and kind.is_chosen_by_plugin and room.slots > 0
            for kind, room in usable.values()
        )
        >= count
        for vendor, count in booking.unnamed
    )


def _use_fits(kind: CardKind, room: Room, use: CardUse) -> bool:
    if kind.has_instances and not can_join(room.occupied, occupied_by(use.instances)):
        return False
    if kind.geometry is not None:  # The node may have changed its mode or its profiles since.
        can_be_made = bool(use.instances) and all(map(kind.geometry.profile_of, use.instances))
        return can_be_made and use.slots <= room.slots
    # A card's users as (containers, cores). One container with all the cores tolerates no other.
    users = (use.slots, use.cores), (kind.slots - room.slots, kind.cores - room.cores)
    has_exclusive_user = kind.cores == kind.vendor.cores_per_card and (1, kind.cores) in users
    if (has_exclusive_user and room.slots < kind.slots) or any(each.is_mig for each in use.instances):
        return False
    return use.slots <= room.slots and use.memory_mib <= room.memory_mib and use.cores <= room.cores


def could_be_given(node: Node, rooms: Sequence[Room], request: PodRequest, booking: Booking) -> bool:
    """Whether a pod that came now could be given the very cards of a booking.

    This is stricter than `cards_still_fit`, since some rules apply only to the pod that comes last.
    """
    if not cards_still_fit(node, rooms, booking):
        return False
    wants_idle = any(wanted.filter.mutex for wanted in request.slices)
    wants_all_cores = any(wanted.has_all_cores for wanted in request.slices)
    used = {use.uuid for use in booking.usage}
    for card, room in zip(node.cards, rooms, strict=True):
        is_shared = card.uuid in used and room.slots < card.kind.slots
        lacks_cores = wants_all_cores or (card.kind.cores > 0 and room.cores <= 0)
        if is_shared and (wants_idle or (lacks_cores and card.kind.geometry is None)):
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
            before = usage.get(use.uuid) or CardUse(use.vendor, use.uuid, 0, 0, 0)
            total = before.slots + use.slots, before.memory_mib + use.memory_mib, before.cores + use.cores
            instances = tuple(sorted({*before.instances, *use.instances}))
            usage[use.uuid] = CardUse(use.vendor, use.uuid, *total, instances)
    return replace(
        bookings[0], host=tuple(host.items()), usage=tuple(usage.values()), unnamed=tuple(unnamed.items())
    )

"""Giving a pod the very cards that the pod before it had."""

from itertools import islice

from extender.devices.allocations import CardUse
from extender.devices.cards import CardKind, Node
from extender.devices.fit import Room, empty_room
from extender.devices.instances import POSITIONS, occupied_by
from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Booking, Placement, placement_on
from extender.placement.search.containers import allocations

_WAYS_TRIED = 64


def same_cards(node: Node | None, request: PodRequest, booking: Booking) -> Placement:
    """Find an allocation for the request that uses exactly the booking's cards.

    A booking does not say which container had which card. If no way is found, only the room is kept.
    """
    if node is not None and booking.usage:
        used = {use.uuid: use for use in booking.usage}
        rooms = [
            _room_of(card.kind, used[card.uuid]) if card.uuid in used else Room(0, 0, 0)
            for card in node.cards
        ]
        for allocation in islice(allocations(node, rooms, request), _WAYS_TRIED):
            found = placement_on(node, request, allocation, booking.namespace)
            if set(found.booking.usage) == set(booking.usage):
                return Placement(booking, found.allocation)
    return Placement(booking, ())


def _room_of(kind: CardKind, use: CardUse) -> Room:
    """Return an empty card's room, cut down to what the pod has of it.

    The search tries only one of the cards that look alike, so those with different uses must differ.
    """
    if kind.geometry is None:
        # One core more, since a container without cores needs some to be left.
        return Room(kind.slots, use.memory_mib, min(use.cores + 1, kind.cores))
    return empty_room(kind)._replace(occupied=occupied_by(use.instances) ^ POSITIONS)

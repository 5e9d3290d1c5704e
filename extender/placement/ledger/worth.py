"""How many cards' worth of work a booking is, which is what evicting or moving its pod would lose."""

from collections.abc import Iterable

from extender.devices.allocations import CardUse
from extender.devices.cards import CardKind, Node
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.view import LedgerView


def cards_worth(node: Node, booking: Booking) -> float:
    """Add up, card by card, the larger of the booking's shares of the memory and of the cores.

    A card that has no name, or that the node no longer lists, counts as a whole one.
    """
    kinds = {card.uuid: card.kind for card in node.cards}
    named = sum(_share(kinds[use.uuid], use) if use.uuid in kinds else 1.0 for use in booking.usage)
    return float(named + sum(count for _, count in booking.unnamed))


def total_worth(ledger: LedgerView, bookings: Iterable[Booking]) -> float:
    """Add up the worth of bookings. Where the ledger has no node, each card counts as a whole one."""
    total = 0.0
    for booking in bookings:
        node = ledger.node(booking.node)
        total += cards_taken(booking) if node is None else cards_worth(node, booking)
    return total


def cards_taken(booking: Booking) -> int:
    """Count the cards of which the booking has any part."""
    return len(booking.usage) + sum(count for _, count in booking.unnamed)


def _share(kind: CardKind, use: CardUse) -> float:
    memory = use.memory_mib / kind.memory_mib if kind.memory_mib else 1.0
    cores = use.cores / kind.cores if kind.cores else 0.0
    return min(1.0, max(memory, cores))

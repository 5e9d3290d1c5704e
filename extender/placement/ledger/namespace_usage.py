"""The card memory and cores that each namespace has booked, for its ResourceQuotas."""

from collections.abc import Callable
from typing import Self

from extender.devices.cards import Node
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.bookings import Booking


class NamespaceUsage:
    """Running totals by namespace and vendor."""

    def __init__(self) -> None:
        self._named: dict[tuple[str, Vendor], tuple[int, int]] = {}  # MiB and cores
        # Whole cards under a vendor's own plugin, by node. What they cost is known only while their node is.
        self._unnamed: dict[tuple[str, Vendor], dict[str, int]] = {}

    def copy(self) -> Self:
        usage = type(self)()
        usage._named = self._named.copy()
        usage._unnamed = {key: by_node.copy() for key, by_node in self._unnamed.items()}
        return usage

    def count(self, booking: Booking, sign: int) -> None:
        """Add a booking with a `sign` of 1, or take it away with -1."""
        for use in booking.usage:
            key = booking.namespace, use.vendor
            memory_mib, cores = self._named.pop(key, (0, 0))
            total = memory_mib + sign * use.memory_mib, cores + sign * use.cores
            if any(total):
                self._named[key] = total
        for vendor, count in booking.unnamed:
            by_node = self._unnamed.pop((booking.namespace, vendor), {})
            if cards := by_node.pop(booking.node, 0) + sign * count:
                by_node[booking.node] = cards
            if by_node:
                self._unnamed[booking.namespace, vendor] = by_node

    def of(self, namespace: str, vendor: Vendor, find_node: Callable[[str], Node | None]) -> tuple[int, int]:
        """Add up MiB and cores. A card under the vendor's own plugin counts in full."""
        memory_mib, cores = self._named.get((namespace, vendor), (0, 0))
        for name, count in self._unnamed.get((namespace, vendor), {}).items():
            node = find_node(name)
            for card in node.cards if node else ():
                if card.kind.is_chosen_by_plugin and card.kind.vendor is vendor:
                    memory_mib += count * card.kind.memory_mib
                    cores += count * card.kind.cores
                    break
        return memory_mib, cores

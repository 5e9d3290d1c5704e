"""A Workload's `status.heldCards`: where its pods were given room, with cards in HAMi's format."""

from extender.devices.allocations import Allocation, AllocationError, decode_allocation, encode_allocation
from extender.devices.cards import Node
from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Placement, placement_on
from extender.queueing.model.status import HeldCards

# The list stops at this size, far below etcd's limit for an object. After a restart, the pods that it leaves
# out are given new places.
MAX_BYTES = 256 * 1024

_SYNTAX_BYTES = 48  # the keys and punctuation of one entry


def encode_held_cards(pod_set: str, request: PodRequest, placement: Placement) -> HeldCards:
    texts = encode_allocation(placement.allocation, request.container_count)
    devices = {vendor.type_name: text for vendor, text in texts.items()}
    return {"podSet": pod_set, "node": placement.booking.node, "devices": devices}


def stored_bytes(held: HeldCards) -> int:
    """Estimate the size of an entry as JSON."""
    return _SYNTAX_BYTES + len(held["podSet"]) + len(held["node"]) + sum(map(len, held["devices"].values()))


def decode_held_cards(held: HeldCards, node: Node, request: PodRequest, namespace: str) -> Placement | None:
    """Turn an entry back into a placement, or return None if it no longer makes sense."""
    plain = {card.kind.vendor for card in node.cards if card.kind.whole_only}
    allocation: Allocation = ()
    try:
        for vendor in dict.fromkeys(s.vendor for s in request.slices if s.vendor not in plain):
            asking = [(s.position, s.phase) for s in request.slices if s.vendor is vendor]
            allocation += decode_allocation(vendor, held["devices"].get(vendor.type_name, ""), asking)
    except AllocationError:
        return None
    return placement_on(node, request, allocation, namespace)

"""The annotations with which a pod is bound, and from which device plugins learn its cards."""

from extender.devices import keys
from extender.devices.allocations import Allocation, Handover, by_vendor
from extender.devices.cards import Node


def handover_annotations(
    node: Node, allocation: Allocation, container_count: int, now: float
) -> dict[str, str]:
    """Write HAMi's common annotations, and those of each of the pod's vendors."""
    cards, seconds = {card.uuid: card for card in node.cards}, str(int(now))
    annotations = {keys.NODE: node.name, keys.TIME: seconds, keys.BIND_TIME: seconds}
    annotations[keys.BIND_PHASE] = "allocating"
    for vendor, own in by_vendor(allocation).items():
        handover = Handover(own, container_count, node.name, cards, now)
        annotations |= vendor.behaviour.write_allocation(vendor, handover)
    return annotations

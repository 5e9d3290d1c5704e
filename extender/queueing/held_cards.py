"""A Workload's `status.heldCards`: where its pods were given room, in HAMi's format by type word."""

from extender.devices.allocations import Allocation, AllocationError, decode_allocation, encode_allocation
from extender.placement.bookings import Placement, placement_on
from extender.placement.gangs import Plan
from extender.placement.ledger import Ledger
from extender.queueing.model.workloads import Workload
from extender.values.objects import Json


def encode_held_cards(plan: Plan) -> list[Json]:
    return [
        {
            "podSet": pod_set.name,
            "node": booking.node,
            "devices": {
                v.type_name: text
                for v, text in encode_allocation(allocation, pod_set.request.container_count).items()
            },
        }
        for pod_set, (booking, allocation) in plan
    ]


def decode_held_cards(entries: list[Json], workload: Workload, ledger: Ledger) -> list[tuple[str, Placement]]:
    """An entry that no longer makes sense is left out, and that pod is given another place."""
    requests = {spec.name: spec.template.request for spec in workload.pod_sets}
    placements = []
    for entry in entries:
        request, node = requests.get(entry["podSet"]), ledger.node(entry["node"])
        if request is None or node is None:
            continue
        plain = {card.kind.vendor for card in node.cards if card.kind.whole_only}
        allocation: Allocation = ()
        try:
            for vendor in dict.fromkeys(s.vendor for s in request.slices if s.vendor not in plain):
                asking = [(s.position, s.phase) for s in request.slices if s.vendor is vendor]
                allocation += decode_allocation(vendor, entry["devices"].get(vendor.type_name, ""), asking)
        except AllocationError:
            continue
        placements.append((entry["podSet"], placement_on(node, request, allocation, workload.key.namespace)))
    return placements

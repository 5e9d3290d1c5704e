"""Working out from a booking which container had which card."""

import pytest

from extender.placement.ledger.bookings import placement_on
from extender.placement.search.replacements import same_cards
from tests.placement import cases
from tests.placement.oracle import Card, Container, Node, Pod


@pytest.mark.parametrize(
    "containers",
    [
        [Container(memory=12000), Container(memory=9000)],
        [Container(memory=9000, cores=50), Container(memory=9000, cores=20)],
    ],
    ids=["memory", "cores"],
)
def test_unlike_containers_on_like_cards_are_found_either_way_round(containers):
    node = Node("a", [Card(f"GPU-a-{number}", "Tesla T4", 15360) for number in range(2)])
    record, pending = cases.node_record(node), cases.pending(Pod("p", containers))
    first, second = cases.engine_for([node]).scheduler.commit(pending, "a").allocation
    swapped = (
        first._replace(slices=(first.slices[0]._replace(uuid=second.slices[0].uuid),)),
        second._replace(slices=(second.slices[0]._replace(uuid=first.slices[0].uuid),)),
    )
    for allocation in ((first, second), swapped):
        booking = placement_on(record, pending.request, allocation, "free").booking
        assert same_cards(record, pending.request, booking).allocation == allocation

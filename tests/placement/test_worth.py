"""A booking's worth in cards."""

import pytest

from extender.devices.allocations import CardUse
from extender.devices.cards import Card, CardKind, Node
from extender.devices.vendors.nvidia import NVIDIA
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.worth import cards_worth

KINDS = {
    "small": CardKind(NVIDIA, "T4", 16000),
    "large": CardKind(NVIDIA, "A100", 80000),
    "doubled-cores": CardKind(NVIDIA, "T4", 16000, cores=200),
    "no-cores": CardKind(NVIDIA, "T4", 16000, cores=0),
}
NODE = Node("a", tuple(Card(uuid, index, kind) for index, (uuid, kind) in enumerate(KINDS.items())))


@pytest.mark.parametrize(
    ("slices", "unnamed", "worth"),
    [
        pytest.param([], 0, 0, id="no cards"),
        pytest.param([("small", 16000, 100)], 0, 1, id="a whole card"),
        pytest.param([("small", 8000, 10)], 0, 0.5, id="memory is the larger share"),
        pytest.param([("small", 1000, 75)], 0, 0.75, id="cores are the larger share"),
        pytest.param([("small", 8000, 0), ("large", 8000, 0)], 0, 0.6, id="each card has its own size"),
        pytest.param([("doubled-cores", 1000, 100)], 0, 0.5, id="oversubscribed cores"),
        pytest.param([("no-cores", 4000, 0)], 0, 0.25, id="a card that counts no cores"),
        pytest.param([("small", 99999, 0)], 0, 1, id="a forged allocation is worth one card at most"),
        pytest.param([("gone", 1000, 0)], 0, 1, id="a card that the node no longer lists"),
        pytest.param([], 3, 3, id="cards of the vendor's own plugin"),
    ],
)
def test_a_slice_is_worth_the_larger_of_its_shares(slices, unnamed, worth):
    usage = tuple(CardUse(NVIDIA, uuid, 1, memory_mib, cores) for uuid, memory_mib, cores in slices)
    booking = Booking("a", usage=usage, unnamed=((NVIDIA, unnamed),) if unnamed else ())
    assert cards_worth(NODE, booking) == pytest.approx(worth)

"""What a policy provides."""

from typing import Protocol, Self

from extender.devices.preferences import Preferences
from extender.devices.slices import SliceRequest
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.columns import Cards, Floats
from extender.placement.ledger.view import LedgerView
from extender.placement.search.greedy import GreedyFit


class Policy(Protocol):
    """Gives cards and nodes a cost for a pod. The lowest cost wins, and ties go to `binpack`."""

    def on(self, ledger: LedgerView, eligibility: Eligibility) -> Self:
        """Return a copy that reads a simulation, which has just been made of this policy's ledger."""

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        """Return the costs by [card, node]. The cost of a card without room is never read."""

    def node_costs(self, fit: GreedyFit) -> Floats:
        """Return a cost for each of `fit.rows`, all of which fit."""

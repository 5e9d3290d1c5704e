"""What a policy provides."""

from typing import Protocol

from extender.devices.preferences import Preferences
from extender.devices.requests import SliceRequest
from extender.placement.columns import Cards, Floats
from extender.placement.trial import Trial


class Policy(Protocol):
    """The lowest cost wins, and ties go to `binpack`."""

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        """[card, node]. The cost of a card without room is never read."""

    def node_costs(self, trial: Trial) -> Floats:
        """One for each of `trial.rows`, all of which fit."""

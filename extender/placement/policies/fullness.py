"""HAMi's `binpack` and `spread`: the used shares of slots, cores and memory, added up."""

from dataclasses import dataclass

import numpy as np

from extender.devices.preferences import Preferences
from extender.devices.requests import SliceRequest
from extender.placement.columns import Cards, Floats
from extender.placement.trial import Trial


@dataclass(frozen=True)
class Fullness:
    sign: int

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        slot, core, memory = preferences.weights
        taken_mib = cards.memory_mib - cards.free_memory_mib + wanted.memory_on(cards.memory_mib)
        shares: Floats = (
            slot * ((cards.slots - cards.free_slots + 1) / np.maximum(cards.slots, 1))
            + core * ((cards.cores - cards.free_cores + wanted.cores) / np.maximum(cards.cores, 1))
            + memory * (taken_mib / np.maximum(cards.memory_mib, 1))
        )
        return self.sign * shares

    def node_costs(self, trial: Trial) -> Floats:
        sums = trial.before.block[2:].sum(axis=1)
        total, free = sums[:3], sums[3:]
        shares: Floats = ((total - free) / np.maximum(total, 1)).sum(axis=0)
        return self.sign * shares


BINPACK = Fullness(-1)
SPREAD = Fullness(1)

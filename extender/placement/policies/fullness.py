"""HAMi's `binpack` and `spread`: the used shares of slots, cores and memory, added up."""

import numpy as np

from extender.devices.preferences import Preferences
from extender.devices.requests import SliceRequest
from extender.placement.columns import Cards, Floats
from extender.placement.ledger import Ledger
from extender.placement.trial import Trial


class Fullness:
    def __init__(self, ledger: Ledger, *, spread: bool) -> None:
        self._ledger = ledger
        self._sign = 1 if spread else -1
        self._by_row: Floats = np.zeros(0)
        self._revision = -1

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        slot, core, memory = preferences.weights
        taken_mib = cards.memory_mib - cards.free_memory_mib + wanted.memory_on(cards.memory_mib)
        shares: Floats = (
            slot * ((cards.slots - cards.free_slots + 1) / np.maximum(cards.slots, 1))
            + core * ((cards.cores - cards.free_cores + wanted.cores) / np.maximum(cards.cores, 1))
            + memory * (taken_mib / np.maximum(cards.memory_mib, 1))
        )
        return self._sign * shares

    def node_costs(self, trial: Trial) -> Floats:
        ledger = self._ledger
        if self._revision != ledger.revision:
            if len(self._by_row) != len(ledger.nodes):
                self._by_row = np.pad(self._by_row, (0, len(ledger.nodes) - len(self._by_row)))
            rows = np.flatnonzero(ledger.changed_at > self._revision)
            sums = ledger.cards.block[2:].take(rows, axis=2).sum(axis=1)
            total, free = sums[:3], sums[3:]
            self._by_row[rows] = self._sign * ((total - free) / np.maximum(total, 1)).sum(axis=0)
            self._revision = ledger.revision
        return self._by_row.take(trial.rows)

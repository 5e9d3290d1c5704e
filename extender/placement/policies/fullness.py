"""HAMi's `binpack` and `spread`: the used shares of slots, cores and memory, added up."""

from copy import copy
from typing import Self

import numpy as np

from extender.devices.preferences import Preferences
from extender.devices.slices import SliceRequest
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.columns import Amounts, Cards, Floats
from extender.placement.ledger.view import LedgerView
from extender.placement.search.greedy import GreedyFit


class Fullness:
    """Prefers the fullest card and node or, with `spread`, the emptiest."""

    def __init__(self, ledger: LedgerView, *, spread: bool) -> None:
        self._ledger = ledger
        self._sign = 1 if spread else -1
        self._by_row: Floats = np.zeros(0)
        self._seen: Amounts = np.zeros(0, np.int64)  # by row, the revision that its cost is for
        self._revision = 0

    def on(self, ledger: LedgerView, eligibility: Eligibility) -> Self:
        self._refresh()
        other = copy(self)
        other._ledger, other._by_row, other._seen = ledger, self._by_row.copy(), self._seen.copy()
        return other

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        slot, core, memory = preferences.weights
        taken_mib = cards.memory_mib - cards.free_memory_mib + wanted.memory_on(cards.memory_mib)
        shares: Floats = (
            slot * ((cards.slots - cards.free_slots + 1) / np.maximum(cards.slots, 1))
            + core * ((cards.cores - cards.free_cores + wanted.cores) / np.maximum(cards.cores, 1))
            + memory * (taken_mib / np.maximum(cards.memory_mib, 1))
        )
        return self._sign * shares

    def node_costs(self, fit: GreedyFit) -> Floats:
        self._refresh()
        return self._by_row.take(fit.rows)

    def _refresh(self) -> None:
        ledger = self._ledger
        if self._revision == ledger.revision:
            return
        if added := len(ledger.nodes) - len(self._by_row):
            self._by_row, self._seen = np.pad(self._by_row, (0, added)), np.pad(self._seen, (0, added))
        rows = np.flatnonzero(ledger.changed_at != self._seen)
        cards = ledger.cards.take(rows)
        total, free = cards.capacity.sum(axis=1), cards.free.sum(axis=1)
        self._by_row[rows] = self._sign * ((total - free) / np.maximum(total, 1)).sum(axis=0)
        self._seen[rows] = ledger.changed_at[rows]
        self._revision = ledger.revision

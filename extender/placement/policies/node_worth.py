"""What each node is worth: the cards that it can still be expected to hand out."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from extender.placement.ledger.columns import Amounts, Rows
from extender.placement.ledger.view import LedgerView
from extender.placement.policies.card_worth import CardWorth, Worths
from extender.placement.policies.demand import Demand
from extender.placement.policies.scarcity import KindSets, MultiCardRoom
from extender.placement.policies.stranding import Stranding
from extender.placement.settings import PlacementSettings

_CARDS_PER_STEP = 12_000


@dataclass(frozen=True)
class Tables:
    """All that is learned from the mix."""

    demand: Demand
    cards: CardWorth
    cpu: Stranding
    memory: Stranding
    sets: KindSets
    room: MultiCardRoom


class NodeWorth:
    """Keeps each node's worth under the tables at one set of prices. Call `refresh` before reading it."""

    def __init__(
        self, ledger: LedgerView, tables: Tables, prices: Worths, stranding: float = 0, backlog: float = 0
    ) -> None:
        self.tables = tables
        self.prices = prices
        self.backlog = backlog  # the mean worth, before prices, that is left on a card in use
        self.cards = tables.cards.priced(prices)
        self._ledger = ledger
        self._stranding = stranding
        self._revision: int | None = None
        self._allocate()

    def on(self, ledger: LedgerView) -> Self:
        """Return a copy whose rows follow a simulation that has just been made."""
        self.refresh()
        other = copy(self)
        other._ledger = ledger
        for name in ("by_card", "idle", "idle_cards", "of_cards", "total", "_mean_price", "_seen"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def refresh(self, limit: int | None = None) -> bool:
        """Bring up to `limit` rows up to date, and say whether that was all of them."""
        ledger = self._ledger
        if self._revision == ledger.revision:
            return True
        if self.by_card.shape != ledger.cards.kind.shape:
            self._allocate()
        stale = np.flatnonzero(self._seen != ledger.changed_at)
        self._compute(stale[:limit])
        if limit is None or len(stale) <= limit:
            self._revision = ledger.revision
        return self._revision == ledger.revision

    def fill(self) -> Iterator[None]:
        """Compute every row, in steps. Rows that change meanwhile are left to `refresh`."""
        width, rows = self.by_card.shape
        limit = _CARDS_PER_STEP // width
        for _ in range(0, rows, limit):
            yield
            self.refresh(limit)

    def of(self, rows: Rows, cards: Worths, idle_cards: Worths, cpu: Amounts, memory: Amounts) -> Worths:
        """Work out the worth of `rows` if their cards were worth `cards` and they had this much free."""
        price = self._mean_price.take(rows)
        usable = (np.maximum(cards, 0) / price).astype(np.float32, copy=False)
        stranded = self.tables.cpu.at(usable, cpu) + self.tables.memory.at(usable, memory)
        worth = (cards - price * stranded * self._stranding).astype(np.float32, copy=False)
        room = self.tables.room
        if len(room.bonus):
            worth += np.einsum("i,ij->j", room.bonus, room.pods(idle_cards, cpu, memory))
        return worth

    def repriced(self, settings: PlacementSettings) -> "NodeWorth":
        """Return a successor with prices for what the cluster has left. Its rows are not computed yet."""
        self.refresh()
        ledger, tables = self._ledger, self.tables
        kinds, count = ledger.cards.kind.ravel().astype(np.intp), len(self.prices)
        supply = np.bincount(kinds, self.by_card.ravel(), count)[:count] / self.prices
        prices = tables.sets.prices(
            supply, np.bincount(kinds, minlength=count)[:count] > 0, settings.scarcity
        )
        pods = tables.room.pods(self.idle_cards, ledger.free("cpu"), ledger.free("memory"))
        room = tables.room.priced(supply, pods, settings.multi_card)
        in_use = (ledger.cards.free_slots < ledger.cards.slots).ravel()
        left = np.bincount(kinds, self.by_card.ravel() * in_use, count)[:count] / self.prices
        backlog = float(left.sum() / (1 + in_use.sum()))
        return NodeWorth(ledger, replace(tables, room=room), prices, settings.stranding, backlog)

    def _allocate(self) -> None:
        shape = self._ledger.cards.kind.shape
        self.by_card: Worths = np.zeros(shape, np.float32)
        self.idle = np.zeros(shape, np.bool_)
        self.idle_cards: Worths = np.zeros((len(self.tables.room.bonus), shape[1]), np.float32)
        self.of_cards: Worths = np.zeros(shape[1], np.float32)
        self.total: Worths = np.zeros(shape[1], np.float32)
        self._mean_price: Worths = np.ones(shape[1], np.float32)
        self._seen = np.zeros(shape[1], np.int64)

    def _compute(self, rows: Rows) -> None:
        """Fill in the figures of these rows from the ledger."""
        ledger = self._ledger
        cards = ledger.cards.take(rows)
        cards.kind *= cards.kind < len(self.prices)  # A kind newer than the tables counts as no card.
        present = cards.kind > 0
        self.by_card[:, rows] = by_card = self.cards.now(cards)
        self.idle[:, rows] = idle = (cards.free_slots == cards.slots) & present
        self.idle_cards[:, rows] = idle_cards = self.tables.room.idle_cards(cards, idle)
        self.of_cards[rows] = of_cards = by_card.sum(axis=0)
        prices = (self.prices.take(cards.kind) * present).sum(axis=0)
        self._mean_price[rows] = np.maximum(prices / np.maximum(present.sum(axis=0), 1), 1)
        cpu, memory = ledger.free("cpu").take(rows), ledger.free("memory").take(rows)
        self.total[rows] = self.of(rows, of_cards, idle_cards, cpu, memory)
        self._seen[rows] = ledger.changed_at[rows]

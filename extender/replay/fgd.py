"""The `fgd` baseline: fragmentation gradient descent (Weng et al., USENIX ATC 2023).

A node's fragmentation is the free GPU that a typical pod could not use. Typical pods are read from the whole
trace in advance. Sums are kept in integers, because the published score is rounded and its ties matter.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from typing import Self, cast

import numpy as np

from extender.devices.fit import kind_is_eligible
from extender.devices.preferences import Preferences
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.columns import Amounts, Cards, Floats, Mask
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search.greedy import GreedyFit
from extender.placement.settings import PlacementSettings

_COVERED = 0.95


class FgdPlacer(Placer[Ledger]):
    """A placer with the `fgd` policy. The ledger must have its nodes already."""

    def __init__(self, ledger: Ledger, requests: Sequence[PodRequest]) -> None:
        super().__init__(ledger, PlacementSettings("fgd", ("fgd",)))
        self.policies["fgd"] = _Fgd(ledger, requests)

    def placements_on(self, row: int, request: PodRequest, namespace: str = "") -> Iterator[Placement]:
        free = self.ledger.free("cpu")[row : row + 1]
        cast(_Fgd, self.policies["fgd"]).cpu = free.copy(), free - request.amount("cpu")
        return super().placements_on(row, request, namespace)


class _Fgd:
    """Scores a node by how much the pod would lower its fragmentation."""

    def __init__(self, ledger: LedgerView, requests: Sequence[PodRequest]) -> None:
        self._ledger = ledger
        self._total = 0
        typical = []
        for (slices, cpu), count in Counter((r.slices[:1], r.amount("cpu")) for r in requests).most_common():
            if self._total < _COVERED * len(requests):
                self._total += count
                typical += [(wanted, cpu, count) for wanted in slices]  # A pod without cards can use none.
        columns = [(w.count, w.cores, cpu, count) for w, cpu, count in typical]
        self._count, self._cores, self._cpu, self._weight = np.array(columns, np.int64).reshape(-1, 4).T
        # [typical pod, kind]: the MiB that it needs, or more than there is.
        self._memory = np.array(
            [
                [w.memory_on(k.memory_mib) if k and kind_is_eligible(k, w) else 2**40 for k in ledger.kinds]
                for w, _, _ in typical
            ],
            np.int64,
        ).reshape(-1, len(ledger.kinds))
        self._known = lru_cache(maxsize=1024)(self._blank)
        # Of the node whose cards are being chosen, before and after the pod.
        self.cpu: tuple[Amounts, Amounts] = np.zeros(1, np.int64), np.zeros(1, np.int64)

    def on(self, ledger: LedgerView, eligibility: Eligibility) -> Self:
        other = copy(self)
        other._ledger = ledger
        return other

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        order = np.arange(len(cards.kind))[:, None] / 1000
        if wanted.whole or cards.kind.shape[1] > 1:
            return order + _percent_free(cards) / 100
        costs: Floats = order - self._card_scores(cards, wanted, *self.cpu)
        return costs

    def node_costs(self, fit: GreedyFit) -> Floats:
        ledger, request = self._ledger, fit.request
        scores, seen = self._known(request)
        rows = fit.rows[seen[fit.rows] != ledger.changed_at[fit.rows]]
        if len(rows):
            part = fit.on(rows)
            cpu = ledger.free("cpu")[rows]
            left = cpu - request.amount("cpu")
            if len(request.slices) == 1 and request.slices[0].count == 1:
                (wanted,) = request.slices
                candidates = part.eligible(wanted) & part.before.with_room(wanted)
                scores[rows] = (self._card_scores(part.before, wanted, cpu, left) * candidates).max(axis=0)
            else:
                scores[rows] = self._score(
                    self._fragments(part.before, cpu) - self._fragments(part.after, left)
                )
            seen[rows] = ledger.changed_at[rows]
        costs: Floats = fit.rows / len(ledger.nodes) - scores[fit.rows]
        return costs

    def _blank(self, request: PodRequest) -> tuple[Floats, Amounts]:
        """Make the arrays for a request's score by row, and the revision that each score is for."""
        return np.zeros(len(self._ledger.nodes)), np.zeros(len(self._ledger.nodes), np.int64)

    def _fits(self, cards: Cards) -> Mask:
        """Mark, by [typical pod, card, node], the cards that have room for one of its slices."""
        fits: Mask = cards.free_memory_mib >= self._memory[:, cards.kind]
        return fits & (cards.free_cores >= self._cores[:, None, None])

    def _fragments(self, cards: Cards, cpu: Amounts) -> Amounts:
        fits, free = self._fits(cards), _percent_free(cards)
        runs = (fits.sum(axis=1) >= self._count[:, None]) & (cpu >= self._cpu[:, None])
        fragments: Amounts = self._total * free.sum(axis=0) - self._weight @ (
            runs * (fits * free).sum(axis=1)
        )
        return fragments

    def _card_scores(self, cards: Cards, wanted: SliceRequest, cpu: Amounts, cpu_left: Amounts) -> Floats:
        """Work out, by [card, node], the node's score if that card took the slice."""
        given = cards.copy()
        given.give(np.ones(cards.kind.shape, np.bool_), wanted)

        def swapped(now: Amounts, then: Amounts) -> Amounts:
            sums: Amounts = now.sum(axis=-2, keepdims=True) - now + then
            return sums

        fits, free = self._fits(cards).astype(np.int64), _percent_free(cards)
        fits_then, free_then = self._fits(given).astype(np.int64), _percent_free(given)
        runs = (swapped(fits, fits_then) >= self._count[:, None, None]) & (
            cpu_left >= self._cpu[:, None, None]
        )
        usable = np.einsum("p,pcn->cn", self._weight, runs * swapped(fits * free, fits_then * free_then))
        return self._score(self._fragments(cards, cpu) - (self._total * swapped(free, free_then) - usable))

    def _score(self, decrease: Amounts) -> Floats:
        scores: Floats = np.floor(100 / (1 + np.exp(-decrease / (100 * self._total))))
        return scores


def _percent_free(cards: Cards) -> Amounts:
    cores = cards.free_cores.astype(np.int64) * 100 // np.maximum(cards.cores, 1)
    memory = cards.free_memory_mib.astype(np.int64) * 100 // np.maximum(cards.memory_mib, 1)
    percent: Amounts = np.maximum(np.minimum(cores, np.where(cards.memory_mib > 0, memory, 100)), 0)
    return percent

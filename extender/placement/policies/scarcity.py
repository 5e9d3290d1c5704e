"""What is in short supply: models that pods insist on, and room for pods that need several idle cards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from extender.placement.ledger.columns import Amounts, Cards, Floats, Mask
from extender.placement.policies.card_worth import Worths
from extender.placement.policies.demand import Demand, Kinds, MultiCard
from extender.placement.policies.mix import downsample

_MOST_PRESSURE = 1.5
_KIND_SETS = 64
_CLASSES = 12


@dataclass(frozen=True)
class KindSets:
    """Sets of kinds that requests accept. Each vendor is a market of its own."""

    accepted: Mask  # [set, kind]
    same_vendor: Mask  # [set, kind]
    shares: Floats  # of the vendor's demand

    def expected(self, supply: Floats) -> Floats:
        """Work out by set the cards that it will ask for until its vendor's `supply` is used up."""
        cards: Floats = self.shares * (self.same_vendor * supply).sum(axis=1)
        return cards

    def prices(self, supply: Floats, present: Mask, weight: float) -> Worths:
        """Price each kind of card. One costs more the more that pods insist on it and the less is left."""
        picky = (self.same_vendor & ~self.accepted & present).any(axis=1)
        pressures = picky * self.expected(supply) / (1 + (self.accepted * supply).sum(axis=1))
        pressure = np.minimum((self.accepted * pressures[:, None]).sum(axis=0), _MOST_PRESSURE)
        prices: Worths = (1 + weight * pressure**2).astype(np.float32)
        return prices


@dataclass(frozen=True)
class MultiCardRoom:
    """The bonus that a node earns by having room for pods that need several idle cards.

    Its arrays are indexed [class of pod, node], or broadcast to that.
    """

    sets: KindSets
    counts: Worths
    cpu: Worths
    memory: Worths
    bonus: Worths  # for each pod of the class that a node has room for

    def idle_cards(self, cards: Cards, idle: Mask) -> Worths:
        """Count the idle cards that each class of pod accepts."""
        usable: NDArray[np.uint8] = self.sets.accepted.take(cards.kind * idle, axis=1).view(np.uint8)
        counts: Worths = usable.sum(axis=1, dtype=np.uint8).astype(np.float32)
        return counts

    def pods(self, idle_cards: Worths, cpu: Amounts, memory: Amounts) -> Worths:
        """Count the pods of each class that the idle cards, cpu and memory have room for."""
        pods: Worths = idle_cards / self.counts
        for free, need in ((cpu, self.cpu), (memory, self.memory)):
            np.minimum(pods, np.maximum(free.astype(np.float32), 0.5) / need, out=pods)
        return np.floor(np.maximum(pods, 0, out=pods), out=pods)

    def priced(self, supply: Floats, pods: Worths, weight: float) -> "MultiCardRoom":
        """Set the bonus. It is full only while the cluster has no more room than will be asked for."""
        counts = self.counts[:, 0]
        need = np.minimum(1, self.sets.expected(supply) / (counts * (1 + pods.sum(axis=1))))
        return replace(self, bonus=(weight * need * counts).astype(np.float32))


def kind_sets(demand: Demand, kind_count: int) -> KindSets:
    kept = downsample(demand.by_kinds, _KIND_SETS, lambda kinds: kinds)
    return _sets(demand, kind_count, list(kept.items()))


def multi_card_room(demand: Demand, kind_count: int) -> MultiCardRoom:
    kept: Mapping[MultiCard, float] = downsample(demand.multi_card, _CLASSES, lambda pod: pod)
    # Never zero, so that it can divide, and so small that it sets no limit.
    needs = np.maximum(np.array([pod[:3] for pod in kept], np.float32), 1e-3).reshape(-1, 3).T[:, :, None]
    sets = _sets(demand, kind_count, [(pod.kinds, cards) for pod, cards in kept.items()])
    return MultiCardRoom(sets, needs[0], needs[1], needs[2], np.zeros(len(kept), np.float32))


def _sets(demand: Demand, kind_count: int, wanted: list[tuple[Kinds, float]]) -> KindSets:
    """Turn sets of kinds, each with the cards asked of it, into masks and shares."""
    totals = dict.fromkeys((kind.vendor for kind in demand.kinds.values()), 0.0)
    for kinds, cards in demand.by_kinds.items():
        totals[demand.kinds[kinds[0]].vendor] += cards
    accepted, same_vendor = np.zeros((2, len(wanted), kind_count), np.bool_)
    shares = np.zeros(len(wanted))
    for row, (kinds, cards) in enumerate(wanted):
        vendor = demand.kinds[kinds[0]].vendor
        accepted[row, list(kinds)] = True
        same_vendor[row, [index for index, kind in demand.kinds.items() if kind.vendor is vendor]] = True
        shares[row] = cards / max(totals[vendor], 1e-9)
    return KindSets(accepted, same_vendor, shares)

"""What a card's free room is worth: how much of the card the request mix can be expected to fill.

A table is indexed by levels of free cores and free memory. The levels are the sums of the sizes that pods ask
for, since room between two sums is of no more use than the lower one. So a table is exact to the MiB, unless
the sums are too many and whole percents stand in for them.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import CardKind
from extender.devices.slices import SliceRequest
from extender.placement.ledger.columns import Cards, Ints
from extender.placement.policies.demand import WHOLE, Demand, SliceShape
from extender.placement.policies.footprints import footprints
from extender.placement.policies.mix import downsample

Worths = NDArray[np.float32]

_LEVELS = 128
_SHAPES = 24
_OFFERS = 70
# A slice earns its footprint and a little of its size, so that room for any slice is worth something.
_SIZE_WEIGHT = 0.15
# Whole-card pods that are taken as seen, so that an idle card is worth keeping before the first one comes.
_WHOLE_PRIOR = 1.0
_CELLS_PER_STEP = 200_000


class _Offer(NamedTuple):
    """A slice that a card may be asked for next, and how likely that is."""

    cores: int
    memory: int
    size: float
    chance: float


class _Solved(NamedTuple):
    """The worths of one kind of card, by level of free cores and of free memory."""

    core_levels: list[int]
    memory_levels: list[int]
    worths: Worths


class _Axis:
    """Finds the level of an amount of free room by a look-up, which is far quicker than a search."""

    def __init__(self, kinds: int, largest: int, bits: int) -> None:
        self._shift = max(0, largest.bit_length() - bits)
        self._levels = np.zeros((kinds, (largest >> self._shift) + 1), np.uint8)

    def write(self, kind: int, levels: Sequence[int]) -> None:
        widths = np.diff(np.array(levels) >> self._shift, append=self._levels.shape[1])
        self._levels[kind] = np.arange(len(levels), dtype=np.uint8).repeat(widths)

    def level(self, kind: Ints, free: Ints) -> NDArray[np.uint8]:
        places = kind * self._levels.shape[1]
        places += free >> self._shift if self._shift else free
        return self._levels.take(places, mode="clip")


@dataclass(frozen=True)
class CardWorth:
    """A table of what a card's free room is worth, in cards, for each kind of card."""

    worths: Worths  # [kind, level of cores, level of memory]
    cores: _Axis
    memory: _Axis
    prices: Worths  # by kind. They are in `worths` already, but MIG cards have their worths elsewhere.

    def priced(self, prices: Worths) -> "CardWorth":
        return replace(self, worths=self.worths * prices[:, None, None], prices=self.prices * prices)

    def now(self, cards: Cards) -> Worths:
        """Look up each card's worth as it is."""
        usable = (cards.free_slots > 0) & (cards.free_cores >= 0) & (cards.free_memory_mib >= 0)
        return self._with_mig(
            cards, self._look_up(cards.kind, cards.free_cores, cards.free_memory_mib) * usable
        )

    def after(self, cards: Cards, wanted: SliceRequest) -> Worths:
        """Look up each card's worth if it took the slice. That means nothing where the slice does not fit."""
        if wanted.whole:
            return np.zeros(cards.kind.shape, np.float32)
        memory_mib = cards.free_memory_mib - wanted.memory_on(cards.memory_mib)
        worths = self._look_up(cards.kind, cards.free_cores - wanted.cores, memory_mib)
        worths *= cards.free_slots > 1
        return self._with_mig(cards, worths, wanted)

    def _with_mig(self, cards: Cards, worths: Worths, given: SliceRequest | None = None) -> Worths:
        """Put in the worths of MIG cards, which depend on where their instances lie."""
        if cards.divisions and (is_mig := cards.is_mig) is not None:
            table = cards.divisions.offers(given).worth_after if given else cards.divisions.worth()
            of_mig = table.take(cards.division) * self.prices.take(cards.kind, mode="clip")
            np.copyto(worths, of_mig, where=is_mig)
        return worths

    def _look_up(self, kind: Ints, cores: Ints, memory_mib: Ints) -> Worths:
        cells = kind * _LEVELS
        cells += self.cores.level(kind, cores)
        cells *= _LEVELS
        cells += self.memory.level(kind, memory_mib)
        return self.worths.take(cells, mode="clip")


def build_card_worth(demand: Demand, kind_count: int) -> Generator[None, None, CardWorth]:
    """Solve the table of each kind of card, in short steps. Kinds with equal offers share a solution."""
    kinds = demand.kinds
    table = CardWorth(
        np.zeros((kind_count, _LEVELS, _LEVELS), np.float32),
        _Axis(kind_count, max((kind.cores for kind in kinds.values()), default=0), bits=10),
        _Axis(kind_count, max((kind.memory_mib for kind in kinds.values()), default=0), bits=18),
        np.ones(kind_count, np.float32),
    )
    solved: dict[object, _Solved] = {}
    for index, kind in kinds.items():
        if kind.geometry is not None:
            continue
        yield
        shapes = demand.shapes[index] | {WHOLE: demand.shapes[index].get(WHOLE, 0) + _WHOLE_PRIOR}
        memory, offers = _offers(kind, downsample(shapes, _SHAPES, lambda shape: shape))
        key = kind.cores, memory, offers
        if key not in solved:
            solved[key] = yield from _solve(*key)
        core_levels, memory_levels, worths = solved[key]
        table.worths[index, : len(core_levels), : len(memory_levels)] = worths
        table.cores.write(index, core_levels)
        table.memory.write(index, [level * kind.memory_mib // memory for level in memory_levels])
    return table


def _offers(kind: CardKind, shapes: dict[SliceShape, float]) -> tuple[int, tuple[_Offer, ...]]:
    """Restate the shapes as offers to one kind of card, and return its memory with them.

    Memory is in percent if no shape names MiB, so that kinds of different sizes can share a solution.
    """
    memory = kind.memory_mib if any(shape.memory_mib for shape in shapes) else 100
    total = sum(shapes.values())
    return memory, tuple(
        _Offer(
            kind.cores if shape == WHOLE else shape.cores,
            shape.memory_mib or memory * shape.percentage // 100,
            shape.size_on(kind),
            weight / total,
        )
        for shape, weight in shapes.items()
    )


def _solve(cores: int, memory: int, offers: Sequence[_Offer]) -> Generator[None, None, _Solved]:
    """Work out what a card can expect to earn from `_OFFERS` requests, each of which it may decline."""
    # A slice with no compute limit takes no cores, but needs one to be left.
    spare = min(cores, 1) if any(not offer.cores for offer in offers) else 0
    core_levels = _levels(cores, [offer.cores for offer in offers], spare)
    memory_levels = _levels(memory, [offer.memory for offer in offers], 0)
    by_cores, by_memory = np.array(core_levels), np.array(memory_levels)
    worths = np.zeros((len(by_cores), len(by_memory)), np.float32)
    sizes = np.array([(offer.cores, offer.memory) for offer in offers]).T
    used_up = yield from footprints(np.array((cores, memory)), sizes, np.array([o.chance for o in offers]))
    moves = []
    for offer, footprint in zip(offers, used_up.tolist(), strict=True):
        rows = by_cores.searchsorted(by_cores[by_cores >= max(offer.cores, spare)] - offer.cores, "right") - 1
        columns = by_memory.searchsorted(by_memory[by_memory >= offer.memory] - offer.memory, "right") - 1
        fits = np.s_[len(by_cores) - len(rows) :, len(by_memory) - len(columns) :]
        earns = footprint + _SIZE_WEIGHT * (offer.size - footprint)
        moves.append((earns, offer.chance, fits, rows[:, None] * len(by_memory) + columns))
    yield
    work = 0
    for _ in range(_OFFERS):
        last = worths.copy()
        for earns, chance, fits, cells in moves:
            gain = last.take(cells, mode="clip")
            gain -= last[fits]
            gain += earns
            np.maximum(gain, 0, out=gain)
            gain *= chance
            worths[fits] += gain
            work += cells.size + 3000  # The calls cost as much as that many cells.
            if work > _CELLS_PER_STEP:
                work = 0
                yield
    return _Solved(core_levels, memory_levels, np.minimum(worths, 1))


def _levels(capacity: int, sizes: Sequence[int], spare: int) -> list[int]:
    """List the amounts of free room that a table tells apart. `sizes` must have the commonest first."""
    sums = {0, spare}
    for size in sizes:
        fresh = sums
        while fresh and len(sums) <= _LEVELS:
            fresh = {total + size for total in fresh if total + size <= capacity} - sums
            sums = sums | fresh
    if len(sums) <= _LEVELS:
        return sorted(sums)
    # Multiples of the commonest sizes keep their usual fits exact.
    sums = {spare} | {capacity * percent // 100 for percent in range(101)}
    multiples = (size * n for size in sizes for n in range(1, 9) if size * n <= capacity)
    for multiple in multiples:
        if len(sums) < _LEVELS:
            sums.add(multiple)
    return sorted(sums)

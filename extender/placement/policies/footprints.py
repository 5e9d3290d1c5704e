"""How much of a card each shape of slice really uses up, if the whole mix is packed as well as it can be.

A slice of 80% uses up a whole card unless there are slices to go beside it, and a rare one that fits into
remainders uses up nothing. These are the dual prices of the cutting-stock linear program. With sizes in their
place, every card would wait for the few small slices that complete it.
"""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from extender.placement.ledger.columns import Floats

Sizes = NDArray[np.int64]  # the first axis is cores and memory

_DEPTH = 12
_WIDTH = 2000
_PIVOTS = 150
_EPSILON = 1e-6


def footprints(card: Sizes, sizes: Sizes, chances: Floats) -> Generator[None, None, Floats]:
    """Work out each shape's footprint, in cards.

    The simplex method finds the fewest cards that hold the mix, and the footprints are its prices.
    """
    patterns = yield from _patterns(card, sizes)
    alone = np.where(sizes > 0, card[:, None] // np.maximum(sizes, 1), np.inf).min(axis=0)
    basis, cards = np.diag(np.minimum(alone, 100)), np.ones(len(chances))
    for _ in range(_PIVOTS):
        yield
        inverse = np.linalg.inv(basis)
        prices = cards @ inverse
        totals = np.einsum("s,sp->p", prices, patterns)
        if prices.min() < -_EPSILON:  # Better to leave room for this shape unused.
            column, cost = -np.eye(len(prices))[prices.argmin()], 0
        elif totals.max() > 1 + _EPSILON:
            column, cost = patterns[:, totals.argmax()], 1
        else:
            break
        amounts, direction = inverse @ chances, inverse @ column
        leaving = np.where(direction > _EPSILON, amounts / np.maximum(direction, _EPSILON), np.inf).argmin()
        basis[:, leaving], cards[leaving] = column, cost
    clipped: Floats = np.clip(prices, 0, 1)
    return clipped


def _patterns(card: Sizes, sizes: Sizes) -> Generator[None, None, Floats]:
    """Count the slices, by [shape, pattern], of the ways to fill a card. Of too many, it takes a sample."""
    order = np.argsort(-(sizes / np.maximum(card, 1)[:, None]).sum(axis=0), kind="stable")
    sizes = sizes[:, order]
    counts = np.zeros((1, len(order)), np.uint8)
    left, last = card[:, None], np.zeros(1, np.intp)
    full = []
    for _ in range(_DEPTH):
        yield
        # Slices are added largest first, so that each pattern is made once.
        fits = (left[:, :, None] >= sizes[:, None]).all(axis=0) & (np.arange(len(order)) >= last[:, None])
        full.append(counts[~fits.any(axis=1)])
        parents, last = np.nonzero(fits)
        if len(parents) > _WIDTH:
            kept = np.linspace(0, len(parents) - 1, _WIDTH).astype(np.intp)
            parents, last = parents[kept], last[kept]
        counts, left = counts[parents], left[:, parents] - sizes[:, last]
        counts[np.arange(len(last)), last] += 1
    yield
    return np.concatenate([*full, counts]).T[np.argsort(order)].astype(np.float64, order="C")

"""How many of a node's cards can be expected to be left over when its cpu, or its memory, runs out."""

from collections import defaultdict
from collections.abc import Generator, Mapping
from dataclasses import dataclass

import numpy as np

from extender.placement.ledger.columns import Amounts
from extender.placement.policies.card_worth import Worths
from extender.placement.policies.demand import HostDemand
from extender.placement.policies.mix import downsample

HOST_RESOURCES = ("cpu", "memory")

_STEPS = 512
_FINEST = {"cpu": 125, "memory": 2**26}
_TENTHS = 10
_HOST_DEMANDS = 48
# A pod that does not fit goes elsewhere, and a smaller one may follow it, so it counts for little.
_UNFIT_WEIGHT = 0.03


@dataclass(frozen=True)
class Stranding:
    """A table of the cards that will be left over, by a node's free cards and its free cpu or memory."""

    step: int
    left: Worths  # [tenths of a card, steps of the resource]
    slope: Worths  # to the next tenth

    def covers(self, cards: int, free: int) -> bool:
        """Whether the table is large enough for a node with this much."""
        return cards * _TENTHS < len(self.left) and free <= self.step * _STEPS

    def at(self, cards: Worths, free: Amounts) -> Worths:
        """Look up each node's stranded cards, interpolating between tenths of a card."""
        tenths = np.minimum(cards * _TENTHS, len(self.left) - 1)
        below = np.floor(tenths)
        cells = np.minimum(np.maximum(free, 0) // self.step, _STEPS)
        cells += (below * (_STEPS + 1)).astype(np.int64)
        left: Worths = self.left.take(cells, mode="clip")
        left += self.slope.take(cells, mode="clip") * (tenths - below)
        return left


def build_stranding(
    host_demands: Mapping[HostDemand, float], resource: str, cards: int, free: int
) -> Generator[None, None, Stranding]:
    """Build the table for nodes with up to this many cards, and this much of the resource free."""
    step = _FINEST[resource]
    while step * _STEPS < free:
        step *= 2
    merged: dict[tuple[int, int], float] = defaultdict(float)
    for host_demand, weight in host_demands.items():
        steps = min(round(getattr(host_demand, resource) / step), _STEPS + 1)
        merged[max(1, round(host_demand.cards * _TENTHS)), steps] += weight
    kept = sorted(downsample(merged, _HOST_DEMANDS, lambda key: key).items())
    yield
    sizes, needs = np.array([key for key, _ in kept], np.intp).reshape(-1, 2).T
    after = np.arange(_STEPS + 1) - needs[:, None]
    weights = np.array([weight for _, weight in kept], np.float32)[:, None]
    fit, unfit = weights * (after >= 0), weights * (after < 0) * np.float32(_UNFIT_WEIGHT)
    offsets = np.maximum(after, 0) - sizes[:, None] * (_STEPS + 1)
    all_fit, all_unfit = fit.cumsum(axis=0), unfit.cumsum(axis=0)
    left = np.zeros((cards * _TENTHS + 1, _STEPS + 1), np.float32)
    for tenths in range(len(left)):
        if tenths % 16 == 0:
            yield
        if count := int(sizes.searchsorted(tenths, "right")):
            onward = left.take(offsets[:count] + tenths * (_STEPS + 1), mode="clip")
            total = np.einsum("ij,ij->j", fit[:count], onward) + all_unfit[count - 1] * (tenths / _TENTHS)
            left[tenths] = total / (all_fit[count - 1] + all_unfit[count - 1])
    return Stranding(step, left, np.diff(left, axis=0, append=left[-1:]))

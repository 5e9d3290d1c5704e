"""The request mix: what pods have asked for, recent ones counting most."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeVar

from extender.devices.requests import PodRequest

K = TypeVar("K", bound=Hashable)

_KEPT = 512
_PER_STEP = 128
_FULL_TURNOVER = 0.25  # departures for each arrival


class Mix:
    """Weighs each request by how often pods have made it. New pods count once they are folded in."""

    def __init__(self) -> None:
        self.weights: dict[PodRequest, float] = {}
        self.total = 0.0
        self.unfolded = 0  # pods that `weights` does not hold yet
        self.departures = 0.0  # pods that have ended, aged as the weights are
        self._fresh: Counter[PodRequest] = Counter()

    def add(self, request: PodRequest) -> None:
        self._fresh[request] += 1
        self.unfolded += 1

    @property
    def turnover(self) -> float:
        """Measure from 0 to 1 how much pods leave, against how many come."""
        return min(1, self.departures / (_FULL_TURNOVER * (self.total + self.unfolded) + 1))

    def fold(self, half_life_pods: int) -> Iterator[None]:
        """Age the mix and add the new pods. They count alike, so the order of a burst does not matter."""
        fade = 0.5 ** (self.unfolded / half_life_pods)
        self.departures *= fade
        floor = 1e-3  # of a pod
        self.weights = {request: w * fade for request, w in self.weights.items() if w * fade > floor}
        for done in range(len(self._fresh)):
            if done % _PER_STEP == 0:
                yield
            request, count = self._fresh.popitem()
            self.unfolded -= count
            self.weights[request] = self.weights.get(request, 0) + count
            if len(self.weights) > _KEPT:
                yield
                self.weights = downsample(self.weights, _KEPT * 3 // 4, _size)
                yield
        self.total = sum(self.weights.values())


def downsample(weights: Mapping[K, float], limit: int, size: Callable[[K], Any]) -> dict[K, float]:
    """Cut weights down to `limit` keys with the same total.

    It keeps the heaviest half, and an even sample of the rest in order of `size`.
    """
    items = sorted(weights.items(), key=lambda item: -item[1])
    if len(items) <= limit:
        return dict(items)
    heavy, rest = items[: limit // 2], sorted(items[limit // 2 :], key=lambda item: size(item[0]))
    share = sum(weight for _, weight in rest) / (limit - len(heavy))
    if not share:
        return dict(heavy)
    sample: defaultdict[K, float] = defaultdict(float)
    owed = share / 2
    for key, weight in rest:
        picks, owed = divmod(owed + weight, share)
        if picks:
            sample[key] += picks * share
    return dict(chain(heavy, sample.items()))


def _size(request: PodRequest) -> tuple[int, ...]:
    first = request.slices[0]
    return first.count, first.percentage, first.memory_mib, first.cores

"""The request mix, restated for the kinds of card that the cluster has."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

from extender.devices.cards import CardKind
from extender.devices.fit import empty_room, has_room, kind_is_eligible
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.search.greedy import steady_slices

Kinds = tuple[int, ...]  # indexes into `NodeTable.kinds`, all of one vendor

_PAIRS_PER_STEP = 200


class SliceShape(NamedTuple):
    """What a container takes of one card."""

    memory_mib: int
    percentage: int
    cores: int

    def size_on(self, kind: CardKind) -> float:
        """Measure the slice in cards. One with no compute limit counts by its memory alone."""
        memory = self.memory_mib / kind.memory_mib if self.memory_mib else self.percentage / 100
        return (memory + self.cores / kind.cores) / 2 if self.cores and kind.cores else memory


WHOLE = SliceShape(0, 100, 0)  # It takes all the cores too, however many a card has.


class HostDemand(NamedTuple):
    """What a pod takes of its node for one slice."""

    cards: float
    cpu: int
    memory: int


class MultiCard(NamedTuple):
    """A pod that needs several idle cards on one node."""

    cards: int
    cpu: int
    memory: int
    kinds: Kinds


class Demand:
    """What the mix asks of each kind of card and of its nodes. The tables are built from it."""

    def __init__(self, kinds: Sequence[CardKind | None], card_counts: Sequence[int]) -> None:
        self.kinds = {index: kind for index, kind in enumerate(kinds) if kind and not kind.unusable}
        self._card_counts = card_counts
        # Weighed in pods:
        self.shapes: dict[int, dict[SliceShape, float]] = {index: defaultdict(float) for index in self.kinds}
        self.host_demands: dict[HostDemand, float] = defaultdict(float)
        # Weighed in cards:
        self.by_kinds: dict[Kinds, float] = defaultdict(float)
        self.multi_card: dict[MultiCard, float] = defaultdict(float)

    def emptied(self) -> "Demand":
        """Return a demand for the same kinds of card, with no requests."""
        kinds = [self.kinds.get(index) for index in range(len(self._card_counts))]
        return Demand(kinds, self._card_counts)

    def read(self, mix: Mapping[PodRequest, float]) -> Generator[None, None, None]:
        """Add the requests of a mix, in short steps."""
        work = 0
        for request, weight in list(mix.items()):
            self._add(request, weight)
            work += len(request.slices) * (len(self.kinds) + 2)
            if work > _PAIRS_PER_STEP:
                work = 0
                yield

    def _add(self, request: PodRequest, weight: float) -> None:
        slices = steady_slices(request)
        cpu, memory = request.amount("cpu"), request.amount("memory")
        count = sum(wanted.count for wanted in slices)
        idle: dict[Kinds, int] = defaultdict(int)
        for wanted in slices:
            if not (kinds := self._serving(wanted)):
                continue
            shape = WHOLE if wanted.whole else SliceShape(wanted.memory_mib, wanted.percentage, wanted.cores)
            size = self._mean_size(shape, kinds)
            self.by_kinds[kinds] += weight * wanted.count * size
            for index in kinds:
                self.shapes[index][shape] += weight
            self.host_demands[HostDemand(size, cpu // count, memory // count)] += weight
            if wanted.whole or wanted.has_all_cores or wanted.filter.mutex:
                idle[kinds] += wanted.count
        for kinds, cards in idle.items():
            if cards > 1:
                self.multi_card[MultiCard(cards, cpu, memory, kinds)] += weight * cards

    def _serving(self, wanted: SliceRequest) -> Kinds:
        """List the kinds of card that could serve the slice when empty."""
        return tuple(
            index
            for index, kind in self.kinds.items()
            if kind_is_eligible(kind, wanted) and has_room(kind, empty_room(kind), wanted)
        )

    def _mean_size(self, shape: SliceShape, kinds: Kinds) -> float:
        """Measure a shape on the mean card of these kinds."""
        counts = [self._card_counts[index] or 1e-6 for index in kinds]
        sizes = (shape.size_on(self.kinds[index]) * n for index, n in zip(kinds, counts, strict=True))
        return round(sum(sizes) / sum(counts), 4)

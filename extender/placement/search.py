"""Putting one pod's containers onto one node's cards, with backtracking.

The search is exact until it has tried `MAX_STEPS` sets of cards. Beyond that size it still finds
what the greedy order does: the largest container first, each on the cards with the least free memory.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from extender.devices.allocations import Allocation, ContainerSlices, Slice, usage_of
from extender.devices.cards import Node
from extender.devices.fit import Room, has_room, is_eligible
from extender.devices.requests import PodRequest, SliceRequest
from extender.devices.vendors import Vendor
from extender.values.requests import Phase

MAX_STEPS = 2000

# The MiB and cores that a namespace's ResourceQuota has left.
Budget = Mapping[Vendor, tuple[float, float]]
Choice = tuple[int, ...]  # positions in `Node.cards`
# Given the cards that have room, yields the sets of them to try, best first.
Chooser = Callable[[SliceRequest, Sequence[Room], list[int]], Iterable[Choice]]


def packing_order(request: PodRequest) -> list[SliceRequest]:
    """Largest first, and init containers last, since they need no room of their own beside the app.

    Containers without cores lead, because a card refuses them once the others have booked all its cores.
    """
    if len(request.slices) < 2:
        return list(request.slices)
    return sorted(
        request.slices,
        key=lambda s: (s.phase is Phase.INIT, s.cores > 0, -s.percentage, -s.memory_mib, -s.cores),
    )


def choices_in_order(node: Node, wanted: SliceRequest, candidates: Sequence[int]) -> Iterator[Choice]:
    if not wanted.filter.numa_bind:
        yield from combinations(candidates, wanted.count)
        return
    for numa in dict.fromkeys(node.cards[card].numa for card in candidates):
        yield from combinations([card for card in candidates if node.cards[card].numa == numa], wanted.count)


def allocations(
    node: Node,
    rooms: Sequence[Room],
    request: PodRequest,
    budget: Budget | None = None,
    chooser: Chooser | None = None,
) -> Iterator[Allocation]:
    """Every way to serve the request, but for those that only swap cards that are alike."""
    search = _Search(node, rooms, packing_order(request), chooser)
    found = False
    for allocation in search.walk(rooms, []):
        if not budget or _within(budget, allocation):
            found = True
            yield allocation
    # A policy's order can run out of steps where the greedy one, on which filter passed the node, does not.
    if chooser is not None and not found and search.steps > MAX_STEPS:
        yield from allocations(node, rooms, request, budget)


def fits(node: Node, rooms: Sequence[Room], request: PodRequest, budget: Budget | None = None) -> bool:
    return next(allocations(node, rooms, request, budget), None) is not None


def _within(budget: Budget, allocation: Allocation) -> bool:
    usage = usage_of(allocation)
    return all(
        sum(use.memory_mib for use in usage if use.vendor is vendor) <= memory_mib
        and sum(use.cores for use in usage if use.vendor is vendor) <= cores
        for vendor, (memory_mib, cores) in budget.items()
    )


class _Search:
    def __init__(
        self, node: Node, rooms: Sequence[Room], order: list[SliceRequest], chooser: Chooser | None
    ) -> None:
        self._node = node
        self._base = rooms
        self._order = order
        self._chooser = chooser
        self.steps = 0
        self._eligible = [
            [i for i, card in enumerate(node.cards) if is_eligible(card, wanted)] for wanted in order
        ]

    def walk(self, rooms: Sequence[Room], chosen: list[Choice]) -> Iterator[Allocation]:
        if len(chosen) == len(self._order):
            yield self._allocation(chosen)
            return
        wanted = self._order[len(chosen)]
        cards = self._node.cards
        view = self._before(wanted, chosen) if wanted.phase is Phase.INIT else rooms
        candidates = [i for i in self._eligible[len(chosen)] if has_room(cards[i].kind, view[i], wanted)]
        if len(candidates) < wanted.count:
            return
        tried = set()
        for choice in self._choices(wanted, view, candidates, chosen):
            self.steps += 1
            if self.steps > MAX_STEPS:
                return
            after = rooms if wanted.phase is Phase.INIT else self._given(rooms, wanted, choice)
            likeness = tuple(sorted(self._likeness(card, chosen) for card in choice))
            if likeness not in tried:
                tried.add(likeness)
                yield from self.walk(after, [*chosen, choice])

    def _choices(
        self, wanted: SliceRequest, view: Sequence[Room], candidates: list[int], chosen: list[Choice]
    ) -> Iterator[Choice]:
        if wanted.phase is Phase.INIT:  # On the pod's own cards it costs the least.
            own = [card for card in candidates if any(card in choice for choice in chosen)]
            yield from choices_in_order(self._node, wanted, own)
        if self._chooser is None:
            tightest = sorted(candidates, key=lambda card: view[card].memory_mib)
            yield from choices_in_order(self._node, wanted, tightest)
        else:
            yield from self._chooser(wanted, view, candidates)

    def _likeness(self, position: int, chosen: list[Choice]) -> tuple[object, ...]:
        card = self._node.cards[position]
        return id(card.kind), card.numa, self._base[position], tuple(position in choice for choice in chosen)

    def _before(self, init: SliceRequest, chosen: list[Choice]) -> Sequence[Room]:
        """The rooms while an init container runs: only the sidecars declared before it have started."""
        rooms = self._base
        for wanted, choice in zip(self._order, chosen, strict=False):
            if wanted.phase is Phase.SIDECAR and wanted.position < init.position:
                rooms = self._given(rooms, wanted, choice)
        return rooms

    def _given(self, rooms: Sequence[Room], wanted: SliceRequest, choice: Choice) -> list[Room]:
        after = list(rooms)
        for card in choice:
            after[card] = after[card].less(
                wanted.memory_on(self._node.cards[card].kind.memory_mib), wanted.cores
            )
        return after

    def _allocation(self, chosen: list[Choice]) -> Allocation:
        containers = []
        for wanted, choice in zip(self._order, chosen, strict=True):
            cards = [self._node.cards[card] for card in sorted(choice)]
            slices = tuple(Slice(c.uuid, wanted.memory_on(c.kind.memory_mib), wanted.cores) for c in cards)
            containers.append(ContainerSlices(wanted.vendor, wanted.position, wanted.phase, slices))
        return tuple(sorted(containers, key=lambda each: each.position))

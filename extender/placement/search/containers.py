"""Putting one pod's containers onto one node's cards, with backtracking.

The search is exact until it has taken `MAX_STEPS` steps. Beyond that size it still finds what the greedy
order does: the largest container first, each on the cards with the least free memory.

An init container shares its cards with the next container that has any, as far as their counts allow. The
kubelet passes its units on, and a plugin with `enablegetpreferredallocation` follows the kubelet, not us.
On MIG cards it needs instances of its own instead, since the plugin keeps those until the pod ends.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from extender.devices.allocations import Allocation, ContainerSlices, Slice, usage_of
from extender.devices.cards import Node
from extender.devices.fit import Room, has_room, is_eligible, only_slice, share_of_count, ways_to_cut
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.devices.vendors.protocol import Sharing
from extender.placement.resource_quotas import Allowance
from extender.placement.search.choices import Choice, choices_in_order
from extender.placement.search.instance_budget import InstanceBudget
from extender.values.requests import ContainerPhase

# A step is to try one small set of cards for one container. Other work counts as the steps that it is worth.
MAX_STEPS = 2000
_CARDS_PER_STEP = 4
_STEPS_PER_RANKING = 40
_STEPS_PER_INSTANCE = 3
_STEPS_PER_MIG_CARD = 2

_Description = tuple[int, int, int, Room, Room, tuple[bool, ...]]
# Given the cards that have room, yields the sets of them to try, best first.
Chooser = Callable[[SliceRequest, Sequence[Room], list[int]], Iterable[Choice]]


@dataclass
class StepCounter:
    """Adds up the steps of several searches, for a caller that limits them together."""

    steps: int = 0

    @property
    def is_spent(self) -> bool:
        return self.steps > MAX_STEPS


def packing_order(request: PodRequest) -> list[SliceRequest]:
    """Sort the containers largest first, and init containers last, as those can reuse the app's room.

    Containers without cores lead, because a card refuses them once the others have booked all its cores.
    """
    if len(request.slices) < 2:
        return list(request.slices)
    return sorted(
        request.slices,
        key=lambda s: (s.phase is ContainerPhase.INIT, s.cores > 0, -s.percentage, -s.memory_mib, -s.cores),
    )


def allocations(
    node: Node,
    rooms: Sequence[Room],
    request: PodRequest,
    allowance: Allowance | None = None,
    chooser: Chooser | None = None,
) -> Iterator[Allocation]:
    """Yield every way to serve the request, but for those that only swap cards that are alike."""
    search = _Search(node, rooms, request, allowance, chooser)
    found = False
    for allocation in search.walk(rooms, []):
        found = True
        yield allocation
    # A policy's order can run out of steps where the greedy one, on which filter passed the node, does not.
    if chooser is not None and not found and search.steps > MAX_STEPS:
        yield from allocations(node, rooms, request, allowance)


def fits(
    node: Node,
    rooms: Sequence[Room],
    request: PodRequest,
    allowance: Allowance | None = None,
    counter: StepCounter | None = None,
) -> bool:
    """Whether the search finds any way to serve the request."""
    search = _Search(node, rooms, request, allowance, None)
    found = next(search.walk(rooms, []), None) is not None
    if counter is not None:
        counter.steps += search.steps
    return found


def _is_within(allowance: Allowance, allocation: Allocation) -> bool:
    usage = usage_of(allocation)
    return all(
        sum(use.memory_mib for use in usage if use.vendor is vendor) <= memory_mib
        and sum(use.cores for use in usage if use.vendor is vendor) <= cores
        for vendor, (memory_mib, cores) in allowance.items()
    )


def _may_take(wanted: SliceRequest, card: int, other: SliceRequest, its_cards: Choice) -> bool:
    """Whether a vendor that limits sharing lets a container have a card, given those of another container."""
    if other.vendor is not wanted.vendor:
        return True
    if wanted.vendor.sharing is Sharing.ONE_CARD:
        return card in its_cards
    return card not in its_cards or (other.memory_mib, other.cores) == (wanted.memory_mib, wanted.cores)


def _signature(choice: Choice, described: Mapping[int, _Description], *, has_repeats: bool) -> Hashable:
    """Describe a set of cards so that two with the same signature could be swapped without effect."""
    if has_repeats:
        return tuple(sorted((described[card], choice.count(card)) for card in choice))
    return tuple(sorted(map(described.__getitem__, choice)))


class _Given(NamedTuple):
    """What the search has given to one container."""

    cards: Choice
    slices: tuple[Slice, ...]  # one for each of `cards`


class _Search:
    """A depth-first search that gives one container its cards at each level."""

    def __init__(
        self,
        node: Node,
        rooms: Sequence[Room],
        request: PodRequest,
        allowance: Allowance | None,
        chooser: Chooser | None,
    ) -> None:
        self._node = node
        self._rooms_at_start = rooms
        self._mig_vendors = {card.kind.vendor for card in node.cards if card.kind.geometry is not None}
        # An init container is placed after the one that it shares with, so they go from last to first.
        self._inits = [each for each in reversed(request.slices) if self._passes_room_on(each)]
        running = [each for each in packing_order(request) if not self._passes_room_on(each)]
        if self._mig_vendors and any(each.phase is ContainerPhase.INIT for each in running):
            # They have no room to reuse here. A large one that came last would fail after every choice.
            running.sort(key=lambda each: (-each.percentage, -each.memory_mib))
        self._order, self._running_count = running + self._inits, len(running)
        self._allowance = allowance
        self._budgets = [
            InstanceBudget(node, self._order, vendor, allowance[vendor])
            for vendor in self._mig_vendors
            if allowance and vendor in allowance
        ]
        self._chooser = chooser
        self._is_greedy = chooser is None  # Until it first backs up, it is not stopped for its steps.
        self._eligible: dict[tuple[object, ...], list[int]] = {}
        cards = len(node.cards)
        self._steps_per_level = cards * _STEPS_PER_MIG_CARD if self._mig_vendors else cards // _CARDS_PER_STEP
        self.steps = 0

    def walk(self, rooms: Sequence[Room], chosen: list[_Given]) -> Iterator[Allocation]:
        """Yield the ways to serve the containers that come after those which have `chosen` their cards."""
        level = len(chosen)
        if level == len(self._order):
            self.steps += level
            allocation = self._allocation(chosen)
            if not self._allowance or _is_within(self._allowance, allocation):
                yield allocation
            return
        if self._budgets and not self._budgets_may_cover(chosen):
            return
        wanted, passes_room_on = self._order[level], level >= self._running_count
        self.steps += self._steps_per_level
        free = self._rooms_during(wanted, chosen) if passes_room_on else rooms
        candidates = self._candidates(wanted, free, chosen)
        if len(candidates) < wanted.count:
            return
        tried, described = set(), dict[int, _Description]()
        for choice in self._choices(wanted, free, candidates, chosen):
            if not self._take_step(wanted, level):
                return
            for card in choice:
                if card not in described:
                    described[card] = self._describe(card, free, chosen)
            signature = _signature(choice, described, has_repeats=bool(self._mig_vendors))
            if signature in tried:
                continue
            tried.add(signature)
            for way, slices in enumerate(self._ways_to_cut(wanted, free, choice)):
                if way and not self._take_step(wanted, level):
                    return
                given = _Given(choice, slices)
                yield from self.walk(rooms if passes_room_on else self._less(rooms, given), [*chosen, given])
                self._is_greedy = False

    def _budgets_may_cover(self, chosen: list[_Given]) -> bool:
        slices = [given.slices for given in chosen]
        return all(budget.may_cover(slices) for budget in self._budgets)

    def _take_step(self, wanted: SliceRequest, level: int) -> bool:
        """Count the trying of one set of cards, and say whether the search may go on."""
        self.steps += 1 + wanted.count * (4 + level) // 16
        return self.steps <= MAX_STEPS or self._is_greedy

    def _passes_room_on(self, wanted: SliceRequest) -> bool:
        return wanted.phase is ContainerPhase.INIT and wanted.vendor not in self._mig_vendors

    def _candidates(self, wanted: SliceRequest, free: Sequence[Room], chosen: list[_Given]) -> list[int]:
        """List the cards that have room for a container, and that the pod's other containers leave it."""
        cards = self._node.cards
        candidates = [i for i in self._eligible_for(wanted) if has_room(cards[i].kind, free[i], wanted)]
        if wanted.vendor.sharing is not Sharing.FREELY:
            for other, given in zip(self._order, chosen, strict=False):
                candidates = [card for card in candidates if _may_take(wanted, card, other, given.cards)]
        if wanted.count > 1 and self._mig_vendors:
            return [i for i in candidates for _ in range(share_of_count(cards[i].kind, free[i], wanted))]
        return candidates

    def _ways_to_cut(
        self, wanted: SliceRequest, free: Sequence[Room], choice: Choice
    ) -> Iterator[tuple[Slice, ...]]:
        """Yield the slices that these cards could give, best first. Only MIG cards have more than one way."""
        cards = self._node.cards
        if not self._mig_vendors:
            yield tuple(only_slice(cards[card], wanted) for card in choice)
        elif not choice:
            yield ()
        else:
            times = choice.count(choice[0])
            self.steps += _STEPS_PER_INSTANCE * times
            for first in ways_to_cut(cards[choice[0]], free[choice[0]], wanted, times):
                for rest in self._ways_to_cut(wanted, free, choice[times:]):
                    yield first + rest

    def _eligible_for(self, wanted: SliceRequest) -> list[int]:
        key = (wanted.vendor, wanted.whole, id(wanted.filter))  # A pod's containers share a filter.
        if key not in self._eligible:
            self.steps += len(self._node.cards)
            self._eligible[key] = [i for i, card in enumerate(self._node.cards) if is_eligible(card, wanted)]
        return self._eligible[key]

    def _choices(
        self, wanted: SliceRequest, free: Sequence[Room], candidates: list[int], chosen: list[_Given]
    ) -> Iterator[Choice]:
        """Return the sets of cards to try for a container, best first."""
        # A plugin that needs equal sizes on a card may need an init container kept apart from the next.
        if len(chosen) >= self._running_count and wanted.vendor.sharing is not Sharing.EQUAL_SIZES:
            return self._choices_of_init(wanted, free, candidates, chosen)
        return self._ranked(wanted, free, candidates)

    def _choices_of_init(
        self, wanted: SliceRequest, free: Sequence[Room], candidates: list[int], chosen: list[_Given]
    ) -> Iterator[Choice]:
        """Yield the sets of candidates that an init container may take, best first."""
        shared = self._cards_of_next(wanted, chosen)
        if len(shared) >= wanted.count:
            yield from choices_in_order(self._node, wanted, [card for card in shared if card in candidates])
            return
        if not set(shared) <= set(candidates):
            return
        rest, cards = replace(wanted, count=wanted.count - len(shared)), self._node.cards
        others = [card for card in candidates if card not in shared]
        if shared and wanted.filter.numa_bind:
            others = [card for card in others if cards[card].numa == cards[shared[0]].numa]
        own = {card for given in chosen for card in given.cards}  # On the pod's own cards it costs the least.
        on_own = choices_in_order(self._node, rest, [card for card in others if card in own])
        for more in chain(on_own, self._ranked(rest, free, others)):
            yield shared + more

    def _cards_of_next(self, init: SliceRequest, chosen: list[_Given]) -> Choice:
        """Return the cards of the next container that has any of the init container's vendor."""
        later = [
            (wanted.position, given.cards)
            for wanted, given in zip(self._order, chosen, strict=False)
            if wanted.vendor is init.vendor and wanted.position > init.position
        ]
        return min(later)[1] if later else ()

    def _ranked(self, wanted: SliceRequest, free: Sequence[Room], candidates: list[int]) -> Iterator[Choice]:
        """Yield the sets of candidates in the policy's order, or else those with the least room first."""
        if len(candidates) < wanted.count:
            return
        if self._chooser is None:
            tightest = sorted(candidates, key=lambda card: (card in self._too_full, free[card].memory_mib))
            yield from choices_in_order(self._node, wanted, tightest)
        else:
            self.steps += _STEPS_PER_RANKING
            yield from self._chooser(wanted, free, candidates)

    @cached_property
    def _too_full(self) -> set[int]:
        """The cards that some init container has no room on. Its pod does better to avoid them."""
        cards, rooms = self._node.cards, self._rooms_at_start
        self.steps += len(self._inits) * len(cards) // _CARDS_PER_STEP
        too_full = set()
        for position, card in enumerate(cards):
            for init in self._inits:
                if not has_room(card.kind, rooms[position], init):
                    too_full.add(position)
                    break
        return too_full

    def _describe(self, position: int, free: Sequence[Room], chosen: list[_Given]) -> _Description:
        """Say all about a card that can matter to the containers that are still to be placed."""
        card = self._node.cards[position]
        users = tuple([position in given.cards for given in chosen])
        return id(card.kind), card.numa, card.group, self._rooms_at_start[position], free[position], users

    def _rooms_during(self, init: SliceRequest, chosen: list[_Given]) -> Sequence[Room]:
        """Work out the rooms while an init container runs: only the sidecars before it have started."""
        rooms = self._rooms_at_start
        for wanted, given in zip(self._order, chosen, strict=False):
            if wanted.phase is ContainerPhase.SIDECAR and wanted.position < init.position:
                self.steps += 1
                rooms = self._less(rooms, given)
        return rooms

    def _less(self, rooms: Sequence[Room], given: _Given) -> list[Room]:
        after = list(rooms)
        for card, taken in zip(given.cards, given.slices, strict=True):
            after[card] = after[card].less_slice(self._node.cards[card].kind, taken)
        return after

    def _allocation(self, chosen: list[_Given]) -> Allocation:
        containers = []
        for wanted, given in zip(self._order, chosen, strict=True):
            slices = tuple(taken for _, taken in sorted(zip(given.cards, given.slices, strict=True)))
            containers.append(ContainerSlices(wanted.vendor, wanted.position, wanted.phase, slices))
        return tuple(sorted(containers, key=lambda each: each.position))

"""Counting how many of a pod set's pods each domain has room for, and sharing pods out among domains.

The count is by cards and not by a node's allocatable, so it holds for slices of cards. It is an upper bound.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from extender.placement.constraints.checks import Affinity, Skew
from extender.placement.domain_tree import DomainTree
from extender.placement.ledger.columns import Amounts
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search import constrained, counting
from extender.placement.search.pod_sets import BestDomain, PodSet, Shortfall
from extender.placement.search.topology.groups import Group, in_whole_slices, request_of
from extender.values.steps import Steps


class Layer(NamedTuple):
    """The domains at this depth take pods in multiples of `size`."""

    depth: int
    size: int


class Part(NamedTuple):
    """The pods that go to one domain of the narrowest layer."""

    number: int
    pods: int


class DomainRoom:
    """One pod set's room in the domains of one depth, and in the layers below that."""

    def __init__(self, tree: DomainTree, by_row: Amounts, depth: int, layers: Sequence[Layer]) -> None:
        self.layers = [Layer(depth, layers[0].size if layers else 1), *layers]
        self.narrowest = self.layers[-1]
        self._parents = [tree.ancestors(narrow.depth, wide.depth) for wide, narrow in pairwise(self.layers)]
        self._in_narrowest = tree.by_depth[self.narrowest.depth].totals(by_row)
        self._by_layer: list[Amounts] = []
        self._add_up()

    @property
    def by_domain(self) -> Amounts:
        return self._by_layer[0]

    def correct(self, part: Part) -> None:
        """Take in that a search has found room for only this part, where the count promised more."""
        self._in_narrowest[part.number] = part.pods
        self._add_up()

    def share_out(self, number: int, pods: int, *, fills_gaps: bool, layer: int = 0) -> Steps[list[Part]]:
        """Divide pods among the narrowest domains within one that has room, in the order of the ranks."""
        if layer == len(self._parents):
            return [Part(number, pods)]
        children = np.flatnonzero(self._parents[layer] == number)
        needed = in_whole_slices(pods, self.layers[layer + 1].size)
        shares = choose_domains(self._by_layer[layer + 1][children], needed, fills_gaps=fills_gaps)
        parts: list[Part] = []
        for child, share in zip(children[shares > 0].tolist(), shares[shares > 0].tolist(), strict=True):
            parts += yield from self.share_out(
                child, min(share, pods), fills_gaps=fills_gaps, layer=layer + 1
            )
            pods -= share
            yield 1
        return parts

    def _add_up(self) -> None:
        room = self._in_narrowest // self.narrowest.size * self.narrowest.size
        self._by_layer = [room]
        for layer, parents in zip(reversed(self.layers[:-1]), reversed(self._parents), strict=True):
            room = np.bincount(parents, room).astype(np.int64) // layer.size * layer.size
            self._by_layer.insert(0, room)


class GroupRoom(NamedTuple):
    """A group's room in the domains of one depth. Its pod sets are counted apart, as if each were alone."""

    main: DomainRoom  # of its first pod set
    lacking: Amounts  # by domain, for how many of all its pods there is no room

    def tightest_first(self) -> list[int]:
        """List the domains that may hold the group. Ties go by label values."""
        numbers = np.flatnonzero(self.lacking == 0)
        ordered: list[int] = numbers[np.argsort(self.main.by_domain[numbers], kind="stable")].tolist()
        return ordered


class GroupCount:
    """Counts a group's room on each node once, and then adds it up by any level."""

    def __init__(self, group: Group, tree: DomainTree, by_row: Sequence[Amounts]) -> None:
        self.group = group
        self.tree = tree
        self.request = request_of(group[0])
        self.pods = sum(each.pods for each in group)
        self._by_row = by_row

    def room_at(self, depth: int) -> GroupRoom:
        main = DomainRoom(self.tree, self._by_row[0], depth, self._layers_below(depth))
        lacking = np.maximum(self.group[0].pods - main.by_domain, 0)
        for pod_set, by_row in zip(self.group[1:], self._by_row[1:], strict=True):
            lacking += np.maximum(pod_set.pods - self.tree.by_depth[depth].totals(by_row), 0)
        return GroupRoom(main, lacking)

    def shortfall_in(self, depth: int, number: int, lacking: int) -> Shortfall:
        """Describe a domain that has no room for so many of the group's pods."""
        whole, request = self.group[0]._replace(pods=self.pods), self.request
        size = request.slices[0].size if request.slices else 0
        level = request.required or (request.slices[0].level if request.slices else "")
        path = self.tree.path_of(depth, number) if request.required else None
        return Shortfall(whole, self.pods - lacking, domain=BestDomain(level, path, size))

    def best_of_the_too_small(self, depth: int) -> Shortfall:
        lacking = self.room_at(depth).lacking
        number = int(np.where(lacking > 0, lacking, self.pods).argmin())
        return self.shortfall_in(depth, number, int(lacking[number]))

    def _layers_below(self, depth: int) -> list[Layer]:
        """List the slices and, above them, each level that a pod set must be spread over against its wish."""
        slices = [Layer(self.tree.depth_of(level), size) for level, size in self.request.slices]
        preferred = self.tree.depth_of(self.request.preferred) if len(self.group) == 1 else 0
        size = slices[0].size if slices else 1
        return [*(Layer(each, size) for each in range(depth + 1, preferred + 1)), *slices]


def count_group(placer: Placer[LedgerView], group: Group) -> Steps[GroupCount]:
    levels = group[0].topology.levels if group[0].topology else ()
    tree = yield from placer.trees.of(placer.ledger.table, levels)
    by_row = []
    for pod_set in group:
        by_row.append((yield from _room_by_row(placer, pod_set)))  # noqa: PERF401 (a comprehension cannot yield)
    return GroupCount(group, tree, by_row)


def count_domains(placer: Placer[LedgerView], groups: Sequence[Group]) -> Steps[Shortfall | None]:
    """Return a shortfall if no domain has room for some group that requires one.

    The count is an upper bound, so None does not prove that the groups fit.
    """
    for group in groups:
        if request_of(group[0]).is_hard:
            count = yield from count_group(placer, group)
            depth = count.tree.depth_of(count.request.required)
            if count.room_at(depth).lacking.all():
                return count.best_of_the_too_small(depth)
    return None


def choose_domains(rooms: Amounts, pods: int, *, fills_gaps: bool) -> Amounts:
    """Share pods out among domains that have room for them in total, as Kueue does.

    The roomiest are filled, and the rest goes to the tightest that holds it. With `fills_gaps`, pods that
    no one domain holds fill those with the least room instead.
    """
    fills_gaps = fills_gaps and rooms.max() < pods
    order = np.argsort(rooms if fills_gaps else -rooms, kind="stable")
    filled = int(np.searchsorted(np.cumsum(rooms[order]), pods))
    shares = np.zeros_like(rooms)
    shares[order[:filled]] = rooms[order[:filled]]
    rest, others = pods - int(shares.sum()), order[filled:]
    large_enough = others[rooms[others] >= rest]
    shares[large_enough[rooms[large_enough].argmin()]] = rest
    return shares


def _room_by_row(placer: Placer[LedgerView], pod_set: PodSet) -> Steps[Amounts]:
    room, request = constrained.capacity_of(placer, pod_set), pod_set.request
    yield 3 * placer.ledger.scan_work
    if len(request.slices) == 1 and request.slices[0].count > 1:
        rows = np.flatnonzero(room)
        spread = counting.pods_on_distinct_cards(placer.ledger, placer.eligibility, request.slices[0], rows)
        room[rows] = np.minimum(room[rows], spread)
        yield 3 * placer.ledger.scan_work
    for check in (yield from placer.checker.checks(request, pod_set.rules)):
        if not isinstance(check, Affinity | Skew):  # Those change with each pod that is placed.
            room = check.capacity(room)
    return room

"""Making room for a gang one whole domain at a time, for preemption and for consolidation alike.

A domain is tried out with the gang's pods kept to it. One that cannot be cleared is left as it was.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from extender.placement.ledger.columns import Amounts
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import PodSet
from extender.placement.search.topology.groups import Group, request_of, within
from extender.placement.search.topology.room import GroupCount, count_group
from extender.values.steps import Steps
from extender.values.topology import TopologyRequest

MAX_DOMAINS_COMPARED = 8
_COMPARED_PODS = 256  # A large gang compares fewer domains, since each places all its pods.
_MAX_FAILURES = 16  # of domains that looked as if they could be cleared, for one group


class RoomMaker(Protocol):
    """Evicts or moves pods in a simulation, and can take that back."""

    def place(self, pod_sets: Sequence[PodSet]) -> Steps[bool]:
        """Make room for pods on the nodes that they allow, and book it. On failure, `undo` must follow."""

    def could_clear(self, pod_sets: Sequence[PodSet]) -> Steps[bool]:
        """Whether that is worth trying. True does not prove that it works."""

    def lowest_tiers(self) -> Amounts:
        """Rank each row by the cheapest kind of work that could leave it. `NOBODY` marks those with none."""

    def mark(self) -> Any:
        """Return the present state, for `undo` and `cost_since`."""

    def undo(self, mark: Any) -> Steps[None]: ...

    def cost_since(self, mark: Any) -> Any:
        """Return what has been lost since then, as a value that can be compared."""


NOBODY = np.iinfo(np.int64).max


class DomainClearing:
    """One such search. Pod sets must come `without_preferences`."""

    def __init__(self, placer: Placer[Simulation], maker: RoomMaker) -> None:
        self._placer = placer
        self._maker = maker
        self._hopeless: set[tuple[str, int, int]] = set()  # Each names a pod set, a depth and a domain.

    def run(self, groups: Sequence[Group]) -> Steps[bool]:
        """Book all the pods, or say that there is no way. The caller must then undo what was done."""
        pods = sum(pod_set.pods for group in groups for pod_set in group)
        compared = max(1, min(MAX_DOMAINS_COMPARED, _COMPARED_PODS // pods))
        for group in groups:
            self._hopeless.clear()
            if not (yield from self._place(group, compared)):
                return False
        return True

    def _place(self, group: Group, compared: int) -> Steps[bool]:
        request = request_of(group[0])
        if request.required:
            return (yield from self._place_in_cheapest_domain(group, compared))
        if not request.slices:
            return (yield from self._maker.place(group))
        for one_slice in _slices_of(group[0]):
            if not (yield from self._place_in_cheapest_domain([one_slice], min(compared, 2))):
                return False
        return True

    def _place_in_cheapest_domain(self, group: Group, compared: int) -> Steps[bool]:
        count = yield from count_group(self._placer, group)
        depth, left_to_do = (
            count.tree.depth_of(count.request.required),
            TopologyRequest(slices=count.request.slices),
        )
        mark, failures = self._maker.mark(), 0
        cleared: list[tuple[Any, Group]] = []
        for number, is_free in self._likeliest_first(count, depth):
            if (group[0].name, depth, number) in self._hopeless:
                continue
            rows = count.tree.rows_of(depth, number)
            inside = [within(each, rows, each.pods, left_to_do) for each in group]
            if not is_free and not (yield from self._maker.could_clear(inside)):
                self._hopeless.add((group[0].name, depth, number))
                continue
            hopeless = self._hopeless.copy() if left_to_do.slices else self._hopeless
            if (yield from self._place(inside, 1)):
                if is_free or compared == 1:
                    return True
                cleared.append((self._maker.cost_since(mark), inside))
            else:
                failures += 1
            self._hopeless = hopeless  # What the slices found held only beside each other.
            yield from self._maker.undo(mark)
            if len(cleared) == compared or failures == _MAX_FAILURES:
                break
        if not cleared:
            return False
        _, cheapest = min(cleared, key=lambda each: each[0])
        return (yield from self._place(cheapest, 1))

    def _likeliest_first(self, count: GroupCount, depth: int) -> Iterator[tuple[int, bool]]:
        """Yield the domains, each with whether it has room by count.

        Those come first. The others go by their cheapest tier, the pods that they lack room for, and the
        card memory that they have free.
        """
        room, domains, cards = count.room_at(depth), count.tree.by_depth[depth], self._placer.ledger.cards
        allowed = count.group[0].allowed
        tiers = np.full(len(room.lacking), NOBODY)
        np.minimum.at(tiers, domains.by_row[allowed], self._maker.lowest_tiers()[allowed])
        free_mib = domains.totals(np.maximum(cards.free_memory_mib, 0).sum(axis=0) * allowed)
        worth_trying = np.flatnonzero((room.lacking > 0) & (tiers != NOBODY))
        worth_trying = worth_trying[worth_trying > 0]
        order = np.lexsort((-free_mib[worth_trying], room.lacking[worth_trying], tiers[worth_trying]))
        yield from ((number, True) for number in room.tightest_first())
        yield from ((number, False) for number in worth_trying[order].tolist())


def _slices_of(pod_set: PodSet) -> Iterator[PodSet]:
    """Yield a pod set's widest slices, each as a pod set that requires the level of that layer."""
    (level, size), *narrower = request_of(pod_set).slices
    one = within(pod_set, pod_set.allowed, size, TopologyRequest(required=level, slices=tuple(narrower)))
    for _ in range(pod_set.pods // size):
        yield one

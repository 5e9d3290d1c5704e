"""Choosing the tightest domain that has room for each group. Inside it, the packing policy chooses.

Domains are tried in the order of a count. A domain that proves smaller than counted, or that leaves a later
group without room, is given up for the next. The work on such further tries is bounded.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product
from typing import NamedTuple

from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search import constrained
from extender.placement.search.pod_sets import BookedPlan, Lacking, PodSet, Shortfall
from extender.placement.search.topology.groups import Group, needs_domain, request_of, within
from extender.placement.search.topology.room import DomainRoom, GroupCount, Part, count_group
from extender.values.steps import Steps, metered

# After this much work, in the units of `values.steps`, each group is tried in one more domain at most.
BASE_WORK = 5000
WORK_PER_POD = 50
_MAX_PODS_TOGETHER = 32
_TRIED_AT_EACH_END = 16  # Of a level's domains, the tightest few are tried, and then the roomiest few.

BookAnywhere = Callable[[Sequence[PodSet]], Steps[BookedPlan | Shortfall]]


class _Choice(NamedTuple):
    room: DomainRoom
    depth: int
    number: int


class DomainSearch:
    """One search. It leaves all the pods booked in the simulation, or none."""

    def __init__(self, placer: Placer[Simulation], book: BookAnywhere, pods: int) -> None:
        """`book` places pod sets on any of the nodes that they allow."""
        self._placer = placer
        self._simulation = placer.ledger
        self._book_anywhere = book
        self._pods = pods
        self._work_left = BASE_WORK + WORK_PER_POD * pods

    def run(self, groups: Sequence[Group]) -> Steps[BookedPlan | Shortfall]:
        start = self._simulation.checkpoint()
        found = yield from self._book_groups(groups)
        if len(groups) == 1:
            return found
        if isinstance(found, Shortfall):
            return (yield from self._book_together(groups)) or found
        pod_sets = [pod_set for group in groups for pod_set in group]
        if broken := (yield from constrained.broken_places(self._placer, pod_sets)):
            yield from self._simulation.rollback(start)
            return broken.shortfall
        return found

    def _book(self, pod_sets: Sequence[PodSet]) -> Steps[BookedPlan | Shortfall]:
        found, work = yield from metered(self._book_anywhere(pod_sets))
        self._work_left -= work
        return found

    def _book_groups(self, groups: Sequence[Group]) -> Steps[BookedPlan | Shortfall]:
        """Book the first group in each of its domains in turn, until the others fit beside it."""
        if not groups:
            return {}
        if not needs_domain(groups[0][0]):
            checkpoint = self._simulation.checkpoint()
            return (yield from self._with_the_rest((yield from self._book(groups[0])), groups, checkpoint))
        group = yield from constrained.near_needed_pods(self._placer, groups[0])
        count = yield from count_group(self._placer, group)
        shortfalls: list[Shortfall] = []
        for choice in self._choices(count):
            checkpoint = self._simulation.checkpoint()
            own = yield from self._book_in(count, choice)
            found = yield from self._with_the_rest(own, groups, checkpoint)
            if not isinstance(found, Shortfall):
                return found
            shortfalls.append(found)
        return self._most_telling(count, shortfalls)

    def _book_together(self, groups: Sequence[Group]) -> Steps[BookedPlan | None]:
        """Choose a domain for each group of a small gang, and only then place all its pods.

        That lets one pod set give up a node that another needs. Preferences are left out.
        """
        if self._pods > _MAX_PODS_TOGETHER or any(request_of(group[0]).slices for group in groups):
            return None
        ways: list[list[list[PodSet]]] = []  # for each group, its pod sets in each domain that may hold them
        for group in groups:
            if not (level := request_of(group[0]).required):
                ways.append([[within(each, each.allowed, each.pods) for each in group]])
                continue
            count = yield from count_group(self._placer, group)
            depth = count.tree.depth_of(level)
            numbers = count.room_at(depth).tightest_first()[:_TRIED_AT_EACH_END]
            domains = [count.tree.rows_of(depth, number) for number in numbers]
            ways.append([[within(each, rows, each.pods) for each in group] for rows in domains])
        for way in islice(product(*ways), _TRIED_AT_EACH_END):
            found = yield from self._book(list(chain.from_iterable(way)))
            if not isinstance(found, Shortfall):
                return found
            if self._work_left <= 0:
                break
        return None

    def _with_the_rest(
        self, first: BookedPlan | Shortfall, groups: Sequence[Group], checkpoint: int
    ) -> Steps[BookedPlan | Shortfall]:
        """Add the later groups to the first one's plan, or take that back."""
        if isinstance(first, Shortfall):
            return first
        rest = yield from self._book_groups(groups[1:])
        if not isinstance(rest, Shortfall):
            return first | rest
        yield from self._simulation.rollback(checkpoint)
        return rest._replace(placed=[*first.values(), *rest.placed])

    def _choices(self, count: GroupCount) -> Iterator[_Choice]:
        """Yield the domains of the level that is asked for and, for a preference, of each wider one.

        The last is the likeliest to have room, so it is tried even when the work is used up.
        """
        request = count.request
        named = count.tree.depth_of(request.required or request.preferred)
        depths = [named] if request.required else list(range(named, -1, -1))
        for depth in depths:
            room = count.room_at(depth)
            numbers = room.tightest_first()
            del numbers[_TRIED_AT_EACH_END:-_TRIED_AT_EACH_END]
            for number in numbers:
                if self._work_left > 0 or (depth, number) == (depths[-1], numbers[-1]):
                    yield _Choice(room.main, depth, number)

    def _book_in(self, count: GroupCount, choice: _Choice) -> Steps[BookedPlan | Shortfall]:
        """Book a group in one domain."""
        group, request = count.group, count.request
        found = None
        if len(choice.room.layers) > 1:
            found = yield from self._book_in_parts(count, choice)
        if found is None or (isinstance(found, Shortfall) and not request.slices):
            rows = count.tree.rows_of(choice.depth, choice.number)
            found = yield from self._book([within(each, rows, each.pods) for each in group])
        if not isinstance(found, Shortfall) or not request.is_hard:
            return found
        lacking = count.pods - len(found.placed) if found.placed else found.pod_set.pods - found.room
        return count.shortfall_in(choice.depth, choice.number, max(1, lacking))._replace(unmet=found.unmet)

    def _book_in_parts(self, count: GroupCount, choice: _Choice) -> Steps[BookedPlan | Shortfall]:
        """Share a pod set out among the narrower domains within one, and book each part in its own."""
        (pod_set,), room, request = count.group, choice.room, count.request
        fills_gaps = not (request.required or request.preferred)
        while True:
            checkpoint, unmet = self._simulation.checkpoint(), None
            plan: BookedPlan = {}
            for part in (yield from room.share_out(choice.number, pod_set.pods, fills_gaps=fills_gaps)):
                rows = count.tree.rows_of(room.narrowest.depth, part.number)
                found = yield from self._book([within(pod_set, rows, part.pods)])
                if isinstance(found, Shortfall):
                    room.correct(Part(part.number, min(found.room, part.pods - 1)))
                    unmet = found.unmet
                else:
                    plan |= found
            if len(plan) == pod_set.pods:
                return plan
            yield from self._simulation.rollback(checkpoint)
            left = int(room.by_domain[choice.number])
            if left < pod_set.pods:
                return Shortfall(pod_set, left, unmet=unmet)
            if self._work_left <= 0:
                return Shortfall(pod_set, len(plan), unmet=unmet)

    def _most_telling(self, count: GroupCount, shortfalls: list[Shortfall]) -> Shortfall:
        """Choose what to report: a later group's failure if this one had room, or else its best domain."""
        own = {pod_set.name for pod_set in count.group}
        if later := [each for each in shortfalls if each.pod_set.name not in own]:
            return max(later, key=lambda each: each.room)
        if count.request.is_hard:
            too_small = count.best_of_the_too_small(count.tree.depth_of(count.request.required))
            return max([*shortfalls, too_small], key=lambda each: each.room)
        if shortfalls:
            return shortfalls[-1]
        return Shortfall(count.group[0], int(count.room_at(0).main.by_domain.max()), counted=Lacking.CARDS)

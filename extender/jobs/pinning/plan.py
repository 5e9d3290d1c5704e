"""Deciding which waiting pod goes to which domain, and which pinned pods have lost their place."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.jobs.pinning.places import Places
from extender.jobs.pinning.pods import TopologyPod
from extender.jobs.pinning.ranks import Numbering
from extender.values.steps import Steps, in_batches, sort_in_steps
from extender.values.topology import Domain, TopologyAssignment, domain_of

_PODS_PER_STEP = 32


class PodSetState(NamedTuple):
    """All that a plan depends on. None of it may change while the plan is made."""

    assignment: TopologyAssignment
    numbering: Numbering
    pods: Sequence[TopologyPod]
    held: Mapping[Domain, int] | None  # the places that the ledger keeps, if it keeps any
    # By a waiting pod's name: the domain of an earlier write, which may have landed without our knowing.
    in_doubt: Mapping[str, Domain]


@dataclass
class Plan:
    pins: list[tuple[TopologyPod, Domain]] = field(default_factory=list)
    strays: list[TopologyPod] = field(default_factory=list)  # pinned where they will never get a node
    look_again_at: float = math.inf  # when a place becomes free without any news


class _Ranked(NamedTuple):
    pod: TopologyPod
    rank: int | None


NodeLabels = Callable[[str], Mapping[str, str]]


def plan_pod_set(state: PodSetState, labels_of_node: NodeLabels, now: float) -> Steps[Plan]:
    """Plan for all the pods of one pod set. A pod for which no place is free is left waiting."""
    planner = _Planner(state, labels_of_node, now)
    yield from planner.places.lay_out(state.assignment)
    yield from planner.take_census()
    yield from planner.find_strays()
    if planner.waiting:
        waiting = yield from sort_in_steps(planner.waiting, key=_order)
        waiting = yield from planner.pin_where_sent_before(waiting)
        waiting = yield from planner.pin_by_rank(waiting)
        yield from planner.pin_to_nearest(waiting)
    return planner.plan


def _order(ranked: _Ranked) -> tuple[float, int, str]:
    """Sort pods by rank. Those that have none come last, by the numbers in their names."""
    name = ranked.pod.key.name
    return math.inf if ranked.rank is None else ranked.rank, len(name), name


class _Planner:
    """The steps of one plan. Each of those that pin returns the pods that still wait."""

    def __init__(self, state: PodSetState, labels_of_node: NodeLabels, now: float) -> None:
        self.plan = Plan()
        self.places = Places(state.held)
        self.waiting: list[_Ranked] = []
        self._state = state
        self._labels_of_node = labels_of_node
        self._now = now
        self._ranks_in_use: set[int | None] = set()
        self._staying: Counter[Domain] = Counter()
        self._without_node: list[tuple[_Ranked, Domain]] = []

    def take_census(self) -> Steps[None]:
        """Find the pods that wait, and count the others against their domains."""
        for batch in in_batches(self._state.pods, _PODS_PER_STEP):
            for pod in batch:
                ranked = _Ranked(pod, self._state.numbering.rank_of(pod))
                if pod.is_waiting:
                    self.waiting.append(ranked)
                elif (domain := self._domain_of(pod)) is not None:
                    self._count(ranked, domain)
            yield 1

    def find_strays(self) -> Steps[None]:
        """Find the pods with no node that are too many for their domain. The highest ranks give way."""
        without_node = yield from sort_in_steps(self._without_node, key=lambda each: _order(each[0]))
        for batch in in_batches(reversed(without_node)):
            for ranked, domain in batch:
                if self._staying[domain] > self.places.assigned[domain]:
                    self._staying[domain] -= 1
                    self.plan.strays.append(ranked.pod)
            yield 1

    def pin_where_sent_before(self, waiting: list[_Ranked]) -> Steps[list[_Ranked]]:
        """Repeat the writes that are in doubt, so that their places are not given out twice."""
        return self._pin_each(waiting, lambda ranked: self._state.in_doubt.get(ranked.pod.key.name))

    def pin_by_rank(self, waiting: list[_Ranked]) -> Steps[list[_Ranked]]:
        def own_domain(ranked: _Ranked) -> Domain | None:
            if ranked.rank is None or ranked.rank in self._ranks_in_use:
                return None
            return self.places.domain_of_rank(ranked.rank)

        return self._pin_each(waiting, own_domain)

    def pin_to_nearest(self, waiting: list[_Ranked]) -> Steps[None]:
        if waiting:
            yield from self.places.forget_full_domains()
            yield from self._pin_each(waiting, lambda ranked: self.places.nearest_free(ranked.rank or 0))

    def _pin_each(
        self, waiting: list[_Ranked], choose: Callable[[_Ranked], Domain | None]
    ) -> Steps[list[_Ranked]]:
        left = []
        for batch in in_batches(waiting, _PODS_PER_STEP):
            for ranked in batch:
                domain = choose(ranked)
                if domain is not None and self.places.is_free(domain):
                    self.places.take(domain)
                    self._ranks_in_use.add(ranked.rank)
                    self.plan.pins.append((ranked.pod, domain))
                else:
                    left.append(ranked)
            yield 1
        return left

    def _domain_of(self, pod: TopologyPod) -> Domain | None:
        """Return where a pod is pinned or, if it was made without the gate, where it is bound."""
        levels = self._state.assignment.levels
        pinned = domain_of(pod.selector, levels)
        return domain_of(self._labels_of_node(pod.node), levels) if pinned is None and pod.node else pinned

    def _count(self, ranked: _Ranked, domain: Domain) -> None:
        leaving_until = ranked.pod.leaving_until
        if leaving_until is None:
            self.places.take(domain)
            self._staying[domain] += 1
            self._ranks_in_use.add(ranked.rank)
            if not ranked.pod.node:
                self._without_node.append((ranked, domain))
        elif self._now < leaving_until:
            self.places.take(domain)
            self.plan.look_again_at = min(self.plan.look_again_at, leaving_until)

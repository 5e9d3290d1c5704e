"""The search for victims.

It counts first whether evicting everyone could be enough. Then each pod that has no place takes the cheapest
set of victims on one node. More are added until the quota fits, and last, every victim that can be is spared.
If cards are lost, `CheaperSearch` then looks for a set that loses fewer.

A victim that a hard constraint objects to may be on another node than the one that it frees. If there are
such candidates, the search begins with evicting many and sparing most, which needs no guess about nodes.
"""

from collections.abc import Callable, Sequence

from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search import constrained
from extender.placement.search.gangs import book_gang, count_gang
from extender.placement.search.pod_sets import BookedPlan, PodSet, Shortfall
from extender.placement.search.topology.groups import without_preferences
from extender.placement.search.victims.cheaper import CheaperSearch
from extender.placement.search.victims.costs import Costs
from extender.placement.search.victims.evictions import Evictions, QuotaRules, Victim
from extender.placement.search.victims.pod_by_pod import PodByPod
from extender.placement.search.victims.roles import Roles, find_roles
from extender.placement.search.victims.sparing import Preemption, Sparing
from extender.values.steps import Steps, in_batches, sort_in_steps

__all__ = ["Preemption", "VictimSearch"]

_FIRST_BATCH = 64  # Candidates that are taken in order come in batches, each twice as large as the last.
_OTHERS_KEPT = 8


class VictimSearch:
    """One search, on a simulation that it leaves as it was."""

    def __init__(
        self,
        placer: Placer[Simulation],
        pod_sets: Sequence[PodSet],
        namespace: str,
        candidates: Sequence[Victim],
        quota: QuotaRules,
    ) -> None:
        """`candidates` come in the order in which they should go, worth aside, those leaving first."""
        self._placer = placer
        self._simulation = placer.ledger
        self._pod_sets = without_preferences(pod_sets)
        self._namespace = namespace
        self._candidates = candidates
        self._quota = quota
        self._evictions = Evictions(placer.ledger, quota)
        self._costs = Costs()
        self._roles = Roles()

    def could_help(self) -> Steps[bool]:
        """Whether quota and the count of free room would allow the pods, if every candidate were gone."""
        for victim in self._candidates:
            if self._quota.fits():
                break
            self._quota.evict(victim)
            yield 1
        enough = self._quota.fits()
        remaining, batch = iter(self._candidates), _FIRST_BATCH
        self._quota.reset()
        pod_sets = yield from constrained.near_needed_pods(self._placer, self._pod_sets)
        while enough and (yield from count_gang(self._placer, pod_sets, optimistic=True)):
            victims = next(in_batches(remaining, batch), [])
            for victim in victims:
                yield from self._evictions.evict(victim)
            enough, batch = bool(victims), batch * 2
        yield from self._evictions.reset()
        return enough

    def run(self) -> Steps[Preemption | None]:
        """Choose the victims, or return None if no set was found to make room."""
        if not (yield from self.could_help()):
            return None
        as_given = list(self._candidates)
        yield from self._costs.rank(as_given)
        cheapest_first = yield from sort_in_steps(as_given, key=self._costs.order)
        found = yield from self._search_among(cheapest_first)
        if found is None and cheapest_first != as_given:
            # A small victim can end its queue's borrowing, and so protect the large one that is needed.
            found = yield from self._search_among(as_given)
        if found is None:
            return None
        cheaper = CheaperSearch(
            self._placer, self._pod_sets, self._namespace, self._evictions, self._costs, found
        )
        return (yield from cheaper.run(cheapest_first))

    def _search_among(self, candidates: Sequence[Victim]) -> Steps[Preemption | None]:
        """Find a set that makes room, taking the candidates in this order."""
        self._candidates = candidates
        self._roles = roles = yield from find_roles(self._placer, self._pod_sets, self._candidates)
        found = yield from self._search()
        if found is not None or not roles.needed or len(self._candidates) > _FIRST_BATCH:
            return found
        # A pod that was kept for an affinity's sake may have the very room, while another would do as well.
        others = [victim for victim in self._candidates if victim in roles.counted - roles.needed]
        for other in others[:_OTHERS_KEPT]:
            self._roles = yield from find_roles(self._placer, self._pod_sets, self._candidates, other)
            if found := (yield from self._search()):
                break
        return found

    def _search(self) -> Steps[Preemption | None]:
        for make_room in self._ways_to_make_room():
            for victim in self._candidates:
                if not victim.leaving:
                    break
                yield from self._evictions.evict(victim)
            plan = yield from make_room()
            found = None
            if plan is not None and (yield from self._evict_for_quota()):
                found = yield from self._spare(plan)
            yield from self._evictions.reset()
            if found is not None:
                return found
        return None

    def _ways_to_make_room(self) -> list[Callable[[], Steps[BookedPlan | None]]]:
        if any(pod_set.request.pod_rules.replica_claims for pod_set in self._pod_sets):
            return [self._wait_for_those_leaving, self._book_gang, self._evict_in_order]
        if self._roles.in_the_way:
            return [self._wait_for_those_leaving, self._evict_in_order, self._evict_pod_by_pod]
        return [self._wait_for_those_leaving, self._evict_pod_by_pod, self._evict_in_order]

    def _wait_for_those_leaving(self) -> Steps[BookedPlan | None]:
        if not self._evictions.victims or not self._quota.fits():
            return None
        return (yield from self._book_gang())

    def _evict_pod_by_pod(self) -> Steps[BookedPlan | None]:
        by_node = yield from self._staying_by_node()
        attempt = PodByPod(self._placer, self._namespace, by_node, self._costs, self._evictions)
        return (yield from attempt.run(self._pod_sets))

    def _evict_in_order(self) -> Steps[BookedPlan | None]:
        """Evict ever more candidates until the gang can be placed, for when choosing pod by pod fails."""
        remaining = filter(self._may_make_room, self._candidates)
        in_the_way = filter(self._roles.in_the_way.__contains__, self._candidates)
        batch = _FIRST_BATCH
        while victims := next(in_batches(remaining, batch), None):
            for victim in victims + next(in_batches(in_the_way, batch), []):
                is_left = self._may_make_room(victim) and victim not in self._evictions.victims
                if is_left and self._quota.allows([victim]):
                    yield from self._evictions.evict(victim)
                yield 1
            if (plan := (yield from self._book_gang())) is not None:
                return plan
            batch *= 2
        return None

    def _may_make_room(self, victim: Victim) -> bool:
        return not victim.leaving and victim not in self._roles.needed

    def _evict_for_quota(self) -> Steps[bool]:
        """Evict further candidates until the preemptor has its quota, and say whether it has."""
        for victim in self._candidates:
            if self._quota.fits():
                return True
            if victim.frees_quota and victim not in self._evictions.victims and self._quota.allows([victim]):
                checkpoint = self._simulation.checkpoint()
                yield from self._evictions.evict(victim)
                if victim in self._roles.counted and (
                    yield from constrained.broken_places(self._placer, self._pod_sets)
                ):
                    yield from self._evictions.take_back(victim, checkpoint)
            yield 1
        return self._quota.fits()

    def _spare(self, plan: BookedPlan) -> Steps[Preemption]:
        victims = yield from sort_in_steps(self._evictions.victims, key=self._costs.order)
        sparing = Sparing(self._placer, self._pod_sets, self._namespace, self._evictions)
        return (yield from sparing.run(plan, victims))

    def _book_gang(self) -> Steps[BookedPlan | None]:
        found = yield from book_gang(self._placer, self._pod_sets, self._namespace)
        return None if isinstance(found, Shortfall) else found

    def _staying_by_node(self) -> Steps[dict[str, list[Victim]]]:
        by_node: dict[str, list[Victim]] = {}
        for batch in in_batches(self._candidates if self._pod_sets else (), 16):
            for victim in batch:
                for node in victim.nodes if self._may_make_room(victim) else ():
                    by_node.setdefault(node, []).append(victim)
            yield 1
        return by_node

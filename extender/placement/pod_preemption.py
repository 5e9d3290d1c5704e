"""Choosing which pods outside queues a pod of higher priority would evict."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from extender.placement.ledger.columns import Mask
from extender.placement.ledger.entries import PodOwner
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.worth import cards_taken
from extender.placement.placer import Placer
from extender.placement.pod_scheduler import PendingPod
from extender.placement.search.pod_sets import PodSet
from extender.placement.search.victims.evictions import NoQuota, Victim
from extender.placement.search.victims.roles import find_roles
from extender.placement.search.victims.search import Preemption, VictimSearch
from extender.values.steps import Steps, WorkLimitError, in_batches, sort_in_steps, within_budget

BASE_WORK = 20_000  # The budget of one search, in the units of `values.steps`, grows with its candidates.
WORK_PER_CANDIDATE = 20


class EvictablePod(NamedTuple):
    uid: str
    node: str
    priority: int
    created_at: float


def choose_pod_victims(
    placer: Placer[Simulation], pod: PendingPod, allowed: Mask, candidates: Iterable[EvictablePod], now: float
) -> Steps[Preemption | None]:
    """Choose among the candidates, the lowest priority and then the newest first.

    A pod costs one for each card that it is on, however small its slice. Unlike a Workload it may never come
    back, and its eviction uses up a disruption budget, so many small pods are not cheaper than one large.
    A candidate that is terminating costs nothing, unless it is so overdue that nobody should wait for it.
    """
    leaving: list[Victim] = []
    staying: list[Victim] = []
    ordered = yield from sort_in_steps(candidates, key=lambda each: (each.priority, -each.created_at))
    for batch in in_batches(ordered, 32):
        for uid, node, priority, _ in batch:
            entry = placer.ledger.entries_on(node).get(PodOwner(uid))
            if entry is not None and not 0 < entry.leaving_until <= now:
                is_leaving, cards = bool(entry.leaving_until), cards_taken(entry.booking)
                victim = Victim(uid, {PodOwner(uid): entry}, (priority,), is_leaving, worth=cards)
                (leaving if victim.leaving else staying).append(victim)
        yield 1
    pod_set = PodSet("", pod.request, 1, allowed)
    if pod_set.request.pod_rules.affinity:
        needed = (yield from find_roles(placer, [pod_set], leaving + staying)).needed
        staying = [victim for victim in staying if victim not in needed]
    # kube-scheduler offered these nodes, so it has found their cpu and memory enough and the constraints met.
    pod_set = pod_set._replace(request=replace(pod.request, host=(), constraints=None))
    search = VictimSearch(placer, [pod_set], pod.namespace, leaving + staying, NoQuota())
    checkpoint = placer.ledger.checkpoint()
    try:
        return (yield from within_budget(search.run(), BASE_WORK + WORK_PER_CANDIDATE * len(ordered)))
    except WorkLimitError:
        yield from placer.ledger.rollback(checkpoint)
        return None

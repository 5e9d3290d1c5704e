"""Why the cards that are left cannot be handed out."""

from collections import defaultdict

import numpy as np

from extender.devices.requests import PodRequest
from extender.placement.ledger.ledger import Ledger
from extender.placement.placer import Placer
from extender.placement.policies.mix import downsample
from extender.placement.search.counting import has_enough_cards
from extender.placement.search.greedy import steady_slices
from extender.replay.scenario import Scenario
from extender.values.selectors import NodeRules

CAUSES = ("wrong model or node", "remainder too small", "too few cards", "no cpu or memory", "still usable")
_CLASSES = 500


def stranded(scenario: Scenario, placer: Placer[Ledger]) -> dict[str, float]:
    """Split the free cards, in % of capacity, by the first obstacle that a pod would meet on them.

    Each kind of pod counts by its share of the demand.
    """
    ledger = placer.ledger
    cards = ledger.cards
    usable = np.array([kind is not None and not kind.unusable for kind in ledger.kinds])[cards.kind]
    left, size = (
        (cards.free_cores, cards.cores)
        if scenario.measure == "cores"
        else (cards.free_memory_mib, cards.memory_mib)
    )
    free = usable * np.where(cards.free_slots == cards.slots, 1, np.maximum(left, 0) / np.maximum(size, 1))
    demand: dict[tuple[PodRequest, NodeRules], float] = defaultdict(float)
    for pod in scenario.pods:
        if pod.request.slices:
            demand[pod.request, pod.rules] += max(pod.cards, 0.01)
    totals = np.zeros(len(CAUSES))
    for (request, rules), weight in downsample(demand, _CLASSES, lambda key: key[0].amount("cpu")).items():
        wanted = steady_slices(request)[0]
        eligible = placer.eligibility.cards(wanted) & placer.eligibility.nodes(rules)
        room = eligible & cards.with_room(wanted)
        enough = room & has_enough_cards(cards, room, wanted)
        passing = (usable, eligible, room, enough, enough & ledger.hosts_with_room(request.host))
        totals -= weight * np.diff([free[mask].sum() for mask in passing], append=0)
    shares = 100 * totals / (sum(demand.values()) or 1) / scenario.capacity
    return dict(zip(CAUSES, (shares + 0).tolist(), strict=True))

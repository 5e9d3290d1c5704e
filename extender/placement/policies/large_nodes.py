"""The cost of putting a pod on a node that a multi-card pod could use once its present pods have left.

A node's worth counts only the room that is free now. Where pods come and go, a large node also becomes free
again, but only if new pods stay away from it for long enough. So they go to small nodes first, and then to
the large ones that are furthest from having room.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from extender.placement.ledger.columns import Floats, Mask, Rows, per_node
from extender.placement.ledger.view import HOST_LIMIT, LedgerView
from extender.placement.policies.demand import Demand, MultiCard
from extender.placement.policies.mix import downsample

_CLASSES = 24
_FULL_SHARE = 0.03  # Multi-card pods get their whole weight once they ask for this share of the cards.
_WAITING_WEIGHT = 2.0  # of the pods that wait, against those of the mix
_HALF_WAITING = 8  # Waiting pods get half of their weight when they ask for this many cards.
_WHEN_FULL = 0.5  # what a node with no idle card costs. One that has room for the pod costs 1 more.


@dataclass(frozen=True)
class LargeNodes:
    costs: Floats  # [row, idle cards]. The last row is zero, and stands for nodes that have come since.

    def at(self, rows: Rows, idle: Mask) -> Floats:
        """Look up the cost of each of the rows. `idle` marks the idle cards of all nodes."""
        last_row, most_idle = (size - 1 for size in self.costs.shape)
        idle_cards = np.minimum(per_node(idle).take(rows), most_idle)
        costs: Floats = self.costs[np.minimum(rows, last_row), idle_cards]
        return costs


def weigh_multi_card_pods(seen: Demand, waiting: Demand, turnover: float) -> dict[MultiCard, float]:
    """Weigh each class of multi-card pod by its part of the mix and of the work that waits.

    `turnover` runs from 0 to 1. Where no pod leaves, keeping away from a node would never free it.
    """
    weights: dict[MultiCard, float] = {}
    seen_cards = max(sum(seen.multi_card.values()), _FULL_SHARE * sum(seen.by_kinds.values()))
    for pod, cards in seen.multi_card.items():
        weights[pod] = turnover * cards / seen_cards
    waiting_cards = sum(waiting.multi_card.values()) + _HALF_WAITING
    for pod, cards in waiting.multi_card.items():
        weights[pod] = weights.get(pod, 0) + turnover * _WAITING_WEIGHT * cards / waiting_cards
    return downsample(weights, _CLASSES, lambda pod: pod)


def price_large_nodes(ledger: LedgerView, weights: Mapping[MultiCard, float], weight: float) -> LargeNodes:
    """Charge each class's weight to the nodes that could run it, more to each the fewer they are."""
    kinds = ledger.cards.kind
    cpu, memory = ledger.allocatable("cpu"), ledger.allocatable("memory")
    hosts: dict[MultiCard, Mask] = {}
    for pod in weights:
        accepted = np.zeros(len(ledger.kinds), np.bool_)
        accepted[list(pod.kinds)] = True
        has_host = (cpu >= min(pod.cpu, HOST_LIMIT)) & (memory >= min(pod.memory, HOST_LIMIT))
        hosts[pod] = has_host & (per_node(accepted.take(kinds)) >= pod.cards)
    most_hosts = max(map(np.count_nonzero, hosts.values()), default=0)
    idle_cards = np.arange(len(kinds) + 1)
    costs = np.zeros((len(ledger.nodes) + 1, len(idle_cards)))
    for pod, mask in hosts.items():
        if count := np.count_nonzero(mask):
            price = weight * weights[pod] * np.sqrt(most_hosts / count)
            costs[np.flatnonzero(mask)] += price * (_WHEN_FULL + np.minimum(idle_cards / pod.cards, 1))
    return LargeNodes(costs)

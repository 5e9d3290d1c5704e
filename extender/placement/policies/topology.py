"""HAMi's `topology-aware`: well-linked cards for pods that use several, and the worst-linked for the rest."""

import math
from collections.abc import Iterable
from itertools import combinations

from extender.devices.cards import Node
from extender.devices.slices import SliceRequest
from extender.placement.search.choices import Choice, choices_in_order
from extender.placement.search.containers import MAX_STEPS


def choices_by_links(node: Node, wanted: SliceRequest, candidates: list[int]) -> Iterable[Choice]:
    """Order the sets of cards by their links. Sets with equal links keep the order of `candidates`."""

    def link(one: int, other: int) -> int:
        return node.links.get((node.cards[one].uuid, node.cards[other].uuid), 0)

    def links_to(card: int, group: Iterable[int]) -> int:
        return sum(link(card, other) for other in group)

    if wanted.count == 1:
        return [(card,) for card in sorted(candidates, key=lambda card: links_to(card, candidates))]
    if math.comb(len(candidates), wanted.count) <= MAX_STEPS:
        choices = choices_in_order(node, wanted, candidates)
        return sorted(choices, key=lambda choice: -sum(link(*pair) for pair in combinations(choice, 2)))
    # Too many sets to compare: grow one from the best pair.
    order = list(max(combinations(candidates, 2), key=lambda pair: link(*pair)))
    while rest := [card for card in candidates if card not in order]:
        order.append(max(rest, key=lambda card: links_to(card, order)))
    return choices_in_order(node, wanted, order)

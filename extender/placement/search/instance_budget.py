"""Telling early that a ResourceQuota cannot cover a pod's MIG instances.

A card can be divided in so many ways that a search would spend all its steps on those that cost too much.
"""

from collections.abc import Sequence

from extender.devices.allocations import Slice
from extender.devices.cards import Node
from extender.devices.fit import kind_is_eligible, least_given
from extender.devices.slices import SliceRequest
from extender.devices.vendors.protocol import Vendor


class InstanceBudget:
    """What a namespace has left for the vendor of a node's MIG cards, where all containers add up."""

    def __init__(
        self, node: Node, order: Sequence[SliceRequest], vendor: Vendor, left: tuple[float, float]
    ) -> None:
        kinds = {card.kind for card in node.cards}
        self._left = left
        self._least: dict[int, tuple[int, int]] = {}  # MiB and cores, by position in `order`
        for position, wanted in enumerate(order):
            if wanted.vendor is vendor:
                sizes = [least_given(kind, wanted) for kind in kinds if kind_is_eligible(kind, wanted)]
                memory_mib = min((size[0] for size in sizes if size), default=0)
                cores = min((size[1] for size in sizes if size), default=0)
                self._least[position] = wanted.count * memory_mib, wanted.count * cores

    def may_cover(self, given: Sequence[Sequence[Slice]]) -> bool:
        """Whether it covers what the first containers were given, and the least that the others can be."""
        memory_mib, cores = self._left
        for position, (least_mib, least_cores) in self._least.items():
            if position < len(given):
                memory_mib -= sum(each.memory_mib for each in given[position])
                cores -= sum(each.cores for each in given[position])
            else:
                memory_mib, cores = memory_mib - least_mib, cores - least_cores
        return memory_mib >= 0 and cores >= 0

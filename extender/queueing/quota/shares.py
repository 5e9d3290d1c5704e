"""The shares of ClusterQueues and cohorts, by which fair sharing compares them. The arithmetic is Kueue's."""

import math
from typing import NamedTuple

from extender.queueing.quota.tree import QuotaNode, QuotaTree
from extender.values.quantities import MAX_AMOUNT


class Share(NamedTuple):
    """How much a node of the quota tree borrows, for its weight. The lower of two is the one to favour."""

    is_infinite: bool  # It borrows with a weight of 0.
    thousandths: float  # of what could be lent to it; divided by the weight, unless that is 0

    def rounded(self) -> int:
        """Return the figure for `status.fairSharing.weightedShare`."""
        return MAX_AMOUNT if self.is_infinite else min(math.ceil(self.thousandths), MAX_AMOUNT)


def share_of(quota: QuotaTree, node: QuotaNode) -> Share:
    """Work out a node's share, which is that of the resource of which it borrows the largest part."""
    if node.parent is None:
        return Share(False, 0)
    borrowed: dict[str, int] = {}
    for pair, used in quota.usage_of(node).items():
        beyond = used - node.total.get(pair, used)  # What it no longer lists does not count.
        if beyond > 0:
            borrowed[pair[1]] = borrowed.get(pair[1], 0) + beyond
    largest = 0.0
    for resource, amount in borrowed.items():
        if lendable := quota.lendable(node.parent).get(resource):
            largest = max(largest, amount * 1000 / lendable)
    return Share(False, largest / node.weight) if node.weight else Share(largest > 0, largest)

"""Taking items from a quota tree's ClusterQueues in turns, as fair sharing does with heads and victims."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any, Generic, TypeVar

from extender.queueing.quota.tree import QuotaNode
from extender.values.steps import Steps

T = TypeVar("T")


class Tournament(Generic[T]):
    """Each ClusterQueue offers its next item, and each cohort passes on that of its best child.

    Dealing with a winner changes the shares on its own path alone, so only those nodes are ranked again.
    """

    def __init__(self, rank: Callable[[QuotaNode, T], tuple[Any, ...]]) -> None:
        """`rank` judges a node with the item that it offers. The lowest wins."""
        self._rank = rank
        self._lines: dict[QuotaNode, deque[T]] = {}  # by ClusterQueue
        # For each cohort, a heap of what its children offer. The roots meet under None.
        self._offers: dict[QuotaNode | None, list[tuple[tuple[Any, ...], int, QuotaNode, T]]] = {None: []}
        self._numbers = count()  # They break ties.

    def enter(self, lines: Mapping[QuotaNode, Iterable[T]]) -> Steps[None]:
        """Give each ClusterQueue its items. Call it once, before `winners`."""
        self._lines = {queue: deque(items) for queue, items in lines.items()}
        nodes = dict.fromkeys(node for queue in lines for node in queue.path)
        for node in sorted(nodes, key=lambda node: -len(node.path)):
            self._offer(node)
            yield 1

    def winners(self) -> Iterator[T]:
        """Yield every item. The next is chosen only once the caller has dealt with the last."""
        while self._offers[None]:
            node = None
            while node is None or node not in self._lines:
                _, _, node, _ = heapq.heappop(self._offers[node])
            yield self._lines[node].popleft()
            for each in node.path:
                self._offer(each)

    def append(self, queue: QuotaNode, item: T) -> None:
        """Give the last winner's ClusterQueue a further item."""
        self._lines[queue].append(item)

    def _offer(self, node: QuotaNode) -> None:
        if line := self._lines.get(node):
            item = line[0]
        elif offers := self._offers.get(node):
            _, _, _, item = offers[0]
        else:
            return
        offer = self._rank(node, item), next(self._numbers), node, item
        heapq.heappush(self._offers.setdefault(node.parent, []), offer)

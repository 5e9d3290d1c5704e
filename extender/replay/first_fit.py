"""Waiting pods as kube-scheduler takes them: by priority, then by arrival, and no pod blocks another."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.bookings import Placement, host_left, rooms_left
from extender.placement.placer import Placer
from extender.placement.search import fits
from extender.replay.scenario import Pod
from extender.values.selectors import NodeRules


class _Alike(NamedTuple):
    request: PodRequest
    rules: NodeRules
    priority: int


class FirstFit:
    """A pod's booking is in the name of its number."""

    def __init__(self, placer: Placer, pods: Sequence[Pod]) -> None:
        self._placer = placer
        self._pods = pods
        self._waiting: dict[_Alike, deque[int]] = defaultdict(deque)
        self._untried: set[_Alike] = set()
        self._freed: set[str] = set()
        placer.ledger.on_room(self._freed.add)

    def arrive(self, number: int, now: float, rules: NodeRules | None = None) -> None:
        pod = self._pods[number]
        alike = _Alike(pod.request, rules or pod.rules, pod.priority)
        if alike not in self._waiting:
            self._untried.add(alike)
        self._waiting[alike].append(number)

    def leave(self, number: int, now: float) -> None:
        self._placer.ledger.release(str(number))

    def withdraw(self, number: int) -> None:
        """Forget the pod, if it is waiting."""
        for alike in [alike for alike, numbers in self._waiting.items() if number in numbers]:
            self._remove(alike, number)

    def settle(self, now: float) -> Iterator[tuple[int, Placement]]:
        while self._freed:
            self._retry_on(self._freed.pop())
        heads = sorted((-alike.priority, self._waiting[alike][0], alike) for alike in self._untried)
        self._untried.clear()
        while heads:
            rank, number, alike = heapq.heappop(heads)
            if placement := self._placer.place(alike.request, alike.rules):
                self._placer.ledger.book(str(number), placement.booking)
                self._remove(alike, number)
                if alike in self._waiting:
                    heapq.heappush(heads, (rank, self._waiting[alike][0], alike))
                yield number, placement

    def why_waiting(self, number: int) -> str:
        return "no node has room for it"

    def _retry_on(self, name: str) -> None:
        ledger = self._placer.ledger
        node, bookings = ledger.node_at(ledger.rows[name]), ledger.bookings_on(name).values()
        rooms, left = rooms_left(node, bookings), host_left(node, bookings)
        self._untried.update(
            alike
            for alike in self._waiting
            if all(left.get(resource, 0) >= amount for resource, amount in alike.request.host)
            and fits(node, rooms, alike.request)
        )

    def _remove(self, alike: _Alike, number: int) -> None:
        self._waiting[alike].remove(number)
        if not self._waiting[alike]:
            del self._waiting[alike]
            self._untried.discard(alike)

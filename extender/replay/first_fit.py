"""Waiting pods as kube-scheduler takes them: by priority, then by arrival, and no pod blocks another."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from extender.devices.requests import PodRequest
from extender.engine import Engine
from extender.placement.ledger.bookings import Placement, host_left, rooms_left
from extender.placement.ledger.ledger import RoomChanged
from extender.placement.pod_scheduler import PendingPod
from extender.placement.search.containers import fits
from extender.replay.moves import card_pod
from extender.replay.scenario import Pod
from extender.values.objects import key_of
from extender.values.selectors import NodeRules


class _Alike(NamedTuple):
    request: PodRequest
    rules: NodeRules
    priority: int


class FirstFit:
    """Starts each waiting pod as soon as it fits. In the engine, a pod's UID is its number."""

    def __init__(self, engine: Engine, pods: Sequence[Pod]) -> None:
        self._engine = engine
        self._pods = pods
        self._waiting: dict[_Alike, deque[int]] = defaultdict(deque)
        self._untried: set[_Alike] = set()
        self._arrived: dict[int, _Alike] = {}  # the waiting pods that have come since the last `settle`
        self._freed: set[str] = set()
        engine.bus.subscribe(RoomChanged, lambda notice: self._freed.add(notice.node))

    def arrive(self, number: int, now: float, rules: NodeRules | None = None) -> None:
        pod = self._pods[number]
        alike = _Alike(pod.request, rules or pod.rules, pod.priority)
        if alike not in self._waiting:
            self._untried.add(alike)
        self._waiting[alike].append(number)
        self._arrived[number] = alike

    def leave(self, number: int, now: float) -> None:
        if self._engine.pods.entry(str(number)) is None:
            self.withdraw(number)
        self._engine.pods.release(str(number))

    def withdraw(self, number: int) -> None:
        """Forget the pod, if it is waiting."""
        for alike in [alike for alike, numbers in self._waiting.items() if number in numbers]:
            self._remove(alike, number)

    def settle(self, now: float) -> Iterator[tuple[int, Placement]]:
        yield from self._start_in_kept_room()
        while self._freed:
            self._retry_on(self._freed.pop())
        heads = sorted((-alike.priority, self._waiting[alike][0], alike) for alike in self._untried)
        self._untried.clear()
        while heads:
            rank, number, alike = heapq.heappop(heads)
            if placement := self._engine.placer.place(alike.request, alike.rules):
                self._engine.pods.bound(str(number), placement.booking, None)
                self._remove(alike, number)
                if alike in self._waiting:
                    heapq.heappush(heads, (rank, self._waiting[alike][0], alike))
                yield number, placement
        self._note_refusals(now)

    def why_waiting(self, number: int) -> str:
        return "no node has room for it"

    def _start_in_kept_room(self) -> Iterator[tuple[int, Placement]]:
        """Start the pods that consolidation has made room for."""
        engine = self._engine
        for plan in engine.consolidator.plans:
            for owner in engine.nominations.of(plan.work.uid):
                number, placement = int(plan.work.uid), engine.ledger.entries[owner].placement
                engine.pods.bound(plan.work.uid, placement.booking, None)
                self.withdraw(number)
                yield number, placement

    def _note_refusals(self, now: float) -> None:
        """Tell the engine of the new pods that found no room, as filter would."""
        for number, alike in self._arrived.items():
            source = self._pods[number].source
            rows = np.flatnonzero(self._engine.placer.eligibility.nodes(alike.rules))
            pod = PendingPod(str(number), "", alike.request)
            self._engine.refused_pods.add(key_of(source.obj), pod, alike.priority, rows, now)
            if self._engine.consolidator.settings.enabled and alike.request.slices:
                record = card_pod(number, self._pods[number], alike.rules, now)
                self._engine.consolidator.set_pod(pod.uid, replace(record, is_waiting=True))
        self._arrived.clear()

    def _retry_on(self, name: str) -> None:
        """Mark the waiting pods that a node has room for as worth another try."""
        ledger = self._engine.ledger
        node, bookings = ledger.node_at(ledger.rows[name]), ledger.bookings_on(name)
        rooms, left = rooms_left(node, bookings), host_left(node, bookings)
        self._untried.update(
            alike
            for alike in self._waiting
            if all(left.get(resource, 0) >= amount for resource, amount in alike.request.host)
            and fits(node, rooms, alike.request)
        )

    def _remove(self, alike: _Alike, number: int) -> None:
        self._waiting[alike].remove(number)
        self._arrived.pop(number, None)
        self._engine.refused_pods.discard(str(number))
        self._engine.consolidator.set_pod(str(number), None)
        if not self._waiting[alike]:
            del self._waiting[alike]
            self._untried.discard(alike)

"""Making room for all the pods of a gang by moving running pods.

A waiting pod that finds no free place gets the node on which moves cost least. A pod is moved only to room
that is free now, never to room that another has yet to leave, so no move waits for another.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from extender.placement.ledger.bookings import Booking, Placement
from extender.placement.ledger.columns import Amounts
from extender.placement.ledger.entries import Owner
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search import constrained
from extender.placement.search.gangs import SCORED_PODS, Places, in_groups, in_order, largest_first
from extender.placement.search.moves.on_node import Candidate, RoomOnNode, nearest_to_fitting
from extender.placement.search.pod_sets import Plan, PlannedPod, PodSet
from extender.placement.search.topology.clearing import DomainClearing
from extender.placement.search.topology.groups import needs_domain, without_preferences
from extender.values.steps import Steps

MAX_MOVES_FOR_A_POD = 8
_NODES_COMPARED = 12  # of those on which moves could make room
_SETS_PLACED = 3  # of one node, each without a pod of the last that found no new place


class RunningPods(Protocol):
    """Says which of the pods in a simulation need not stay where they are."""

    def candidates_on(self, simulation: Simulation, node: str) -> Steps[Sequence[Candidate]]:
        """List the pods that may be moved."""

    def leaving(self, simulation: Simulation, node: str) -> Sequence[Owner]:
        """List the pods and holds that are on their way out, and need no new place."""


class PlannedMove(NamedTuple):
    pod: Candidate
    placement: Placement  # its new one


class Rearrangement(NamedTuple):
    plan: Plan  # of the waiting pods
    moves: Sequence[PlannedMove]  # none if they fit without any
    gone: Sequence[Owner]  # all that must have left: those that move, and those that are leaving anyway


class _Clearing(NamedTuple):
    """One way to make room for one pod."""

    row: int
    moving: Sequence[Candidate]
    leaving: Sequence[Owner]


class _Mark(NamedTuple):
    checkpoint: int
    pods: int
    moving: int
    gone: int


class MoveSearch:
    """One search, for one gang. It leaves the simulation as it was, unless it is cut short.

    It is the `RoomMaker` for a gang that requires domains.
    """

    def __init__(
        self, placer: Placer[Simulation], namespace: str, running: RunningPods, most_moves: int
    ) -> None:
        self._placer = placer
        self._simulation = placer.ledger
        self._namespace = namespace
        self._running = running
        self._most_moves = most_moves
        self._plan: list[PlannedPod] = []
        self._moving: list[Candidate] = []
        self._gone: dict[Owner, Booking] = {}  # the pods that move or leave, and their old places

    def run(self, pod_sets: Sequence[PodSet]) -> Steps[Rearrangement | None]:
        start = self._simulation.checkpoint()
        found = yield from self._search(without_preferences(pod_sets))
        yield from self._simulation.rollback(start)
        return found

    def place(self, pod_sets: Sequence[PodSet]) -> Steps[bool]:
        for pod_set in in_order(self._placer, pod_sets):
            for position in range(pod_set.pods):
                beside = self._plan[-1].placement if position >= SCORED_PODS else None
                placement = yield from Places(self._placer, pod_set, self._namespace, beside).next()
                if placement is not None:
                    self._simulation.plan(placement.booking)
                elif (placement := (yield from self._make_room(pod_set))) is None:
                    return False
                self._plan.append(PlannedPod(pod_set, placement))
        return True

    def could_clear(self, pod_sets: Sequence[PodSet]) -> Steps[bool]:
        """Whether any pod could leave the nodes that the pod sets allow."""
        for row in np.flatnonzero(np.any([pod_set.allowed for pod_set in pod_sets], axis=0)).tolist():
            name = self._simulation.node_at(row).name
            candidates = yield from self._running.candidates_on(self._simulation, name)
            if candidates or self._running.leaving(self._simulation, name):
                return True
        return False

    def lowest_tiers(self) -> Amounts:
        return np.zeros(len(self._simulation.nodes), np.int64)

    def mark(self) -> _Mark:
        return _Mark(self._simulation.checkpoint(), len(self._plan), len(self._moving), len(self._gone))

    def undo(self, mark: _Mark) -> Steps[None]:
        del self._plan[mark.pods :], self._moving[mark.moving :]
        while len(self._gone) > mark.gone:
            self._gone.popitem()
        yield from self._simulation.rollback(mark.checkpoint)

    def cost_since(self, mark: _Mark) -> float:
        return sum(candidate.cost for candidate in self._moving[mark.moving :])

    def _search(self, pod_sets: Sequence[PodSet]) -> Steps[Rearrangement | None]:
        if any(map(needs_domain, pod_sets)):
            placed = yield from DomainClearing(self._placer, self).run(in_groups(self._placer, pod_sets))
        else:
            placed = yield from self.place(pod_sets)
        if not placed:
            return None
        # The new places are chosen last, so that they take nothing that the gang needs.
        moves = yield from self._book_new_places(self._moving, list(self._gone.values()))
        if isinstance(moves, Candidate) or (yield from constrained.broken_places(self._placer, pod_sets)):
            return None
        return Rearrangement(self._plan, moves, list(self._gone))

    def _make_room(self, pod_set: PodSet) -> Steps[Placement | None]:
        """Book a place for one pod on the node where that costs least."""
        best = yield from self._cheapest_clearing(pod_set)
        if best is None:
            return None
        self._moving += best.moving
        self._gone |= self._old_places(best)
        return (yield from self._clear_and_book(pod_set, best))

    def _cheapest_clearing(self, pod_set: PodSet) -> Steps[_Clearing | None]:
        best, best_cost, compared = None, math.inf, 0
        rows = nearest_to_fitting(self._placer, pod_set)
        yield 4 * self._simulation.scan_work
        for row in rows.tolist():
            node = self._simulation.node_at(row)
            candidates = yield from self._running.candidates_on(self._simulation, node.name)
            leaving = self._running.leaving(self._simulation, node.name)
            if not candidates and not leaving:
                continue
            room = RoomOnNode(node, self._bookings_but(leaving, node.name), pod_set.request)
            if not (yield from room.fits_without(candidates)):
                continue
            if clearing := (
                yield from self._clear_node(pod_set, room, _Clearing(row, candidates, leaving), best_cost)
            ):
                best, best_cost = clearing, sum(candidate.cost for candidate in clearing.moving)
            compared += 1
            if best is not None and compared >= _NODES_COMPARED:
                break
        return best

    def _bookings_but(self, leaving: Sequence[Owner], node: str) -> dict[Owner, Booking]:
        bookings = {owner: entry.booking for owner, entry in self._simulation.entries_on(node).items()}
        for owner in leaving:
            bookings.pop(owner, None)
        return bookings

    def _clear_node(
        self, pod_set: PodSet, room: RoomOnNode, everyone: _Clearing, cheaper_than: float
    ) -> Steps[_Clearing | None]:
        """Narrow the clearing of a whole node down to the cheapest pods that will do and have new places."""
        most = min(MAX_MOVES_FOR_A_POD, self._most_moves - len(self._moving))
        candidates = [candidate for candidate in everyone.moving if candidate.cost < cheaper_than]
        for _ in range(_SETS_PLACED):
            if not (yield from room.fits_without(candidates)):
                break
            moving = yield from room.cheapest_to_move(candidates, most, cheaper_than)
            if moving is None:
                break
            clearing = everyone._replace(moving=moving)
            outcome = yield from self._try(pod_set, clearing)
            if isinstance(outcome, list):
                return clearing
            if outcome not in candidates:
                break
            candidates.remove(outcome)
        return None

    def _try(self, pod_set: PodSet, clearing: _Clearing) -> Steps[list[PlannedMove] | Candidate | None]:
        """Try a clearing out, as `_book_new_places` does. None: the waiting pod still has no place."""
        checkpoint, outcome = self._simulation.checkpoint(), None
        old_places = [*self._gone.values(), *self._old_places(clearing).values()]
        if (yield from self._clear_and_book(pod_set, clearing)):
            outcome = yield from self._book_new_places([*self._moving, *clearing.moving], old_places)
        yield from self._simulation.rollback(checkpoint)
        return outcome

    def _old_places(self, clearing: _Clearing) -> dict[Owner, Booking]:
        entries = self._simulation.entries_on(self._simulation.node_at(clearing.row).name)
        owners = [*(candidate.owner for candidate in clearing.moving), *clearing.leaving]
        return {owner: entries[owner].booking for owner in owners}

    def _clear_and_book(self, pod_set: PodSet, clearing: _Clearing) -> Steps[Placement | None]:
        for owner, booking in self._old_places(clearing).items():
            self._simulation.release(owner, booking.node)
            yield 1
        only_there = np.zeros_like(pod_set.allowed)
        only_there[clearing.row] = True
        places = Places(self._placer, pod_set._replace(allowed=only_there), self._namespace)
        placement = yield from places.next()
        if placement is not None:
            self._simulation.plan(placement.booking)
        return placement

    def _book_new_places(
        self, moving: Sequence[Candidate], old_places: Sequence[Booking]
    ) -> Steps[list[PlannedMove] | Candidate]:
        """Book a new place for each pod that moves, the largest first, or return one that finds none."""
        for booking in old_places:
            # Its room is still taken, but its replacement will not count it for constraints or quota.
            self._simulation.plan(replace(booking, namespace="", constraints=None))
            yield 1
        pod_sets = {candidate.owner.uid: self._as_pod_set(candidate) for candidate in moving}
        by_uid = {candidate.owner.uid: candidate for candidate in moving}
        moves = []
        for pod_set in largest_first(list(pod_sets.values())):
            candidate = by_uid[pod_set.name]
            placement = yield from Places(self._placer, pod_set, candidate.booking.namespace).next()
            if placement is None:
                return candidate
            self._simulation.plan(placement.booking)
            moves.append(PlannedMove(candidate, placement))
        return moves

    def _as_pod_set(self, candidate: Candidate) -> PodSet:
        allowed = self._placer.eligibility.nodes(candidate.rules)
        return PodSet(candidate.owner.uid, candidate.request, 1, allowed, candidate.rules)

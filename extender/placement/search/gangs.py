"""Placing all the pods of a Workload, or none.

The pods are counted first, and only what the count allows is searched for. The largest go first, each where
the policy likes best. If one finds no place, earlier choices are revised, which makes the search exact until
it has backed up `MAX_BACKTRACKS` times.

With hard constraints, each pod must be allowed beside those before it, as kube-scheduler will demand. With a
Topology, domains are chosen first, and the pods are placed in the same way inside each.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.columns import Rows
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search import constrained, counting
from extender.placement.search.pod_sets import BookedPlan, Lacking, Plan, PlannedPod, PodSet, Shortfall
from extender.placement.search.replicas import replica_needs
from extender.placement.search.topology.groups import Group, groups_of, needs_domain
from extender.placement.search.topology.room import count_domains
from extender.placement.search.topology.search import DomainSearch
from extender.values.steps import Steps

__all__ = ["Places", "Plan", "PodSet", "Shortfall", "book_gang", "count_gang", "place_gang"]

MAX_BACKTRACKS = 48
# Further pods of a set fill up the node of the one before, which saves scoring the whole cluster for each.
SCORED_PODS = 8


def largest_first(pod_sets: Sequence[PodSet]) -> list[PodSet]:
    """Sort the pod sets that have pods into the order in which they are placed."""

    def size(pod_set: PodSet) -> tuple[int, ...]:
        slices = pod_set.request.slices
        return (
            # A card whose cores are all booked refuses a container without any.
            any(not s.cores for s in slices),
            sum(s.count * s.percentage for s in slices),
            sum(s.count * s.memory_mib for s in slices),
            sum(s.count * s.cores for s in slices),
            pod_set.request.amount("cpu"),
        )

    return sorted((pod_set for pod_set in pod_sets if pod_set.pods), key=size, reverse=True)


def in_order(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> list[PodSet]:
    """Sort the same, but put each pod set after those that its constraints count."""
    return constrained.needed_first(placer, largest_first(pod_sets))


def in_groups(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> list[Group]:
    """Gather the pod sets that share a domain, in the order in which they are placed."""
    return groups_of(in_order(placer, pod_sets), keep_order=constrained.is_constrained(placer, pod_sets))


def count_gang(
    placer: Placer[LedgerView], pod_sets: Sequence[PodSet], *, optimistic: bool = False
) -> Steps[Shortfall | None]:
    """Return a shortfall if the free room cannot hold the pods in total. None does not prove a fit.

    Pods with constraints must be counted on a simulation. For `optimistic`, see `constrained.count_allowed`.
    """
    ledger = placer.ledger
    pod_sets = largest_first(pod_sets)
    if any(map(needs_domain, pod_sets)) and (
        in_domains := (yield from count_domains(placer, in_groups(placer, pod_sets)))
    ):
        return in_domains
    for pod_set in pod_sets:
        rows = np.flatnonzero(pod_set.allowed)
        by_cards = counting.pods_by_cards(ledger, placer.eligibility, pod_set.request, rows)
        room = int(np.minimum(by_cards, counting.pods_by_host(ledger, pod_set.request.host, rows)).sum())
        yield ledger.scan_work
        if room < pod_set.pods:
            lacking = Lacking.CARDS if by_cards.sum() < pod_set.pods else Lacking.HOST
            return Shortfall(pod_set, room, counted=lacking)
    shortfall = (yield from _count_together(placer, pod_sets)) if len(pod_sets) > 1 else None
    if shortfall is None and constrained.is_constrained(placer, pod_sets):
        return (yield from constrained.count_allowed(placer, pod_sets, optimistic=optimistic))
    return shortfall


def place_gang(
    placer: Placer[Simulation], pod_sets: Sequence[PodSet], namespace: str
) -> Steps[Plan | Shortfall]:
    """Find a place for every pod, and leave the simulation as it was."""
    checkpoint = placer.ledger.checkpoint()
    found = yield from book_gang(placer, pod_sets, namespace)
    yield from placer.ledger.rollback(checkpoint)
    return found if isinstance(found, Shortfall) else list(found.values())


def book_gang(
    placer: Placer[Simulation], pod_sets: Sequence[PodSet], namespace: str
) -> Steps[BookedPlan | Shortfall]:
    """Find a place for every pod, and leave them all booked in the simulation, or none."""
    if shortfall := (yield from count_gang(placer, pod_sets)):
        return shortfall
    if any(map(needs_domain, pod_sets)):
        pods = sum(pod_set.pods for pod_set in pod_sets)
        search = DomainSearch(placer, partial(book_gang, placer, namespace=namespace), pods)
        return (yield from search.run(in_groups(placer, pod_sets)))
    if not constrained.is_constrained(placer, pod_sets):
        return (yield from _book_in_order(placer, largest_first(pod_sets), namespace))
    found = yield from _book_constrained(placer, pod_sets, namespace)
    if isinstance(found, Shortfall):
        for in_one_domain in (yield from constrained.in_each_domain(placer, pod_sets)):
            if not (yield from count_gang(placer, in_one_domain)):
                plan = yield from _book_constrained(placer, in_one_domain, namespace)
                if not isinstance(plan, Shortfall):
                    return plan
    return found


def _book_constrained(
    placer: Placer[Simulation], pod_sets: Sequence[PodSet], namespace: str
) -> Steps[BookedPlan | Shortfall]:
    """Book pod sets after those that they need, and replicas that are tied to nodes before their like."""
    start = placer.ledger.checkpoint()
    parts: list[PodSet] = []
    for pod_set in in_order(placer, pod_sets):
        needs, untied = (yield from replica_needs(placer, pod_set)), pod_set.pods
        for tied in needs.unserved if needs else ():
            pods = min(tied.pods, untied)
            parts.append(pod_set._replace(pods=pods, allowed=tied.allowed, tied_by=tied.unmet))
            untied -= pods
        parts.append(pod_set._replace(pods=untied))
    found = yield from _book_in_order(placer, [part for part in parts if part.pods], namespace)
    if isinstance(found, Shortfall):
        whole = next(pod_set for pod_set in pod_sets if pod_set.name == found.pod_set.name)
        room = sum(planned.pod_set.name == whole.name for planned in found.placed)
        return Shortfall(whole, room, found.placed, unmet=found.pod_set.tied_by)
    if broken := (yield from constrained.broken_places(placer, pod_sets)):
        yield from placer.ledger.rollback(start)
        return broken.shortfall
    # A pod takes the first hold that it can use, so those that only some replicas can do with come last.
    return dict(reversed(found.items())) if any(part.tied_by for part in parts) else found


def _book_in_order(
    placer: Placer[Simulation], pod_sets: Sequence[PodSet], namespace: str
) -> Steps[BookedPlan | Shortfall]:
    simulation, shortfall = placer.ledger, None
    start, total = simulation.checkpoint(), sum(pod_set.pods for pod_set in pod_sets)
    backtracks = 0 if _greedy_is_exact(pod_sets) else MAX_BACKTRACKS
    plan: BookedPlan = {}
    revisable: deque[tuple[Places, int]] = deque(maxlen=backtracks)  # the latest pods, with checkpoints
    places = None
    while len(plan) < total:
        pod_set, position = _pod_at(pod_sets, len(plan))
        if places is None:
            previous = next(reversed(plan.values())).placement if position >= SCORED_PODS else None
            places = Places(placer, pod_set, namespace, previous)
        placement = yield from places.next()
        if placement is not None:
            revisable.append((places, simulation.checkpoint()))
            plan[simulation.plan(placement.booking)] = PlannedPod(pod_set, placement)
            places = None
            continue
        shortfall = shortfall or Shortfall(pod_set, position, list(plan.values()))
        if not backtracks or not revisable:
            yield from simulation.rollback(start)
            return shortfall
        backtracks -= 1
        places, checkpoint = revisable.pop()
        plan.popitem()
        yield from simulation.rollback(checkpoint)
    return plan


class Places:
    """The places that one pod could take, best first. The ledger must be the same at each `next`."""

    def __init__(
        self, placer: Placer[LedgerView], pod_set: PodSet, namespace: str, beside: Placement | None = None
    ) -> None:
        """With `beside`, the node of that placement is tried before any is scored."""
        self._placer = placer
        self._pod_set = pod_set
        self._namespace = namespace
        self._on_node: Iterator[Placement] = iter(())
        self._tried_row = -1
        self._untried_rows: Rows | None = None
        self._beside = beside
        self._has_begun = False

    def next(self) -> Steps[Placement | None]:
        request = self._pod_set.request
        if not self._has_begun:
            self._has_begun = True
            if self._placer.checker.applies_to(request):
                open_rows = yield from self._placer.checker.open_rows(request, self._pod_set.rules)
                self._pod_set = self._pod_set._replace(allowed=self._pod_set.allowed & open_rows)
            self._try_beside()
        while True:
            placement = next(self._on_node, None)
            yield 1 + 2 * len(request.slices)
            if placement is not None:
                return placement
            if self._untried_rows is None:
                self._untried_rows = yield from rows_with_room(self._placer, self._pod_set, self._namespace)
            self._untried_rows = self._untried_rows[self._untried_rows != self._tried_row]
            if not len(self._untried_rows):
                return None
            self._try_node(self._placer.best(request, self._untried_rows))
            yield 4 * self._placer.ledger.scan_work

    def _try_beside(self) -> None:
        ledger, pod_set = self._placer.ledger, self._pod_set
        row = ledger.rows.get(self._beside.booking.node) if self._beside else None
        if row is not None and pod_set.allowed[row] and ledger.host_has_room(row, pod_set.request.host):
            self._try_node(row)

    def _try_node(self, row: int) -> None:
        self._tried_row = row
        self._on_node = self._placer.placements_on(row, self._pod_set.request, self._namespace)


def rows_with_room(placer: Placer[LedgerView], pod_set: PodSet, namespace: str) -> Steps[Rows]:
    """Find rows that can take one more pod. Unlike filter, it goes on until it has one or has tried all."""
    rows = np.flatnonzero(pod_set.allowed & placer.ledger.hosts_with_room(pod_set.request.host))
    while len(rows):
        fits, undecided, work = placer.feasibility(pod_set.request, rows, namespace)
        yield work
        if fits.any():
            return rows[fits]
        rows = rows[undecided]
    return rows


def _count_together(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> Steps[Shortfall | None]:
    """Count what each pod set has left once the others have taken their share of the same nodes."""
    ledger = placer.ledger
    rows = np.flatnonzero(np.any([pod_set.allowed for pod_set in pod_sets], axis=0))
    for pod_set in reversed(pod_sets):
        request, others = pod_set.request, [other for other in pod_sets if other is not pod_set]
        for unit in counting.counted_slices(request):
            free = int(counting.slices_free(ledger, placer.eligibility, unit, rows).sum())
            free -= sum(other.pods * counting.slices_needed(other.request, unit) for other in others)
            yield ledger.scan_work
            if (room := free // counting.slices_needed(request, unit)) < pod_set.pods:
                return Shortfall(pod_set, max(0, room), counted=Lacking.CARDS)
        for resource, amount in request.host:
            free = sum(np.maximum(ledger.free(resource)[rows], 0).tolist())  # It could overflow 64 bits.
            free -= sum(other.pods * other.request.amount(resource) for other in others)
            yield ledger.scan_work
            if amount and (room := free // amount) < pod_set.pods:
                return Shortfall(pod_set, max(0, room), counted=Lacking.HOST)
    return None


def _pod_at(pod_sets: Sequence[PodSet], number: int) -> tuple[PodSet, int]:
    """Return the pod set of the gang's pod with this number, and the pod's position in that set."""
    for pod_set in pod_sets:
        if number < pod_set.pods:
            return pod_set, number
        number -= pod_set.pods
    raise IndexError(number)


def _greedy_is_exact(pod_sets: Sequence[PodSet]) -> bool:
    """Whether no choice can cost a later pod its place, as equal one-card pods take the same of any card."""
    if len(pod_sets) != 1:
        return False
    rules = pod_sets[0].request.pod_rules
    cards = sum(wanted.count for wanted in pod_sets[0].request.slices)
    return cards <= 1 and not rules.anti_affinity and not rules.spreads

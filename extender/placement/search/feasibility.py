"""Which nodes have cards for a pod, in one short step.

The cheap tests come first. Columns settle nearly every node, and the exact search gets the few that remain.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from extender.devices.cards import MAX_FIGURE
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.devices.vendors.protocol import Sharing
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.columns import Cards, Floats, Ints, Mask, Rows, per_node
from extender.placement.ledger.view import LedgerView
from extender.placement.resource_quotas import Allowance
from extender.placement.search.containers import StepCounter, fits
from extender.placement.search.counting import has_enough_cards, pods_by_cards
from extender.placement.search.greedy import GreedyFit
from extender.values.requests import ContainerPhase

MAX_CONTAINERS_TIMES_NODES = 15_000  # tried in columns at once
_MAX_NODES_VISITED = 500  # one by one, of which only those in different states are searched
_STEPS_PER_UNIT_OF_WORK = 20
_AFTER_ALL_OTHERS = float(MAX_FIGURE)  # as a cost, against the free MiB of cards


class Feasibility(NamedTuple):
    """Both masks are indexed like the rows that were asked about."""

    fits: Mask
    undecided: Mask  # The limits were reached before these were searched.
    work: int


def feasibility(
    ledger: LedgerView, eligibility: Eligibility, request: PodRequest, rows: Rows, allowance: Allowance | None
) -> Feasibility:
    """Decide for each of the rows whether its cards can serve the request. At least one is decided."""
    if len(request.slices) < 2:
        certain = _fits_alone(ledger, eligibility, request, rows)
        unsure = np.zeros(len(rows), np.bool_)
    else:
        certain = _certainly_fits(ledger, eligibility, request, rows)
        unsure = ~certain
        unsure[unsure] = pods_by_cards(ledger, eligibility, request, rows[unsure]) > 0
        _settle_greedily(ledger, eligibility, request, rows, certain, unsure)
    for resource, amount in request.units:
        has_units = ledger.free(resource).take(rows) >= amount
        certain &= has_units
        unsure &= has_units
    if allowance:
        surely, possibly = affordable(ledger, request, rows, allowance)
        unsure = (unsure | (certain & ~surely)) & possibly
        certain &= surely
    steps = _settle_exactly(ledger, eligibility, request, rows, allowance, certain, unsure)
    work = ledger.scan_work * max(1, len(request.slices)) + steps // _STEPS_PER_UNIT_OF_WORK
    return Feasibility(certain, unsure, work)


def affordable(
    ledger: LedgerView, request: PodRequest, rows: Rows, allowance: Allowance
) -> tuple[Mask, Mask]:
    """Mark the rows where the allowance covers the most that the pod could be charged, and the least."""
    cards = ledger.cards.take(rows)
    surely, possibly = np.ones((2, len(rows)), np.bool_)
    for vendor, (memory_mib, cores) in allowance.items():
        of_vendor = np.array([kind is not None and kind.vendor is vendor for kind in ledger.kinds])[
            cards.kind
        ]
        largest = (cards.memory_mib * of_vendor).max(axis=0)
        smallest = np.where(of_vendor, cards.memory_mib, largest).min(axis=0)
        every = [wanted for wanted in request.slices if wanted.vendor is vendor]
        running = [wanted for wanted in every if wanted.phase is not ContainerPhase.INIT]
        at_most = _is_covered(every, largest, memory_mib, cores)
        at_least = _is_covered(running, smallest, memory_mib, cores)
        if (is_mig := cards.is_mig) is not None:  # An instance may be all of a card, or lack cores asked for.
            has_mig = (is_mig & of_vendor).any(axis=0)
            whole = [
                replace(each, memory_mib=0, percentage=100, cores=vendor.cores_per_card) for each in every
            ]
            at_most &= ~has_mig | _is_covered(whole, largest, memory_mib, cores)
            in_mib = [replace(each, cores=0) for each in running if each.memory_mib]
            at_least |= has_mig & _is_covered(in_mib, smallest, memory_mib, cores)
        surely &= at_most
        possibly &= at_least
    return surely, possibly


def _is_covered(slices: list[SliceRequest], card_mib: Ints, memory_mib: float, cores: float) -> Mask:
    """Mark the nodes on which slices of cards this large would stay within the MiB and the cores."""
    charged = np.zeros(len(card_mib), np.int64)
    for wanted in slices:
        charged += wanted.count * np.int64(wanted.memory_on(card_mib))
    return (charged <= memory_mib) & (sum(wanted.count * wanted.cores for wanted in slices) <= cores)


def _fits_alone(ledger: LedgerView, eligibility: Eligibility, request: PodRequest, rows: Rows) -> Mask:
    """Decide for a pod of at most one slice, for which the columns are exact."""
    if not request.slices:
        return np.ones(len(rows), np.bool_)
    (wanted,) = request.slices
    eligible = eligibility.cards(wanted)
    if len(rows) * 8 >= len(ledger.nodes):  # Gathering rows costs more than comparing them, unless few.
        return has_enough_cards(ledger.cards, eligible & ledger.cards.with_room(wanted), wanted)[rows]
    cards = ledger.cards.take(rows)
    return has_enough_cards(cards, eligible[:, rows] & cards.with_room(wanted), wanted)


def _certainly_fits(ledger: LedgerView, eligibility: Eligibility, request: PodRequest, rows: Rows) -> Mask:
    """Mark the rows where each container has so many cards to choose from that the rest cannot take all."""
    needed, cards = sum(wanted.count for wanted in request.slices), ledger.cards
    needs_certain_cards = any(
        wanted.filter.numa_bind or wanted.takes_modules or wanted.vendor.sharing is Sharing.ONE_CARD
        for wanted in request.slices
    )
    if needed > len(cards.kind) or needs_certain_cards:
        return np.zeros(len(rows), np.bool_)
    suits_inits = _suits_inits(cards, eligibility.cards, request)
    mask = np.ones(len(ledger.nodes), np.bool_)
    for wanted in request.slices:
        mask &= per_node(eligibility.cards(wanted) & cards.with_room(wanted) & suits_inits) >= needed
    return mask[rows]


def _suits_inits(cards: Cards, eligible: Callable[[SliceRequest], Mask], request: PodRequest) -> Mask:
    """Mark the cards that have room for any of the pod's init containers, which follow it onto its cards."""
    mask = np.ones(cards.kind.shape, np.bool_)
    for wanted in request.slices:
        if wanted.phase is ContainerPhase.INIT:
            mask &= eligible(wanted) & cards.with_room(wanted)
    return mask


def _settle_greedily(
    ledger: LedgerView, eligibility: Eligibility, request: PodRequest, rows: Rows, certain: Mask, unsure: Mask
) -> None:
    """Move rows out of `unsure` where the greedy order succeeds, or the totals show that nothing can."""
    positions = _roomiest(ledger, rows, unsure, MAX_CONTAINERS_TIMES_NODES // len(request.slices))
    if not len(positions):
        return

    def tightest(cards: Cards, _: SliceRequest) -> Floats:
        costs: Floats = cards.free_memory_mib + ~suits_inits * _AFTER_ALL_OTHERS
        return costs

    greedy = GreedyFit(ledger, eligibility, request, rows[positions], tightest)
    suits_inits = _suits_inits(greedy.before, greedy.eligible, request)
    possible = _totals_fit(greedy)
    certain[positions] = possible & greedy.placed & _greedy_is_enough(greedy, suits_inits)
    unsure[positions] = possible & ~certain[positions]


def _settle_exactly(
    ledger: LedgerView,
    eligibility: Eligibility,
    request: PodRequest,
    rows: Rows,
    allowance: Allowance | None,
    certain: Mask,
    unsure: Mask,
) -> int:
    """Search unsure rows one by one until the steps run out, and return the steps that were taken."""
    if not unsure.any():
        return 0
    counter = StepCounter()
    one_of_each = {(wanted.vendor, wanted.whole): wanted for wanted in request.slices}
    eligible = [eligibility.cards(wanted) for wanted in one_of_each.values()]
    by_state: dict[bytes, bool] = {}
    for position in _roomiest(ledger, rows, unsure, _MAX_NODES_VISITED).tolist():
        row = rows[position]
        state = b"".join([ledger.cards.block[:, :, row].tobytes(), *(e[:, row].tobytes() for e in eligible)])
        if state not in by_state and not counter.is_spent:
            by_state[state] = fits(ledger.node_at(row), ledger.rooms_at(row), request, allowance, counter)
        if state in by_state:
            certain[position], unsure[position] = by_state[state], False
    return counter.steps


def _roomiest(ledger: LedgerView, rows: Rows, among: Mask, limit: int) -> Rows:
    """Return up to `limit` positions of the mask, those whose nodes have the most free memory first."""
    positions = np.flatnonzero(among)
    free = np.maximum(ledger.cards.free_memory_mib.take(rows[positions], axis=1), 0).sum(axis=0)
    return positions[np.argsort(-free, kind="stable")[:limit]]


def _totals_fit(greedy: GreedyFit) -> Mask:
    """Mark the rows where each container fits alone, and the cards that any could use have room for all."""
    cards, request = greedy.before, greedy.request
    mask = np.ones(len(greedy.rows), np.bool_)
    useful = np.zeros(cards.kind.shape, np.bool_)
    for wanted in request.slices:
        candidates = greedy.eligible(wanted) & cards.with_room(wanted)
        mask &= has_enough_cards(cards, candidates, wanted)
        if wanted.phase is not ContainerPhase.INIT:
            useful |= candidates
    running = [wanted for wanted in request.slices if wanted.phase is not ContainerPhase.INIT]
    slots, memory_mib, cores = (cards.free * useful).sum(axis=1)
    has_totals = memory_mib >= sum(wanted.count * wanted.memory_mib for wanted in running)
    has_totals &= cores >= sum(wanted.count * wanted.cores for wanted in running)
    if (is_mig := cards.is_mig) is not None:
        has_totals |= is_mig.any(axis=0)
    mask &= has_totals & (slots >= sum(wanted.count for wanted in running))
    return mask


def _greedy_is_enough(greedy: GreedyFit, suits_inits: Mask) -> Mask:
    """Mark the rows where success in `GreedyFit` proves a fit, since what it leaves out does not matter."""
    slices = greedy.request.slices
    phases = {wanted.phase for wanted in slices}
    bound = any(wanted.filter.numa_bind and wanted.count > 1 for wanted in slices)
    has_vendor_rules = any(each.takes_modules or each.vendor.sharing is not Sharing.FREELY for each in slices)
    if bound or has_vendor_rules or {ContainerPhase.INIT, ContainerPhase.SIDECAR} <= phases:
        return np.zeros(len(greedy.rows), np.bool_)
    given = greedy.after.free_slots != greedy.before.free_slots
    widest_init = max((each.count for each in slices if each.phase is ContainerPhase.INIT), default=0)
    inits_can_follow: Mask = (per_node(given & ~suits_inits) == 0) & (per_node(suits_inits) >= widest_init)
    if widest_init and (is_mig := greedy.before.is_mig) is not None:  # There they need room of their own.
        inits_can_follow &= ~is_mig.any(axis=0)
    return inits_can_follow

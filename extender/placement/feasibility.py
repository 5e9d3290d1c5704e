"""Which nodes have cards for a pod. Columns settle nearly all of them, and the exact search the rest."""

import numpy as np

from extender.devices.requests import PodRequest, SliceRequest
from extender.placement.bookings import rooms_left
from extender.placement.columns import Cards, Floats, Mask, Rows, per_node
from extender.placement.eligibility import Eligibility
from extender.placement.ledger import Ledger
from extender.placement.search import Budget, fits
from extender.placement.trial import Trial
from extender.values.requests import Phase


def fitting(
    ledger: Ledger, eligibility: Eligibility, request: PodRequest, rows: Rows, budget: Budget | None
) -> Mask:
    """For each of `rows`, whether its cards can serve the request."""
    mask = _each_alone(ledger, eligibility, request, rows)
    if budget and not affordable(ledger, request, budget, largest=False):
        mask[:] = False
    if not mask.any():
        return mask
    if budget and not affordable(ledger, request, budget, largest=True):
        unsure = mask.copy()
    elif len(request.slices) > 1:
        unsure = mask.copy()
        trial = Trial(ledger, eligibility, request, rows[mask], _tightest)
        possible = _totals_fit(trial)
        unsure[mask] = possible & ~(trial.placed & _greedy_is_enough(request))
        mask[mask] = possible
    else:
        return mask
    verdicts: dict[bytes, bool] = {}
    for position in np.flatnonzero(unsure).tolist():
        row = rows[position]
        eligible = (eligibility.cards(wanted)[:, row].tobytes() for wanted in request.slices)
        state = b"".join((ledger.cards.block[:, :, row].tobytes(), *eligible))
        if state not in verdicts:
            node = ledger.node_at(row)
            verdicts[state] = fits(
                node, rooms_left(node, ledger.bookings_on(node.name).values()), request, budget
            )
        mask[position] = verdicts[state]
    return mask


def enough(cards: Cards, candidates: Mask, wanted: SliceRequest) -> Mask:
    """By node: whether the candidates are enough cards for one container."""
    if wanted.count == 1 or not wanted.filter.numa_bind:
        return per_node(candidates) >= wanted.count
    mask = np.zeros(candidates.shape[1], np.bool_)
    for numa in np.unique(cards.numa[candidates]):
        mask |= per_node(candidates & (cards.numa == numa)) >= wanted.count
    return mask


def affordable(ledger: Ledger, request: PodRequest, budget: Budget, *, largest: bool) -> bool:
    """Whether the budget covers the most that the pod could be charged, or else the least."""
    for vendor, (memory_mib, cores) in budget.items():
        sizes = [kind.memory_mib for kind in ledger.kinds if kind is not None and kind.vendor is vendor]
        size = (max if largest else min)(sizes, default=0)
        slices = [s for s in request.slices if s.vendor is vendor and (largest or s.phase is not Phase.INIT)]
        if (
            sum(s.count * s.memory_on(size) for s in slices) > memory_mib
            or sum(s.count * s.cores for s in slices) > cores
        ):
            return False
    return True


def _each_alone(ledger: Ledger, eligibility: Eligibility, request: PodRequest, rows: Rows) -> Mask:
    # Gathering rows costs more than comparing them, unless they are few.
    few = len(rows) * 8 < len(ledger.nodes)
    cards = ledger.cards.take(rows) if few else ledger.cards
    mask = np.ones(cards.kind.shape[1], np.bool_)
    for wanted in request.slices:
        eligible = eligibility.cards(wanted)
        mask &= enough(cards, (eligible[:, rows] if few else eligible) & cards.with_room(wanted), wanted)
    return mask if few else mask[rows]


def _totals_fit(trial: Trial) -> Mask:
    """A quick bound: the cards that some container could use must have room for all of them together."""
    cards = trial.before
    steady = [wanted for wanted in trial.request.slices if wanted.phase is not Phase.INIT]
    useful = np.zeros(cards.kind.shape, np.bool_)
    for wanted in steady:
        useful |= trial.eligible(wanted) & cards.with_room(wanted)
    slots, memory_mib, cores = (cards.block[5:] * useful).sum(axis=1)
    mask: Mask = (
        (slots >= sum(wanted.count for wanted in steady))
        & (memory_mib >= sum(wanted.count * wanted.memory_mib for wanted in steady))
        & (cores >= sum(wanted.count * wanted.cores for wanted in steady))
    )
    return mask


def _greedy_is_enough(request: PodRequest) -> bool:
    """Whether success in `Trial` proves a fit, which it does unless what it leaves out matters."""
    phases = {wanted.phase for wanted in request.slices}
    bound = any(wanted.filter.numa_bind and wanted.count > 1 for wanted in request.slices)
    return not bound and not {Phase.INIT, Phase.SIDECAR} <= phases


def _tightest(cards: Cards, wanted: SliceRequest) -> Floats:
    return cards.free_memory_mib.astype(np.float64)

"""Counting how many pods the free room could hold at most, without placing any.

A count is an upper bound, so what it refuses cannot fit. For pods of one slice it is exact.
"""

import numpy as np
from numpy.typing import NDArray

from extender.devices.requests import HostRequest, PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.columns import Amounts, Cards, Floats, Mask, Rows, per_node
from extender.placement.ledger.view import HOST_LIMIT, LedgerView
from extender.placement.search.containers import packing_order
from extender.values.requests import ContainerPhase

UNLIMITED = 2**31  # pods on one node
_SIZES_COUNTED = 4  # Each costs a pass over the cards, and leaving one out only loosens the bound.


def has_enough_cards(cards: Cards, candidates: Mask, wanted: SliceRequest) -> Mask:
    """Mark the nodes on which the candidates are enough distinct cards, or instances, for one container."""
    if wanted.takes_modules:
        return _cards_in_whole_modules(cards, candidates, wanted.vendor.module_size) >= wanted.count
    if wanted.count == 1 or not wanted.filter.numa_bind:
        return _offered(cards, candidates, wanted) >= wanted.count
    mask = np.zeros(candidates.shape[1], np.bool_)
    for numa in np.unique(cards.numa[candidates]):
        mask |= _offered(cards, candidates & (cards.numa == numa), wanted) >= wanted.count
    return mask


def largest_in_one_group(cards: Cards, candidates: Mask) -> NDArray[np.uint8]:
    """Count for each node the most candidates that are in one group."""
    most = np.zeros(candidates.shape[1], np.uint8)
    for group in np.flatnonzero(np.bincount(cards.group[candidates])).tolist():
        np.maximum(most, per_node(candidates & (cards.group == group)), out=most)
    return most


def _offered(cards: Cards, candidates: Mask, wanted: SliceRequest) -> NDArray[np.integer]:
    """Count how many of a container's cards each node's candidates could be. A MIG card can be several."""
    if wanted.count == 1 or (is_mig := cards.is_mig) is None:
        return per_node(candidates)
    offered: Amounts = (np.where(is_mig, cards.slices_that_fit(wanted), 1) * candidates).sum(axis=0)
    return offered


def _cards_in_whole_modules(cards: Cards, candidates: Mask, size: int) -> Amounts:
    """Count each node's candidates whose module has only candidates. A module's cards are neighbours."""
    firsts = max(0, len(candidates) - size + 1)
    is_whole = candidates[:firsts].copy()
    for offset in range(1, size):
        others = np.s_[offset : firsts + offset]
        is_whole &= candidates[others] & (cards.group[others] == cards.group[:firsts])
    return per_node(is_whole).astype(np.int64) * size


def counted_slices(request: PodRequest) -> list[SliceRequest]:
    """Choose the slices of a request to count by: its largest few sizes, and its smallest."""
    by_size: dict[tuple[object, ...], SliceRequest] = {}
    for each in packing_order(request):
        size = (
            each.vendor,
            each.count,
            each.memory_mib,
            each.percentage,
            each.cores,
            each.phase is ContainerPhase.INIT,
        )
        by_size.setdefault(size, each)
    sizes = list(by_size.values())
    return sizes if len(sizes) <= _SIZES_COUNTED else [*sizes[: _SIZES_COUNTED - 1], sizes[-1]]


def slices_needed(request: PodRequest, unit: SliceRequest) -> int:
    """Count the slices, each at least as large as `unit`, that one pod has booked at a time."""
    larger = [each for each in request.slices if _is_at_least(each, unit)]
    running = sum(each.count for each in larger if each.phase is not ContainerPhase.INIT)
    return max([running, *(each.count for each in larger)])


def slices_free(ledger: LedgerView, eligibility: Eligibility, unit: SliceRequest, rows: Rows) -> Amounts:
    """Count the slices like `unit`, or larger, that each of the rows has room for."""
    by_card = ledger.cards.take(rows).slices_that_fit(unit, or_larger=True)
    by_card *= eligibility.cards(unit).take(rows, axis=1)
    free: Amounts = by_card.sum(axis=0, dtype=np.int64)
    return free


def pods_by_cards(ledger: LedgerView, eligibility: Eligibility, request: PodRequest, rows: Rows) -> Amounts:
    """Count the most pods that the cards of each of the rows could take."""
    cards = ledger.cards.take(rows)
    pods = np.full(len(rows), UNLIMITED, np.int64)
    for unit in counted_slices(request):
        by_card = cards.slices_that_fit(unit, or_larger=len(request.slices) > 1)
        by_card *= eligibility.cards(unit).take(rows, axis=1)
        np.minimum(pods, by_card.sum(axis=0, dtype=np.int64) // slices_needed(request, unit), out=pods)
        pods *= has_enough_cards(cards, by_card > 0, unit)
    return pods


def pods_on_distinct_cards(
    ledger: LedgerView, eligibility: Eligibility, wanted: SliceRequest, rows: Rows
) -> Amounts:
    """Count more closely the pods of one container with several cards, each of which it takes only once.

    The roomiest cards can serve a pod but once each, so the other cards must have the rest of its slices.
    """
    cards = ledger.cards.take(rows)
    by_card = cards.slices_that_fit(wanted) * eligibility.cards(wanted).take(rows, axis=1)
    without_roomiest = np.cumsum(np.sort(by_card, axis=0), axis=0, dtype=np.int64)[::-1][: wanted.count]
    still_needed = wanted.count - np.arange(len(without_roomiest))
    pods: Amounts = (without_roomiest // still_needed[:, None]).min(axis=0)
    if (is_mig := cards.is_mig) is not None:  # Those can serve one container several times.
        pods[is_mig.any(axis=0)] = UNLIMITED
    return pods


def pods_by_host(ledger: LedgerView, host: HostRequest, rows: Rows) -> Amounts:
    """Count the pods that the cpu, memory and other plain resources of each of the rows could take."""
    pods = np.full(len(rows), UNLIMITED, np.int64)
    for resource, amount in host:
        if amount and pods.any():
            free = np.maximum(ledger.free(resource).take(rows), 0)
            np.minimum(pods, free // min(amount, HOST_LIMIT), out=pods)
    return pods


def worth_missing(ledger: LedgerView, eligibility: Eligibility, wanted: SliceRequest) -> Floats:
    """Add up for each node the shares of memory or cores that its emptiest cards lack for one container.

    It is infinite where too few cards could serve the container even if they were empty.
    """
    cards = ledger.cards
    memory_mib = wanted.memory_on(cards.memory_mib)
    memory = (memory_mib - cards.free_memory_mib) / np.maximum(cards.memory_mib, 1)
    cores = (wanted.cores - cards.free_cores) / np.maximum(cards.cores, 1)
    is_suitable = eligibility.cards(wanted) & (cards.memory_mib >= memory_mib)
    by_card = np.where(is_suitable, np.maximum(memory, cores).clip(0, 1), np.inf)
    by_node: Floats = np.sort(by_card, axis=0)[: wanted.count].sum(axis=0)
    if wanted.count > len(by_card):
        by_node[:] = np.inf
    if (is_mig := cards.is_mig) is not None:
        # One card can give all the instances, so a node's emptiest card stands for it.
        by_node = np.where((is_mig & is_suitable).any(axis=0), by_card.min(axis=0), by_node)
    return by_node


def _is_at_least(one: SliceRequest, unit: SliceRequest) -> bool:
    """Whether a slice can use only cards that `unit` can, and takes no less of any."""
    same_measure = bool(one.memory_mib) == bool(unit.memory_mib)
    return (
        (one.vendor, one.whole, one.filter) == (unit.vendor, unit.whole, unit.filter)
        and same_measure
        and one.memory_on(100) >= unit.memory_on(100)
        and one.cores >= unit.cores
    )

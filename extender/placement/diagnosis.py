"""Working out why nodes refuse a pod, in one short step."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from extender.devices import mig
from extender.devices.cards import Card, CardKind, Node
from extender.devices.fit import empty_room, has_room, profiles_for, share_of_count
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.ledger.columns import Cards, Mask, Rows, per_node
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.refusals import Cause, Refusal
from extender.placement.search.containers import MAX_STEPS, StepCounter, fits
from extender.placement.search.counting import counted_slices, has_enough_cards, slices_needed
from extender.placement.search.feasibility import affordable
from extender.values.requests import ContainerPhase

_STEPS_PER_CONTAINER = 4  # what it costs to check one against an empty node


def group_by_refusal(
    placer: Placer[LedgerView], request: PodRequest, rows: Rows, namespace: str, undecided: Mask
) -> list[tuple[Refusal, Rows]]:
    """Group rows, none of which was found to fit, by why not. Each group is positions in `rows`.

    `undecided` marks the rows that the search did not get to.
    """
    groups = []
    unexplained = np.ones(len(rows), np.bool_)
    for refusal, mask in _refusals(placer, request, rows, namespace, undecided):
        if len(positions := np.flatnonzero(mask & unexplained)):
            groups.append((refusal, positions))
            unexplained[positions] = False
            if not unexplained.any():
                break
    return groups


def _refusals(
    placer: Placer[LedgerView], request: PodRequest, rows: Rows, namespace: str, undecided: Mask
) -> Iterator[tuple[Refusal, Mask]]:
    """Yield each refusal with the rows that it is true of, the most telling first."""
    ledger = placer.ledger
    yield from _refusals_when_empty(placer, request, rows)
    allowance = placer.allowance(request, namespace)
    if allowance:
        surely, possibly = affordable(ledger, request, rows, allowance)
        yield _over_resource_quota(placer, request, namespace), ~possibly
    if blocked := ledger.unreadable_rows(request):
        yield Refusal(Cause.UNREADABLE_ALLOCATION), np.isin(rows, blocked)
    for wanted in counted_slices(request):
        yield from _refusals_for_now(ledger.cards, placer.eligibility.cards(wanted), wanted, rows)
    yield Refusal(Cause.NO_FREE_UNITS), ~ledger.hosts_with_room(request.units)[rows]
    yield Refusal(Cause.SEARCH_LIMIT), undecided
    if allowance:
        yield _over_resource_quota(placer, request, namespace), ~surely
    yield Refusal(Cause.NOT_TOGETHER_NOW), np.ones(len(rows), np.bool_)


def _refusals_for_now(
    cards: Cards, candidates: Mask, wanted: SliceRequest, rows: Rows
) -> Iterator[tuple[Refusal, Mask]]:
    """Apply the parts of the fit rule one by one, and yield with each the rows left with too few cards."""
    if (is_mig := cards.is_mig) is not None:
        has_enough = has_enough_cards(cards, candidates & cards.with_room(wanted), wanted)
        # An idle card can make any of its instances, so that is all that a `mutex` pod can lack.
        cause = Cause.NO_FREE_SLOT if wanted.filter.mutex else Cause.NO_FREE_INSTANCE
        yield Refusal(cause, wanted), (~has_enough & (candidates & is_mig).any(axis=0))[rows]
    rules = {
        Cause.NO_FREE_MEMORY: cards.with_memory,
        Cause.NO_FREE_CORES: cards.with_cores,
        Cause.NO_FREE_SLOT: cards.with_slot,
        Cause.OTHER_MODE_IN_USE: cards.with_place,
    }
    for cause, rule in rules.items():
        candidates = candidates & rule(wanted)
        if wanted.takes_modules:
            yield Refusal(cause, wanted), per_node(candidates)[rows] < wanted.count
        else:
            yield Refusal(cause, wanted), ~has_enough_cards(cards, candidates, wanted)[rows]
    if wanted.takes_modules:
        yield Refusal(Cause.NO_FREE_MODULES, wanted), ~has_enough_cards(cards, candidates, wanted)[rows]


def _over_resource_quota(placer: Placer[LedgerView], request: PodRequest, namespace: str) -> Refusal:
    vendors = {wanted.vendor for wanted in request.slices}
    resources = sorted(name for each in vendors for name in (each.memory_resource, each.cores_resource))
    limits = [(name, placer.quotas.limit(namespace, name)) for name in resources]
    return Refusal(Cause.RESOURCE_QUOTA, limits=tuple(each for each in limits if math.isfinite(each[1])))


def _refusals_when_empty(
    placer: Placer[LedgerView], request: PodRequest, rows: Rows
) -> Iterator[tuple[Refusal, Mask]]:
    """Yield the refusals that no pod's leaving would change. Past the search limit they are left out."""
    table, counter = placer.ledger.table, StepCounter()
    # Nodes of one shape refuse alike, but for those with a card that the pod names.
    named = np.zeros(len(rows), np.bool_)
    for accepted in {wanted.filter for wanted in request.slices}:
        if uuids := accepted.use_uuids | accepted.nouse_uuids:
            named |= per_node(placer.eligibility.named(uuids))[rows] > 0
    shapes = table.shape_by_row[rows]
    for shape in np.flatnonzero(np.bincount(shapes[~named])).tolist():
        if not counter.is_spent and (refusal := _refusal_when_empty(table.shapes[shape], request, counter)):
            yield refusal, (shapes == shape) & ~named
    for row in rows[named].tolist():
        if counter.is_spent:
            return
        if refusal := _refusal_when_empty(placer.ledger.node_at(row), request, counter):
            yield refusal, rows == row


def _refusal_when_empty(node: Node, request: PodRequest, counter: StepCounter) -> Refusal | None:
    counter.steps += (_STEPS_PER_CONTAINER + len(node.cards)) * len(request.slices)
    for wanted in request.slices:
        if refusal := _refusal_of_container(node, wanted):
            return refusal
    if len(request.slices) < 2:
        return None
    own = StepCounter()
    together = _counts_allow(node, request) and fits(
        node, [empty_room(card.kind) for card in node.cards], request, counter=own
    )
    counter.steps += own.steps
    return None if together or own.steps > MAX_STEPS else Refusal(Cause.NEVER_TOGETHER)


def _counts_allow(node: Node, request: PodRequest) -> bool:
    """Whether the node's cards, when empty, could hold as many slices as the pod needs."""
    if all(card.kind.geometry for card in node.cards):  # Cores play no part, and all instances last.
        lasting = tuple(replace(wanted, cores=0, phase=ContainerPhase.APP) for wanted in request.slices)
        request = replace(request, slices=lasting)
    for unit in counted_slices(request):
        room = sum(_most_slices(card.kind, unit) for card in node.cards if card.kind.vendor is unit.vendor)
        if room < slices_needed(request, unit):
            return False
    return True


def _most_slices(kind: CardKind, unit: SliceRequest) -> int:
    """Count the slices like `unit`, or larger, that an empty card has the slots and the memory for."""
    slots = min(kind.slots, 1) if unit.filter.mutex else kind.slots
    if kind.geometry is not None:
        return min(slots, mig.count_open(kind.geometry, profiles_for(kind, unit, or_larger=True), 0))
    memory_mib = unit.memory_on(kind.memory_mib)
    return min(slots, kind.memory_mib // memory_mib) if memory_mib else slots


def _refusal_of_container(node: Node, wanted: SliceRequest) -> Refusal | None:
    """Find why an empty node could not serve one container, if it could not."""
    cards = [card for card in node.cards if card.kind.vendor is wanted.vendor]
    if not cards:
        problem = dict(node.problems).get(wanted.vendor)
        return Refusal(Cause.NODE_PROBLEM, detail=problem) if problem else Refusal(Cause.NO_CARDS, wanted)
    has_mig = any(card.kind.geometry for card in cards)
    needed = 1 if has_mig else wanted.count  # One MIG card may be enough for any count.
    if len(cards) < needed:
        return Refusal(Cause.TOO_FEW_CARDS, wanted, len(cards))
    usable = [card for card in cards if not card.kind.unusable]
    if len(usable) < needed:
        return Refusal(Cause.NODE_PROBLEM, detail=next(c.kind.unusable for c in cards if c.kind.unusable))
    accepted_kinds = {kind for kind in {card.kind for card in usable} if wanted.filter.accepts_kind(kind)}
    rules: dict[Cause, Callable[[Card], bool]] = {
        Cause.NOT_SHAREABLE: lambda card: wanted.whole or not card.kind.whole_only,
        Cause.TYPE_MISMATCH: lambda card: card.kind in accepted_kinds,
        Cause.UUID_MISMATCH: lambda card: wanted.filter.accepts_uuid(card.uuid),
        Cause.NO_SLOTS: lambda card: card.kind.slots > 0,
    }
    for cause, rule in rules.items():
        usable = [card for card in usable if rule(card)]
        if len(usable) < needed:
            return Refusal(cause)
    if has_mig:
        return _refusal_by_instances(usable, wanted)
    return _refusal_by_size(usable, wanted) or _refusal_by_modules(usable, wanted)


def _refusal_by_instances(cards: list[Card], wanted: SliceRequest) -> Refusal | None:
    """Find why a node with MIG cards, when empty, could not give a container enough instances."""
    by_numa: Counter[int] = Counter()
    for card in cards:
        if has_room(card.kind, empty_room(card.kind), wanted):
            by_numa[card.numa] += share_of_count(card.kind, empty_room(card.kind), wanted)
    if not by_numa:
        sizes = (card.kind.geometry.profiles[-1] if card.kind.geometry else card.kind for card in cards)
        return Refusal(Cause.INSTANCES_TOO_SMALL, wanted, max(each.memory_mib for each in sizes))
    if by_numa.total() < wanted.count:
        return Refusal(Cause.TOO_FEW_INSTANCES, wanted, by_numa.total())
    if wanted.filter.numa_bind and max(by_numa.values()) < wanted.count:
        return Refusal(Cause.NUMA_MISMATCH, wanted)
    return None


def _refusal_by_modules(cards: list[Card], wanted: SliceRequest) -> Refusal | None:
    by_module = Counter(card.group for card in cards)
    in_whole_modules = sum(count for count in by_module.values() if count == wanted.vendor.module_size)
    if wanted.takes_modules and in_whole_modules < wanted.count:
        return Refusal(Cause.TOO_FEW_MODULES, wanted, in_whole_modules)
    return None


def _refusal_by_size(cards: list[Card], wanted: SliceRequest) -> Refusal | None:
    size = sorted(card.kind.memory_mib for card in cards)[-wanted.count]
    if size < wanted.memory_mib:
        return Refusal(Cause.CARDS_TOO_SMALL, wanted, size)
    cards = [card for card in cards if card.kind.memory_mib >= wanted.memory_mib]
    cores = sorted(card.kind.cores for card in cards)[-wanted.count]
    if cores < wanted.cores:
        return Refusal(Cause.TOO_FEW_CORES, wanted, cores)
    by_numa = Counter(card.numa for card in cards if card.kind.cores >= wanted.cores)
    if wanted.filter.numa_bind and max(by_numa.values()) < wanted.count:
        return Refusal(Cause.NUMA_MISMATCH, wanted)
    return None

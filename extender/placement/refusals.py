"""Why nodes cannot take a pod.

kube-scheduler writes the reason onto the pod, and that write makes it try again. So a reason gives only
figures that stay put, the request's and the cards' sizes, and never what happens to be free.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import Card, CardKind, Node
from extender.devices.fit import empty_room
from extender.devices.requests import PodRequest, SliceRequest
from extender.devices.vendors import Vendor
from extender.placement.columns import Mask, Rows, per_node
from extender.placement.feasibility import affordable, enough, fitting
from extender.placement.placer import Placer
from extender.placement.search import fits


class Refusal(NamedTuple):
    reason: str
    never: bool = False  # no pod's leaving would help


_Shape = tuple[tuple[tuple[CardKind, int], ...], tuple[tuple[Vendor, str], ...]]
_TOGETHER = Refusal("ContainersNotFit: the containers fit the free room one by one, but not together")
_UNREADABLE = Refusal(
    "UnreadableAllocation: the cards count as taken, since a pod's allocation cannot be read"
)


class Refusals:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        # Nodes with equal cards refuse for ever alike, so that is worked out once for each shape.
        self._shape_indexes: dict[_Shape, int] = {}
        self._shapes: list[_Shape] = []
        self._shape_by_row = np.zeros(0, np.intp)
        self._revision = -1

    def explain(self, request: PodRequest, rows: Rows, namespace: str) -> Iterator[tuple[Refusal, Rows]]:
        """Group `rows`, none of which fits, by reason. The groups are positions in `rows`."""
        open_ = np.ones(len(rows), np.bool_)
        for refusal, mask in self._causes(request, rows, namespace):
            if len(positions := np.flatnonzero(mask & open_)):
                yield refusal, positions
                open_[positions] = False
                if not open_.any():
                    return

    def _causes(self, request: PodRequest, rows: Rows, namespace: str) -> Iterator[tuple[Refusal, Mask]]:
        yield from self._for_ever(request, rows)
        ledger, eligibility = self._ledger, self._placer.eligibility
        if budget := self._placer.quotas.budget(namespace, request):
            over = Refusal(f"ResourceQuotaNotFit: {self._limits(request, namespace)}")
            if affordable(ledger, request, budget, largest=False):
                yield over, fitting(ledger, eligibility, request, rows, None)
            else:
                yield over, np.ones(len(rows), np.bool_)
        if blocked := ledger.unreadable_rows(request):
            yield _UNREADABLE, np.isin(rows, blocked)
        cards = ledger.cards
        for wanted in request.slices:
            candidates = eligibility.cards(wanted)
            for reason, rule in zip(
                _shortages(wanted), (cards.with_memory, cards.with_cores, cards.with_slot), strict=True
            ):
                candidates = candidates & rule(wanted)
                yield Refusal(reason), ~enough(cards, candidates, wanted)[rows]
        yield _TOGETHER, np.ones(len(rows), np.bool_)

    def _limits(self, request: PodRequest, namespace: str) -> str:
        names = {name for s in request.slices for name in (s.vendor.memory_resource, s.vendor.cores_resource)}
        limits = {name: self._placer.quotas.limit(namespace, name) for name in sorted(names)}
        listed = ", ".join(f"limits.{name}: {limit}" for name, limit in limits.items() if np.isfinite(limit))
        return f"the pod would exceed the ResourceQuota of its namespace ({listed})"

    def _for_ever(self, request: PodRequest, rows: Rows) -> Iterator[tuple[Refusal, Mask]]:
        request = PodRequest(request.slices)
        shapes = self._shapes_of(rows)
        # Nodes with a card that the pod names differ from the others of their shape.
        for uuids in {s.filter.use_uuids | s.filter.nouse_uuids for s in request.slices} - {frozenset()}:
            for position in np.flatnonzero(per_node(self._placer.eligibility.named(uuids))[rows]).tolist():
                shapes[position] = 0
                if reason := never_reason(self._ledger.node_at(rows[position]), request):
                    yield Refusal(reason, never=True), rows == rows[position]
        for index in np.flatnonzero(np.bincount(shapes)).tolist():
            if index and (reason := _never_for_shape(self._shapes[index - 1], request)):
                yield Refusal(reason, never=True), shapes == index

    def _shapes_of(self, rows: Rows) -> NDArray[np.intp]:
        ledger = self._ledger
        if self._revision != ledger.nodes_revision:
            self._shape_by_row = np.pad(self._shape_by_row, (0, len(ledger.nodes) - len(self._shape_by_row)))
            for row in np.flatnonzero(ledger.node_changed_at > self._revision).tolist():
                if (node := ledger.nodes[row]) is not None:
                    shape = tuple((card.kind, card.numa) for card in node.cards), node.problems
                    self._shape_by_row[row] = index = self._shape_indexes.setdefault(
                        shape, len(self._shapes) + 1
                    )
                    if index > len(self._shapes):
                        self._shapes.append(shape)
            self._revision = ledger.nodes_revision
        return self._shape_by_row[rows]


@lru_cache(maxsize=4096)
def _never_for_shape(shape: _Shape, request: PodRequest) -> str:
    cards = tuple(Card(f"#{index}", index, kind, numa) for index, (kind, numa) in enumerate(shape[0]))
    return never_reason(Node("", cards, problems=shape[1]), request)


def never_reason(node: Node, request: PodRequest) -> str:
    """Why the node could not take the pod even if it were empty, or an empty string if it could."""
    rooms = [empty_room(card.kind) for card in node.cards]
    if fits(node, rooms, request):
        return ""
    for wanted in request.slices:
        if not fits(node, rooms, replace(request, slices=(wanted,))):
            return _never_for_container(node, wanted)
    return "ContainersNotFit: the containers do not fit the node's cards together, even when those are empty"


def _never_for_container(node: Node, wanted: SliceRequest) -> str:
    noun = wanted.vendor.noun
    cards = [card for card in node.cards if card.kind.vendor is wanted.vendor]
    if not cards:
        return dict(node.problems).get(
            wanted.vendor, f"node unregistered: it has no {wanted.vendor.type_name} cards"
        )
    if len(cards) < wanted.count:
        return f"NodeInsufficientDevice: needs {wanted.count} distinct {noun}s, the node has {len(cards)}"
    if sum(not card.kind.unusable for card in cards) < wanted.count:
        return next(card.kind.unusable for card in cards if card.kind.unusable)
    rules: list[tuple[Callable[[Card], bool], str]] = [
        (lambda c: not c.kind.unusable, ""),
        (
            lambda c: wanted.whole or not c.kind.whole_only,
            "CardNotShareable: the node runs the vendor's own device plugin, which gives whole cards only",
        ),
        (
            lambda c: wanted.filter.accepts_kind(c.kind),
            "CardTypeMismatch: the pod's annotations exclude this type or mode",
        ),
        (
            lambda c: wanted.filter.accepts_uuid(c.uuid),
            "CardUuidMismatch: the pod's annotations exclude these cards",
        ),
        (lambda c: c.kind.slots > 0, "CardTimeSlicingExhausted: the cards are registered with no slots"),
    ]
    for rule, reason in rules:
        cards = list(filter(rule, cards))
        if len(cards) < wanted.count:
            return reason
    each = f" on each of {wanted.count} {noun}s" if wanted.count > 1 else ""
    size = sorted(card.kind.memory_mib for card in cards)[-wanted.count]
    if size < wanted.memory_mib:
        return (
            f"CardInsufficientMemory: needs {wanted.memory_mib} MiB{each}, the node's {noun}s have {size} MiB"
        )
    cores = sorted(card.kind.cores for card in cards if card.kind.memory_mib >= wanted.memory_mib)[
        -wanted.count
    ]
    if cores < wanted.cores:
        return f"CardInsufficientCore: needs {wanted.cores} cores{each}, the node's {noun}s have {cores}"
    return f"NumaNotFit: no NUMA node has {wanted.count} suitable {noun}s"


def _shortages(wanted: SliceRequest) -> tuple[str, str, str]:
    noun = wanted.vendor.noun
    where = " on one NUMA node" if wanted.filter.numa_bind else ""
    none = f"no {noun} has" if wanted.count == 1 else f"fewer than {wanted.count} {noun}s{where} have"
    share = "all of its memory" if wanted.percentage == 100 else f"{wanted.percentage} percent of its memory"
    memory = f"{wanted.memory_mib} MiB" if wanted.memory_mib else share
    exclusive = wanted.filter.mutex or wanted.cores == 100 or wanted.whole
    return (
        f"CardInsufficientMemory: {none} {memory} free now",
        f"CardInsufficientCore: {none} {wanted.cores} cores free now"
        if wanted.cores
        else f"CardComputeUnitsExhausted: {none} both the memory and any cores free now",
        f"ExclusiveDeviceAllocateConflict: {none} been left idle, and the pod needs it to itself"
        if exclusive
        else f"CardTimeSlicingExhausted: {none} both the room and a free slot now",
    )

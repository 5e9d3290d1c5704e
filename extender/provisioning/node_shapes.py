"""What a node that does not exist yet will have: as its like, as its labels say, or at the least."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from extender.devices.cards import MAX_CARDS, MAX_FIGURE, Card, CardKind, Node
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.devices.vendors.protocol import Vendor
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.view import LedgerView
from extender.values.selectors import NodeRules
from extender.values.steps import Steps, in_batches

MAX_SAMPLES = 16

_SMALLEST_CARD_MIB = 100  # for pods that ask only for percentages, which pack alike on any card


class NodeShape(NamedTuple):
    """The cards of a new node or, if their number is unknown, a group of cards that must be on one node."""

    node: Node  # Its `allocatable` has only what is known.
    is_whole_node: bool

    def card_counts(self) -> dict[str, int]:
        """Count the cards by the resource that their node advertises."""
        return dict(Counter(card.kind.vendor.count_resource for card in self.node.cards))


def sample_nodes(ledger: LedgerView, eligibility: Eligibility, rules: NodeRules) -> Steps[list[Node]]:
    """Pick one node of each makeup among those with cards that the rules select, smallest first.

    Tainted ones count only if there are no others, since a taint may be passing or may set a pool apart.
    """
    has_cards = ledger.cards.slots.any(axis=0)
    rows = np.flatnonzero(eligibility.nodes(rules) & has_cards)
    if not len(rows):
        rows = np.flatnonzero(eligibility.selected(rules) & has_cards)
    by_kinds: dict[tuple[int, ...], int] = {}
    for batch in in_batches(rows.tolist()):
        by_kinds.update(zip(map(tuple, ledger.cards.kind[:, batch].T.tolist()), batch, strict=True))
        yield 1
    distinct = np.array(list(by_kinds.values()), np.intp)
    memory = ledger.cards.memory_mib[:, distinct].sum(axis=0)
    smallest_first = distinct[np.argsort(memory, kind="stable")].tolist()
    if len(smallest_first) > MAX_SAMPLES:  # The largest stay, so that a large pod still finds its node.
        del smallest_first[MAX_SAMPLES // 2 : -MAX_SAMPLES // 2]
    return [ledger.node_at(row) for row in smallest_first]


def possible_shapes(request: PodRequest, rules: NodeRules, samples: Sequence[Node]) -> Iterator[NodeShape]:
    """Yield the shapes to try for a pod. The first that holds it is the cautious choice."""
    if samples:
        yield from map(_like, samples)
        return
    slices_by_vendor: dict[Vendor, list[SliceRequest]] = {}
    for wanted in request.slices:
        slices_by_vendor.setdefault(wanted.vendor, []).append(wanted)
    kinds = [_assumed_kind(slices, rules) for slices in slices_by_vendor.values()]
    counts = [min(_labelled(kind.vendor, "count", rules), MAX_CARDS) for kind in kinds]
    if all(counts):
        yield NodeShape(_node_with(kinds, counts), is_whole_node=True)
        return
    most = [sum(wanted.count for wanted in slices) for slices in slices_by_vendor.values()]
    for size in range(max(wanted.count for wanted in request.slices), min(max(most), MAX_CARDS) + 1):
        yield NodeShape(_node_with(kinds, [min(size, each) for each in most]), is_whole_node=False)


def is_count_labelled(request: PodRequest, rules: NodeRules) -> bool:
    """Whether the rules select nodes by their number of cards."""
    return any(_labelled(wanted.vendor, "count", rules) for wanted in request.slices)


def _like(node: Node) -> NodeShape:
    """Copy a node's makeup. The copy's cards are healthy, and are not those that a pod can name."""
    cards = tuple(
        Card(f"new-{position}", position, replace(card.kind, unusable=""), card.numa, card.group)
        for position, card in enumerate(node.cards)
    )
    host = {name: node.allocatable[name] for name in ("cpu", "memory", "pods") if name in node.allocatable}
    return NodeShape(Node("", cards, host), is_whole_node=True)


def _assumed_kind(slices: Sequence[SliceRequest], rules: NodeRules) -> CardKind:
    """Describe cards of the labelled size, or else the smallest on which the pod could run at all."""
    vendor, accepted = slices[0].vendor, slices[0].filter
    least_mib = max(_SMALLEST_CARD_MIB, *(wanted.memory_mib for wanted in slices))
    memory_mib = min(_labelled(vendor, "memory", rules), MAX_FIGURE) or least_mib
    kind = CardKind(
        vendor, accepted.use_types[0] if accepted.use_types else "", memory_mib, vendor.cores_per_card
    )
    return replace(kind, mode=accepted.modes) if accepted.modes else kind


def _node_with(kinds: Sequence[CardKind], counts: Sequence[int]) -> Node:
    of_each_card = [kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]
    cards = []
    for index, kind in enumerate(of_each_card):
        cards.append(Card(f"new-{index}", index, kind, group=kind.vendor.module_of(index)))
    return Node("", tuple(cards))


def _labelled(vendor: Vendor, figure: str, rules: NodeRules) -> int:
    """Read a label such as `nvidia.com/gpu.count` from the node selector, or return 0."""
    label = f"{vendor.plain_resource or vendor.count_resource}.{figure}"
    values = [each.values[0] for each in rules.selector if each.key == label]
    return int(values[0][:18]) if values and values[0].isdecimal() else 0

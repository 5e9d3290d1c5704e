"""Finding where the pods that have lost their places must go, from where the others are."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from extender.placement.ledger.entries import PodSetKey
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.node_table import NodeTable
from extender.values.topology import HOSTNAME, Levels, SliceLayer, TopologyAssignment, TopologyRequest

Labels = Mapping[str, str]


class Replacement(NamedTuple):
    """Ranks that need new domains together."""

    ranks: list[int]
    beside: int | None  # the rank that they must share a domain of `level` with, if one has a place
    level: str
    slices: tuple[SliceLayer, ...]  # of which they have lost whole ones


def replacements(request: TopologyRequest, vacant: Sequence[int], size: int) -> Iterator[Replacement]:
    """Group the vacant ones of `size` ranks by the narrowest slice of theirs that still has a place."""
    is_vacant = set(vacant)
    survivors: dict[tuple[int, int], int | None] = {}  # by layer and slice

    def anchor(rank: int) -> tuple[int, int | None]:
        for layer in reversed(range(len(request.slices))):
            width = request.slices[layer].size
            first = rank // width * width
            if (layer, first) not in survivors:
                survivors[layer, first] = _first_placed(range(first, min(first + width, size)), is_vacant)
            if survivors[layer, first] is not None:
                return layer, survivors[layer, first]
        return -1, None

    for (layer, beside), ranks in groupby(vacant, key=anchor):
        level = request.slices[layer].level if beside is not None else ""
        yield Replacement(list(ranks), beside, level, request.slices[layer + 1 :])


def required_domain(holds: Holds, key: PodSetKey) -> Labels | None:
    """Return the labels that further pods of a pod set need. None: it is not known which domain it is in."""
    domains = holds.pod_sets[key].domains if key in holds.pod_sets else None
    if domains is None or not domains.assignment.domains:
        return {}
    if domains.needs is None:
        return None
    levels, request = domains.needs
    if not request.required:
        return {}
    for member in (key, *domains.group):
        own = holds.pod_sets[member].domains if member in holds.pod_sets else None
        if own is not None and own.anchor:
            return path_to(own.anchor, levels, request.required)
    return None


def find_anchor(table: NodeTable, assignment: TopologyAssignment) -> Labels:
    """Return the labels of an assigned domain and of those above it, or none if its nodes are all gone."""
    for domain, _ in assignment.domains:
        if assignment.levels != (HOSTNAME,):
            return dict(zip(assignment.levels, domain, strict=True))
        rows = table.with_label_value.get((HOSTNAME, domain[0]), 0)
        if rows and (node := table.nodes[rows.bit_length() - 1]):
            return node.labels
    return {}


def path_to(labels: Labels, levels: Levels, level: str) -> Labels:
    """Pick from a node's labels those that name its domain of a level."""
    path = levels[: levels.index(level) + 1] if level else ()
    return {name: labels[name] for name in path if name in labels}


def _first_placed(ranks: range, vacant: Container[int]) -> int | None:
    return next((rank for rank in ranks if rank not in vacant), None)

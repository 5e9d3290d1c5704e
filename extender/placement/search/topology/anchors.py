"""Finding where the pods that have lost their places must go, from where the others are."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from extender.placement.ledger.entries import PodSetKey
from extender.placement.ledger.holds import Holds
from extender.values.topology import Levels, SliceLayer, TopologyRequest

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


def required_domain(holds: Holds, key: PodSetKey) -> Labels:
    """Return the labels of the domain that a pod set requires and is in. None yet gives no labels."""
    held = holds.pod_sets.get(key)
    if held is None or held.domains is None or held.domains.needs is None:
        return {}
    needs = held.domains.needs
    return path_to(labels_of_a_place(holds, key), needs.levels, needs.request.required)


def labels_of_a_place(holds: Holds, key: PodSetKey) -> Labels:
    """Return the labels of a node on which a pod set or its group has a place, or none."""
    domains = holds.pod_sets[key].domains
    for member in (key, *domains.group) if domains else ():
        for labels in holds.labels_by_domain(member).values():
            return labels
    return {}


def path_to(labels: Labels, levels: Levels, level: str) -> Labels:
    """Pick from a node's labels those that name its domain of a level."""
    path = levels[: levels.index(level) + 1] if level else ()
    return {name: labels[name] for name in path if name in labels}


def _first_placed(ranks: range, vacant: Container[int]) -> int | None:
    return next((rank for rank in ranks if rank not in vacant), None)

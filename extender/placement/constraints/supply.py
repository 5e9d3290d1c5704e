"""Where an unbound claim could get a volume: from those that are free, or from a driver's capacity."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.placement.ledger.columns import Amounts
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.quantities import parse_amount
from extender.values.selectors import AffinityTerm, Requirement, Selector, matches, parse_selector
from extender.values.storage import BETA_CLASS, VolumeRequest
from extender.values.topology import HOSTNAME

ANY_NODE = AffinityTerm((), (Requirement("metadata.name", "NotIn"),))

# A node must have one of these labels. None: any node will do.
Reach = tuple[tuple[str, str], ...] | None


class Offer(NamedTuple):
    """What a PersistentVolume has for a claim that is yet to be bound to it."""

    storage_class: str
    size: int
    access_modes: frozenset[str]
    is_block: bool
    labels: dict[str, str]
    reach: Reach

    def serves(self, request: VolumeRequest) -> bool:
        return (
            self.size >= request.size
            and self.is_block == request.is_block
            and self.access_modes >= request.access_modes
            and (not request.selector or matches(request.selector, self.labels))
        )


class Capacity(NamedTuple):
    """A CSIStorageCapacity."""

    storage_class: str
    largest_volume: int
    reach: Reach


class Supply:
    """Some volumes, counted by the nodes that can reach them."""

    def __init__(self, reaches: Iterable[Reach]) -> None:
        found = list(reaches)
        self.total = len(found)
        self.anywhere = found.count(None)
        self.by_label = Counter(label for reach in found for label in reach or ())
        values: dict[str, list[str]] = {}
        for key, value in self.by_label:
            values.setdefault(key, []).append(value)
        terms = (AffinityTerm((Requirement(key, "In", tuple(values[key])),), ()) for key in values)
        self.terms = (ANY_NODE,) if self.anywhere else tuple(terms)  # for the nodes that reach any
        self.is_unknown = False
        self.by_row: tuple[int, Amounts] | None = None  # kept by the checker, with the node table's revision

    @classmethod
    def unknown(cls) -> "Supply":
        """Stand in for too many to count."""
        supply = cls([None])
        supply.is_unknown = True
        return supply


def read_offer(volume: Json) -> Offer:
    spec = volume["spec"]
    required = (spec.get("nodeAffinity") or {}).get("required")
    return Offer(
        storage_class=annotations_of(volume).get(BETA_CLASS, spec.get("storageClassName") or ""),
        size=parse_amount("storage", (spec.get("capacity") or {}).get("storage", "0")),
        access_modes=frozenset(spec.get("accessModes") or ()),
        is_block=spec.get("volumeMode") == "Block",
        labels=dict(labels_of(volume)),
        reach=_reach(map(parse_selector, required["nodeSelectorTerms"])) if required else None,
    )


def read_capacity(obj: Json) -> Capacity:
    topology = obj.get("nodeTopology")
    largest = parse_amount("storage", obj.get("maximumVolumeSize") or obj.get("capacity") or "0")
    return Capacity(
        obj["storageClassName"], largest, () if topology is None else _reach([parse_selector(topology)])
    )


def _reach(selectors: Iterable[Selector]) -> Reach:
    """Keep one `In` of each selector, so that thousands can be added up. That never rules out more nodes."""
    labels: dict[tuple[str, str], None] = {}
    for selector in selectors:
        listing = [each for each in selector if each.operator == "In"]
        if not listing:
            return None
        key, _, values = next((each for each in listing if each.key == HOSTNAME), listing[-1])
        labels |= dict.fromkeys((key, value) for value in values)
    return tuple(labels)

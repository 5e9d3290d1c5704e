"""What a pod set asks of the network, and the domains that it is given. The names are Kueue's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from extender.values.objects import Json

HOSTNAME = "kubernetes.io/hostname"
MAX_SLICE_LAYERS = 3

Levels = tuple[str, ...]  # the node labels of a Topology, widest first
Domain = tuple[str, ...]  # a value for each level


class SliceLayer(NamedTuple):
    """Each run of `size` ranks must be in one domain of the level."""

    level: str
    size: int


class TopologyRequest(NamedTuple):
    """With neither a required nor a preferred level, the pod set as a whole is unconstrained."""

    required: str = ""
    preferred: str = ""
    slices: tuple[SliceLayer, ...] = ()  # widest first
    group: str = ""  # The pod sets of one group share a domain.

    @property
    def is_hard(self) -> bool:
        """Whether it can keep pods from room that is free."""
        return bool(self.required or self.slices)

    def fits_levels(self, levels: Levels) -> bool:
        """Whether a Topology has the levels that it names, with no slice wider than what it is part of."""
        named = [
            name for name in (self.required or self.preferred, *(each.level for each in self.slices)) if name
        ]
        if not set(named).issubset(levels):
            return False
        return named == sorted(named, key=levels.index)

    def fault(self) -> str:
        """Say why no Topology could serve it, or return ""."""
        sizes = [layer.size for layer in self.slices]
        if len(sizes) > MAX_SLICE_LAYERS:
            return f"it may have at most {MAX_SLICE_LAYERS} layers of slices"
        if any(size < 1 for size in sizes):
            return "the size of a slice must be at least 1"
        if any(wider % narrower for wider, narrower in pairwise(sizes)):
            return "the size of each layer of slices must divide that of the layer before it"
        return "a pod set in a group cannot have slices" if sizes and self.group else ""


class TopologyNeeds(NamedTuple):
    """A pod set's request, with the levels of its flavor's Topology."""

    levels: Levels
    request: TopologyRequest


class TopologyAssignment(NamedTuple):
    """How many of a pod set's pods go to each domain, in the order of their ranks.

    A domain that replaces a lost one takes its position, so that the other ranks keep theirs. The list is
    then no longer sorted, and can name a domain twice.
    """

    levels: Levels
    domains: tuple[tuple[Domain, int], ...]

    def pods_by_domain(self) -> Counter[Domain]:
        counts: Counter[Domain] = Counter()
        for domain, pods in self.domains:
            counts[domain] += pods
        return counts

    def by_rank(self) -> list[Domain]:
        ranks: list[Domain] = []
        for domain, pods in self.domains:
            ranks += [domain] * pods
        return ranks

    def with_ranks(self, ranks: Sequence[Domain]) -> "TopologyAssignment":
        """Return the assignment of the same levels that has this domain for each rank."""
        return self._replace(domains=tuple((domain, len(list(run))) for domain, run in groupby(ranks)))

    def limited_to(self, pods: int) -> "TopologyAssignment":
        """Return the assignment of the first few ranks."""
        domains = []
        for domain, count in self.domains:
            if pods <= 0:
                break
            domains.append((domain, min(count, pods)))
            pods -= count
        return self._replace(domains=tuple(domains))


def read_topology_request(request: Json | None) -> TopologyRequest | None:
    """Read a pod set's `topologyRequest`. One that only names index labels asks for nothing."""
    if not request:
        return None
    layers = request.get("podsetSliceRequiredTopologyConstraints") or ()
    slices = tuple(SliceLayer(layer["topology"], layer["size"]) for layer in layers)
    if not slices and (level := request.get("podSetSliceRequiredTopology")):
        slices = (SliceLayer(level, request.get("podSetSliceSize") or 0),)
    required, preferred = request.get("required") or "", request.get("preferred") or ""
    if not (required or preferred or slices or request.get("unconstrained") is not None):
        return None
    group = request.get("podSetGroupName") or ""
    return TopologyRequest(required, "" if required else preferred, slices, group)


def assigned_levels(levels: Levels) -> Levels:
    """Return the levels that an assignment lists. A hostname says it all, so it stands alone."""
    return (HOSTNAME,) if levels[-1] == HOSTNAME else levels


def domain_of(labels: Mapping[str, str], levels: Iterable[str]) -> Domain | None:
    """Return the domain of a node with these labels, or None if it lacks one of the levels."""
    try:
        return tuple([labels[level] for level in levels])
    except KeyError:
        return None

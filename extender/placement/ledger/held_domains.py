"""The domains of an admitted pod set, and which of its ranks lack a place in theirs."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from extender.placement.ledger.entries import PodSetKey
from extender.values.topology import Domain, TopologyAssignment, TopologyNeeds


@dataclass
class HeldDomains:
    """The assignment here is the present one. The Workload's status follows it."""

    assignment: TopologyAssignment
    needs: TopologyNeeds | None  # None if its Topology is gone. No domain can then replace another.
    group: tuple[PodSetKey, ...] = ()  # the other pod sets that share its domain
    elastic: bool = False  # Its ranks come and go at the end. Other pod sets keep theirs when pods are done.
    was_complete: bool = False  # All its pods have had places at once, which an adopted one's may never have.
    # The labels of one of its nodes. They say which wider domains it is in, even after that node is lost.
    anchor: Mapping[str, str] = field(default_factory=dict)

    def vacant_ranks(self, places: Counter[Domain], pods: int, lost: Container[Domain]) -> list[int]:
        """List the ranks that need a place, if the pod set has these `places` and needs one for `pods`.

        Which of a domain's pods has lost its place is not known, so its last ranks stand for them. Pods that
        are done leave vacancies that nobody needs, so the domains that are known to be `lost` come first.
        """
        left, ranks = places.copy(), 0
        surely: list[int] = []
        others: list[int] = []
        for domain, assigned in self.assignment.domains:
            placed = min(assigned, left[domain])
            left[domain] -= placed
            (surely if domain in lost else others).extend(range(ranks + placed, ranks + assigned))
            ranks += assigned
        needed = pods - (ranks - len(surely) - len(others))
        return sorted([*surely, *others, *range(ranks, pods)][: max(needed, 0)])

    def assign(self, ranks: Iterable[int], domains: Iterable[Domain]) -> None:
        """Give ranks new domains, for as many as there are of both. Ranks beyond the last are added."""
        new: Mapping[int, Domain] = dict(zip(ranks, domains, strict=False))
        by_rank = self.assignment.by_rank()
        for rank, domain in new.items():
            if rank < len(by_rank):
                by_rank[rank] = domain
            else:
                by_rank.append(domain)
        self.assignment = self.assignment.with_ranks(by_rank)

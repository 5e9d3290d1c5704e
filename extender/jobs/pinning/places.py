"""The places of one pod set's domains, while a plan gives them out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from extender.values.steps import Steps, in_batches
from extender.values.topology import Domain, TopologyAssignment


class _Run(NamedTuple):
    """Consecutive ranks that have one domain."""

    first: int
    last: int
    domain: Domain


class Places:
    """Knows each rank's domain, and how many more pods each domain can take."""

    def __init__(self, held: Mapping[Domain, int] | None) -> None:
        """`held` has the places that the ledger keeps in each domain, if it keeps any for the pod set."""
        self.assigned: Counter[Domain] = Counter()
        self._held = held
        self._taken: Counter[Domain] = Counter()
        self._runs: list[_Run] = []
        self._firsts: list[int] = []  # the first rank of each run

    def lay_out(self, assignment: TopologyAssignment) -> Steps[None]:
        rank = 0
        for batch in in_batches(assignment.domains):
            for domain, pods in batch:
                self._runs.append(_Run(rank, rank + pods - 1, domain))
                self._firsts.append(rank)
                self.assigned[domain] += pods
                rank += pods
            yield 1

    def take(self, domain: Domain) -> None:
        self._taken[domain] += 1

    def is_free(self, domain: Domain) -> bool:
        taken = self._taken[domain]
        return taken < self.assigned[domain] and (self._held is None or taken < self._held.get(domain, 0))

    def domain_of_rank(self, rank: int) -> Domain | None:
        position = bisect_right(self._firsts, rank) - 1
        return self._runs[position].domain if position >= 0 and rank <= self._runs[position].last else None

    def forget_full_domains(self) -> Steps[None]:
        """Make `nearest_free` quick. From here on, `domain_of_rank` knows only the free domains."""
        runs: list[_Run] = []
        for batch in in_batches(self._runs):
            runs += [run for run in batch if self.is_free(run.domain)]
            yield 1
        self._runs, self._firsts = runs, [run.first for run in runs]

    def nearest_free(self, rank: int) -> Domain | None:
        """Return the free domain whose ranks are closest to this one. The lower one wins a tie."""
        while self._runs:
            position = self._nearest_run(rank)
            if self.is_free(domain := self._runs[position].domain):
                return domain
            del self._runs[position], self._firsts[position]
        return None

    def _nearest_run(self, rank: int) -> int:
        above = bisect_right(self._firsts, rank)
        if above == 0:
            return 0
        if above == len(self._runs) or rank - self._runs[above - 1].last <= self._runs[above].first - rank:
            return above - 1
        return above

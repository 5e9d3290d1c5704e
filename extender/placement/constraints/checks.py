"""Each of kube-scheduler's rules, as arithmetic on the counts of all nodes at once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from extender.placement.constraints.domains import Domains, intersections
from extender.placement.constraints.queries import Query
from extender.placement.constraints.unmet import Unmet
from extender.placement.ledger.columns import Amounts, Mask
from extender.values.pod_rules import Spread


class Check(Protocol):
    """One constraint of one pod set, on the ledger as it is at one moment. All columns are by row."""

    @property
    def unmet(self) -> Unmet: ...

    @property
    def query(self) -> Query | None:
        """The bookings that it depends on."""

    def open_rows(self) -> Mask:
        """Mark where the next pod may go."""

    def capacity(self, pods: Amounts) -> Amounts:
        """Cut down the pods that each node has room for to those that it could ever be allowed."""

    def room(self, pods: Amounts) -> int:
        """Count the most pods that could be placed one after another, given each node's `capacity`."""

    def broken(self, places: Amounts) -> Mask:
        """Mark where the pod set's places, which are booked and so have been counted, break the rule."""


@dataclass
class OnlyOn:
    """The pods are limited to some nodes, whatever is booked."""

    unmet: Unmet
    nodes: Mask
    query = None

    def open_rows(self) -> Mask:
        return self.nodes

    def capacity(self, pods: Amounts) -> Amounts:
        return pods * self.nodes

    def room(self, pods: Amounts) -> int:
        return int(pods.sum())

    def broken(self, places: Amounts) -> Mask:
        return (places > 0) & ~self.nodes


@dataclass
class Exclusion:
    """A pod may not share a domain with some others: anti-affinity, host ports, disks, ReadWriteOncePod."""

    unmet: Unmet
    query: Query
    domains: Domains
    counts: Amounts
    counts_itself: bool

    def open_rows(self) -> Mask:
        is_open: Mask = self.domains.around(self.counts) == 0
        return is_open

    def capacity(self, pods: Amounts) -> Amounts:
        pods = pods * self.open_rows()
        return np.where(self.domains.labelled, np.minimum(pods, 1), pods) if self.counts_itself else pods

    def room(self, pods: Amounts) -> int:
        if not self.counts_itself:
            return int(pods.sum())
        return int(np.count_nonzero(self.domains.totals(pods)) + pods[~self.domains.labelled].sum())

    def broken(self, places: Amounts) -> Mask:
        return (places > 0) & (self.domains.around(self.counts) > self.counts_itself)


@dataclass
class Affinity:
    """Each of a node's domains must have a pod that matches all the terms.

    If no such pod is anywhere, one that matches its own terms may be the first, in any domain.
    """

    unmet: Unmet
    query: Query
    topologies: list[Domains]  # one for each term
    counts: Amounts
    counts_itself: bool

    @property
    def is_first_of_its_kind(self) -> bool:
        return self._may_be_first(self.counts)

    def open_rows(self) -> Mask:
        return (
            intersections(self.topologies).labelled if self.is_first_of_its_kind else self._near(self.counts)
        )

    def capacity(self, pods: Amounts) -> Amounts:
        return pods * self.open_rows()

    def room(self, pods: Amounts) -> int:
        if self.is_first_of_its_kind:  # The others must follow the first.
            return int(intersections(self.topologies).totals(pods).max())
        return int(pods.sum())

    def broken(self, places: Amounts) -> Mask:
        others = np.maximum(self.counts - places * self.counts_itself, 0)
        if not self._may_be_first(others):
            return (places > 0) & ~self._near(others)
        domains = intersections(self.topologies)
        fullest = domains.totals(places).argmax()
        together: Mask = (domains.by_row == fullest) & domains.labelled
        return (places > 0) & ~together

    def _may_be_first(self, counts: Amounts) -> bool:
        return self.counts_itself and not any(counts[each.labelled].any() for each in self.topologies)

    def _near(self, counts: Amounts) -> Mask:
        near: Mask = np.all([each.around(counts) > 0 for each in self.topologies], axis=0)
        return near


@dataclass
class Skew:
    """A domain may have at most `maxSkew` more matching pods than the emptiest."""

    unmet: Unmet
    query: Query
    spread: Spread
    domains: Domains
    eligible: Mask  # the nodes that make up the domains. The pods on others are not counted.
    counts: Amounts
    counts_itself: bool

    def open_rows(self) -> Mask:
        totals = self._totals()
        is_open: Mask = totals[self.domains.by_row] + self.counts_itself <= self._most(totals)
        return is_open & self.domains.labelled

    def capacity(self, pods: Amounts) -> Amounts:
        return pods * (self.domains.labelled if self.counts_itself else self.open_rows())

    def room(self, pods: Amounts) -> int:
        if not self.counts_itself:
            return int(pods.sum())
        totals, capacities = self._totals(), self.domains.totals(pods)
        return int(np.clip(self._most(totals + capacities) - totals, 0, capacities).sum())

    def broken(self, places: Amounts) -> Mask:
        totals = self._totals()
        return (places > 0) & (~self.domains.labelled | (totals[self.domains.by_row] > self._most(totals)))

    def _totals(self) -> Amounts:
        return self.domains.totals(self.counts * self.eligible)

    def _most(self, totals: Amounts) -> int:
        """Return the most pods that a domain may have while the domains have these."""
        of_eligible = totals[self.domains.totals(self.eligible) > 0]
        fewest = int(of_eligible.min()) if len(of_eligible) >= self.spread.min_domains else 0
        return fewest + self.spread.max_skew


@dataclass
class FreeVolumes:
    """Each pod needs volumes of its own, and only those that exist can be had."""

    unmet: Unmet
    query: Query
    left: Amounts  # of those that each node reaches, after the places on that node
    left_in_all: int
    each_pod: int

    def open_rows(self) -> Mask:
        return np.minimum(self.left, self.left_in_all) >= self.each_pod

    def capacity(self, pods: Amounts) -> Amounts:
        return np.clip(self.left // self.each_pod, 0, pods)

    def room(self, pods: Amounts) -> int:
        return min(int(pods.sum()), max(0, self.left_in_all // self.each_pod))

    def broken(self, places: Amounts) -> Mask:
        return (places > 0) & (self.left < 0)  # A move would not cure a lack in all.


@dataclass
class QuotaLimit:
    """A ResourceQuota's limit on what a namespace's pods use of one resource."""

    unmet: Unmet
    query: Query
    rows: int
    left: int
    each_pod: int

    def open_rows(self) -> Mask:
        return np.full(self.rows, self.left >= self.each_pod)

    def capacity(self, pods: Amounts) -> Amounts:
        return pods

    def room(self, pods: Amounts) -> int:
        return max(0, self.left // self.each_pod)

    def broken(self, places: Amounts) -> Mask:
        return (places > 0) & (self.left < 0)

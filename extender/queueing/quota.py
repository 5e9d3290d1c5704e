"""The quota tree: ClusterQueues under cohorts under cohorts, with borrowing and lending limits."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from extender.queueing.model.queues import ClusterQueue, Cohort, Quota, Usage

Pair = tuple[str, str]  # flavor and resource


class QuotaNode:
    def __init__(self, name: str, quotas: Mapping[Pair, Quota]) -> None:
        self.name = name
        self.quotas = quotas
        self.parent: QuotaNode | None = None
        self.total: Usage = {pair: quota.nominal for pair, quota in quotas.items()}  # with what children lend
        self.used: Usage = {}  # in a cohort, only what its children use beyond what they keep

    @property
    def root(self) -> "QuotaNode":
        return self.parent.root if self.parent else self

    def path(self) -> list["QuotaNode"]:
        """From here up to the root."""
        return [self, *self.parent.path()] if self.parent else [self]

    def kept(self, pair: Pair) -> int:
        limit = self.quotas[pair].lending_limit if pair in self.quotas else None
        return 0 if limit is None else max(0, self.total[pair] - limit)

    def available(self, pair: Pair, *, when_idle: bool = False) -> int:
        total, used = self.total.get(pair, 0), 0 if when_idle else self.used.get(pair, 0)
        if self.parent is None:
            return total - used
        kept = self.kept(pair)
        shared = self.parent.available(pair, when_idle=when_idle)
        if pair in self.quotas and (limit := self.quotas[pair].borrowing_limit) is not None:
            shared = min(shared, total - kept - max(0, used - kept) + limit)
        return max(0, kept - used) + max(0, shared)

    def fits(self, usage: Usage) -> bool:
        return all(not amount or amount <= self.available(pair) for pair, amount in usage.items())

    def is_borrowing(self, pair: Pair) -> bool:
        return self.used.get(pair, 0) > self.total.get(pair, 0)

    def borrowing_height(self, pair: Pair, amount: int) -> int:
        """How far up the tree the quota for this much more would come from: 0 is the queue's own."""
        height = 0
        node: QuotaNode | None = self
        while node is not None and node.parent is not None and amount:
            used = node.used.get(pair, 0)
            if used + amount <= node.total.get(pair, 0):
                break
            amount -= max(0, node.kept(pair) - used)
            node, height = node.parent, height + 1
        return height

    def add(self, usage: Usage, sign: int = 1) -> None:
        for pair, amount in usage.items():
            self._add(pair, sign * amount)

    def _add(self, pair: Pair, amount: int) -> None:
        before = self.used.get(pair, 0)
        self.used[pair] = before + amount
        if self.parent is not None:
            kept = self.kept(pair)
            self.parent._add(pair, max(0, before + amount - kept) - max(0, before - kept))


@contextmanager
def supposing(changes: Iterable[tuple[QuotaNode, Usage]], sign: int) -> Iterator[None]:
    """Add or take away usage for the time being."""
    changes = list(changes)
    for node, usage in changes:
        node.add(usage, sign)
    try:
        yield
    finally:
        for node, usage in changes:
            node.add(usage, -sign)


def build_tree(queues: Iterable[ClusterQueue], cohorts: Mapping[str, Cohort]) -> dict[str, QuotaNode]:
    """The nodes of the ClusterQueues, with no usage. Those under a cycle of cohorts are left out."""
    inner: dict[str, QuotaNode] = {}

    def cohort_node(name: str) -> QuotaNode:
        if name not in inner:
            cohort = cohorts.get(name)  # Naming a cohort is enough to create it.
            inner[name] = QuotaNode(name, cohort.quotas if cohort else {})
            inner[name].parent = cohort_node(cohort.parent) if cohort and cohort.parent else None
        return inner[name]

    leaves = {}
    for name in cohorts:
        if not reaches_cycle(name, cohorts):
            cohort_node(name)
    for queue in queues:
        if not reaches_cycle(queue.cohort, cohorts):
            leaves[queue.name] = QuotaNode(queue.name, queue.quotas)
            leaves[queue.name].parent = cohort_node(queue.cohort) if queue.cohort else None
    for node in sorted([*leaves.values(), *inner.values()], key=lambda node: -len(node.path())):
        if node.parent is not None:
            for pair, total in node.total.items():
                node.parent.total[pair] = node.parent.total.get(pair, 0) + total - node.kept(pair)
    return leaves


def reaches_cycle(name: str, cohorts: Mapping[str, Cohort]) -> bool:
    seen = set()
    while name in cohorts and name not in seen:
        seen.add(name)
        name = cohorts[name].parent
    return name in seen

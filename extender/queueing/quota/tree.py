"""The quota tree: ClusterQueues under cohorts under cohorts, with borrowing and lending limits."""

from collections.abc import Iterable, Mapping
from typing import Self

from extender.queueing.model.queues import ClusterQueue, Cohort, FlavorResource, Usage, reaches_cycle


class QuotaNode:
    """One ClusterQueue or cohort. It does not change once the tree is built."""

    def __init__(self, owner: ClusterQueue | Cohort, parent: "QuotaNode | None") -> None:
        self.name = owner.name
        self.quotas = quotas = owner.quotas
        self.weight = owner.weight
        self.parent = parent
        self.path: list[QuotaNode] = [self, *parent.path] if parent else [self]  # from here to the root
        self.total: Usage = {pair: quota.nominal for pair, quota in quotas.items()}  # with what children lend
        self.kept: Usage = {}  # the parts of the total that lending limits keep from the rest of the tree

    def lend_to_parent(self) -> None:
        """Divide the total into what is kept and what the parent gets, once all children have done so."""
        for pair, quota in self.quotas.items():
            if quota.lending_limit is not None:
                self.kept[pair] = max(0, self.total[pair] - quota.lending_limit)
        if self.parent is not None:
            for pair, total in self.total.items():
                self.parent.total[pair] = self.parent.total.get(pair, 0) + total - self.kept.get(pair, 0)


class QuotaTree:
    """The quotas, and what is used of each. A search works on a copy, which costs almost nothing."""

    def __init__(self, queues: Iterable[ClusterQueue], cohorts: Mapping[str, Cohort]) -> None:
        """Build the tree with no usage. Queues under a cycle of cohorts are left out."""
        self.queues, self.cohorts = _build_nodes(queues, cohorts)
        self._members: dict[QuotaNode, list[str]] = {}  # by root
        for name, node in self.queues.items():
            self._members.setdefault(node.path[-1], []).append(name)
        # A cohort's usage is what its children use beyond what they keep. A node's usage is replaced as a
        # whole, never edited, so that copies can share it.
        self._used: dict[QuotaNode, Usage] = {}
        self._lendable: dict[QuotaNode, dict[str, int]] = {}  # filled on demand, and shared by copies

    def copy(self) -> Self:
        return self._with_usage(self._used.copy())

    def copy_of_path(self, queue: str) -> Self:
        """Copy only the usage of one ClusterQueue and its cohorts, which is quicker in a large tree."""
        path = self.queues[queue].path
        return self._with_usage({node: self._used[node] for node in path if node in self._used})

    def _with_usage(self, used: dict[QuotaNode, Usage]) -> Self:
        tree = object.__new__(type(self))  # `copy.copy` takes five times as long, and a search makes many.
        tree.queues, tree.cohorts = self.queues, self.cohorts
        tree._members, tree._lendable, tree._used = self._members, self._lendable, used
        return tree

    def cohort_members(self, queue: str) -> list[str]:
        """List the ClusterQueues that share quota with this one, itself included."""
        return self._members[self.queues[queue].path[-1]] if queue in self.queues else []

    def add(self, queue: str, usage: Usage, sign: int = 1) -> None:
        """Charge a ClusterQueue or, with a `sign` of -1, give quota back."""
        changes = {pair: sign * amount for pair, amount in usage.items()}
        for node in self.queues[queue].path if queue in self.queues else ():
            used = self._used[node] = dict(self._used.get(node, ()))
            for pair, amount in changes.items():
                before, kept = used.get(pair, 0), node.kept.get(pair, 0)
                used[pair] = before + amount
                changes[pair] = max(0, before + amount - kept) - max(0, before - kept)

    def used(self, node: QuotaNode, pair: FlavorResource) -> int:
        return self._used[node].get(pair, 0) if node in self._used else 0

    def usage_of(self, node: QuotaNode) -> Mapping[FlavorResource, int]:
        return self._used.get(node, {})

    def is_borrowing(self, node: QuotaNode, pair: FlavorResource) -> bool:
        return self.used(node, pair) > node.total.get(pair, 0)

    def available(self, queue: str, pair: FlavorResource, *, when_idle: bool = False) -> int:
        """Work out what a ClusterQueue could still use, borrowing included. Kueue has the same formula."""
        return self._available(self.queues[queue], pair, when_idle=when_idle)

    def lendable(self, cohort: QuotaNode) -> Mapping[str, int]:
        """Work out by resource the most that a cohort could get in an idle tree, over all flavors."""
        if cohort not in self._lendable:
            amounts = self._lendable[cohort] = {}
            for pair in cohort.path[-1].total:
                amounts[pair[1]] = amounts.get(pair[1], 0) + self._available(cohort, pair, when_idle=True)
        return self._lendable[cohort]

    def _available(self, user: QuotaNode, pair: FlavorResource, *, when_idle: bool) -> int:
        *below, root = user.path
        available = root.total.get(pair, 0) - (0 if when_idle else self.used(root, pair))
        for node in reversed(below):
            total, kept = node.total.get(pair, 0), node.kept.get(pair, 0)
            used = 0 if when_idle else self.used(node, pair)
            if pair in node.quotas and (limit := node.quotas[pair].borrowing_limit) is not None:
                available = min(available, total - kept - max(0, used - kept) + limit)
            available = max(0, kept - used) + max(0, available)
        return available

    def fits(self, queue: str, usage: Usage) -> bool:
        return all(not amount or amount <= self.available(queue, pair) for pair, amount in usage.items())

    def borrowing_height(self, queue: str, pair: FlavorResource, amount: int) -> int:
        """Count how far up the tree the quota for this much more would come from: 0 is the queue's own."""
        path = self.queues[queue].path
        for height, node in enumerate(path[:-1]):
            used = self.used(node, pair)
            if not amount or used + amount <= node.total.get(pair, 0):
                return height
            amount -= max(0, node.kept.get(pair, 0) - used)
        return len(path) - 1

    def borrowing(self, queue: str, usage: Usage) -> int:
        """Measure how much this usage would borrow: 0 if not at all.

        The heights are added up over the flavors, so that a flavor that need not borrow always counts.
        """
        heights: dict[str, int] = {}
        for pair, amount in usage.items():
            heights[pair[0]] = max(heights.get(pair[0], 0), self.borrowing_height(queue, pair, amount))
        return sum(heights.values())


def _build_nodes(
    queues: Iterable[ClusterQueue], cohorts: Mapping[str, Cohort]
) -> tuple[dict[str, QuotaNode], dict[str, QuotaNode]]:
    """Return the nodes of the ClusterQueues, and those of the cohorts."""
    inner: dict[str, QuotaNode] = {}

    def cohort_node(name: str) -> QuotaNode | None:
        if name and name not in inner:
            cohort = cohorts.get(name) or Cohort(name, "", {})  # Naming a cohort is enough to create it.
            inner[name] = QuotaNode(cohort, cohort_node(cohort.parent))
        return inner.get(name)

    for name in cohorts:
        if not reaches_cycle(name, cohorts):
            cohort_node(name)
    leaves = {
        queue.name: QuotaNode(queue, cohort_node(queue.cohort))
        for queue in queues
        if not reaches_cycle(queue.cohort, cohorts)
    }
    for node in sorted([*leaves.values(), *inner.values()], key=lambda node: -len(node.path)):
        node.lend_to_parent()
    return leaves, inner

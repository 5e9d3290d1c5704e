"""The nodes of a cluster, grouped by the levels of a Topology."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from extender.placement.constraints.domains import Domains
from extender.placement.ledger.columns import Mask, Rows
from extender.placement.ledger.node_table import NodeTable
from extender.values.steps import Steps, in_batches, sort_in_steps
from extender.values.topology import Domain, Levels, domain_of

_TREES_KEPT = 16


class DomainTree(NamedTuple):
    """Depth 0 is the whole cluster, and depth 1 the widest level.

    At each depth the domains are numbered from 1 in the order of their paths. So two racks of one name in
    different blocks are two domains, and a node that lacks any level's label is in none.
    """

    levels: Levels
    by_depth: list[Domains]
    paths: list[Domain | None]  # by row

    def depth_of(self, level: str) -> int:
        """Return the depth of a level, or 0 for none."""
        return self.levels.index(level) + 1 if level else 0

    def rows_of(self, depth: int, number: int) -> Mask:
        rows: Mask = self.by_depth[depth].by_row == number
        return rows

    def path_of(self, depth: int, number: int) -> Domain:
        path = self.paths[int(self.rows_of(depth, number).argmax())] if number else None
        return (path or ())[:depth]

    def ancestors(self, depth: int, wider_depth: int) -> Rows:
        """Give each domain of a depth the number of the wider one that it is in."""
        by_row = self.by_depth[depth].by_row
        ancestors = np.zeros(by_row.max(initial=0) + 1, np.intp)
        ancestors[by_row] = self.by_depth[wider_depth].by_row
        return ancestors


class DomainTrees:
    """Builds a tree when it is first needed, and keeps it until a node changes."""

    def __init__(self) -> None:
        self._trees: OrderedDict[Levels, tuple[int, DomainTree]] = OrderedDict()  # with the table's revision

    def of(self, table: NodeTable, levels: Levels) -> Steps[DomainTree]:
        kept = self._trees.pop(levels, None)
        if kept is None or kept[0] != table.revision:
            kept = table.revision, (yield from _build(table, levels))
        self._trees[levels] = kept
        if len(self._trees) > _TREES_KEPT:
            self._trees.popitem(last=False)
        return kept[1]


def _build(table: NodeTable, levels: Levels) -> Steps[DomainTree]:
    paths: list[Domain | None] = []
    for batch in in_batches(list(table.nodes)):
        paths += [domain_of(node.labels, levels) if node else None for node in batch]
        yield 1
    labelled = [(path, row) for row, path in enumerate(paths) if path is not None]
    in_order = yield from sort_in_steps(labelled, key=lambda each: each)
    rows = np.array([row for _, row in in_order], np.intp)

    begins_domain = np.arange(len(rows)) == 0  # Only the first row begins the whole cluster.
    by_depth = []
    for depth in range(len(levels) + 1):
        if depth:
            values = np.array([path[depth - 1] for path, _ in in_order], object)
            begins_domain[1:] |= values[1:] != values[:-1]
        by_row = np.zeros(len(paths), np.intp)
        by_row[rows] = np.cumsum(begins_domain)
        by_depth.append(Domains(by_row))
        yield 1 + len(rows) // 500
    return DomainTree(levels, by_depth, paths)

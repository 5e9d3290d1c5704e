"""Topology domains: the groups of nodes that have one value of a label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from extender.placement.ledger.columns import Amounts, Mask, Rows
from extender.placement.ledger.node_table import NodeTable


class Domains(NamedTuple):
    """Domains are numbered from 1. The nodes that lack the label are in none, and have the number 0."""

    by_row: Rows

    @property
    def labelled(self) -> Mask:
        return self.by_row > 0

    def totals(self, amounts: Amounts | Mask) -> Amounts:
        """Add up a column by domain. Item 0 is always 0."""
        totals = np.bincount(self.by_row, amounts, minlength=1).astype(np.int64)
        totals[0] = 0
        return totals

    def around(self, amounts: Amounts | Mask) -> Amounts:
        """Give each row the total of its domain."""
        return self.totals(amounts)[self.by_row]


def by_label(table: NodeTable, key: str) -> Domains:
    values = [node.labels.get(key) if node else None for node in table.nodes]
    numbers = {value: number for number, value in enumerate(dict.fromkeys([None, *values]))}
    return Domains(np.array([numbers[value] for value in values], np.intp))


def each_node(table: NodeTable) -> Domains:
    return Domains(np.arange(1, len(table.nodes) + 1))


def whole_cluster(table: NodeTable) -> Domains:
    return Domains(np.ones(len(table.nodes), np.intp))


def intersections(several: Sequence[Domains]) -> Domains:
    """Group the nodes that share a domain in each of several topologies."""
    by_row = several[0].by_row
    for other in several[1:]:
        pairs = by_row * (len(by_row) + 1) + other.by_row
        by_row = (np.unique(pairs, return_inverse=True)[1] + 1) * ((by_row > 0) & other.labelled)
    return Domains(by_row)

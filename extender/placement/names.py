"""The ledger's rows for thousands of node names at once."""

import numpy as np

from extender.placement.columns import Rows
from extender.placement.ledger import Ledger

_SLOTS_PER_ROW = 8


class NameIndex:
    """A dict's keys are scattered over the heap, so that most of a long look-up waits for memory.

    This compares 64-bit hashes in two small arrays instead. The names that they miss go to the dict.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._revision = 0
        self._hashes = np.full(1, -1, np.int64)  # by row; no string's hash is -1
        self._table = np.zeros(1, np.int32)  # by the low bits of a hash, a row that has them

    def rows(self, names: list[str]) -> Rows:
        """-1 for a node that the ledger does not have."""
        if self._revision != self._ledger.nodes_revision:
            self._catch_up()
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        rows: Rows = self._table.take(hashes & (len(self._table) - 1)).astype(np.intp)
        missed = np.flatnonzero(self._hashes.take(rows) != hashes)
        known = self._ledger.rows
        rows[missed] = [known.get(names[position], -1) for position in missed.tolist()]
        return rows

    def _catch_up(self) -> None:
        ledger, nodes = self._ledger, self._ledger.nodes
        self._hashes = np.pad(self._hashes, (0, len(nodes) - len(self._hashes)), constant_values=-1)
        changed = np.flatnonzero(ledger.node_changed_at > self._revision).tolist()
        self._hashes[changed] = [hash(node.name) if (node := nodes[row]) else -1 for row in changed]
        self._table = np.zeros(1 << (_SLOTS_PER_ROW * len(nodes)).bit_length(), np.int32)
        self._table[self._hashes & (len(self._table) - 1)] = np.arange(len(nodes))
        self._revision = ledger.nodes_revision

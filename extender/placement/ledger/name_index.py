"""Looking up the ledger's rows for thousands of node names at once."""

import numpy as np

from extender.placement.ledger.columns import Rows
from extender.placement.ledger.ledger import Ledger

_SLOTS_PER_ROW = 8
_NO_NODE = -1  # No string has this hash.


class NameIndex:
    """Finds rows by the names' 64-bit hashes, in two small arrays. Names that it misses go to the ledger.

    A dict's keys are scattered over the heap, so most of a long look-up in one waits for memory. At 5,000
    nodes, this saves a tenth of the time of filter and prioritize.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._revision = 0
        self._hash_by_row = np.full(1, _NO_NODE, np.int64)
        self._row_by_slot = np.zeros(1, np.int32)  # A name's slot is the low bits of its hash.

    def rows(self, names: list[str]) -> Rows:
        """Return each name's row, or -1 for a node that the ledger does not have."""
        if self._revision != self._ledger.table.revision:
            self._rebuild()
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        rows: Rows = self._row_by_slot.take(hashes & (len(self._row_by_slot) - 1)).astype(np.intp)
        missed = np.flatnonzero(self._hash_by_row.take(rows) != hashes)
        known = self._ledger.rows
        rows[missed] = [known.get(names[position], -1) for position in missed.tolist()]
        return rows

    def _rebuild(self) -> None:
        """Fill both arrays from the ledger's nodes. Where names share a slot, one wins."""
        table = self._ledger.table
        rows = np.fromiter(table.rows.values(), np.intp)
        hashes = np.fromiter(map(hash, table.rows), np.int64)
        self._hash_by_row = np.full(len(table.nodes), _NO_NODE, np.int64)
        self._hash_by_row[rows] = hashes
        slots = 1 << (_SLOTS_PER_ROW * len(table.nodes)).bit_length()
        self._row_by_slot = np.zeros(slots, np.int32)
        self._row_by_slot[hashes & (slots - 1)] = rows
        self._revision = table.revision

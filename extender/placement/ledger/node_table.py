"""The cluster's nodes by row, with the indexes that answer questions about all of them at once."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from copy import copy
from typing import NamedTuple, Self, TypeVar

import numpy as np

from extender.devices.cards import Card, CardKind, Node
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.columns import Amounts, Mask, Rows
from extender.values.selectors import Taint

K = TypeVar("K", bound=Hashable)

# A set of rows, as the bits of an integer. Combining two takes well under a microsecond for 5,000 nodes.
RowSet = int


class _Shape(NamedTuple):
    cards: tuple[tuple[CardKind, int, int], ...]  # with their NUMA nodes and groups
    problems: tuple[tuple[Vendor, str], ...]


class _SortedNumbers(NamedTuple):
    """The whole numbers that one label has, in ascending order."""

    values: list[int]
    rows_before: list[RowSet]  # Item N is the rows that have one of the first N values.


class NodeTable:
    """Everything about nodes that does not depend on bookings.

    A node keeps its row for as long as it exists. Simulations share the ledger's table, so the ledger
    copies it before it changes one that is shared.
    """

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.nodes: list[Node | None] = []  # by row
        self.kinds: list[CardKind | None] = [None]  # only grows
        self.revision = 0  # the ledger's, when a node last changed
        self.changed_at: Amounts = np.zeros(0, np.int64)  # the same, by row
        # Nodes with equal cards have one shape. It is kept as a node without a name, labels or UUIDs.
        self.shapes: list[Node] = []
        self.shape_by_row: Rows = np.zeros(0, np.intp)
        self.in_use: RowSet = 0
        self.with_label: dict[str, RowSet] = {}
        self.with_label_value: dict[tuple[str, str], RowSet] = {}
        self.with_taint: dict[Taint, RowSet] = {}
        self.cell_of_card: dict[str, tuple[int, int]] = {}  # by UUID, its position on its node and its row
        self._with_number: dict[tuple[str, int], RowSet] = {}  # labels whose values are whole numbers
        self._numbers: dict[str, _SortedNumbers] | None = None  # the same by key, built when first needed
        self._kind_indexes: dict[CardKind, int] = {}
        self._shape_indexes: dict[_Shape, int] = {}
        self._spare_rows: list[int] = []

    def copy(self) -> Self:
        table = copy(self)
        vars(table).update({name: copy(value) for name, value in vars(self).items()})
        return table

    def put(self, node: Node, revision: int) -> int:
        """Add a node or replace it, and return its row."""
        if node.name in self.rows:
            self._unindex(self.rows[node.name])
        else:
            self.rows[node.name] = self._take_spare_row()
        row = self.rows[node.name]
        self.nodes[row] = node
        self.shape_by_row[row] = self._shape_index(node)
        self.cell_of_card.update((card.uuid, (position, row)) for position, card in enumerate(node.cards))
        self._toggle_in_indexes(node, row)
        self.revision = self.changed_at[row] = revision
        return row

    def remove(self, name: str, revision: int) -> int:
        """Remove a node, and return the row that it had."""
        row = self.rows.pop(name)
        self._unindex(row)
        self.nodes[row] = None
        self._spare_rows.append(row)
        self.revision = self.changed_at[row] = revision
        return row

    def kind_index(self, kind: CardKind) -> int:
        """Return the kind's position in `kinds`, adding it if it is new."""
        if kind not in self._kind_indexes:
            self._kind_indexes[kind] = len(self.kinds)
            self.kinds.append(kind)
        return self._kind_indexes[kind]

    def with_number_below(self, key: str, bound: int) -> RowSet:
        numbers = self._numbers_of(key)
        return numbers.rows_before[bisect_left(numbers.values, bound)]

    def with_number_above(self, key: str, bound: int) -> RowSet:
        numbers = self._numbers_of(key)
        return numbers.rows_before[-1] ^ numbers.rows_before[bisect_right(numbers.values, bound)]

    def mask_of(self, rows: RowSet) -> Mask:
        count = len(self.nodes)
        packed = np.frombuffer(rows.to_bytes(count // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)

    def _numbers_of(self, key: str) -> _SortedNumbers:
        if self._numbers is None:
            self._numbers = {}
            for (label, value), rows in sorted(self._with_number.items()):
                numbers = self._numbers.setdefault(label, _SortedNumbers([], [0]))
                numbers.values.append(value)
                numbers.rows_before.append(numbers.rows_before[-1] | rows)
        return self._numbers.get(key) or _SortedNumbers([], [0])

    def _take_spare_row(self) -> int:
        if not self._spare_rows:
            count, more = len(self.nodes), max(16, len(self.nodes) // 8)
            self._spare_rows += reversed(range(count, count + more))
            self.nodes += [None] * more
            self.changed_at = np.pad(self.changed_at, (0, more))
            self.shape_by_row = np.pad(self.shape_by_row, (0, more))
        return self._spare_rows.pop()

    def _shape_index(self, node: Node) -> int:
        shape = _Shape(tuple((card.kind, card.numa, card.group) for card in node.cards), node.problems)
        index = self._shape_indexes.setdefault(shape, len(self.shapes))
        if index == len(self.shapes):
            cards = tuple(Card(f"#{n}", n, *card) for n, card in enumerate(shape.cards))
            self.shapes.append(Node("", cards, problems=node.problems))
        return index

    def _unindex(self, row: int) -> None:
        node = self.nodes[row]
        if node is not None:
            self._toggle_in_indexes(node, row)
            for position, card in enumerate(node.cards):
                if self.cell_of_card.get(card.uuid) == (position, row):
                    del self.cell_of_card[card.uuid]

    def _toggle_in_indexes(self, node: Node, row: int) -> None:
        """Add the row to the sets of its labels and taints or, if it is in them, take it out."""
        bit = 1 << row
        self.in_use ^= bit
        self._numbers = None
        for key, value in node.labels.items():
            _toggle(self.with_label, key, bit)
            _toggle(self.with_label_value, (key, value), bit)
            if value.isascii() and value.isdecimal():
                _toggle(self._with_number, (key, int(value)), bit)
        for taint in {*node.taints, *node.soft_taints}:
            _toggle(self.with_taint, taint, bit)


def _toggle(index: dict[K, RowSet], key: K, bit: RowSet) -> None:
    index[key] = index.get(key, 0) ^ bit
    if not index[key]:
        del index[key]

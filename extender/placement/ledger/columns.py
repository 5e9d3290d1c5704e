"""Cards as NumPy columns, and the fit rules of `devices.fit` over all of them at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import Card
from extender.devices.fit import Room
from extender.devices.requests import SliceRequest

Ints = NDArray[np.int32]
Amounts = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

FIELDS = 8
_LOWEST = -(2**30)


class Cards:
    """The cards of many nodes, as one array that is indexed [field, card, node].

    A node with fewer cards than the widest is padded with zeros, which fit nothing.
    """

    def __init__(self, block: Ints) -> None:
        self.block = block
        self.kind: Ints = block[0]  # an index into `NodeTable.kinds`
        self.numa: Ints = block[1]
        self.slots: Ints = block[2]
        self.memory_mib: Ints = block[3]
        self.cores: Ints = block[4]
        self.free_slots: Ints = block[5]
        self.free_memory_mib: Ints = block[6]
        self.free_cores: Ints = block[7]
        # Groups of the fields above. The last two are both slots, memory and cores, like a `Room`.
        self.fixed: Ints = block[:5]
        self.capacity: Ints = block[2:5]
        self.free: Ints = block[5:]

    def take(self, rows: Rows) -> "Cards":
        return Cards(self.block.take(rows, axis=2))

    def copy(self) -> "Cards":
        return Cards(self.block.copy())

    def with_room(self, wanted: SliceRequest) -> Mask:
        """Mark the cards that have room for the slice. It does not check that they are eligible."""
        mask: Mask = self.with_slot(wanted) & self.with_memory(wanted) & self.with_cores(wanted)
        return mask

    def with_slot(self, wanted: SliceRequest) -> Mask:
        mask = self.free_slots > 0
        if wanted.filter.mutex:
            mask &= self.free_slots == self.slots
        elif wanted.cores == 100:
            mask &= (self.free_slots == self.slots) | (self.cores != 100)
        return mask

    def with_memory(self, wanted: SliceRequest) -> Mask:
        return self.free_memory_mib >= wanted.memory_on(self.memory_mib)

    def with_cores(self, wanted: SliceRequest) -> Mask:
        if wanted.cores:
            return self.free_cores >= wanted.cores
        mask: Mask = self.free_cores >= (self.cores > 0)
        return mask

    def slices_that_fit(self, wanted: SliceRequest) -> Ints:
        """Count how many such slices each card could still take."""
        count: Ints = self.free_slots * self.with_room(wanted)
        if wanted.filter.mutex:
            np.minimum(count, 1, out=count)
        memory_mib = np.int32(wanted.memory_on(self.memory_mib))
        np.minimum(count, self.free_memory_mib // np.maximum(memory_mib, 1), out=count, where=memory_mib > 0)
        if wanted.cores:
            np.minimum(count, self.free_cores // wanted.cores, out=count)
        np.maximum(count, 0, out=count)
        return count

    def give(self, chosen: Mask, wanted: SliceRequest) -> None:
        """Take one such slice from each chosen card. Call it on a copy only."""
        self.free_slots -= chosen
        self.free_memory_mib -= chosen * np.int32(wanted.memory_on(self.memory_mib))
        self.free_cores -= chosen * np.int32(wanted.cores)


def per_node(mask: Mask) -> NDArray[np.uint8]:
    """Count each node's cards that are in the mask."""
    counts: NDArray[np.uint8] = mask.view(np.uint8).sum(axis=0, dtype=np.uint8)
    return counts


def fixed_fields(kind: int, card: Card) -> tuple[int, ...]:
    return kind, card.numa, card.kind.slots, card.kind.memory_mib, card.kind.cores


def free_fields(rooms: Sequence[Room]) -> NDArray[np.int64]:
    """Turn rooms into an array of [field, card]. Debts are capped, as forged ones could overflow."""
    return np.maximum(np.array(rooms, dtype=np.int64).reshape(-1, 3).T, _LOWEST)

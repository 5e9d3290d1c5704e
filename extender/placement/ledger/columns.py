"""Cards as NumPy columns, and the fit rules of `devices.fit` over all of them at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import Card
from extender.devices.fit import Room
from extender.devices.slices import SliceRequest
from extender.placement.ledger.divisions import Divisions

Ints = NDArray[np.int32]
Amounts = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

FIELDS = 8
ALL_FIELDS = 10  # with those that only cards with instances or groups need
_LOWEST = -(2**30)


class Cards:
    """The cards of many nodes, as one array that is indexed [field, card, node].

    A node with fewer cards than the widest is padded with zeros, which fit nothing. The last two fields and
    `divisions` exist only once some card has needed them, so that other clusters pay nothing for them.
    """

    def __init__(self, block: Ints, divisions: Divisions | None = None) -> None:
        self.block = block
        self.divisions = divisions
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
        self.free: Ints = block[5:8]

    @property
    def group(self) -> Ints:
        return self.block[8] if self.divisions else np.zeros_like(self.kind)

    @property
    def division(self) -> Ints:
        """A number from `divisions`."""
        return self.block[9] if self.divisions else np.zeros_like(self.kind)

    @property
    def is_mig(self) -> Mask | None:
        """Marks the cards in MIG mode. It is None if the cluster has never had any."""
        if self.divisions is None or not self.divisions.has_mig:
            return None
        return self.divisions.is_mig().take(self.division)

    def take(self, rows: Rows) -> "Cards":
        return Cards(self.block.take(rows, axis=2), self.divisions)

    def copy(self) -> "Cards":
        return Cards(self.block.copy(), self.divisions)

    def widened(self, more_cards: int, more_rows: int, *, all_fields: bool) -> "Cards":
        more_fields = ALL_FIELDS - len(self.block) if all_fields else 0
        block = np.pad(self.block, ((0, more_fields), (0, more_cards), (0, more_rows)))
        return Cards(block, self.divisions or (Divisions() if all_fields else None))

    def set_cards(self, row: int, cards: Sequence[Card], kinds: Sequence[int]) -> None:
        """Write what does not depend on bookings. `kinds` has each card's index into `NodeTable.kinds`."""
        fixed = [
            (kind, card.numa, card.kind.slots, card.kind.memory_mib, card.kind.cores)
            for kind, card in zip(kinds, cards, strict=True)
        ]
        self.fixed[:, : len(cards), row] = np.array(fixed).T
        if self.divisions:
            self.group[: len(cards), row] = [card.group for card in cards]

    def set_rooms(self, row: int, cards: Sequence[Card], rooms: Sequence[Room]) -> None:
        """Write what is free. Debts are capped, as forged ones could overflow."""
        free = np.array(rooms, dtype=np.int64).reshape(-1, len(Room._fields)).T[: len(self.free)]
        self.free[:, : len(rooms), row] = np.maximum(free, _LOWEST)
        if self.divisions:
            self.division[: len(rooms), row] = [
                self.divisions.number_of(card.kind, room.occupied)
                for card, room in zip(cards, rooms, strict=True)
            ]

    def rooms(self, row: int, count: int) -> list[Room]:
        """Read back the rooms of a row's first `count` cards."""
        free = self.free[:, :count, row].T.tolist()
        if self.divisions:
            for fields, number in zip(free, self.division[:count, row].tolist(), strict=True):
                fields.append(self.divisions.occupied(number))
        return [Room(*fields) for fields in free]

    def with_room(self, wanted: SliceRequest) -> Mask:
        """Mark the cards that have room for the slice. It does not check that they are eligible."""
        mask: Mask = self.with_slot(wanted) & self.with_memory(wanted) & self.with_cores(wanted)
        if self.divisions:
            mask &= self.with_place(wanted)
        return mask

    def with_slot(self, wanted: SliceRequest) -> Mask:
        mask = self.free_slots > 0
        if wanted.filter.mutex:
            mask &= self.free_slots == self.slots
        elif wanted.has_all_cores:
            mask &= self._or_mig((self.free_slots == self.slots) | (self.cores != wanted.cores))
        return mask

    def with_memory(self, wanted: SliceRequest) -> Mask:
        return self._or_mig(self.free_memory_mib >= wanted.memory_on(self.memory_mib))

    def with_cores(self, wanted: SliceRequest) -> Mask:
        return self._or_mig(self.free_cores >= (wanted.cores or self.cores > 0))

    def with_place(self, wanted: SliceRequest) -> Mask:
        """Mark the cards on which the slice can be made, as they are divided now."""
        if self.divisions is None:
            return np.ones(self.kind.shape, np.bool_)
        return self.divisions.has_place(wanted).take(self.division)

    def slices_that_fit(self, wanted: SliceRequest, *, or_larger: bool = False) -> Ints:
        """Count how many such slices each card could still take. `or_larger` counts larger instances too."""
        count: Ints = self.free_slots * self.with_room(wanted)
        memory_mib = np.int32(wanted.memory_on(self.memory_mib))
        np.minimum(count, self.free_memory_mib // np.maximum(memory_mib, 1), out=count, where=memory_mib > 0)
        if wanted.cores:
            np.minimum(count, self.free_cores // wanted.cores, out=count)
        if self.divisions and (is_mig := self.is_mig) is not None:
            instances = self.divisions.offers(wanted, or_larger=or_larger).instances.take(self.division)
            np.minimum(instances, self.free_slots * self.with_slot(wanted), out=count, where=is_mig)
        return count.clip(0, 1 if wanted.filter.mutex else None)

    def give(self, chosen: Mask, wanted: SliceRequest) -> None:
        """Take one such slice from each chosen card. Call it on a copy only.

        The division of a card that makes templates is left as it is, since a pod's containers agree on it.
        """
        memory_mib, cores = np.int32(wanted.memory_on(self.memory_mib)), np.int32(wanted.cores)
        if self.divisions and (is_mig := self.is_mig) is not None:
            numbers = self.division * chosen
            offers = self.divisions.offers(wanted)
            self.free_memory_mib -= offers.memory_mib.take(numbers)
            self.free_cores -= offers.cores.take(numbers)
            np.copyto(self.division, self.divisions.after(wanted).take(numbers), where=chosen & is_mig)
            self.free_slots -= chosen & is_mig
            chosen = chosen & ~is_mig
        self.free_slots -= chosen
        self.free_memory_mib -= chosen * memory_mib
        self.free_cores -= chosen * cores

    def _or_mig(self, mask: Mask) -> Mask:
        """Waive a rule about memory or cores for MIG cards, whose instances bring their own."""
        return mask if self.divisions is None or (is_mig := self.is_mig) is None else mask | is_mig


def per_node(mask: Mask) -> NDArray[np.uint8]:
    """Count each node's cards that are in the mask."""
    counts: NDArray[np.uint8] = mask.view(np.uint8).sum(axis=0, dtype=np.uint8)
    return counts

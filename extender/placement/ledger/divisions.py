"""The states that cards with instances are in, numbered so that a column can hold them.

However large a cluster is, its cards are divided in few different ways. So a question about all cards is
answered once for each way, by `devices.fit` and `devices.mig`, and then looked up.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.devices import mig
from extender.devices.cards import CardKind
from extender.devices.fit import has_place, profiles_for
from extender.devices.slices import SliceRequest

_TABLES_KEPT = 64


class Division(NamedTuple):
    """A kind of card, and what its users occupy."""

    kind: CardKind
    occupied: int


class Cuts(NamedTuple):
    """By division, the best MIG instance for a request. A division with none stays as it is."""

    after: NDArray[np.int32]
    memory_mib: NDArray[np.int32]
    cores: NDArray[np.int32]


class Divisions:
    """Only grows, so a ledger and its simulations share one. Number 0 is every card without instances.

    Each method returns a table that is indexed by number.
    """

    def __init__(self) -> None:
        self._divisions: list[Division] = []  # from number 1
        self._numbers: dict[Division, int] = {}
        self._tables: OrderedDict[Hashable, NDArray[np.float64]] = OrderedDict()

    def number_of(self, kind: CardKind, occupied: int) -> int:
        if not kind.has_instances:
            return 0
        division = Division(kind, occupied)
        if division not in self._numbers:
            self._divisions.append(division)
            self._numbers[division] = len(self._divisions)
        return self._numbers[division]

    def occupied(self, number: int) -> int:
        return self._divisions[number - 1].occupied if number else 0

    def is_mig(self) -> NDArray[np.bool_]:
        return self._table("is_mig", lambda kind, _: kind.geometry is not None) > 0

    def has_place(self, wanted: SliceRequest) -> NDArray[np.bool_]:
        answer = partial(has_place, wanted=wanted)
        return self._table(("has_place", _size_of(wanted)), answer, without_instances=1) > 0

    def instances_open(self, wanted: SliceRequest, *, or_larger: bool = False) -> NDArray[np.int32]:
        """Count the MIG instances for the request that a card can still have at once."""

        def count(kind: CardKind, occupied: int) -> int:
            profiles = profiles_for(kind, wanted, or_larger=or_larger)
            return mig.count_open(kind.geometry, profiles, occupied) if kind.geometry else 0

        return self._table(("open", _size_of(wanted), or_larger), count).astype(np.int32)

    def worth(self, given: SliceRequest | None = None) -> NDArray[np.float32]:
        """Look up `mig.worth`, as it is or as it would be once the card had `given` its best instance."""

        def worth(kind: CardKind, occupied: int) -> float:
            if given is not None and (place := _best_place(kind, occupied, given)):
                occupied |= place.instance.occupied
            return mig.worth(kind.geometry, occupied) if kind.geometry else 0

        return self._table(("worth", given and _size_of(given)), worth).astype(np.float32)

    def cuts(self, wanted: SliceRequest, numbers: NDArray[np.int32]) -> Cuts:
        """Work out the best instances, but only for the divisions that are among `numbers`."""
        count = len(self._divisions) + 1
        cuts = Cuts(np.arange(count, dtype=np.int32), np.zeros(count, np.int32), np.zeros(count, np.int32))
        for number in np.flatnonzero(np.bincount(numbers[numbers > 0])).tolist():
            kind, occupied = self._divisions[number - 1]
            if place := _best_place(kind, occupied, wanted):
                cuts.after[number] = self.number_of(kind, occupied | place.instance.occupied)
                cuts.memory_mib[number], cuts.cores[number] = place.profile.memory_mib, place.profile.cores
        return cuts

    def _table(
        self, question: Hashable, answer: Callable[[CardKind, int], float], without_instances: float = 0
    ) -> NDArray[np.float64]:
        """Answer a question for every division. Those that it was answered for lately are not asked again."""
        table = self._tables.pop(question, np.array([without_instances], np.float64))
        if new := self._divisions[len(table) - 1 :]:
            table = np.append(table, [answer(*division) for division in new])
        self._tables[question] = table
        if len(self._tables) > _TABLES_KEPT:
            self._tables.popitem(last=False)
        return table


def _size_of(wanted: SliceRequest) -> Hashable:
    """Return all of a request that decides which instances can serve it."""
    return wanted.memory_mib, wanted.percentage, bool(wanted.template), wanted.filter.larger_instances


def _best_place(kind: CardKind, occupied: int, wanted: SliceRequest) -> mig.Place | None:
    places = mig.open_places(kind.geometry, profiles_for(kind, wanted), occupied) if kind.geometry else ()
    return places[0] if places else None

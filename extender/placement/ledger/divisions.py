"""The states that cards with instances are in, numbered so that a column can hold them.

However large a cluster is, its cards are divided in few different ways. So a question about all cards is
answered once for each way, by `devices.fit` and `devices.mig`, and then looked up.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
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
    mig_kind: int  # its position among the kinds that are in MIG mode, or -1


class Offers(NamedTuple):
    """What MIG cards can give for one request, by division. All figures are 0 for other cards."""

    instances: NDArray[np.int32]  # the most that a card can still have at once
    memory_mib: NDArray[np.int32]  # of the best of those, which is the one that it gives next
    cores: NDArray[np.int32]
    worth_after: NDArray[np.float32]  # `mig.worth`, once it has given that


class Divisions:
    """Only grows, so a ledger and its simulations share one. Number 0 is every card without instances.

    Its tables are indexed by number.
    """

    def __init__(self) -> None:
        self._divisions: list[Division] = []  # from number 1
        self._numbers: dict[tuple[CardKind, int], int] = {}
        self._mig_kinds: dict[CardKind, int] = {}
        self._tables: OrderedDict[Hashable, NDArray[np.float64]] = OrderedDict()

    @property
    def has_mig(self) -> bool:
        return bool(self._mig_kinds)

    def number_of(self, kind: CardKind, occupied: int) -> int:
        if not kind.has_instances:
            return 0
        number = self._numbers.setdefault((kind, occupied), len(self._divisions) + 1)
        if number > len(self._divisions):
            mig_kind = -1
            if kind.geometry is not None:
                mig_kind = self._mig_kinds.setdefault(kind, len(self._mig_kinds))
                # Divisions come one by one. A filter call that met them all unranked would take long.
                mig.open_places(kind.geometry, range(len(kind.geometry.profiles)), occupied)
            self._divisions.append(Division(kind, occupied, mig_kind))
        return number

    def occupied(self, number: int) -> int:
        return self._divisions[number - 1].occupied if number else 0

    def is_mig(self) -> NDArray[np.bool_]:
        return self._table("is_mig", lambda division: division.mig_kind >= 0) > 0

    def worth(self) -> NDArray[np.float32]:
        def worth(division: Division) -> float:
            geometry = division.kind.geometry
            return mig.worth(geometry, division.occupied) if geometry else 0

        return self._table("worth", worth).astype(np.float32)

    def has_place(self, wanted: SliceRequest) -> NDArray[np.bool_]:
        """Look up `fit.has_place`."""

        def takes_mode(division: Division) -> bool:
            return division.mig_kind < 0 and has_place(division.kind, division.occupied, wanted)

        table: NDArray[np.bool_] = self._table(("mode", bool(wanted.template)), takes_mode, default=1) > 0
        return table | (self.offers(wanted).instances > 0) if self.has_mig else table

    def offers(self, wanted: SliceRequest, *, or_larger: bool = False) -> Offers:
        profiles = self._profiles(wanted, or_larger=or_larger)
        nothing = 0, 0, 0, 0

        def offer(division: Division) -> tuple[float, ...]:
            geometry, best = division.kind.geometry, _best_place(division, profiles)
            if geometry is None or best is None:
                return nothing
            instances = mig.count_open(geometry, profiles[division.mig_kind], division.occupied)
            worth_after = mig.worth(geometry, division.occupied | best.instance.occupied)
            return instances, best.profile.memory_mib, best.profile.cores, worth_after

        columns = self._table(("offers", profiles), offer, default=nothing).T
        instances, memory_mib, cores = columns[:3].astype(np.int32)
        return Offers(instances, memory_mib, cores, columns[3].astype(np.float32))

    def after(self, wanted: SliceRequest) -> NDArray[np.int32]:
        """Look up the division that a MIG card is in once it has given its best instance for the request."""
        profiles = self._profiles(wanted)

        def number_after(division: Division) -> int:
            best = _best_place(division, profiles)
            return self.number_of(division.kind, division.occupied | best.instance.occupied) if best else 0

        return self._table(("after", profiles), number_after).astype(np.int32)

    def _profiles(self, wanted: SliceRequest, *, or_larger: bool = False) -> tuple[range, ...]:
        """Find the profiles that would do on each MIG kind. Requests that agree in those share tables."""
        return tuple(profiles_for(kind, wanted, or_larger=or_larger) for kind in self._mig_kinds)

    def _table(
        self, question: Hashable, answer: Callable[[Division], object], default: object = 0
    ) -> NDArray[np.float64]:
        """Answer a question for every division. Those that it was answered for lately are not asked again."""
        table = self._tables.pop(question, None)
        if table is None:
            table = np.array([default], np.float64)
        if new := self._divisions[len(table) - 1 :]:
            table = np.concatenate([table, np.array([answer(division) for division in new], np.float64)])
        self._tables[question] = table
        if len(self._tables) > _TABLES_KEPT:
            self._tables.popitem(last=False)
        return table


def _best_place(division: Division, profiles: tuple[range, ...]) -> mig.Place | None:
    kind, occupied, mig_kind = division
    places = mig.open_places(kind.geometry, profiles[mig_kind], occupied) if kind.geometry else ()
    return places[0] if places else None

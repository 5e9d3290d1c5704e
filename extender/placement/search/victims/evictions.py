"""Victims, and the set of them that a search has evicted so far in its simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from extender.placement.ledger.entries import Entry, Owner, Preemptor
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.worth import cards_taken
from extender.values.steps import Steps


@dataclass(frozen=True, eq=False)
class Victim:
    """A pod or a Workload that could be evicted, as a whole."""

    name: Preemptor  # a Workload's key, or a pod's UID
    entries: Mapping[Owner, Entry]  # its bookings, as the simulation has them
    tier: tuple[int, ...] = ()  # A lower one goes first, however many that takes.
    leaving: bool = False  # It is on its way out already, and so costs nothing.
    frees_quota: bool = True  # of a kind that the preemptor lacks
    worth: float = 0  # the cards' worth of work that is lost with it. Within a tier, the least is lost.

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(entry.booking.node for entry in self.entries.values()))

    @property
    def cards(self) -> int:
        """Count the slices and whole cards that it has, whatever their sizes."""
        return sum(cards_taken(entry.booking) for entry in self.entries.values())


class QuotaRules(Protocol):
    """The quota side of a search. It follows the victims one at a time, so that no answer takes long."""

    def allows(self, victims: Sequence[Victim]) -> bool:
        """Whether these few may be evicted next."""

    def evict(self, victim: Victim) -> None: ...

    def spare(self, victim: Victim) -> None:
        """Take back one eviction."""

    def reset(self) -> None:
        """Take back all evictions."""

    def fits(self) -> bool:
        """Whether the preemptor has its quota once those evicted so far are gone."""


class NoQuota:
    """The rules for pods outside queues, which allow everything."""

    def allows(self, victims: Sequence[Victim]) -> bool:
        return True

    def evict(self, victim: Victim) -> None:
        pass

    def spare(self, victim: Victim) -> None:
        pass

    def reset(self) -> None:
        pass

    def fits(self) -> bool:
        return True


class Evictions:
    """Takes victims out of a simulation and its quota together."""

    def __init__(self, simulation: Simulation, quota: QuotaRules) -> None:
        self.victims: dict[Victim, None] = {}
        self.quota = quota
        self._simulation = simulation
        self._start = simulation.checkpoint()

    def evict(self, victim: Victim) -> Steps[None]:
        self.victims[victim] = None
        self.quota.evict(victim)
        yield 1
        for owner, entry in victim.entries.items():
            self._simulation.release(owner, entry.booking.node)
            yield 1

    def take_back(self, victim: Victim, checkpoint: int) -> Steps[None]:
        """Undo the latest eviction, before which the simulation was at the checkpoint."""
        del self.victims[victim]
        self.quota.spare(victim)
        yield from self._simulation.rollback(checkpoint)

    def reset(self) -> Steps[None]:
        """Bring every victim back, and undo whatever else has been booked since the start."""
        self.victims.clear()
        self.quota.reset()
        yield from self._simulation.rollback(self._start)

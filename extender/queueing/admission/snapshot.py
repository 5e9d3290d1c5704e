"""The private copy of cards and quota on which one Workload is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from extender.placement.ledger.entries import Preemptor
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.nominations import Nominations
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import Flavor
from extender.queueing.quota.tree import QuotaTree
from extender.values.objects import Key
from extender.values.steps import Steps
from extender.values.topology import Levels


@dataclass(frozen=True)
class Snapshot:
    placer: Placer[Simulation]
    quota: QuotaTree
    flavors: Mapping[str, Flavor]
    left_out: frozenset[Key]  # the Workloads whose nominations it does not have
    backfillers: frozenset[Preemptor] = frozenset()  # those in the room that the Workload is collecting
    topologies: Mapping[str, Levels] = field(default_factory=dict)


class Snapshots:
    """Takes snapshots. While the ledger stays the same, one simulation serves attempt after attempt."""

    def __init__(self, placer: Placer[Ledger], nominations: Nominations, manager: QueueManager) -> None:
        self.nominations = nominations
        self._placer = placer
        self._manager = manager
        self._last: Placer[Simulation] | None = None

    def take(self, key: Key, to_backfill: Sequence[Preemptor] = ()) -> Steps[Snapshot]:
        """Copy the present state for one Workload, without the nominations that must not hinder it."""
        preemptors = dict.fromkeys([*self._left_out_for(key), *to_backfill])
        left_out = frozenset(each for each in preemptors if isinstance(each, Key))
        quota = self._manager.reservations.tree.copy()
        flavors, backfillers = dict(self._manager.catalog.flavors), self.nominations.backfill.backfillers(key)
        topologies = dict(self._manager.catalog.topologies)
        snapshot = Snapshot(self._simulate(), quota, flavors, left_out, frozenset(backfillers), topologies)
        owners = [owner for each in preemptors for owner in self.nominations.of(each)]
        for each in left_out:
            if reservation := self._manager.reservations.get(each):
                quota.add(reservation.cluster_queue, reservation.usage, -1)
        yield self._placer.ledger.scan_work
        for owner in owners:
            snapshot.placer.ledger.release(owner, owner.node)
            yield 1
        return snapshot

    def _left_out_for(self, key: Key) -> list[Key]:
        """List the Workload's own nomination, and those of the Workloads that began to collect after it.

        Such a later nomination was planned around this one, but also covers work that is still running.
        Counting it would make this Workload wait for room that it was promised first.
        """
        left_out = []
        for other in dropwhile(lambda other: other != key, self._manager.nominated):
            nomination = self._manager.entries[other].nomination
            if other == key or (nomination is not None and nomination.collecting):
                left_out.append(other)
        return left_out

    def _simulate(self) -> Placer[Simulation]:
        last = self._last
        if last is None or last.ledger.checkpoint() or last.ledger.taken_at != self._placer.ledger.revision:
            last = self._last = self._placer.simulate()
        return last

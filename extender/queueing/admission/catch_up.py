"""What changes and the passing of time leave for the admission cycle to do before it judges anyone."""

from collections.abc import Callable

from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger, RoomChanged
from extender.placement.ledger.pods import PodBookings, PodBound
from extender.placement.search.repair import HoldRepair, HoldsFailed
from extender.queueing.admission.adoptions import Adoptions
from extender.queueing.admission.reasons import Wake
from extender.queueing.admission.top_ups import TopUps
from extender.queueing.manager import QueueManager
from extender.queueing.model.workloads import Order
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps


class CatchUp:
    """A watch event must take only a moment, so whatever it would set off for thousands is left to this."""

    def __init__(
        self,
        ledger: Ledger,
        holds: Holds,
        pods: PodBookings,
        repair: HoldRepair,
        manager: QueueManager,
        top_ups: TopUps,
        adoptions: Adoptions,
        bus: Bus,
        clock: Callable[[], float],
    ) -> None:
        self.ledger = ledger
        self._holds = holds
        self._pods = pods
        self._repair = repair
        self._manager = manager
        self._top_ups = top_ups
        self._adoptions = adoptions
        self._clock = clock
        self._nodes_revision = ledger.table.revision
        self._changes: set[Wake] = set()
        bus.subscribe(RoomChanged, lambda _: self._changes.add(Wake.ROOM))
        bus.subscribe(PodBound, lambda _: self._changes.add(Wake.POD_BOUND))
        bus.subscribe(HoldsFailed, lambda notice: manager.set_aside_for(*notice))

    def run(self) -> Steps[None]:
        yield from self._manager.reindex()
        while departure := self._manager.workload_holds.take_departure():
            pod_set, leaving_until = departure
            yield from self._pods.disown(self._holds.pods_of(pod_set), leaving_until)
            yield 1
        yield from self.ledger.finish_releases()
        yield from self._adoptions.open_holds()
        yield from self.repair_holds()
        yield from self._top_ups.update()
        while self._changes:
            self._manager.wake(self._manager.pending, self._changes.pop())
        if self._nodes_revision != self.ledger.table.revision:
            self._nodes_revision = self.ledger.table.revision
            self._manager.wake(self._manager.pending, Wake.SETUP)

    def repair_holds(self) -> Steps[None]:
        """Give free room to the Workloads that are admitted already, before those who wait can take it."""
        yield from self._repair.run(self._order_of)

    def _order_of(self, key: Key) -> Order:
        return self._manager.entries[key].workload.order

    def expire(self) -> Steps[None]:
        """Give Workloads that were set aside another try, and have old nominations planned again."""
        manager, now = self._manager, self._clock()
        for key in [*manager.set_aside_keys, *manager.nominated]:
            yield 1
            entry = manager.entries.get(key)
            if entry is not None and entry.setback is not None and entry.setback.retry_at <= now:
                manager.undo(key)
            elif entry is not None and entry.nomination is not None and entry.pending_in is not None:
                peers = manager.pending[entry.pending_in].class_of(key)
                if manager.catalog.why_inadmissible(entry.workload.queue):
                    manager.undo(key)
                elif peers is not None and entry.nomination.replan_at <= now:
                    manager.activate(entry.pending_in, peers)

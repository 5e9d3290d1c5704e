"""Backfill: a Workload that will end before a collecting Workload's room is complete may use that room.

`BackfillWindows` knows when each room will be complete. `BackfillTimes` tells it about Workloads, the `Judge`
tries a Workload once more without the nominations that are open to it, and `FitChecks` checks the time.
"""

from collections.abc import Sequence

import numpy as np

from extender.placement.ledger.backfill import BackfillWindows
from extender.placement.ledger.columns import Rows
from extender.placement.ledger.entries import PodOwner, Preemptor
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.nominations import BackfillAllowed, Nominations
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.admission.reasons import Wake
from extender.queueing.admission.retries import Retries
from extender.queueing.entries import WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.notices import WorkloadChanged
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps

_SIMULATIONS_KEPT = 8


class BackfillTimes:
    """Tells `BackfillWindows` when each Workload will end and whom each collecting one awaits."""

    def __init__(self, ledger: Ledger, manager: QueueManager, windows: BackfillWindows, bus: Bus) -> None:
        self._ledger = ledger
        self._manager = manager
        self._windows = windows
        self._awaited: dict[Key, Sequence[Preemptor]] = {}  # by collecting Workload, as last passed on
        bus.subscribe(WorkloadChanged, self._on_change)
        bus.subscribe(BackfillAllowed, self._on_allowed)

    def _on_change(self, notice: WorkloadChanged) -> None:
        entry, reservation = self._manager.entries.get(notice.key), self._manager.reservations.get(notice.key)
        if entry is None or reservation is None or reservation.nominated:
            self._windows.work_ended(notice.key)
        else:
            self._windows.declare_end(notice.key, None if reservation.evicted else entry.declared_end())
        self._follow_nomination(notice.key, entry)

    def _follow_nomination(self, key: Key, entry: WorkloadEntry | None) -> None:
        nomination = entry.nomination if entry else None
        # A gang that has lost places gives back the rest if it waits long, so nothing may delay it.
        if entry is None or nomination is None or not nomination.collecting or entry.workload.is_recovery:
            if self._awaited.pop(key, None) is not None:
                self._windows.forbid(key)
        elif self._awaited.get(key) is not nomination.awaited:
            self._awaited[key] = nomination.awaited
            self._windows.allow(key, filter(self._is_running, nomination.awaited))

    def _is_running(self, name: Preemptor) -> bool:
        """Whether awaited work is still there. It may have ended while the plan was being made."""
        if isinstance(name, Key):
            reservation = self._manager.reservations.get(name)
            return reservation is not None and not reservation.nominated
        return PodOwner(name) in self._ledger.entries

    def _on_allowed(self, _notice: BackfillAllowed) -> None:
        for change in (Wake.QUOTA, Wake.ROOM):
            self._manager.wake(self._manager.pending, change)


class BackfillRetries:
    """Corrects `Retries`, which counts the live room and so takes nominated room for occupied."""

    def __init__(self, retries: Retries, placer: Placer[Ledger], nominations: Nominations) -> None:
        self._retries = retries
        self._placer = placer
        self._nominations = nominations
        # For each set of nominations, a simulation without them and their rows, as of one ledger revision.
        self._simulations: dict[tuple[Preemptor, ...], tuple[Placer[Simulation], Rows]] = {}
        self._revision = -1

    def would_fail_again(self, queue: ClusterQueue, peers: EquivalenceClass) -> Steps[bool]:
        """Whether a woken class is sure not to fit, even by backfill. False does not prove that it fits."""
        workload = peers.workloads[0]
        if not (yield from self._retries.would_fail_again(queue, peers)):
            return False
        preemptors = self._nominations.backfill.open_to(workload.key, workload.time_limit)
        if not preemptors:
            return True
        placer, rows = yield from self._without(tuple(preemptors))
        for spec in workload.pod_sets if len(rows) else ():
            fits, undecided, work = placer.feasibility(spec.template.request, rows)
            if fits.any() or undecided.any():
                return False
            yield work
        return True

    def _without(self, preemptors: tuple[Preemptor, ...]) -> Steps[tuple[Placer[Simulation], Rows]]:
        """Return a simulation without these nominations, and the rows that they lie on."""
        if self._revision != self._placer.ledger.revision or len(self._simulations) >= _SIMULATIONS_KEPT:
            self._simulations, self._revision = {}, self._placer.ledger.revision
        if preemptors not in self._simulations:
            placer, rows = self._placer.simulate(), set()
            owners = [owner for each in preemptors for owner in self._nominations.of(each)]
            yield placer.ledger.scan_work
            for owner in owners:
                if owner.node in placer.ledger.rows:
                    placer.ledger.release(owner, owner.node)
                    rows.add(placer.ledger.rows[owner.node])
                yield 1
            self._simulations[preemptors] = placer, np.array(sorted(rows), np.intp)
        return self._simulations[preemptors]

"""What the queues mean for moving a pod, and for keeping room for a Workload."""

import math
from collections.abc import Callable, Collection, Sequence

from extender.consolidation.pods import CardPod
from extender.placement.ledger.entries import Preemptor
from extender.queueing.admission.nominator import ANY_CHANGE
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.entries import Nomination
from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import Phase
from extender.queueing.model.status import Admission
from extender.queueing.notices import WaitChanged
from extender.values.bus import Bus
from extender.values.objects import Key


class QueuedPods:
    """A queued pod is replaced in one of two ways.

    If its Workload has other pods or outlives it, as a Job's does, the replacement needs only a place. If
    it has a Workload to itself, as a Deployment's pod has, the replacement must be admitted anew.
    """

    def __init__(self, manager: QueueManager, bus: Bus, clock: Callable[[], float]) -> None:
        self.is_admitting = True  # It is not while Kueue is still active.
        self._manager = manager
        self._bus = bus
        self._clock = clock

    def can_admit(self) -> bool:
        return self.is_admitting and not self._manager.is_blocked()

    def would_be_replaced(self, pod: CardPod) -> bool:
        """Whether a queued pod's replacement would have quota, and could start at once."""
        entry = self._manager.entries.get(pod.pod_set.workload) if pod.pod_set else None
        if entry is None or entry.phase is not Phase.ADMITTED or not self.is_admitting:
            return False
        if (admission := self.own_admission(pod)) is None:
            return pod.controller != str(pod.key)
        if not self.can_admit() or self._manager.catalog.why_inadmissible(entry.workload.queue):
            return False
        # Its replacement would wait for the checks, or be given a domain whatever place is held for it.
        queue = self._manager.catalog.cluster_queues.get(admission.cluster_queue)
        if (queue and queue.checks_on(admission.flavors())) or admission.has_topology:
            return False
        return self.fits(admission, without=[entry.workload.key])

    def own_admission(self, pod: CardPod) -> Admission | None:
        """Return the admission of a pod that has a Workload to itself."""
        entry = self._manager.entries.get(pod.pod_set.workload) if pod.pod_set else None
        return entry.workload.admission if entry and entry.workload.job_uid == pod.uid else None

    def fits(self, admission: Admission, without: Collection[Key]) -> bool:
        """Whether there is quota for an admission, if these Workloads had none."""
        reservations = self._manager.reservations
        quota = reservations.tree.copy()
        for key in without:
            if (reservation := reservations.get(key)) is not None:
                quota.add(reservation.cluster_queue, reservation.usage, -1)
        name = admission.cluster_queue
        return name in quota.queues and quota.fits(name, admission.usage())

    def nominate(self, key: Key, admission: Admission, awaited: Sequence[Preemptor]) -> None:
        """Keep quota for a pending Workload, which is admitted as soon as its places are free.

        The admission cycle makes no other plan for it. `release` ends that.
        """
        manager = self._manager
        no_fit = manager.no_fit_of(key) or NoFit((), ANY_CHANGE)
        nomination = Nomination(admission, self._clock(), math.inf, awaited, collecting=False, moving=True)
        manager.nominate(key, nomination)
        pending = manager.pending[admission.cluster_queue]
        if (own := pending.class_of(key)) is not None:
            own.no_fit = NoFit(no_fit.reasons, ANY_CHANGE, no_fit.requests)
        self._bus.publish(WaitChanged(key))

    def is_nominated(self, key: Key) -> bool:
        """Whether a Workload still has the nomination that `nominate` gave it."""
        entry = self._manager.entries.get(key)
        return entry is not None and entry.nomination is not None and entry.nomination.moving

    def release(self, key: Key) -> None:
        if self.is_nominated(key):
            self._manager.undo(key)

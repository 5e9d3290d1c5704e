"""Keeping a Workload's holds in line with its record and its reservation."""

from collections.abc import Callable, Mapping

from extender.placement.ledger.entries import PodSetKey
from extender.placement.ledger.holds import Holds
from extender.queueing.entries import WorkloadEntry
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.phases import Phase
from extender.queueing.model.real_pods import DryRunState
from extender.queueing.quota.reservations import Reservation

_DEPARTURE_SECONDS = 30  # for the pod watch to show that an evicted Workload's pods are terminating


class WorkloadHolds:
    """Revises holds and gives them back. Opening them is the job of a commit, or of `restoring`."""

    def __init__(self, holds: Holds, catalog: Catalog, clock: Callable[[], float]) -> None:
        self.holds = holds
        self._catalog = catalog
        self._clock = clock
        self._departures: dict[PodSetKey, float] = {}  # oldest first

    def revise(self, entry: WorkloadEntry) -> None:
        """Tell a Workload's holds what its record now says of its pods."""
        workload = entry.workload
        admission = entry.assumption.admission if entry.assumption else workload.admission
        flavors = {each.pod_set: each.flavors.values() for each in admission.assignments} if admission else {}
        for spec in workload.pod_sets:
            if spec.name in flavors:
                is_known = workload.dry_run is DryRunState.ENDED and not spec.template.problem
                rules = self._catalog.rules_on(spec.rules, flavors[spec.name])
                pod_set = workload.pod_set_key(spec.name)
                self.holds.revise(pod_set, spec.template.request, rules, provisional=not is_known)

    def follow(self, before: Reservation | None, after: Reservation | None) -> None:
        """Give back the holds that a Workload's new reservation no longer needs."""
        if after is not None and not after.nominated:
            for pod_set in after.workload.pod_set_keys():
                self._departures.pop(pod_set, None)
        if before is None:
            return
        # A victim keeps its holds until its eviction is stored, since a restart would leave it admitted.
        needed: Mapping[str, int] = {}
        if after is not None and after.phase is not Phase.EVICTED:
            needed = after.workload.pods() if after.nominated else after.pods
        for pod_set in before.workload.pod_set_keys():
            if pod_set.pod_set in needed:
                self.holds.shrink(pod_set, needed[pod_set.pod_set])
            else:
                self.holds.close(pod_set)
            if after is None and before.evicted:
                self._note_departure(pod_set)

    def take_departure(self) -> tuple[PodSetKey, float] | None:
        """Take a pod set whose eviction has ended, with the time until which its pods count as leaving."""
        key = next(iter(self._departures), None)
        return None if key is None else (key, self._departures.pop(key))

    def _note_departure(self, pod_set: PodSetKey) -> None:
        now = self._clock()
        while self._departures and next(iter(self._departures.values())) < now:
            self.take_departure()  # A standby never takes them.
        self._departures[pod_set] = now + _DEPARTURE_SECONDS

"""Telling, without an attempt, that a woken Workload would still not fit.

A Workload that fits waits for the sweep to pass all those ahead of it, so these checks set how long it waits.
"""

from dataclasses import replace

import numpy as np

from extender.placement.ledger.ledger import Ledger
from extender.placement.placer import Placer
from extender.placement.search.gangs import PodSet, count_gang
from extender.placement.search.shortages import is_of_constraints
from extender.queueing.admission.candidates import BookingFinder
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.admission.preemption_rules import policy_allows
from extender.queueing.admission.reasons import NoPlace, Wake
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.workloads import Workload
from extender.values.steps import Steps

# This many classes at the front of a queue get an attempt for the sake of the figures in their messages.
# Those behind them get one only if a count of the free room allows them to fit.
CLASSES_REFRESHED = 32


class Retries:
    """Decides which woken classes are worth another attempt. It changes nothing."""

    def __init__(self, placer: Placer[Ledger], manager: QueueManager, finder: BookingFinder) -> None:
        self._placer = placer
        self._manager = manager
        self._finder = finder

    def would_fail_again(self, queue: ClusterQueue, peers: EquivalenceClass) -> Steps[bool]:
        """Whether a woken class is sure not to fit. False does not prove that it fits."""
        no_fit, workload, pending = peers.no_fit, peers.workloads[0], self._manager.pending[queue.name]
        if no_fit is None or peers.tried_at is None:
            return False
        changes = pending.changes_since(peers.tried_at) & no_fit.wake
        if not changes:
            return True
        if Wake.SETUP in changes or workload.key in self._manager.nominated:
            return False

        ahead = pending.inadmissible_ahead_of(peers, CLASSES_REFRESHED)
        if not queue.strict_fifo and ahead >= CLASSES_REFRESHED and no_fit.waits_for_room:
            if (yield from self._may_have_victims(queue, workload)):
                return False
            if (yield from self._exceeds_all_room(workload)):
                return True

        depends_on_all_nodes = queue.preempts or workload.key.namespace in self._placer.quotas
        if changes != Wake.ROOM or depends_on_all_nodes or self._is_constrained(workload, no_fit):
            return False
        return not (yield from self._has_new_place(workload, peers.ledger_revision))

    def _is_constrained(self, workload: Workload, no_fit: NoFit) -> bool:
        """Whether a change on one node may have opened others to the Workload's pods."""
        shortages = [reason.shortage for reason in no_fit.reasons if isinstance(reason, NoPlace)]
        return any(map(is_of_constraints, shortages)) or any(
            self._placer.checker.applies_to(spec.template.request) for spec in workload.pod_sets
        )

    def _exceeds_all_room(self, workload: Workload) -> Steps[bool]:
        """Whether the whole cluster lacks room for the fewest pods that the Workload would accept."""
        table = self._placer.ledger.table
        all_nodes = table.mask_of(table.in_use)
        pod_sets = []
        for spec in workload.pod_sets:
            fewest_pods = min(spec.pods, spec.min_pods or spec.pods)
            request = replace(spec.template.request, constraints=None)  # They depend on the flavor's nodes.
            pod_sets.append(PodSet(spec.name, request, fewest_pods, all_nodes))
        return (yield from count_gang(self._placer, pod_sets)) is not None

    def _may_have_victims(self, queue: ClusterQueue, workload: Workload) -> Steps[bool]:
        """Whether there is anyone that the Workload could evict, or who may be leaving already."""
        if not queue.preempts:
            return False
        reservations = self._manager.reservations
        if self._finder.any_pod_is_leaving() or reservations.nominated_or_evicted():
            return True
        for member in reservations.tree.cohort_members(queue.name):
            # A policy that allows any victim in a queue allows this one.
            weakest = reservations.last_in_order(member)
            if weakest is not None and policy_allows(queue, workload, weakest):
                return True
            yield 1
        return False

    def _has_new_place(self, workload: Workload, revision: int) -> Steps[bool]:
        """Whether a node that has changed since the ledger's `revision` may take one of its pods."""
        ledger = self._placer.ledger
        for spec in workload.pod_sets:
            rows = np.flatnonzero((ledger.changed_at > revision) & ledger.table.mask_of(ledger.table.in_use))
            fits, undecided, work = self._placer.feasibility(spec.template.request, rows)
            if fits.any() or undecided.any():
                return True
            yield work
        return False

"""Trying whether waiting work would fit if other work were gone, or if more nodes were in service."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from extender.answers.nodes_in_service import OUT_OF_SERVICE_TOLERATIONS, out_of_service
from extender.answers.view import View
from extender.placement.ledger.entries import Owner, Preemptor
from extender.placement.search.gangs import PodSet, Shortfall, place_gang
from extender.placement.search.pod_sets import Plan
from extender.queueing.admission.candidates import names_of
from extender.queueing.admission.snapshot import Snapshot
from extender.queueing.model.status import Admission
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches

_FIRST_NODES_EMPTIED = 32


class Need(NamedTuple):
    """What a Workload on one choice of flavors, or a pod, must be given."""

    namespace: str
    pod_sets: Sequence[PodSet]  # none if its queue admits on quota alone
    admission: Admission | None = None  # None for a pod
    own_work: Preemptor = ""  # A pod's own Workload, whose other pods never count as being in its way.


class WhatIf:
    """Works on one snapshot, and leaves that as it found it."""

    def __init__(self, view: View, snapshot: Snapshot) -> None:
        self.view = view
        self.snapshot = snapshot
        self.placer = snapshot.placer
        self._bookings: dict[Preemptor, list[tuple[Owner, str]]] | None = None

    def place(self, need: Need) -> Steps[Plan | Shortfall]:
        return (yield from place_gang(self.placer, need.pod_sets, need.namespace))

    def _has_quota(self, need: Need, gone: Collection[Preemptor]) -> Steps[bool]:
        if need.admission is None:
            return True
        quota = self.snapshot.quota.copy()
        for work in gone:
            if isinstance(work, Key) and (reservation := self.view.queues.reservations.get(work)):
                quota.add(reservation.cluster_queue, reservation.usage, -1)
            yield 0
        return quota.fits(need.admission.cluster_queue, need.admission.usage())

    def fits_without(self, need: Need, gone: Collection[Preemptor]) -> Steps[bool]:
        """Whether there would be both quota and room if these Workloads and pods were gone."""
        if not (yield from self._has_quota(need, gone)):
            return False
        checkpoint = self.placer.ledger.checkpoint()
        yield from self._release(gone)
        found = yield from self.place(need)
        yield from self.placer.ledger.rollback(checkpoint)
        return not isinstance(found, Shortfall)

    def shortest_prefix(self, need: Need, works: Sequence[Preemptor]) -> Steps[int | None]:
        """Count how many of these must be gone, in their order, for it to fit. None: all are too few.

        The count doubles until it is enough, and is then bisected. Those that are too few stay released.
        """
        simulation = self.placer.ledger
        start, too_few, enough = simulation.checkpoint(), 0, None
        while too_few + 1 < (enough or len(works) + 1):
            count = (too_few + enough) // 2 if enough else min(2 * too_few + 1, len(works))
            checkpoint = simulation.checkpoint()
            yield from self._release(works[too_few:count])
            has_quota = yield from self._has_quota(need, works[:count])
            if has_quota and not isinstance((yield from self.place(need)), Shortfall):
                enough = count
                yield from simulation.rollback(checkpoint)
            else:
                too_few = count
        yield from simulation.rollback(start)
        return enough

    def _release(self, works: Collection[Preemptor]) -> Steps[None]:
        bookings = yield from self.bookings()
        for work in works:
            for owner, node in bookings.get(work, ()):
                self.placer.ledger.release(owner, node)
                yield 1

    def place_on_empty_nodes(self, need: Need) -> Steps[Plan | Shortfall]:
        """Take all other work off its nodes until it fits. The caller must roll the simulation back.

        Most work fits after the first few nodes, so a large cluster is rarely emptied.
        """
        simulation = self.placer.ledger
        rows = np.flatnonzero(np.any([each.allowed for each in need.pod_sets], axis=0)).tolist()
        emptied, batch = 0, _FIRST_NODES_EMPTIED
        while True:
            for row in rows[emptied : emptied + batch]:
                node = simulation.node_at(row).name
                for owner, entry in simulation.entries_on(node).items():
                    if entry.leaving_until or need.own_work not in names_of(owner, entry):
                        simulation.release(owner, node)
                    yield 1
            emptied, batch = emptied + batch, 4 * batch
            found = yield from self.place(need)
            if not isinstance(found, Shortfall) or emptied >= len(rows):
                return found

    def with_all_nodes_in_service(self, need: Need) -> Need:
        """Allow it the nodes that it could use if none were cordoned or not ready."""
        eligibility, closed = self.placer.eligibility, out_of_service(self.placer.ledger)
        pod_sets = []
        for pod_set in need.pod_sets:
            rules = pod_set.rules.adding({}, OUT_OF_SERVICE_TOLERATIONS)
            opened = eligibility.nodes(rules) & closed
            if pod_set.topology is not None:
                opened &= eligibility.with_labels(pod_set.topology.levels)
            pod_sets.append(pod_set._replace(allowed=pod_set.allowed | opened, rules=rules))
        return need._replace(pod_sets=pod_sets)

    def bookings(self) -> Steps[dict[Preemptor, list[tuple[Owner, str]]]]:
        """Index the snapshot's bookings by the Workloads and pods that they go with."""
        if self._bookings is None:
            simulation = self.placer.ledger
            found: dict[Preemptor, list[tuple[Owner, str]]] = {}
            for nodes in in_batches(simulation.rows, 16):
                for node in nodes:
                    for owner, entry in simulation.entries_on(node).items():
                        for work in names_of(owner, entry):
                            found.setdefault(work, []).append((owner, node))
                yield 1
            self._bookings = found
        return self._bookings

"""The pods that filter found no room for, and which of them to try again when room appears."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.placement.ledger.columns import Mask, Rows
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.pods import PodBookings
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.pod_scheduler import PendingPod, PodScheduler
from extender.placement.search.gangs import Places, PodSet
from extender.values.objects import Key
from extender.values.steps import Steps, sort_in_steps


class RefusedPod(NamedTuple):
    key: Key
    pod: PendingPod
    priority: int
    refused_at: float
    offered: NDArray[np.uint8]  # the nodes that kube-scheduler offered, as a bit for each row
    revision: int  # A node that changed after this may be offered next time.
    met_holds: bool  # It was in the way of a hold, whose leaving can open other nodes than its own.


class RefusedPods:
    """Chooses only as many pods as the new room could take, since each costs a write and a filter call."""

    def __init__(self, placer: Placer[Ledger], pods: PodBookings, scheduler: PodScheduler) -> None:
        self.by_uid: dict[str, RefusedPod] = {}
        self._placer = placer
        self._ledger = placer.ledger
        self._pods = pods
        self._scheduler = scheduler

    def add(self, key: Key, pod: PendingPod, priority: int, rows: Rows | None, now: float) -> None:
        """Remember a pod that was refused on these rows, or with None on rows that are not known."""
        offered = np.full(len(self._ledger.nodes), rows is None)
        if rows is not None:
            offered[rows] = True
        met_holds = self._scheduler.clear_of_holds(pod) is not None
        self.by_uid[pod.uid] = RefusedPod(
            key, pod, priority, now, np.packbits(offered), self._ledger.revision, met_holds
        )

    def discard(self, uid: str) -> None:
        self.by_uid.pop(uid, None)

    def take_those_that_fit(self, nodes: Collection[str]) -> Steps[list[RefusedPod]]:
        """Remove and return the pods that could run now, given the nodes whose room has changed."""
        waiting = list(self.by_uid.values())
        waiting = yield from sort_in_steps(waiting, key=lambda each: (-each.priority, each.refused_at))
        placer = self._placer.simulate()
        changed = np.zeros(len(placer.ledger.nodes), np.bool_)
        changed[[placer.ledger.rows[name] for name in nodes if name in placer.ledger.rows]] = True
        without_room: set[object] = set()
        taken = []
        for refused in waiting:
            pod = refused.pod
            if self._pods.kept_for(pod.uid, pod.pod_set):
                rows = np.flatnonzero(_may_be_offered(self._placer, refused))
                fits = self._scheduler.consider(pod, rows).placement is not None
                yield 10 * self._ledger.scan_work
            else:
                fits = yield from self._book(placer, refused, changed, without_room)
            if fits and self.by_uid.get(pod.uid) is refused:
                taken.append(self.by_uid.pop(pod.uid))
        return taken

    def _book(
        self, placer: Placer[Simulation], refused: RefusedPod, changed: Mask, without_room: set[object]
    ) -> Steps[bool]:
        """Give the pod a place in the simulation, so that the pods after it see only what is left."""
        pod = refused.pod
        allowed = _may_be_offered(placer, refused)
        # With a ResourceQuota, room that is freed on one node is quota for any other.
        if pod.namespace not in placer.quotas and not refused.met_holds:
            allowed &= changed
        if (clear := self._scheduler.clear_of_holds(pod)) is not None:
            allowed &= clear[: len(allowed)]
        to_backfill = self._scheduler.places_to_backfill(pod)
        nominees = frozenset(owner.preemptor for owner in to_backfill)
        case = pod.request.slices, pod.namespace, np.packbits(allowed).tobytes(), nominees
        yield 1
        if case in without_room:
            return False
        # kube-scheduler checks cpu, memory and constraints, and does not count the holds that we do.
        only_cards = replace(pod.request, host=pod.request.units, constraints=None)
        pod_set = PodSet("", only_cards, 1, allowed)
        checkpoint = placer.ledger.checkpoint()
        for owner in to_backfill:
            placer.ledger.release(owner, owner.node)
            yield 1
        placement = yield from Places(placer, pod_set, pod.namespace).next()
        yield from placer.ledger.rollback(checkpoint)
        if placement is None:
            without_room.add(case)
        else:
            placer.ledger.plan(placement.booking)
        return placement is not None


def _may_be_offered(placer: Placer[LedgerView], refused: RefusedPod) -> Mask:
    table = placer.ledger.table
    offered = np.unpackbits(refused.offered, count=len(table.nodes)).view(np.bool_)
    mask: Mask = (offered | (table.changed_at > refused.revision)) & table.mask_of(table.in_use)
    return mask

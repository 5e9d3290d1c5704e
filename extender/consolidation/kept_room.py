"""Keeping the room that moves make for the work that they make it for."""

from typing import NamedTuple

from extender.consolidation.queued_pods import QueuedPods
from extender.consolidation.waiting import Waiting, WaitingWork, Ways
from extender.placement.ledger.bookings import cards_still_fit, combined, host_fits, rooms_left
from extender.placement.ledger.entries import HoldOwner, NominationOwner, Owner, PodOwner
from extender.placement.ledger.ledger import BOOKINGS_PER_STEP, Ledger
from extender.placement.ledger.nominations import Nominations
from extender.placement.placer import Placer
from extender.placement.search.moves.search import Rearrangement
from extender.placement.search.pod_sets import Plan
from extender.queueing.admission.commit.checks import batches_by_node
from extender.queueing.manager import QueueManager
from extender.queueing.model.status import Admission
from extender.values.steps import Steps, in_batches


class Proposal(NamedTuple):
    """What a search has found for waiting work. Nothing is held for it yet."""

    work: WaitingWork
    judged: Ways
    admission: Admission | None
    found: Rearrangement


class KeptRoom:
    """The room is a nomination, which lies over the pods that have yet to leave it."""

    def __init__(
        self,
        placer: Placer[Ledger],
        nominations: Nominations,
        manager: QueueManager,
        queued: QueuedPods,
        waiting: Waiting,
    ) -> None:
        self._placer = placer
        self._nominations = nominations
        self._manager = manager
        self._queued = queued
        self._waiting = waiting

    def keep(self, proposal: Proposal) -> Steps[bool]:
        """Nominate the places and the quota of a proposal, and say whether they were all still to be had."""
        work, plan = proposal.work, proposal.found.plan
        # Asking first spares a collecting Workload the loss of what it has collected.
        if not (yield from self._are_free(proposal)) or not self._is_current(proposal):
            return False
        self._nominations.drop(work.name)
        if proposal.admission is not None:
            pods = [owner.uid for owner in proposal.found.gone if isinstance(owner, PodOwner)]
            holders = [
                owner.pod_set.workload for owner in proposal.found.gone if isinstance(owner, HoldOwner)
            ]
            self._queued.nominate(work.key, proposal.admission, [*pods, *holders])
        if (yield from self._nominate_places(work, plan)) and (yield from self._are_free(proposal)):
            return self.is_kept(work)
        self.release(work)
        return False

    def is_kept(self, work: WaitingWork) -> bool:
        if not self._waiting.still_waits(work):
            return False
        return (
            self._queued.is_nominated(work.key) if work.is_workload else bool(self._nominations.of(work.uid))
        )

    def release(self, work: WaitingWork) -> None:
        if not work.is_workload:
            self._nominations.drop(work.uid)
        elif self._waiting.still_waits(work):
            self._queued.release(work.key)

    def _is_current(self, proposal: Proposal) -> bool:
        """Whether the work still waits as it was judged, and has quota."""
        work, judged = proposal.work, proposal.judged
        if not self._waiting.has_no_plan(work):
            return False
        if proposal.admission is None:
            return True
        entry = self._manager.entries[work.key]
        if entry.workload is not judged.workload or entry.pending_in != proposal.admission.cluster_queue:
            return False
        nominated = self._manager.nominated.keys() & {work.key, *judged.left_out}
        return self._queued.fits(proposal.admission, without=nominated)

    def _nominate_places(self, work: WaitingWork, plan: Plan) -> Steps[bool]:
        for number, batch in enumerate(in_batches(plan, BOOKINGS_PER_STEP)):
            if number:
                yield BOOKINGS_PER_STEP
                if not self.is_kept(work):
                    return False
            for pod_set, placement in batch:
                self._nominations.add(work.name, pod_set.request, placement)
        return True

    def _are_free(self, proposal: Proposal) -> Steps[bool]:
        """Whether only pods that move or leave are in the way of the proposal's places."""
        ledger, found = self._placer.ledger, proposal.found
        gone = set(found.gone)
        left_out = {proposal.work.name, *proposal.judged.left_out}

        def stays(owner: Owner) -> bool:
            return owner not in gone and not (
                isinstance(owner, NominationOwner) and owner.preemptor in left_out
            )

        for batch in (yield from batches_by_node(found.plan)):
            for pods in batch:
                together = combined([placement.booking for _, placement in pods])
                if (node := ledger.node(together.node)) is None:
                    return False
                allowed = (self._placer.eligibility.nodes(pod_set.rules) for pod_set, _ in pods)
                others = [
                    entry.booking for owner, entry in ledger.entries_on(node.name).items() if stays(owner)
                ]
                if not (
                    all(mask[ledger.rows[node.name]] for mask in allowed)
                    and host_fits(node, others, together.host)
                    and cards_still_fit(node, rooms_left(node, others), together)
                ):
                    return False
            yield BOOKINGS_PER_STEP
        return True

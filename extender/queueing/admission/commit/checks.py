"""What both kinds of commit ask of the live state."""

from collections.abc import Collection, Mapping, Set
from dataclasses import replace

from extender.placement.ledger.bookings import cards_still_fit, combined, host_fits, rooms_left
from extender.placement.ledger.entries import Entry, NominationOwner, Owner, Preemptor
from extender.placement.ledger.ledger import BOOKINGS_PER_STEP, Ledger
from extender.placement.ledger.nominations import Nominations
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import Plan, PlannedPod
from extender.placement.search.spoiled import LivePlan
from extender.queueing.admission.candidates import names_of
from extender.queueing.admission.ordering import Attempt
from extender.queueing.admission.outcomes import Assignment, awaits_nodes
from extender.queueing.manager import QueueManager
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import object_key
from extender.queueing.quota.tree import QuotaTree
from extender.values.objects import Key
from extender.values.selectors import NodeRules
from extender.values.steps import Steps, in_batches

PodsOnNode = list[PlannedPod]


class LiveChecks:
    """Compares one attempt's assignment with the state as it is at each call."""

    def __init__(
        self, placer: Placer[Ledger], manager: QueueManager, attempt: Attempt, assignment: Assignment
    ) -> None:
        self._placer = placer
        self._manager = manager
        self._attempt = attempt
        self._admission = assignment.admission
        self._left_out: set[Preemptor] = {attempt.workload.key, *attempt.left_out}
        self.rules = self.rules_under(assignment.admission)
        requests = {spec.name: spec.template.request for spec in attempt.workload.pod_sets}
        self._plan = LivePlan(placer, assignment.plan, requests, self.rules)

    def rules_under(self, admission: Admission) -> Mapping[str, NodeRules]:
        """Work out by pod set where the Workload's pods may run on the flavors of an admission."""
        catalog, specs = self._manager.catalog, self._attempt.workload.pod_sets
        return {
            spec.name: catalog.rules_on(spec.rules, assigned.flavors.values())
            for spec, assigned in zip(specs, admission.assignments, strict=True)
        }

    def is_current(self) -> bool:
        """Whether the Workload, its queue and its flavors are still as they were judged, quota aside."""
        catalog, workload, judged = self._manager.catalog, self._attempt.workload, self._attempt.queue
        entry, queue = self._manager.entries.get(workload.key), catalog.cluster_queues.get(judged.name)
        if entry is None or entry.workload is not workload or entry.pending_in is None or queue is None:
            return False
        return (
            catalog.cluster_queue_of(workload.queue) == queue.name
            and not catalog.why_inadmissible(workload.queue)
            and catalog.selects(queue, workload.key.namespace)
            and (queue is judged or replace(queue, quotas=judged.quotas) == judged)
            and all(
                catalog.flavors[name] == self._attempt.flavors[name] for name in self._admission.flavors()
            )
        )

    def awaits_nodes(self) -> bool:
        attempt = self._attempt
        return awaits_nodes(self._manager.catalog, attempt.workload, attempt.queue, self._admission)

    def quota(self) -> QuotaTree:
        """Copy the live quota, without the nominations that must not hinder the Workload."""
        quota = self._manager.reservations.tree.copy()
        for key in self._left_out:
            reservation = self._manager.reservations.get(key) if isinstance(key, Key) else None
            if reservation is not None and reservation.nominated:
                quota.add(reservation.cluster_queue, reservation.usage, -1)
        return quota

    def are_free(self, pods: PodsOnNode, awaited: Collection[Preemptor], *, check_host: bool) -> bool:
        """Whether the places on one node are free, or will be once those who are awaited have gone."""
        ledger = self._placer.ledger
        together = combined([placement.booking for _, placement in pods])
        node = ledger.node(together.node)
        if node is None:
            return False
        for name in {pod_set.name for pod_set, _ in pods}:
            if not self._placer.eligibility.nodes(self.rules[name])[ledger.rows[node.name]]:
                return False

        def is_gone(owner: Owner, entry: Entry) -> bool:
            is_left_out = isinstance(owner, NominationOwner) and owner.preemptor in self._left_out
            return is_left_out or any(name in awaited for name in names_of(owner, entry))

        if self._plan.is_broken_on(ledger.rows[node.name], is_gone, pods_go=bool(awaited)):
            return False
        entries = ledger.entries_on(node.name).items()
        others = [entry.booking for owner, entry in entries if not is_gone(owner, entry)]
        has_host = not check_host or host_fits(node, others, together.host)
        return has_host and cards_still_fit(node, rooms_left(node, others), together)


class FitChecks(LiveChecks):
    """The checks for a Workload that starts now, and so may backfill for as long as it ends in time."""

    def __init__(
        self,
        placer: Placer[Ledger],
        nominations: Nominations,
        manager: QueueManager,
        attempt: Attempt,
        assignment: Assignment,
    ) -> None:
        super().__init__(placer, manager, attempt, assignment)
        self._nominations = nominations
        self._to_backfill = self._open_nominations()
        self._left_out |= self._to_backfill

    def is_current(self) -> bool:
        return super().is_current() and (
            not self._to_backfill or self._to_backfill <= self._open_nominations()
        )

    def note_backfill(self, nodes: Set[str]) -> None:
        """Tell the nominations whose nodes or quota the Workload uses, just before it is given its quota."""
        workload, name, usage = self._attempt.workload, self._admission.cluster_queue, self._admission.usage()
        if workload.time_limit is None or not self._to_backfill:
            return
        quota = self.quota()
        for preemptor in self._to_backfill:
            in_the_way = not nodes.isdisjoint([owner.node for owner in self._nominations.of(preemptor)])
            if isinstance(preemptor, Key) and (reservation := self._manager.reservations.get(preemptor)):
                quota.add(reservation.cluster_queue, reservation.usage)
                in_the_way = in_the_way or not quota.fits(name, usage)
                quota.add(reservation.cluster_queue, reservation.usage, -1)
            if in_the_way:
                self._nominations.backfill.add_backfiller(
                    preemptor, object_key(workload.key), workload.time_limit
                )

    def _open_nominations(self) -> set[Preemptor]:
        workload = self._attempt.workload
        return set(self._nominations.backfill.open_to(workload.key, workload.time_limit))


def batches_by_node(plan: Plan) -> Steps[list[list[PodsOnNode]]]:
    """Group a plan's pods by node, and the nodes into batches that one step can check and book."""
    by_node: dict[str, PodsOnNode] = {}
    for batch in in_batches(plan):
        for planned in batch:
            by_node.setdefault(planned.placement.booking.node, []).append(planned)
        yield 1
    batches: list[list[PodsOnNode]] = []
    pods_in_batch = BOOKINGS_PER_STEP
    for pods in by_node.values():
        if pods_in_batch >= BOOKINGS_PER_STEP:
            batches.append([])
            pods_in_batch = 0
        batches[-1].append(pods)
        pods_in_batch += len(pods)
    return batches

"""Giving a Workload that fits its holds and its quota."""

from collections.abc import Callable, Container, Mapping, Sequence

from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.entries import PodSetKey
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import BOOKINGS_PER_STEP, Ledger
from extender.placement.ledger.pods import PodBookings
from extender.placement.placer import Placer
from extender.placement.search.gangs import Plan
from extender.placement.search.repair import HoldRepair
from extender.queueing.admission.commit.checks import FitChecks, batches_by_node
from extender.queueing.admission.ordering import Attempt
from extender.queueing.admission.outcomes import Assignment
from extender.queueing.domains import with_planned_domains
from extender.queueing.entries import Assumption
from extender.queueing.manager import QueueManager
from extender.queueing.model.held_cards import MAX_BYTES, encode_held_cards, stored_bytes
from extender.queueing.model.status import Admission, DelayedTopology, HeldCards, PodSetAssignment
from extender.queueing.model.workloads import TopUpKind, Workload, top_up_key
from extender.queueing.restoring import open_holds
from extender.values.steps import Steps, in_batches
from extender.values.topology import Levels


class FitCommitter:
    """Books the holds, and then checks and reserves the quota in one step.

    For a gang of up to `BOOKINGS_PER_STEP` pods whose places are all still free, that step does both.
    """

    def __init__(
        self,
        placer: Placer[Ledger],
        holds: Holds,
        pods: PodBookings,
        repair: HoldRepair,
        manager: QueueManager,
        clock: Callable[[], float],
    ) -> None:
        self._placer = placer
        self._holds = holds
        self._pods = pods
        self._repair = repair
        self._manager = manager
        self._clock = clock

    def commit(self, attempt: Attempt, assignment: Assignment) -> Steps[bool]:
        """Say whether the Workload got what it asked for. If not, it is left with no more than it had."""
        checks = FitChecks(self._placer, self._pods.nominations, self._manager, attempt, assignment)
        top_up = attempt.workload.top_up
        if top_up is None:
            return (yield from self._admit(attempt.workload, assignment, checks))
        if not checks.is_current():
            return False
        workload = self._manager.entries[top_up.workload].workload
        if top_up.is_growth:
            return (yield from self._grow(workload, top_up.admission, assignment, checks))
        if top_up.kind is TopUpKind.FIRST_PLACES:
            return (yield from self._give_first_places(workload, top_up.admission, assignment.plan, checks))
        is_whole = yield from self._hold(workload, assignment.plan, checks)
        if is_whole:
            self._note_backfill(workload, checks)
            self._manager.set_workload(attempt.workload.key, None)
        return is_whole

    def _admit(self, workload: Workload, assignment: Assignment, checks: FitChecks) -> Steps[bool]:
        admission, reserved = assignment.admission, False
        for key in workload.pod_set_keys():  # Any pods that it has are from an earlier admission.
            yield from self._pods.disown(self._holds.pods_of(key))
        levels = self._levels_by_pod_set(admission.assignments)
        awaits_nodes = not assignment.plan and checks.awaits_nodes()
        try:
            if awaits_nodes:
                admission = _with_delayed_topology(admission, levels)
            elif (assignment.plan or levels) and not (
                yield from self._open_and_hold(workload, admission, levels, assignment.plan, checks)
            ):
                return False
            held_cards = yield from self._held_cards(workload)
            if self._has_quota(workload, admission, checks):
                assumption = Assumption(
                    admission, self._clock(), workload.generation, held_cards, awaits_nodes
                )
                self._note_backfill(workload, checks)
                self._manager.reserve_quota(workload.key, assumption)
                reserved = True
            return reserved
        finally:
            for key in () if reserved else workload.pod_set_keys():
                self._holds.close(key)

    def _give_first_places(
        self, workload: Workload, admission: Admission, plan: Plan, checks: FitChecks
    ) -> Steps[bool]:
        """Hold places for a Workload that has had only its quota so far."""
        placed = False
        for key in workload.pod_set_keys():
            yield from self._pods.disown(self._holds.pods_of(key))
        try:
            levels = self._levels_by_pod_set([each for each in admission.assignments if each.has_topology])
            if (yield from self._open_and_hold(workload, admission, levels, plan, checks)):
                held_cards = yield from self._held_cards(workload)
                placed = checks.is_current()
                if placed:
                    self._note_backfill(workload, checks)
                    self._manager.entries[workload.key].first_places = held_cards
                    self._manager.set_workload(top_up_key(workload.key), None)
            return placed
        finally:
            for key in () if placed else workload.pod_set_keys():
                self._holds.close(key)

    def _open_and_hold(
        self,
        workload: Workload,
        admission: Admission,
        levels: Mapping[str, Levels],
        plan: Plan,
        checks: FitChecks,
    ) -> Steps[bool]:
        """Promise places to all the admitted pods, in the domains of the plan, and hold them."""
        planned = yield from with_planned_domains(self._placer.ledger, admission, levels, plan)
        if planned is None:
            return False
        open_holds(self._holds, self._manager, workload, planned)
        return (yield from self._hold(workload, plan, checks))

    def _levels_by_pod_set(self, assignments: Sequence[PodSetAssignment]) -> dict[str, Levels]:
        """Find the levels of each pod set whose flavor has a Topology."""
        by_pod_set = {}
        for each in assignments:
            if levels := self._manager.catalog.levels_of(each.flavors.values()):
                by_pod_set[each.pod_set] = levels
        return by_pod_set

    def _grow(
        self, workload: Workload, admitted: Admission, assignment: Assignment, checks: FitChecks
    ) -> Steps[bool]:
        """Add the places and the quota of a top-up to those that its Workload has."""
        admission, grown = admitted.plus(assignment.admission), False
        before = self._promised_pods(workload)
        try:
            if assignment.plan:
                self._promise_more(workload, assignment.admission, checks)
            promised = self._promised_pods(workload)
            if assignment.plan and not (yield from self._hold(workload, assignment.plan, checks)):
                return False
            held_cards = yield from self._held_cards(workload)
            # News of the Workload during a pause takes back the places that its admission does not cover.
            kept_places = self._promised_pods(workload) == promised
            if kept_places and self._has_quota(workload, assignment.admission, checks):
                assumption = Assumption(admission, self._clock(), workload.generation, held_cards)
                self._note_backfill(workload, checks)
                self._manager.grow(workload.key, assumption)
                grown = True
            return grown
        finally:
            for key in () if grown else workload.pod_set_keys():
                if key in before:
                    self._holds.shrink(key, before[key])
                else:
                    self._holds.close(key)

    def _note_backfill(self, workload: Workload, checks: FitChecks) -> None:
        if workload.time_limit is not None:
            checks.note_backfill(
                {node for key in workload.pod_set_keys() for node in self._holds.by_node(key)}
            )

    def _promised_pods(self, workload: Workload) -> dict[PodSetKey, int]:
        pod_sets = self._holds.pod_sets
        return {key: pod_sets[key].pods for key in workload.pod_set_keys() if key in pod_sets}

    def _promise_more(self, workload: Workload, more: Admission, checks: FitChecks) -> None:
        for spec, pods in zip(workload.pod_sets, more.pods().values(), strict=True):
            key = workload.pod_set_key(spec.name)
            if key not in self._holds.pod_sets:  # It was admitted on quota alone, or with no pods.
                running = len(self._holds.pods_of(key))
                self._holds.open(key, spec.template.request, checks.rules[spec.name], running)
            self._holds.grow(key, pods)

    def _has_quota(self, workload: Workload, admission: Admission, checks: FitChecks) -> bool:
        return (
            checks.is_current()
            and checks.quota().fits(admission.cluster_queue, admission.usage())
            and not self._exceeds_resource_quota(workload)
        )

    def _hold(self, workload: Workload, plan: Plan, checks: FitChecks) -> Steps[bool]:
        """Hold the places that are still free, find others for the rest, and say whether all have one."""
        for number, batch in enumerate((yield from batches_by_node(plan))):
            if number:
                yield BOOKINGS_PER_STEP
            if not checks.is_current():
                return False
            for pods in batch:
                for pod_set, placement in pods if checks.are_free(pods, (), check_host=True) else ():
                    self._holds.add(workload.pod_set_key(pod_set.name), placement)
        for key in workload.pod_set_keys():
            yield from self._repair.complete(key)
        return not any(map(self._holds.stranded, workload.pod_set_keys()))

    def _held_cards(self, workload: Workload) -> Steps[list[HeldCards]]:
        """Encode as many of the Workload's holds as its status has room for."""
        pod_sets = [
            self._holds.pod_sets[key] for key in workload.pod_set_keys() if key in self._holds.pod_sets
        ]
        owners = [owner for held in pod_sets for owner in held.holds]
        encoded, size = [], 0
        for number, batch in enumerate(in_batches(owners, BOOKINGS_PER_STEP)):
            if number:
                yield 2
            for owner in batch:
                entry = self._placer.ledger.entries.get(owner)
                if entry is not None and entry.request is not None:
                    encoded.append(encode_held_cards(owner.pod_set.pod_set, entry.request, entry.placement))
                    size += stored_bytes(encoded[-1])
                if size > MAX_BYTES:
                    return encoded
        return encoded

    def _exceeds_resource_quota(self, workload: Workload) -> bool:
        """Whether pods that came since the snapshot have used up the namespace's ResourceQuota."""
        ledger = self._placer.ledger

        def use(namespace: str, vendor: Vendor) -> tuple[int, int]:
            memory_mib, cores = ledger.namespace_use(namespace, vendor)
            nominated_mib, nominated_cores = ledger.nominated_use(namespace, vendor)
            return memory_mib - nominated_mib, cores - nominated_cores

        return any(
            self._placer.quotas.is_exceeded(workload.key.namespace, self._holds.pod_sets[key].request, use)
            for key in workload.pod_set_keys()
            if self._holds.by_node(key)
        )


def _with_delayed_topology(admission: Admission, pod_sets: Container[str]) -> Admission:
    assignments = [
        each._replace(delayed_topology=DelayedTopology.PENDING) if each.pod_set in pod_sets else each
        for each in admission.assignments
    ]
    return admission._replace(assignments=tuple(assignments))

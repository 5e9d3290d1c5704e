"""Making one attempt: a snapshot, and the right kind of judgement on it, within a work budget."""

from collections.abc import Callable
from dataclasses import replace

from extender.placement.ledger.entries import BookingState
from extender.placement.ledger.ledger import Ledger
from extender.placement.placer import Placer
from extender.queueing.admission.backfill import BackfillRetries
from extender.queueing.admission.candidates import BookingFinder
from extender.queueing.admission.lent_quota import KeptForHeads
from extender.queueing.admission.nominator import MAX_PODS, Nominator
from extender.queueing.admission.outcomes import Fit, NoFit, Outcome
from extender.queueing.admission.reasons import NamespaceNotSelected, Wake
from extender.queueing.admission.retries import Retries
from extender.queueing.admission.snapshot import Snapshot, Snapshots
from extender.queueing.admission.starvation import Starvation
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.charges import Charges
from extender.values.objects import Key
from extender.values.steps import Steps, within_budget

# The work budget of one attempt, in the units of `values.steps`. It grows with what there is to do.
BASE_WORK = 50_000
WORK_PER_POD = 200
WORK_PER_BOOKING = 20
# Each weighs all running work at every replanning, and a failed zone can strand thousands at once.
MAX_COLLECTING_RECOVERIES = 8


class Judge:
    """Decides what a waiting Workload should get. It reads the live state, and changes none of it."""

    def __init__(
        self,
        placer: Placer[Ledger],
        snapshots: Snapshots,
        manager: QueueManager,
        finder: BookingFinder,
        charges: Charges,
        clock: Callable[[], float],
    ) -> None:
        self.kept_for_heads = KeptForHeads(manager)
        self.starvation = Starvation(manager)
        self.retries = BackfillRetries(Retries(placer, manager, finder), placer, snapshots.nominations)
        self.snapshots = snapshots
        self._nominations = snapshots.nominations
        self._placer = placer
        self._manager = manager
        self._finder = finder
        self._charges = charges
        self._clock = clock

    def nominator(self, snapshot: Snapshot, workload: Workload, queue: ClusterQueue) -> Nominator:
        return Nominator(snapshot, self._manager, self._finder, self._charges, workload, queue)

    def work_budget(self, workload: Workload) -> int:
        pods = min(sum(spec.pods for spec in workload.pod_sets), MAX_PODS)
        others = len(self._placer.ledger.entries) + len(self._manager.entries)
        return BASE_WORK + WORK_PER_POD * pods + WORK_PER_BOOKING * others

    def judge(
        self, snapshot: Snapshot, workload: Workload, queue: ClusterQueue, last: NoFit | None
    ) -> Steps[Outcome | None]:
        """Judge a Workload, or raise `WorkLimitError`. None: it goes on waiting for its nomination."""
        if not self._manager.catalog.selects(queue, workload.key.namespace):
            return NoFit((NamespaceNotSelected(),), Wake.SETUP)
        nominator = self.nominator(snapshot, workload, queue)
        entry = self._manager.entries.get(workload.key)
        nomination = entry and entry.nomination
        if nomination and last is not None and self._clock() < nomination.replan_at:
            recheck = nominator.recheck_nomination(nomination.admission)
            return (yield from within_budget(recheck, self.work_budget(workload)))
        search = self._nominate(nominator, workload, queue, nomination.admission if nomination else None)
        outcome = yield from within_budget(search, self.work_budget(workload))
        if not isinstance(outcome, Fit):
            outcome = yield from self._backfill(workload, queue, outcome)
        if isinstance(outcome, NoFit) and (yield from self._is_misled_by_backfill(snapshot, workload.key)):
            return None
        return outcome

    def _backfill(self, workload: Workload, queue: ClusterQueue, otherwise: Outcome) -> Steps[Outcome]:
        """Judge a Workload once more, without the nominations that will be complete only after its end.

        Only a fit counts. One that had to wait for victims might no longer end in time when they have gone.
        Nor might one that has to wait for admission checks.
        """
        to_backfill = self._nominations.backfill.open_to(workload.key, workload.time_limit)
        if not to_backfill or queue.checks:
            return otherwise
        snapshot = yield from self.snapshots.take(workload.key, to_backfill)
        search = self._nominate(self.nominator(snapshot, workload, queue), workload, queue, None)
        outcome = yield from within_budget(search, self.work_budget(workload))
        if isinstance(outcome, Fit):
            return outcome
        if isinstance(otherwise, NoFit):
            no_fit = outcome if isinstance(outcome, NoFit) else outcome.no_fit
            return replace(otherwise, wake=otherwise.wake | no_fit.wake)
        return otherwise

    def _is_misled_by_backfill(self, snapshot: Snapshot, key: Key) -> Steps[bool]:
        """Whether a collecting Workload may have found no place only because a backfiller came or went.

        Its search can wait neither for a pod that is between filter and bind, nor for work that has ended.
        """
        if not snapshot.backfillers:
            return False
        if not snapshot.backfillers.issubset(self._nominations.backfill.backfillers(key)):
            return True
        for node in {owner.node for owner in self._nominations.of(key)}:
            entries = snapshot.placer.ledger.entries_on(node).values()
            if any(entry.state is BookingState.ASSUMED and not entry.pod_set for entry in entries):
                return True
            yield 1
        return False

    def _may_collect(self, workload: Workload, queue: ClusterQueue) -> bool:
        """Whether nobody may pass it: it has starved, or has had its turn and lost its places."""
        if not workload.is_recovery:
            return self.starvation.is_chosen(queue.name, workload.key)
        nominated = self._manager.nominated.keys() & self._manager.recoveries
        return workload.key in nominated or len(nominated) < MAX_COLLECTING_RECOVERIES

    def _nominate(
        self, nominator: Nominator, workload: Workload, queue: ClusterQueue, nominated_for: Admission | None
    ) -> Steps[Outcome]:
        def try_once() -> Steps[Outcome]:
            outcome = yield from nominator.nominate(nominated_for)
            if isinstance(outcome, NoFit) and self._may_collect(workload, queue):
                return (yield from nominator.collect(outcome)) or outcome
            return outcome

        outcome = yield from try_once()
        borrows = not isinstance(outcome, NoFit) and outcome.assignment.borrowing
        if borrows and self.kept_for_heads.charge_to(nominator.snapshot.quota, queue.name):
            return (yield from try_once())
        return outcome

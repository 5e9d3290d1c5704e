"""The admission cycle. The server, the replay and the tests all drive it alike:

    while run_to_end(engine.cycle.run_round()):
        ...

Its decisions take effect in the `QueueManager` and the ledger at once, and are published on the bus. The
driver writes them onto the Workload objects (`queueing.lifecycle`), and passes those back to the manager.
"""

from collections.abc import Callable
from typing import TypeVar

from extender.queueing.admission.catch_up import CatchUp
from extender.queueing.admission.class_labels import label_keys_that_matter
from extender.queueing.admission.commit.fit import FitCommitter
from extender.queueing.admission.commit.preempt import PreemptCommitter
from extender.queueing.admission.judge import Judge
from extender.queueing.admission.next_in_line import NextInLine
from extender.queueing.admission.ordering import Attempt, FairOrder, classical_order
from extender.queueing.admission.outcomes import Assignment, Fit, NoFit, Preempt
from extender.queueing.admission.pending import EquivalenceClass
from extender.queueing.admission.reasons import Wake
from extender.queueing.entries import Setback
from extender.queueing.manager import SET_ASIDE_SECONDS, QueueManager
from extender.queueing.model.real_pods import DryRunState
from extender.queueing.model.workloads import Workload, object_key
from extender.queueing.notices import AttemptEnded, DryRunNeeded, WaitChanged
from extender.queueing.settings import QueueingSettings
from extender.queueing.wording import describe_work_limit
from extender.values.bus import Bus
from extender.values.steps import Steps, WorkLimitError

T = TypeVar("T")

_MESSAGES_REFRESHED = 32  # Further back in a class, a message with older figures is not worth a write.


class Cycle:
    """Admits Workloads in rounds. A round gives the head of each ClusterQueue one attempt."""

    def __init__(
        self,
        manager: QueueManager,
        catch_up: CatchUp,
        judge: Judge,
        fits: FitCommitter,
        preemptions: PreemptCommitter,
        settings: QueueingSettings,
        bus: Bus,
        clock: Callable[[], float],
    ) -> None:
        self._manager = manager
        self._catch_up = catch_up
        self._judge = judge
        self._fits = fits
        self._preemptions = preemptions
        self._settings = settings
        self._bus = bus
        self._clock = clock
        self._decisions = 0
        self._next_in_line = NextInLine(manager.reservations)

    def run_round(self) -> Steps[bool]:
        """Run one round, and say whether it had anything to try. If not, wait for a change or a `tick`."""
        # 1. Finish what the changes since the last round have left to do.
        self._next_in_line.begin_round()
        yield from self._catch_up.run()
        self._judge.kept_for_heads.drop_outdated()
        if self._manager.is_blocked() and not self._manager.recoveries:
            return False
        # 2. Take the head of each ClusterQueue.
        heads = yield from self._manager.heads(only_recoveries=self._manager.is_blocked())
        # 3. Judge each on a snapshot.
        attempts = []
        for queue, peers in heads:
            attempt = yield from self._contained(peers, self._nominate(queue, peers))
            if attempt is not None:
                attempts.append(attempt)
        # 4. Put them in order, and 5. admit, preempt for or requeue each.
        if self._settings.fair_sharing is not None and len(attempts) > 1:
            yield from self._carry_out_by_share(attempts)
        else:
            for attempt in classical_order(attempts):
                yield from self._contained(attempt.peers, self._carry_out(attempt))
        return bool(heads)

    def tick(self) -> Steps[None]:
        """Do what depends on time alone. Call it between rounds, about once a second."""
        yield from self._catch_up.expire()
        if self._manager.consumption is not None:
            yield from self._manager.consumption.sample_all()
            yield from self._manager.reorder()
        if self._settings.starvation_seconds is not None:
            yield from self._judge.starvation.choose(self._clock() - self._settings.starvation_seconds)

    def _carry_out_by_share(self, attempts: list[Attempt]) -> Steps[None]:
        order = FairOrder(self._manager.reservations)
        for attempt in (yield from order.of(attempts)):
            decisions = self._decisions
            yield from self._contained(attempt.peers, self._carry_out(attempt))
            yield 1
            if order.note_turn(attempt) and decisions != self._decisions and not self._manager.is_blocked():
                for queue, peers in (yield from self._manager.heads(among=[attempt.queue.name])):
                    if further := (yield from self._contained(peers, self._nominate(queue, peers))):
                        order.add(further)

    def _nominate(self, name: str, peers: EquivalenceClass) -> Steps[Attempt | None]:
        """Judge the first Workload of a class. None: it is gone, or has been requeued as it was."""
        catalog, pending, began_at = self._manager.catalog, self._manager.pending[name], self._clock()
        wakes, revision = pending.wakes, self._catch_up.ledger.revision
        if not peers.workloads or name not in catalog.cluster_queues:
            return None
        workload = peers.workloads[0]
        if workload.dry_run is DryRunState.AWAITED:
            return None
        would_fail = yield from self._judge.retries.would_fail_again(catalog.cluster_queues[name], peers)
        queue = catalog.cluster_queues.get(name)
        if queue is None or catalog.why_inactive(queue):
            return None
        outcome = None
        if not would_fail:
            snapshot = yield from self._judge.snapshots.take(workload.key)
            outcome = yield from self._judge.judge(snapshot, workload, queue, peers.no_fit)
        if outcome is None:
            if peers.no_fit is not None and self._is_head(workload, peers):
                pending.mark_inadmissible(peers, peers.no_fit, wakes, peers.ledger_revision)
            return None
        if workload.dry_run is DryRunState.DEFERRED and not isinstance(outcome, NoFit):
            self._bus.publish(DryRunNeeded(object_key(workload.key)))
            return None
        return Attempt(
            workload,
            queue,
            peers,
            outcome,
            snapshot.flavors,
            snapshot.left_out,
            wakes,
            revision,
            self._decisions,
            began_at,
        )

    def _carry_out(self, attempt: Attempt) -> Steps[None]:
        """Make an outcome take effect. A Workload for which that fails is tried again in the next round."""
        if not self._is_head(attempt.workload, attempt.peers):
            return
        if not isinstance(attempt.outcome, NoFit):
            if not attempt.workload.is_recovery and (self._manager.is_blocked() or self._gives_way(attempt)):
                return
            if attempt.decisions != self._decisions:
                fresh = yield from self._nominate_again(attempt)
                if fresh is None:
                    return
                attempt = fresh
        match attempt.outcome:
            case Fit(assignment):
                admitted = yield from self._admit(attempt, assignment)
            case Preempt() as preempt:
                admitted = False
                yield from self._preempt(attempt, preempt)
            case NoFit() as no_fit:
                admitted = False
                yield from self._requeue(attempt, no_fit)
        self._bus.publish(AttemptEnded(attempt.workload.key, admitted, self._clock() - attempt.began_at))

    def _gives_way(self, attempt: Attempt) -> bool:
        """Leave a Workload that fits to the next round: for the quota's owners, or once for those ahead."""
        peers = attempt.peers
        if attempt.workload.key in self._manager.nominated:
            return False
        if self._next_in_line.would_reclaim_from(attempt):
            return True
        if peers.gave_way:
            return False
        peers.gave_way = self._manager.pending[attempt.queue.name].wake_ahead_of(peers)
        return peers.gave_way

    def _nominate_again(self, stale: Attempt) -> Steps[Attempt | None]:
        """Judge a Workload after others of its round have been served. It waits if it now borrows more."""
        yield from self._catch_up.ledger.finish_releases()
        attempt = yield from self._nominate(stale.queue.name, stale.peers)
        if attempt is None or attempt.workload is not stale.workload or attempt.borrowing > stale.borrowing:
            return None
        return attempt if self._is_head(attempt.workload, attempt.peers) else None

    def _admit(self, attempt: Attempt, assignment: Assignment) -> Steps[bool]:
        yield from self._catch_up.repair_holds()  # The room may have come free during this round.
        if not (yield from self._fits.commit(attempt, assignment)):
            return False
        self._next_in_line.admitted(attempt, assignment.admission.usage())
        self._decisions += 1
        self._judge.kept_for_heads.served(attempt.queue.name, attempt.peers)
        # What is borrowed can be reclaimed, and any admission can raise the share of a cohort.
        if assignment.borrowing or self._settings.fair_sharing is not None:
            queues = self._manager.catalog.cluster_queues
            cohort = self._manager.reservations.tree.cohort_members(attempt.queue.name)
            self._manager.wake(
                [name for name in cohort if queues[name].reclaim_within_cohort != "Never"], Wake.QUOTA
            )
        return True

    def _preempt(self, attempt: Attempt, preempt: Preempt) -> Steps[None]:
        self._decisions += 1
        self._judge.kept_for_heads.served(attempt.queue.name, attempt.peers)
        if (yield from self._preemptions.commit(attempt, preempt)):
            pending = self._manager.pending[attempt.queue.name]
            if (own := pending.class_of(attempt.workload.key)) is not None:
                pending.mark_inadmissible(own, preempt.no_fit, attempt.wakes, attempt.ledger_revision)
            self._bus.publish(WaitChanged(attempt.workload.key))

    def _requeue(self, attempt: Attempt, no_fit: NoFit) -> Steps[None]:
        """Leave a class to wait until something changes that could help it."""
        key, name, peers = attempt.workload.key, attempt.queue.name, attempt.peers
        if key in self._manager.nominated:  # It goes back among its like, and is tried with them.
            self._manager.undo(key)
            return
        if self._judge.starvation.is_chosen(name, key):
            peers.never_fits_at = attempt.wakes
        if self._judge.kept_for_heads.keep(name, peers, no_fit.lent_out):
            self._decisions += 1
        to_tell = (
            [] if no_fit == peers.no_fit else peers.workloads[: _MESSAGES_REFRESHED if peers.no_fit else None]
        )
        self._manager.pending[name].mark_inadmissible(peers, no_fit, attempt.wakes, attempt.ledger_revision)
        label_keys = yield from label_keys_that_matter(self._catch_up.ledger, attempt.workload)
        yield from self._manager.split_class(name, peers, label_keys)
        for workload in to_tell:
            self._bus.publish(WaitChanged(workload.key))
            yield 1

    def _is_head(self, workload: Workload, peers: EquivalenceClass) -> bool:
        return bool(peers.workloads) and peers.workloads[0] is workload

    def _contained(self, peers: EquivalenceClass, steps: Steps[T]) -> Steps[T | None]:
        """Run the steps for the first Workload of a class. If they fail, set it aside and go on."""
        if not peers.workloads:
            return None
        workload = peers.workloads[0]
        try:
            return (yield from steps)
        except WorkLimitError:
            message = describe_work_limit(self._judge.work_budget(workload))
            self._manager.set_aside(
                workload.key, Setback("SearchLimit", message, self._clock() + SET_ASIDE_SECONDS)
            )
        except Exception as error:
            self._manager.set_aside_for(workload.key, error)
        return None

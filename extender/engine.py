"""The core, put together once for the server, the replay, inspection and the tests."""

from collections.abc import Callable, Sequence

from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.nominations import Nominations
from extender.placement.ledger.pods import PodBookings
from extender.placement.placer import Placer
from extender.placement.pod_scheduler import PodScheduler
from extender.placement.refused_pods import RefusedPods
from extender.placement.search.repair import HoldRepair
from extender.placement.settings import PlacementSettings
from extender.queueing.admission.adoptions import Adoptions
from extender.queueing.admission.backfill import BackfillTimes
from extender.queueing.admission.candidates import BookingFinder
from extender.queueing.admission.catch_up import CatchUp
from extender.queueing.admission.commit.fit import FitCommitter
from extender.queueing.admission.commit.preempt import PreemptCommitter
from extender.queueing.admission.cycle import Cycle
from extender.queueing.admission.judge import Judge
from extender.queueing.admission.late_admissions import LateAdmissions
from extender.queueing.admission.reasons import Wake
from extender.queueing.admission.snapshot import Snapshots
from extender.queueing.admission.top_ups import TopUps
from extender.queueing.manager import QueueManager
from extender.queueing.model.status import HeldCards
from extender.queueing.quota.charges import Charges
from extender.queueing.restoring import restore_holds
from extender.queueing.settings import QueueingSettings
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps

HeldCardsOf = Callable[[Key], Sequence[HeldCards]]  # reads a Workload's `status.heldCards`


class Engine:
    """One ledger of cards, and the pod scheduler and the admission cycle that share it.

    A driver tells it of nodes (`ledger`), pods (`pods`) and Kueue's objects (`queues`), asks `scheduler`
    about pods, runs `cycle`, and hears what happens on `bus`. The engine does no I/O and has no event loop.
    """

    def __init__(
        self,
        placement: PlacementSettings,
        queueing: QueueingSettings,
        clock: Callable[[], float],
        *,
        make_placer: Callable[[Ledger, PlacementSettings], Placer[Ledger]] = Placer,
    ) -> None:
        """`clock` gives Unix time."""
        self.bus = bus = Bus()
        self.ledger = ledger = Ledger(bus)
        self.placer = placer = make_placer(ledger, placement)
        self.holds = holds = Holds(ledger)
        self.nominations = nominations = Nominations(ledger, bus, clock)
        self.pods = pods = PodBookings(ledger, holds, nominations, bus)
        self.scheduler = PodScheduler(placer, pods)
        self.refused_pods = RefusedPods(placer, pods, self.scheduler)

        self.charges = Charges(queueing)
        self.queues = queues = QueueManager(holds, nominations, queueing, bus, clock)
        snapshots, finder = (
            Snapshots(placer, nominations, queues),
            BookingFinder(holds, nominations, pods, clock),
        )
        self.judge = Judge(placer, snapshots, queues, finder, self.charges, clock)
        repair = HoldRepair(placer, holds, bus)
        top_ups = TopUps(queues, holds, queueing, bus, clock)
        adoptions = Adoptions(queues, holds, bus, check_fit=queueing.check_fit)
        self.cycle = Cycle(
            queues,
            CatchUp(ledger, holds, pods, repair, queues, top_ups, adoptions, bus, clock),
            self.judge,
            FitCommitter(placer, holds, pods, repair, queues, clock),
            PreemptCommitter(placer, nominations, queues, clock),
            queueing,
            bus,
            clock,
        )
        self._backfill_times = BackfillTimes(ledger, queues, nominations.backfill, bus)
        self._late_admissions = LateAdmissions(queues, bus)

    def take_over(self, held_cards_of: HeldCardsOf) -> Steps[None]:
        """Get ready to admit, once everything is known. It must end before any pod is given cards."""
        self.queues.note_takeover()
        self._late_admissions.expect()
        yield from self.queues.reindex()
        yield from self.pods.disown(self.pods.leaving)  # They may be from before an eviction.
        for reservation in self.queues.reservations.all():
            yield from self._restore_holds(reservation.workload.key, held_cards_of)
        self.queues.wake(self.queues.pending, Wake.SETUP)

    def judge_late_admissions(self, held_cards_of: HeldCardsOf) -> Steps[None]:
        """Deal with the admissions of an earlier leader that have landed. Call it between rounds."""
        for key in (yield from self._late_admissions.judge()):
            yield from self._restore_holds(key, held_cards_of)

    def step_down(self) -> Steps[None]:
        """Forget everything that the API server has not confirmed, on ceasing to lead."""
        self._late_admissions.forget()
        for key in list(self.queues.entries):
            self.queues.forget_decisions(key)
            yield 1
        for pod_set in list(self.holds.pod_sets):
            self.holds.close(pod_set)
            yield 1
        for preemptor in self.nominations.preemptors():
            self.nominations.drop(preemptor)
            yield 1
        yield from self.pods.withdraw_all()
        yield from self.ledger.finish_releases()

    def _restore_holds(self, key: Key, held_cards_of: HeldCardsOf) -> Steps[None]:
        try:
            yield from restore_holds(self.ledger, self.holds, self.queues, key, held_cards_of(key))
            if key in self.queues.entries:
                self.queues.revise_holds(key)
        except Exception as error:
            self.queues.set_aside_for(key, error)
        yield 1

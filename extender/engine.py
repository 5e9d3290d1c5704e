"""The core, put together once for the server, the replay, inspection and the tests."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, repeat

from extender.consolidation.consolidator import Consolidator
from extender.consolidation.settings import ConsolidationSettings
from extender.devices.requests import PodRequest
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

_NO_CONSOLIDATION = ConsolidationSettings()
_CLASSES_LOOKED_AT = 512  # of pending Workloads, for the policy's picture of the work that waits


class Engine:
    """One ledger of cards, and the pod scheduler and the admission cycle that share it.

    A driver tells it of nodes (`ledger`), pods (`pods`) and Kueue's objects (`queues`), asks `scheduler`
    about pods, runs `cycle` and `consolidator`, and hears what happens on `bus`. The engine does no I/O and
    has no event loop.
    """

    def __init__(
        self,
        placement: PlacementSettings,
        queueing: QueueingSettings,
        clock: Callable[[], float],
        *,
        make_placer: Callable[[Ledger, PlacementSettings], Placer[Ledger]] = Placer,
        consolidation: ConsolidationSettings = _NO_CONSOLIDATION,
    ) -> None:
        """`clock` gives Unix time."""
        self.clock = clock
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
        self.judge = self.new_judge()
        repair = HoldRepair(placer, holds, bus)
        self._top_ups = top_ups = TopUps(queues, holds, queueing, bus, clock)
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
        self.consolidator = Consolidator(consolidation, placer, holds, pods, queues, self.judge, bus, clock)

    def new_judge(self) -> Judge:
        """Build a judge. Each reuses one simulation, so work that pauses beside the cycle needs its own."""
        snapshots = Snapshots(self.placer, self.nominations, self.queues)
        finder = BookingFinder(self.holds, self.nominations, self.pods, self.clock)
        return Judge(self.placer, snapshots, self.queues, finder, self.charges, self.clock)

    def rebuild_tables(self) -> Iterator[None]:
        """Bring the placement policy's tables in line with the pods that it has seen, and those that wait."""
        return self.placer.rebuild_tables(self._waiting_requests())

    def take_over(self, held_cards_of: HeldCardsOf) -> Steps[None]:
        """Get ready to admit, once everything is known. It must end before any pod is given cards."""
        self.queues.note_takeover()
        self._late_admissions.expect()
        self._top_ups.take_over()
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
        yield from self.consolidator.step_down()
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

    def _waiting_requests(self) -> Iterator[PodRequest]:
        """Yield a request for each pod that lacks room, whether it exists or its Workload is pending."""
        for refused in self.refused_pods.by_uid.values():
            yield refused.pod.request
        classes = chain.from_iterable(pending.classes.values() for pending in self.queues.pending.values())
        for peers in islice(classes, _CLASSES_LOOKED_AT):
            if peers.no_fit is not None and peers.no_fit.waits_for_room:
                for spec in peers.workloads[0].pod_sets:
                    yield from repeat(spec.template.request, spec.pods * len(peers.workloads))

    def _restore_holds(self, key: Key, held_cards_of: HeldCardsOf) -> Steps[None]:
        try:
            yield from restore_holds(self.ledger, self.holds, self.queues, key, held_cards_of(key))
            if key in self.queues.entries:
                self.queues.workload_holds.revise(self.queues.entries[key])
        except Exception as error:
            self.queues.set_aside_for(key, error)
        yield 1

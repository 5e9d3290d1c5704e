"""Turning Workloads and pods into the candidates of a search for victims."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from extender.placement.ledger.entries import Entry, NominationOwner, Owner, PodOwner, Preemptor
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.nominations import Nominations
from extender.placement.ledger.pods import PodBookings
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.worth import total_worth
from extender.placement.placer import Placer
from extender.placement.search.victims.evictions import Victim
from extender.queueing.model.queues import Flavor
from extender.queueing.model.templates import Template
from extender.queueing.quota.calculator import cards_of_pod
from extender.queueing.quota.reservations import Reservation
from extender.values.quantities import CARDS, amount_of_one
from extender.values.steps import Steps, in_batches


def names_of(owner: Owner, entry: Entry) -> list[Preemptor]:
    """List the pod and the Workload that a booking goes with."""
    names: list[Preemptor] = [entry.pod_set.workload] if entry.pod_set else []
    if isinstance(owner, PodOwner):
        names.append(owner.uid)
    elif isinstance(owner, NominationOwner):
        names.append(owner.preemptor)
    return names


class Worths:
    """Works out the cards' worth of work that evicting a Workload would lose."""

    def __init__(self, placer: Placer[Simulation], flavors: Mapping[str, Flavor]) -> None:
        self._placer = placer
        self._flavors = flavors
        self._charges: dict[tuple[Template, tuple[str, ...]], int] = {}  # of one pod, on these flavors

    def of(self, reservation: Reservation, entries: Mapping[Owner, Entry]) -> Steps[float]:
        """Go by its bookings. Without a fit check there are none, and its charge in cards stands in."""
        if not entries:
            return (yield from self._charge(reservation)) / amount_of_one(CARDS)
        worth = 0.0
        for batch in in_batches(entries.values(), 32):
            worth += total_worth(self._placer.ledger, (entry.booking for entry in batch))
            yield len(batch) // 16
        return worth

    def _charge(self, reservation: Reservation) -> Steps[int]:
        names = tuple(sorted({flavor for flavor, _ in reservation.usage if flavor in self._flavors}))
        total = 0
        for spec in reservation.workload.pod_sets:
            if not spec.template.request.slices:
                continue
            if (spec.template, names) not in self._charges:
                flavors = [self._flavors[name] for name in names]
                self._charges[spec.template, names] = cards_of_pod(self._placer, spec.template, flavors)
                yield self._placer.ledger.scan_work
            total += self._charges[spec.template, names] * reservation.pods.get(spec.name, 0)
        return total


class BookingFinder:
    """Finds in a simulation the bookings that a candidate's eviction would free.

    The live indexes say only which nodes to look at. So a hold that a pod has taken over since the
    simulation was made is still found, under the owner that it has there.
    """

    def __init__(
        self, holds: Holds, nominations: Nominations, pods: PodBookings, clock: Callable[[], float]
    ) -> None:
        self._holds = holds
        self._nominations = nominations
        self._pods = pods
        self._clock = clock

    def any_pod_is_leaving(self) -> bool:
        return bool(self._pods.leaving)

    def of_workload(
        self, simulation: Simulation, reservation: Reservation, taken: set[Owner]
    ) -> Steps[dict[Owner, Entry]]:
        """Find a Workload's bookings. `taken` has those of other candidates, and is added to."""
        workload = reservation.workload
        nodes = {owner.node for owner in self._nominations.of(workload.key)}
        for key in workload.pod_set_keys():
            nodes |= self._holds.nodes_of(key)
        found: dict[Owner, Entry] = {}
        for node in sorted(nodes):
            entries = simulation.entries_on(node).items()
            own = {
                owner: e for owner, e in entries if workload.key in names_of(owner, e) and owner not in taken
            }
            found.update(own)
            taken.update(own)
            yield 1
        return found

    def leaving_pods(self, simulation: Simulation, taken: set[Owner]) -> Steps[list[Victim]]:
        """Find the pods that are on their way out, and whose room no replacement will get."""
        now = self._clock()
        victims: list[Victim] = []
        for batch in in_batches(list(self._pods.leaving.items()), 32):
            entries = [(owner, simulation.entries_on(node).get(owner)) for owner, node in batch]
            leaving = [(owner, entry) for owner, entry in entries if entry and entry.leaving_until > now]
            victims += self._as_victims(leaving, taken, leaving=True)
            yield 1
        return victims

    def unqueued_pods(self, simulation: Simulation, taken: set[Owner]) -> Steps[list[Victim]]:
        """Find whatever else has a firm booking, for a Workload that waits for work to end by itself."""
        victims: list[Victim] = []
        for node in list(simulation.rows):
            firm = [each for each in simulation.entries_on(node).items() if each[1].state.is_firm]
            victims += self._as_victims(firm, taken, leaving=False)
            yield 1
        return victims

    def _as_victims(
        self, entries: Iterable[tuple[Owner, Entry]], taken: set[Owner], *, leaving: bool
    ) -> Sequence[Victim]:
        victims = []
        for owner, entry in entries:
            if owner not in taken and entry.pod_set not in self._holds.pod_sets:
                name = owner.uid if isinstance(owner, PodOwner) else str(owner)
                victims.append(Victim(name, {owner: entry}, leaving=leaving, frees_quota=False))
                taken.add(owner)
        return victims

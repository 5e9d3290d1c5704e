"""Holding again, after a restart, the places that admitted Workloads record."""

from collections import Counter
from collections.abc import Sequence

from extender.devices.cards import Node
from extender.placement.ledger.bookings import Booking, cards_still_fit, rooms_left
from extender.placement.ledger.entries import BookingState, PodSetKey
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import Ledger
from extender.queueing.domains import held_domains
from extender.queueing.manager import QueueManager
from extender.queueing.model.held_cards import decode_held_cards
from extender.queueing.model.status import Admission, HeldCards
from extender.queueing.model.workloads import Workload
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches
from extender.values.topology import domain_of


def restore_holds(
    ledger: Ledger, holds: Holds, manager: QueueManager, key: Key, held_cards: Sequence[HeldCards]
) -> Steps[None]:
    """Hold the recorded places that are still free and still needed. `HoldRepair` finds any that are missing.

    A Workload that records neither cards nor domains got its quota alone, perhaps from Kueue, and is left so.
    """
    entry = manager.entries.get(key)
    if entry is None or entry.workload.admission is None or entry.workload.evicted:
        return
    if not held_cards and not any(each.topology for each in entry.workload.admission.assignments):
        return
    open_holds(holds, manager, entry.workload, entry.workload.admission)
    for name in entry.workload.pods():
        own = [held for held in held_cards if held["podSet"] == name]
        yield from _restore_pod_set(ledger, holds, PodSetKey(key, name), own)


def open_holds(holds: Holds, manager: QueueManager, workload: Workload, admission: Admission) -> None:
    """Promise a place to each admitted pod."""
    specs = {spec.name: spec for spec in workload.pod_sets}
    for assigned in admission.assignments:
        if (spec := specs.get(assigned.pod_set)) is not None:
            holds.open(
                workload.pod_set_key(spec.name),
                spec.template.request,
                manager.catalog.rules_on(spec.rules, assigned.flavors.values()),
                min(assigned.pods, spec.pods),
                held_domains(manager.catalog, workload, assigned),
            )


def _restore_pod_set(
    ledger: Ledger, holds: Holds, key: PodSetKey, held_cards: list[HeldCards]
) -> Steps[None]:
    """Hold a pod set's recorded places, but for those that its own pods have or others have taken."""
    in_use: Counter[object] = Counter()  # by the pod set's own pods
    for batch in in_batches(list(holds.pods_of(key))):
        in_use.update(_place_of(ledger.entries[pod].booking) for pod in batch if pod in ledger.entries)
        yield 1
    vacancies = _Vacancies(holds, key)
    for held in held_cards:
        yield 1
        node = ledger.node(held["node"])
        if holds.missing(key) <= 0:
            return
        request = holds.pod_sets[key].request
        placement = decode_held_cards(held, node, request, key.workload.namespace) if node else None
        if node is None or placement is None:
            continue
        if in_use[_place_of(placement.booking)]:
            in_use[_place_of(placement.booking)] -= 1
            continue
        entries = ledger.entries_on(node.name).values()
        others = [entry.booking for entry in entries if entry.state is not BookingState.NOMINATED]
        if cards_still_fit(node, rooms_left(node, others), placement.booking) and vacancies.take(node):
            holds.add(key, placement)


class _Vacancies:
    """The places that a pod set lacks in each of its domains. The recorded cards can be older than those."""

    def __init__(self, holds: Holds, key: PodSetKey) -> None:
        domains = holds.pod_sets[key].domains if key in holds.pod_sets else None
        self._levels = domains.assignment.levels if domains else ()
        self._left = domains.assignment.pods_by_domain() if domains else Counter()
        self._left.subtract(holds.places_by_domain(key) or {})

    def take(self, node: Node) -> bool:
        """Say whether a place may be held on this node, and count it if so."""
        if not self._levels:
            return True
        domain = domain_of(node.labels, self._levels)
        if domain is None or self._left[domain] <= 0:
            return False
        self._left[domain] -= 1
        return True


def _place_of(booking: Booking) -> object:
    return booking.node, frozenset(booking.usage)

"""What a gang that has no place is short of, as values."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from extender.devices.requests import HostRequest, PodRequest
from extender.placement.constraints.unmet import Unmet
from extender.placement.diagnosis import group_by_refusal
from extender.placement.ledger.columns import Rows
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.refusals import Refusal
from extender.placement.search.gangs import rows_with_room
from extender.placement.search.pod_sets import BestDomain, Lacking, PodSet, Shortfall
from extender.values.steps import Steps

_REFUSALS_KEPT = 3


@dataclass(frozen=True)
class NoMatchingNodes:
    """No node matches the pod's selector, affinity and tolerations."""


@dataclass(frozen=True)
class HostShortage:
    """The cards would do, but their nodes lack cpu, memory or another plain resource."""

    needed: HostRequest  # by one pod: the resource that no node has enough of, or else all of them
    most_free: int | None  # of that one resource, on a node whose cards would do
    with_cards: bool  # The pod asks for cards.


@dataclass(frozen=True)
class CardShortage:
    """No node has the cards for the next pod."""

    refusals: tuple[Refusal, ...]  # the commonest first
    most_free_mib: int | None  # on one card that the pod may use


@dataclass(frozen=True)
class CountShortage:
    """There is room for some pods, but counting shows that it is too little for all."""

    request: PodRequest
    lacking: Lacking


@dataclass(frozen=True)
class ConstraintShortage:
    """There is room, but a hard constraint keeps the pods from it."""

    unmet: Unmet


@dataclass(frozen=True)
class DomainShortage:
    """No domain of the level that the pods require has room for all of them."""

    domain: BestDomain
    cause: "Shortage | None"  # if no node has room for even one, or a constraint is in the way


Shortage = NoMatchingNodes | HostShortage | CardShortage | CountShortage | ConstraintShortage | DomainShortage


def is_of_constraints(shortage: Shortage) -> bool:
    """Whether a pod's coming, and not only its leaving, could end the shortage."""
    cause = shortage.cause if isinstance(shortage, DomainShortage) else shortage
    return isinstance(cause, ConstraintShortage)


def depends_on_bookings(shortage: Shortage) -> bool:
    """Whether other pods' leaving could end the shortage. If not, only a change of nodes can."""
    if isinstance(shortage, DomainShortage):
        return shortage.cause is None or depends_on_bookings(shortage.cause)
    if isinstance(shortage, CardShortage):
        return not all(refusal.never for refusal in shortage.refusals)
    if isinstance(shortage, ConstraintShortage):
        return shortage.unmet.depends_on_bookings
    return not isinstance(shortage, NoMatchingNodes)


def find_shortage(placer: Placer[Simulation], shortfall: Shortfall, namespace: str) -> Steps[Shortage]:
    """Work out why the next pod had no place where the gang stopped. The simulation is left as it was."""
    simulation, request = placer.ledger, shortfall.pod_set.request
    rows = np.flatnonzero(shortfall.pod_set.allowed)
    if not len(rows):
        return NoMatchingNodes()
    if shortfall.domain is not None:
        return DomainShortage(shortfall.domain, (yield from _cause_in_domains(placer, shortfall, namespace)))
    if shortfall.unmet is not None:
        return ConstraintShortage(shortfall.unmet)
    if shortfall.counted and shortfall.room:
        return CountShortage(request, shortfall.counted)
    checkpoint = simulation.checkpoint()
    for planned in shortfall.placed:
        simulation.plan(planned.placement.booking)
        yield 1
    fits, undecided, work = placer.feasibility(request, rows, namespace)
    yield work
    shortage: Shortage
    if not fits.any():
        groups = group_by_refusal(placer, request, rows, namespace, undecided)
        shortage = CardShortage(_most_telling(groups), _most_free_mib(placer, request, rows))
    elif shortfall.counted and simulation.hosts_with_room(request.host)[rows[fits]].any():
        shortage = CountShortage(request, shortfall.counted)  # The other pod sets need the room.
    elif unmet := (yield from _closing_constraint(placer, shortfall.pod_set, rows[fits])):
        shortage = ConstraintShortage(unmet)
    else:
        shortage = _host_shortage(simulation, request, rows[fits])
    yield work
    yield from simulation.rollback(checkpoint)
    return shortage


def _cause_in_domains(
    placer: Placer[Simulation], shortfall: Shortfall, namespace: str
) -> Steps[Shortage | None]:
    """Find what keeps pods from their domains, if it is more than that the room is scattered."""
    pod_set = shortfall.pod_set
    if shortfall.unmet is not None:
        return ConstraintShortage(shortfall.unmet)
    rows = yield from rows_with_room(placer, pod_set, namespace)
    if not len(rows):
        return (yield from find_shortage(placer, Shortfall(pod_set, 0), namespace))
    unmet = yield from _closing_constraint(placer, pod_set, rows)
    return ConstraintShortage(unmet) if unmet else None


def _closing_constraint(placer: Placer[Simulation], pod_set: PodSet, rows: Rows) -> Steps[Unmet | None]:
    """Find the constraint that rules out the last of the rows on which a pod has room, if there are any."""
    rows = rows[placer.ledger.hosts_with_room(pod_set.request.host)[rows]]
    for check in (yield from placer.checker.checks(pod_set.request, pod_set.rules)) if len(rows) else ():
        rows = rows[check.open_rows()[rows]]
        if not len(rows):
            return check.unmet
    return None


def _most_telling(groups: list[tuple[Refusal, Rows]]) -> tuple[Refusal, ...]:
    """Choose the commonest refusals. One that could change says more than a node that could never serve."""
    counts: Counter[Refusal] = Counter()
    for refusal, positions in [group for group in groups if not group[0].never] or groups:
        counts[refusal] += len(positions)
    return tuple(refusal for refusal, _ in counts.most_common(_REFUSALS_KEPT))


def _most_free_mib(placer: Placer[LedgerView], request: PodRequest, rows: Rows) -> int | None:
    eligible = placer.eligibility.cards(request.slices[0])[:, rows]
    if (is_mig := placer.ledger.cards.is_mig) is not None:  # Their free memory says little of what fits.
        eligible = eligible & ~is_mig[:, rows]
    if not eligible.any():
        return None
    return max(0, int(placer.ledger.cards.free_memory_mib[:, rows][eligible].max()))


def _host_shortage(ledger: LedgerView, request: PodRequest, rows: Rows) -> HostShortage:
    for resource, amount in request.host:
        if (most := max(0, int(ledger.free(resource)[rows].max()))) < amount:
            return HostShortage(((resource, amount),), most, bool(request.slices))
    return HostShortage(request.host, None, bool(request.slices))

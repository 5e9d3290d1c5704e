"""What hard constraints mean for a whole gang: how many pods they allow, in which order, and where."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from extender.placement.constraints.checks import Affinity, Check, QuotaLimit, Skew
from extender.placement.constraints.domains import intersections
from extender.placement.constraints.queries import Among, Like, MatchingAll, Query
from extender.placement.constraints.unmet import Unmet
from extender.placement.ledger.columns import Amounts, Mask
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search import counting
from extender.placement.search.pod_sets import PodSet, Shortfall
from extender.values.steps import Steps

MAX_DOMAINS_TRIED = 32


class Broken(NamedTuple):
    rows: Mask
    shortfall: Shortfall  # of the first pod set that has a place on them


def is_constrained(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> bool:
    return any(placer.checker.applies_to(pod_set.request) for pod_set in pod_sets)


def count_allowed(
    placer: Placer[LedgerView], pod_sets: Sequence[PodSet], *, optimistic: bool
) -> Steps[Shortfall | None]:
    """Return a shortfall if constraints leave room for too few pods. None does not prove a fit.

    An `optimistic` count leaves out affinity and spread, which a pod's leaving can make harder to meet.
    """
    earlier: Counter[Query] = Counter()  # what the pod sets so far use of each ResourceQuota
    for pod_set in pod_sets:
        checks = []
        for check in (yield from placer.checker.checks(pod_set.request, pod_set.rules)):
            if isinstance(check, QuotaLimit):
                check.left -= earlier[check.query]
                earlier[check.query] += check.each_pod * pod_set.pods
            is_left_out = isinstance(check, Affinity | Skew) and (
                optimistic or _counts_another(placer, check, pod_set, pod_sets)
            )
            if not is_left_out:
                checks.append(check)
        if checks:
            room, unmet = _room(checks, capacity_of(placer, pod_set), pod_set.pods)
            yield placer.ledger.scan_work + len(checks)
            if unmet is not None:
                return Shortfall(pod_set, room, unmet=unmet)
    return None


def capacity_of(placer: Placer[LedgerView], pod_set: PodSet) -> Amounts:
    """Count by row the most pods that the free room could take."""
    ledger, rows = placer.ledger, np.flatnonzero(pod_set.allowed)
    pods = np.zeros(len(ledger.nodes), np.int64)
    by_cards = counting.pods_by_cards(ledger, placer.eligibility, pod_set.request, rows)
    pods[rows] = np.minimum(by_cards, counting.pods_by_host(ledger, pod_set.request.host, rows))
    return pods


def needed_first(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> list[PodSet]:
    """Put each pod set after those that its affinity or spread counts, and otherwise keep the order."""

    def waits(pod_set: PodSet) -> tuple[bool, bool]:
        """Whether it counts a pod set that is still to come, and whether it cannot do without that."""
        rules = pod_set.request.pod_rules
        affinity = [MatchingAll(rules.affinity)] if rules.affinity else []
        queries = affinity + [MatchingAll((spread.term,)) for spread in rules.spreads]
        others = [other.request.constraints for other in remaining if other is not pod_set]
        counted = [query for query in queries if any(placer.checker.counts(query, pod) for pod in others)]
        needs = [query for query in affinity if not placer.checker.counts(query, pod_set.request.constraints)]
        return bool(counted), any(query in counted for query in needs)

    remaining, ordered = list(pod_sets), []
    while remaining:
        position = min(range(len(remaining)), key=lambda position: waits(remaining[position]))
        ordered.append(remaining.pop(position))
    return ordered


def in_each_domain(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> Steps[list[list[PodSet]]]:
    """List copies of a gang whose pods must be near each other, each limited to one domain with room.

    The first pod decides the domain of all, so no revising of the last few choices could undo a bad one.
    The domain with the least room to spare comes first. If there are too many, the last are the roomiest.
    """
    for pod_set in pod_sets:
        checks = yield from placer.checker.checks(pod_set.request, pod_set.rules)
        for check in checks:
            if not isinstance(check, Affinity):
                continue
            needed = [
                each for each in pod_sets if placer.checker.counts(check.query, each.request.constraints)
            ]
            if needed:
                together = [pod_set, *(each for each in needed if each is not pod_set)]
                masks = yield from _domains_with_room(placer, check, together)
                return [_limited_to(mask, pod_sets, together) for mask in masks]
    return []


def near_needed_pods(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> Steps[list[PodSet]]:
    """Limit pod sets to the nodes that their affinity allows now, unless their own gang could add others."""
    limited = []
    for pod_set in pod_sets:
        allowed = pod_set.allowed
        if pod_set.request.pod_rules.affinity:
            for check in (yield from placer.checker.checks(pod_set.request, pod_set.rules)):
                if isinstance(check, Affinity) and not _counts_another(placer, check, pod_set, pod_sets):
                    allowed = allowed & check.open_rows()
        limited.append(pod_set._replace(allowed=allowed))
    return limited


def broken_places(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> Steps[Broken | None]:
    """Find the rows on which pods that are planned in the simulation break a constraint, if there are any.

    Each pod was allowed when it was placed, but a later pod or an eviction can have changed that.
    """
    rows, shortfall = np.zeros(len(placer.ledger.nodes), np.bool_), None
    for pod_set in pod_sets:
        checks = yield from placer.checker.checks(pod_set.request, pod_set.rules)
        if not checks or pod_set.request.constraints is None:
            continue
        places = yield from placer.checker.census.count(Like(pod_set.request.constraints), Among.PLANNED)
        for check in checks:
            if (broken := check.broken(places)).any():
                rows |= broken
                shortfall = shortfall or Shortfall(pod_set, int(places[~broken].sum()), unmet=check.unmet)
    return Broken(rows, shortfall) if shortfall else None


def _counts_another(
    placer: Placer[LedgerView], check: Affinity | Skew, pod_set: PodSet, pod_sets: Sequence[PodSet]
) -> bool:
    others = (other.request.constraints for other in pod_sets if other is not pod_set)
    return any(placer.checker.counts(check.query, pod) for pod in others)


def _room(checks: Sequence[Check], capacity: Amounts, pods: int) -> tuple[int, Unmet | None]:
    """Count the pods that all the checks have room for. If they are too few, name the first to say so."""
    unmet = None
    for check in checks:
        capacity = check.capacity(capacity)
        if unmet is None and capacity.sum() < pods:
            unmet = check.unmet
    rooms = [check.room(capacity) for check in checks]
    too_small = (check.unmet for check, room in zip(checks, rooms, strict=True) if room < pods)
    return min(rooms), unmet or next(too_small, None)


def _domains_with_room(
    placer: Placer[LedgerView], affinity: Affinity, pod_sets: Sequence[PodSet]
) -> Steps[list[Mask]]:
    domains = intersections(affinity.topologies)
    spare = []  # for each pod set, by domain
    for pod_set in pod_sets:
        capacity = capacity_of(placer, pod_set)
        for check in (yield from placer.checker.checks(pod_set.request, pod_set.rules)):
            if not isinstance(check, Affinity | Skew):
                capacity = check.capacity(capacity)
        spare.append(domains.totals(capacity) - pod_set.pods)
        yield placer.ledger.scan_work
    least_spare = np.min(spare, axis=0)
    numbers = [
        number for number in np.argsort(least_spare, kind="stable").tolist() if least_spare[number] >= 0
    ]
    if len(numbers) > MAX_DOMAINS_TRIED:
        numbers = numbers[: MAX_DOMAINS_TRIED // 2] + numbers[-MAX_DOMAINS_TRIED // 2 :]
    return [domains.by_row == number for number in numbers]


def _limited_to(rows: Mask, pod_sets: Sequence[PodSet], limited: Sequence[PodSet]) -> list[PodSet]:
    return [
        each._replace(allowed=each.allowed & rows) if any(each is one for one in limited) else each
        for each in pod_sets
    ]

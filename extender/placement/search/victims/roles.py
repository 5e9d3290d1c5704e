"""What the candidates for eviction mean to a preemptor's hard constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from extender.placement.constraints.checks import Affinity, Check, QuotaLimit, Skew
from extender.placement.ledger.entries import BookingState
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.worth import cards_taken
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import PodSet
from extender.placement.search.victims.evictions import Victim
from extender.values.steps import Steps, in_batches, sort_in_steps


@dataclass
class Roles:
    """For a preemptor without constraints, nobody has one."""

    in_the_way: set[Victim] = field(default_factory=set)  # Evicting one may open nodes that it is not on.
    counted: set[Victim] = field(default_factory=set)  # Evicting one may break an affinity or a spread.
    needed: set[Victim] = field(default_factory=set)  # Each is the last in a domain that an affinity needs.


def find_roles(
    placer: Placer[Simulation],
    pod_sets: Sequence[PodSet],
    candidates: Sequence[Victim],
    keep: Victim | None = None,
) -> Steps[Roles]:
    """Give the candidates their roles. Where an affinity needs one of several, `keep` is preferred."""
    roles, pods = Roles(), sum(pod_set.pods for pod_set in pod_sets)
    for pod_set in pod_sets:
        for check in (yield from placer.checker.checks(pod_set.request, pod_set.rules)):
            if isinstance(check, QuotaLimit) and check.left >= pods * check.each_pod:
                continue
            rows = yield from _rows_counted(placer.ledger, check, candidates)
            if isinstance(check, Affinity | Skew):
                roles.counted.update(rows)
            if isinstance(check, Affinity):
                roles.needed.update((yield from _needed(check, rows, keep)))
            else:
                roles.in_the_way.update(rows)
    return roles


def _rows_counted(
    simulation: Simulation, check: Check, candidates: Sequence[Victim]
) -> Steps[dict[Victim, list[int]]]:
    """Find the candidates that a check counts, each with a row for every booking that it counts."""
    found: dict[Victim, list[int]] = {}
    if check.query is None:
        return {}
    entries = ((victim, entry) for victim in candidates for entry in victim.entries.values())
    for batch in in_batches(entries, 32):
        for victim, entry in batch:
            row = simulation.rows.get(entry.booking.node)
            is_ignored = entry.state is BookingState.NOMINATED and isinstance(check, Affinity | Skew)
            if (
                row is not None
                and not is_ignored
                and check.query.amount(entry.booking, simulation.namespaces.labels)
            ):
                found.setdefault(victim, []).append(row)
        yield 1 + check.query.size // 4
    return found


def _needed(affinity: Affinity, rows: dict[Victim, list[int]], keep: Victim | None) -> Steps[list[Victim]]:
    """Choose candidates to keep, so that each domain that has a matching pod will still have one.

    Those that take the fewest cards are kept, and among those the ones that would be evicted last.
    """
    staying = [domains.totals(affinity.counts) for domains in affinity.topologies]

    def add(victim: Victim, sign: int) -> None:
        for domains, totals in zip(affinity.topologies, staying, strict=True):
            np.add.at(totals, domains.by_row[rows[victim]], sign)

    for victim in rows:
        add(victim, -1)
        yield 1
    needed = []
    ordered = yield from sort_in_steps(
        reversed(rows), key=lambda each: (each is not keep, _cards_taken(each))
    )
    for victim in ordered:
        for domains, totals in zip(affinity.topologies, staying, strict=True):
            numbers = domains.by_row[rows[victim]]
            if not victim.leaving and (totals[numbers[numbers > 0]] <= 0).any():
                needed.append(victim)
                add(victim, 1)
                break
        yield 1
    return needed


def _cards_taken(victim: Victim) -> int:
    """Count the cards of one of its pods."""
    return cards_taken(next(iter(victim.entries.values())).booking)

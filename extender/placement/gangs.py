"""Placing all the pods of a Workload, or none.

Largest pods first, each where the policy likes best. If one finds no place, earlier choices are revised,
which makes the search exact until it has backed up `MAX_BACKTRACKS` times.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from extender.devices.requests import PodRequest
from extender.placement.bookings import Placement, host_fits
from extender.placement.columns import Mask, Rows
from extender.placement.placer import Placer

MAX_BACKTRACKS = 48
# Further pods of a set fill up the node of the one before, which saves scoring the whole cluster for each.
_SCORED_PODS = 8


class PodSet(NamedTuple):
    name: str
    request: PodRequest
    pods: int
    allowed: Mask  # by row


Plan = list[tuple[PodSet, Placement]]


class Shortfall(NamedTuple):
    pod_set: PodSet  # the first to find no place
    partial: Plan  # the pods placed before it


def largest_first(pod_sets: Sequence[PodSet]) -> list[PodSet]:
    def size(pod_set: PodSet) -> tuple[int, ...]:
        slices = pod_set.request.slices
        return (
            # A card whose cores are all booked refuses a container without any.
            any(not s.cores for s in slices),
            sum(s.count * s.percentage for s in slices),
            sum(s.count * s.memory_mib for s in slices),
            sum(s.count * s.cores for s in slices),
            pod_set.request.amount("cpu"),
        )

    return sorted((pod_set for pod_set in pod_sets if pod_set.pods), key=size, reverse=True)


def rows_for(placer: Placer, pod_set: PodSet, namespace: str) -> Rows:
    rows = np.flatnonzero(pod_set.allowed & placer.ledger.hosts_with_room(pod_set.request.host))
    return rows[placer.fitting(pod_set.request, rows, namespace)]


def place_gang(placer: Placer, pod_sets: Sequence[PodSet], namespace: str) -> Plan | Shortfall:
    """The ledger is left as it was."""
    pod_sets = largest_first(pod_sets)
    upcoming = chain.from_iterable(repeat(pod_set, pod_set.pods) for pod_set in pod_sets)
    pods: list[PodSet] = []
    total = sum(pod_set.pods for pod_set in pod_sets)
    backtracks = 0 if _greedy_is_exact(pod_sets) else MAX_BACKTRACKS
    plan: Plan = []
    options: list[Iterator[Placement]] = []
    shortfall = None
    with placer.ledger.trial():
        while len(plan) < total:
            if len(pods) == len(plan):
                pods.append(next(upcoming))
            pod_set = pods[len(plan)]
            if len(options) == len(plan):
                options.append(_options(placer, pod_set, namespace, plan))
            if (placement := next(options[-1], None)) is not None:
                plan.append((pod_set, placement))
                placer.ledger.book(f"gang/{len(plan)}", placement.booking)
                continue
            shortfall = shortfall or Shortfall(pod_set, list(plan))
            if not plan or not backtracks:
                return shortfall
            backtracks -= 1
            options.pop()
            placer.ledger.release(f"gang/{len(plan)}")
            plan.pop()
    return plan


def _greedy_is_exact(pod_sets: Sequence[PodSet]) -> bool:
    """Equal one-card pods take the same of any card, so no choice can cost a later pod its place."""
    return len(pod_sets) == 1 and sum(wanted.count for wanted in pod_sets[0].request.slices) <= 1


def _options(placer: Placer, pod_set: PodSet, namespace: str, plan: Plan) -> Iterator[Placement]:
    ledger, request = placer.ledger, pod_set.request
    tried = -1
    if len(plan) >= _SCORED_PODS and plan[-_SCORED_PODS][0] is pod_set:
        row = ledger.rows[name := plan[-1][1].booking.node]
        if host_fits(ledger.node_at(row), ledger.bookings_on(name).values(), request.host):
            tried = row
            yield from placer.placements_on(row, request, namespace)
    rows = rows_for(placer, pod_set, namespace)
    while len(rows := rows[rows != tried]):
        tried = placer.best(request, rows)
        yield from placer.placements_on(tried, request, namespace)

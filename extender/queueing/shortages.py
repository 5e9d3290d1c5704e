"""Saying why a pod set that is within quota has no place."""

from collections import Counter

import numpy as np

from extender.devices.requests import PodRequest
from extender.placement.columns import Rows
from extender.placement.gangs import Shortfall
from extender.placement.placer import Placer
from extender.placement.refusals import Refusals
from extender.queueing import keys
from extender.values.quantities import format_amount

_REASONS_SHOWN = 3


def describe_shortfall(
    placer: Placer, refusals: Refusals, shortfall: Shortfall, flavors: list[str], namespace: str
) -> str:
    pod_set, ledger = shortfall.pod_set, placer.ledger
    request = pod_set.request
    where = f" in flavor {'+'.join(flavors)}" if flavors else ""
    rows = np.flatnonzero(pod_set.allowed)
    if not len(rows):
        return (
            f"no nodes{where} match the pod's selector and tolerations (for an autoscaled pool, annotate the "
            f'ClusterQueue with {keys.CHECK_FIT}: "false")'
        )
    placed = sum(each is pod_set for each, _ in shortfall.partial)
    progress = f" (room for {placed} of {pod_set.pods} pods)" if pod_set.pods > 1 else ""
    with ledger.trial():
        for number, (_, placement) in enumerate(shortfall.partial):
            ledger.book(f"shortfall/{number}", placement.booking)
        with_cards = rows[placer.fitting(request, rows, namespace)]
        if len(with_cards):
            cause = _host_shortage(placer, request, with_cards)
            return f"insufficient room on the nodes{where}{progress}: {cause}"
        groups = list(refusals.explain(request, rows, namespace))
        # What could change says more than the nodes that could never serve.
        telling = [group for group in groups if not group[0].never] or groups
        counts = Counter({refusal.reason: len(positions) for refusal, positions in telling})
        reasons = " and ".join(reason for reason, _ in counts.most_common(_REASONS_SHOWN))
        return f"insufficient free cards{where}{progress}: {reasons}{_most_free(placer, request, rows)}"


def _host_shortage(placer: Placer, request: PodRequest, rows: Rows) -> str:
    nodes = "a node with free cards" if request.slices else "a node"
    for resource, amount in request.host:
        if (most := max(0, int(placer.ledger.free(resource)[rows].max()))) < amount:
            needed, free = format_amount(resource, amount), format_amount(resource, most)
            return f"a pod needs {needed} {resource} and the most free on {nodes} is {free}"
    amounts = [f"{format_amount(name, amount)} {name}" for name, amount in request.host if name != "pods"]
    return f"no node has all of {', '.join(amounts)} free"


def _most_free(placer: Placer, request: PodRequest, rows: Rows) -> str:
    eligible = placer.eligibility.cards(request.slices[0])[:, rows]
    if not eligible.any():
        return ""
    most = max(0, placer.ledger.cards.free_memory_mib[:, rows][eligible].max())
    return f" (the most free on one card is {most} MiB)"

"""The order in which nodes are searched for victims. Only a few are compared, so it decides what is found."""

from collections.abc import Mapping, Sequence

import numpy as np

from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.counting import counted_slices, worth_missing
from extender.placement.search.pod_sets import PodSet
from extender.placement.search.victims.costs import Costs
from extender.placement.search.victims.evictions import Victim
from extender.values.steps import Steps, sort_in_steps


def order_nodes(
    placer: Placer[Simulation], pod_set: PodSet, by_node: Mapping[str, Sequence[Victim]], costs: Costs
) -> Steps[list[str]]:
    """Sort nodes by the tier of their first victim, and then by the least that they would have to lose."""
    simulation = placer.ledger
    missing = np.zeros(len(pod_set.allowed))
    for wanted in counted_slices(pod_set.request):
        missing = np.maximum(missing, worth_missing(simulation, placer.eligibility, wanted))
        yield 2 * simulation.scan_work

    def least_cost(name: str) -> tuple[int, float]:
        tier_start, worth, _ = costs.order(by_node[name][0])
        row = simulation.rows.get(name)
        return tier_start, max(worth, missing[row]) if worth and row is not None else worth

    return (yield from sort_in_steps(by_node, key=least_cost))

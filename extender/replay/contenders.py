"""The policies that a replay compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from extender.consolidation.settings import ConsolidationSettings
from extender.devices.cards import Node
from extender.engine import Engine
from extender.placement.ledger.columns import Floats
from extender.placement.ledger.ledger import Ledger
from extender.placement.placer import Placer
from extender.placement.policies.fullness import Fullness
from extender.placement.search.greedy import GreedyFit
from extender.placement.settings import PlacementSettings
from extender.queueing.settings import QueueingSettings
from extender.replay.fgd import FgdPlacer
from extender.replay.scenario import Scenario

POLICIES = ("value", "binpack", "spread", "hami", "fgd")


@dataclass(frozen=True)
class Contender:
    """One policy of a comparison."""

    name: str
    settings: PlacementSettings = field(default_factory=PlacementSettings)
    consolidation: ConsolidationSettings = field(default_factory=ConsolidationSettings)

    def engine(
        self,
        scenario: Scenario,
        nodes: Sequence[Node],
        queueing: QueueingSettings,
        clock: Callable[[], float],
    ) -> Engine:
        """Build an engine with this policy and an empty cluster. Ties go to the first of `nodes`."""

        def make_placer(ledger: Ledger, settings: PlacementSettings) -> Placer[Ledger]:
            for node in nodes:
                ledger.set_node(node)
            if settings.node_policy == "fgd":
                return FgdPlacer(ledger, [pod.request for pod in scenario.pods])
            placer = Placer(ledger, settings)
            placer.policies["hami"] = _Hami(ledger, spread=False)
            return placer

        return Engine(
            self.settings, queueing, clock, make_placer=make_placer, consolidation=self.consolidation
        )


def named(policy: str) -> Contender:
    return Contender(policy, PlacementSettings(policy, ("spread" if policy == "hami" else policy,)))


class _Hami(Fullness):
    """HAMi's default: binpack over nodes. It leaves pods without cards to kube-scheduler's own scoring."""

    def node_costs(self, fit: GreedyFit) -> Floats:
        if fit.request.slices:
            return super().node_costs(fit)
        cpu, memory = (self._used(fit, resource) for resource in ("cpu", "memory"))
        least_allocated = np.floor(100 - 50 * (cpu + memory))
        balanced_allocation = np.floor(100 - 50 * abs(cpu - memory))
        costs: Floats = fit.rows / len(fit.ledger.nodes) - least_allocated - balanced_allocation
        return costs

    def _used(self, fit: GreedyFit, resource: str) -> Floats:
        sizes = [fit.ledger.node_at(row).allocatable.get(resource, 0) for row in fit.rows.tolist()]
        left = fit.ledger.free(resource)[fit.rows] - fit.request.amount(resource)
        used: Floats = 1 - left / np.maximum(sizes, 1)
        return used

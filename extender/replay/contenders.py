"""The policies that a replay compares."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from extender.devices.cards import Node
from extender.placement.columns import Floats
from extender.placement.ledger import Ledger
from extender.placement.placer import Placer
from extender.placement.policies.fullness import Fullness
from extender.placement.settings import PlacementSettings
from extender.placement.trial import Trial
from extender.replay.fgd import FgdPlacer
from extender.replay.scenario import Scenario

POLICIES = ("value", "binpack", "spread", "hami", "fgd")


@dataclass(frozen=True)
class Contender:
    name: str
    settings: PlacementSettings = field(default_factory=PlacementSettings)

    def placer(self, scenario: Scenario, nodes: Sequence[Node]) -> Placer:
        """On an empty cluster. Ties go to the first of `nodes`."""
        ledger = Ledger()
        for node in nodes:
            ledger.set_node(node)
        if self.settings.node_policy == "fgd":
            return FgdPlacer(ledger, [pod.request for pod in scenario.pods])
        placer = Placer(ledger, self.settings)
        placer.policies["hami"] = _Hami(ledger, spread=False)
        return placer


def named(policy: str) -> Contender:
    return Contender(policy, PlacementSettings(policy, ("spread" if policy == "hami" else policy,)))


class _Hami(Fullness):
    """HAMi's default: binpack over nodes. It leaves pods without cards to kube-scheduler's own scoring."""

    def node_costs(self, trial: Trial) -> Floats:
        if trial.request.slices:
            return super().node_costs(trial)
        cpu, memory = (self._used(trial, resource) for resource in ("cpu", "memory"))
        least_allocated = np.floor(100 - 50 * (cpu + memory))
        balanced_allocation = np.floor(100 - 50 * abs(cpu - memory))
        costs: Floats = trial.rows / len(trial.ledger.nodes) - least_allocated - balanced_allocation
        return costs

    def _used(self, trial: Trial, resource: str) -> Floats:
        sizes = [trial.ledger.node_at(row).allocatable.get(resource, 0) for row in trial.rows.tolist()]
        left = trial.ledger.free(resource)[trial.rows] - trial.request.amount(resource)
        used: Floats = 1 - left / np.maximum(sizes, 1)
        return used

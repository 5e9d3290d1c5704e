"""The `placement` section of our config file, which is reloaded while the process runs."""

from typing import Literal

from pydantic import Field

from extender.config.model import Section
from extender.placement.settings import PlacementSettings

_DEFAULTS = PlacementSettings()


class WeightsSection(Section):
    stranding: float = Field(default=_DEFAULTS.stranding, ge=0, le=1)
    scarcity: float = Field(default=_DEFAULTS.scarcity, ge=0, le=100)
    multi_card: float = Field(default=_DEFAULTS.multi_card, ge=0, le=10)
    large_nodes: float = Field(default=_DEFAULTS.large_nodes, ge=0, le=100)


class PlacementSection(Section):
    node_policy: Literal["value", "binpack", "spread"] = "value"
    gpu_policy: Literal["value", "binpack", "spread", "topology-aware"] = "value"
    half_life_pods: int = Field(default=_DEFAULTS.half_life_pods, ge=10, le=10**6)
    weights: WeightsSection = Field(default_factory=WeightsSection)

    def settings(self) -> PlacementSettings:
        # Links leave ties, and say nothing of how much a node loses.
        gpu_policies = (
            (self.gpu_policy, "value") if self.gpu_policy == "topology-aware" else (self.gpu_policy,)
        )
        return PlacementSettings(
            self.node_policy, gpu_policies, self.half_life_pods, **self.weights.model_dump()
        )

"""The `placement` section of our config file, which is reloaded while the process runs."""

from typing import Literal

from extender.config.model import Section
from extender.placement.settings import PlacementSettings


class PlacementSection(Section):
    node_policy: Literal["binpack", "spread"] = "binpack"
    gpu_policy: Literal["binpack", "spread", "topology-aware"] = "binpack"

    def settings(self) -> PlacementSettings:
        return PlacementSettings(self.node_policy, (self.gpu_policy,))

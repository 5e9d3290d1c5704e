"""The cluster's placement policy. It can be replaced while the process runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlacementSettings:
    node_policy: str = "value"
    gpu_policies: tuple[str, ...] = ("value",)
    # The rest is for `value`.
    half_life_pods: int = 2000
    stranding: float = 0.5
    scarcity: float = 4.0
    multi_card: float = 0.04
    large_nodes: float = 1.0

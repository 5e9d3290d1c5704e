"""The cluster's placement policy. It can be replaced while the process runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlacementSettings:
    node_policy: str = "binpack"
    gpu_policies: tuple[str, ...] = ("binpack",)

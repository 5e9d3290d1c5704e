"""How the kubelet hands out units of a vendor's count resource, such as `nvidia.com/gpu`.

A unit is one slot of one card. The kubelet passes an init container's units on to the containers after it,
without asking the plugin, and frees none of them before the pod ends.
"""

from collections.abc import Iterable

from extender.values.requests import ContainerPhase


def peak_count(containers: Iterable[tuple[ContainerPhase, int]]) -> int:
    """Count the units that a pod keeps for life, given its containers' counts in the order of starting."""
    running = peak = 0
    for phase, count in containers:
        peak = max(peak, running + count)
        running += 0 if phase is ContainerPhase.INIT else count
    return peak

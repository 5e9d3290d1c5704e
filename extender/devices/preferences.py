"""HAMi's per-pod annotations that choose among places that all fit."""

from collections.abc import Mapping
from dataclasses import dataclass

from extender.devices import keys
from extender.devices.filters import MAX_SHORT_LIST, read_list

NODE_POLICIES = ("binpack", "spread")
GPU_POLICIES = ("binpack", "spread", "topology-aware", "numa", "mutex")


@dataclass(frozen=True, slots=True)
class Preferences:
    """How a pod wants its node and cards chosen. Where a policy is empty, the cluster's applies."""

    node_policy: str = ""
    gpu_policies: tuple[str, ...] = ()
    weights: tuple[int, int, int] = (1, 1, 1)  # slot, core, memory


_NONE = Preferences()


def read_preferences(annotations: Mapping[str, str], warnings: list[str]) -> Preferences:
    """Read a pod's policies and weights, or raise a `ListError` if a list is too long.

    A mistake only adds to `warnings`, because HAMi lets a pod with an unknown policy run.
    """
    if annotations.keys().isdisjoint((keys.NODE_POLICY, keys.GPU_POLICY, keys.SCORING_WEIGHTS)):
        return _NONE

    def known(key: str, names: tuple[str, ...], allowed: tuple[str, ...]) -> tuple[str, ...]:
        warnings.extend(
            f"{key}: {name!r:.40} is not one of {', '.join(allowed)}; the default policy applies"
            for name in names
            if name not in allowed
        )
        return tuple(dict.fromkeys(name for name in names if name in allowed))

    node_policy = annotations.get(keys.NODE_POLICY, "").strip()
    return Preferences(
        "".join(known(keys.NODE_POLICY, (node_policy,) if node_policy else (), NODE_POLICIES)),
        known(keys.GPU_POLICY, read_list(annotations, keys.GPU_POLICY, MAX_SHORT_LIST), GPU_POLICIES),
        _weights(read_list(annotations, keys.SCORING_WEIGHTS, MAX_SHORT_LIST), warnings),
    )


def _weights(entries: tuple[str, ...], warnings: list[str]) -> tuple[int, int, int]:
    """Read entries such as `slot=1` as the weights of slots, cores and memory."""
    if not entries:
        return 1, 1, 1
    given = {}
    for entry in entries:
        name, _, value = entry.partition("=")
        given[name.strip()] = value.strip()
    if given.keys() == {"slot", "core", "memory"} and all(
        v.isdecimal() and len(v) < 7 for v in given.values()
    ):
        weights = int(given["slot"]), int(given["core"]), int(given["memory"])
        if any(weights):
            return weights
    warnings.append(f"{keys.SCORING_WEIGHTS} must look like slot=1,core=1,memory=3; equal weights apply")
    return 1, 1, 1

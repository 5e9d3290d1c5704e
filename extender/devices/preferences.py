"""HAMi's per-pod annotations that choose among places that all fit."""

from collections.abc import Mapping
from dataclasses import dataclass

from extender.devices import keys
from extender.devices.filters import split_list

NODE_POLICIES = ("binpack", "spread")
GPU_POLICIES = ("binpack", "spread", "topology-aware", "numa", "mutex")


@dataclass(frozen=True, slots=True)
class Preferences:
    """Empty policies mean the cluster's."""

    node_policy: str = ""
    gpu_policies: tuple[str, ...] = ()
    weights: tuple[int, int, int] = (1, 1, 1)  # slot, core, memory


_NONE = Preferences()


def read_preferences(annotations: Mapping[str, str], warnings: list[str]) -> Preferences:
    """HAMi lets a pod with an unknown policy run, so mistakes here are warnings."""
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
        known(keys.GPU_POLICY, split_list(annotations.get(keys.GPU_POLICY, "")), GPU_POLICIES),
        _weights(annotations.get(keys.SCORING_WEIGHTS, ""), warnings),
    )


def _weights(text: str, warnings: list[str]) -> tuple[int, int, int]:
    if not text:
        return 1, 1, 1
    given = {name.strip(): value.strip() for name, _, value in (e.partition("=") for e in split_list(text))}
    if given.keys() == {"slot", "core", "memory"} and all(
        v.isdecimal() and len(v) < 7 for v in given.values()
    ):
        weights = int(given["slot"]), int(given["core"]), int(given["memory"])
        if any(weights):
            return weights
    warnings.append(f"{keys.SCORING_WEIGHTS} must look like slot=1,core=1,memory=3; equal weights apply")
    return 1, 1, 1

"""What a pod requests in total, by Kubernetes' rules for init containers, sidecars and overhead."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from fractions import Fraction

from extender.values.objects import Json
from extender.values.quantities import parse_quantity

Quantities = dict[str, Fraction]


class Phase(Enum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


def containers_of(spec: Json) -> Iterator[tuple[Phase, Json]]:
    """Init containers first, which is also the order of HAMi's annotations."""
    for container in spec.get("initContainers") or ():
        yield Phase.SIDECAR if container.get("restartPolicy") == "Always" else Phase.INIT, container
    for container in spec.get("containers") or ():
        yield Phase.APP, container


def parse_quantities(values: Mapping[str, object] | None) -> Quantities:
    return {name: parse_quantity(value) for name, value in (values or {}).items()}


def container_requests(container: Json) -> Quantities:
    resources = container.get("resources") or {}
    return parse_quantities((resources.get("limits") or {}) | (resources.get("requests") or {}))


def pod_requests(spec: Json, of_container: Callable[[Json], Quantities] = container_requests) -> Quantities:
    running: Quantities = {}
    peak: Quantities = {}
    for phase, container in containers_of(spec):
        for name, quantity in of_container(container).items():
            total = running[name] + quantity if name in running else quantity
            if phase is not Phase.INIT:
                running[name] = total
            peak[name] = max(peak[name], total) if name in peak else total
    peak |= parse_quantities((spec.get("resources") or {}).get("requests"))
    for name, quantity in parse_quantities(spec.get("overhead")).items():
        peak[name] = peak.get(name, 0) + quantity
    return peak

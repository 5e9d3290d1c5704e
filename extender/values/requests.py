"""What a pod requests in total, by Kubernetes' rules for init containers, sidecars and overhead."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from fractions import Fraction
from itertools import repeat
from typing import TypeVar

from extender.values.objects import Json
from extender.values.quantities import NANOS, parse_nanos, parse_quantity

Quantities = dict[str, Fraction]
Number = TypeVar("Number", int, Fraction)


class ContainerPhase(Enum):
    """When a container runs: before the others, from its start to the pod's end, or as the app."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


def containers_of(spec: Json) -> Iterator[tuple[ContainerPhase, Json]]:
    """Yield a pod's containers with their phases. Init containers come first, as in HAMi's annotations."""
    for container in spec.get("initContainers") or ():
        yield (
            ContainerPhase.SIDECAR if container.get("restartPolicy") == "Always" else ContainerPhase.INIT,
            container,
        )
    yield from zip(repeat(ContainerPhase.APP), spec.get("containers") or ())


def resource_fields(spec: Json) -> Json:
    """Cut a pod's spec down to the fields that say what it and its containers request."""
    kept = {name: spec[name] for name in ("resources", "overhead") if spec.get(name)}
    for part in ("initContainers", "containers"):
        kept[part] = [_resource_fields_of(container) for container in spec.get(part) or ()]
    return kept


def _resource_fields_of(container: Json) -> Json:
    resources = container.get("resources") or {}
    return {
        "name": container.get("name"),
        "restartPolicy": container.get("restartPolicy"),
        "resources": {part: resources.get(part) or {} for part in ("limits", "requests")},
    }


def parse_quantities(values: Mapping[str, object] | None) -> Quantities:
    return {name: parse_quantity(value) for name, value in (values or {}).items()}


def written_requests(container: Json) -> Json:
    """Return a container's requests as text. A limit stands in for a missing request, as in Kubernetes."""
    resources = container.get("resources") or {}
    return overlay(resources.get("limits"), resources.get("requests"))


def overlay(below: Json | None, above: Json | None) -> Json:
    """Merge two mappings, of which `above` wins. The result may be one of them, so it must not be changed."""
    if below and above:
        return below | above
    return below or above or {}


def container_requests(container: Json) -> Quantities:
    return parse_quantities(written_requests(container))


def pod_requests(spec: Json, of_container: Callable[[Json], Quantities] | None = None) -> Quantities:
    """Add up what a pod requests at its peak. `of_container` replaces what each container counts for."""
    if of_container is None:
        return {name: Fraction(nanos, NANOS) for name, nanos in pod_nanos(spec).items()}
    return _peak(spec, of_container, parse_quantities)


def _parse_all_nanos(values: Json) -> dict[str, int]:
    return {name: parse_nanos(value) for name, value in values.items()}


def pod_nanos(spec: Json, parse: Callable[[Json], dict[str, int]] = _parse_all_nanos) -> dict[str, int]:
    """Do what `pod_requests` does, in billionths. `parse` reads one mapping of resources to quantities."""
    return _peak(spec, lambda container: parse(written_requests(container)), parse)


def pod_limit_nanos(spec: Json, parse: Callable[[Json], dict[str, int]]) -> dict[str, int]:
    """Add up a pod's limits in the same way. Overhead is added only to the resources that have a limit."""

    def limits_of(holder: Json) -> dict[str, int]:
        return parse((holder.get("resources") or {}).get("limits") or {})

    peak = _peak_of_containers(spec, limits_of)
    if "resources" in spec:
        peak |= limits_of(spec)
    if overhead := spec.get("overhead"):
        peak |= {name: peak[name] + nanos for name, nanos in parse(overhead).items() if peak.get(name)}
    return peak


def _peak(
    spec: Json, of_container: Callable[[Json], dict[str, Number]], parse: Callable[[Json], dict[str, Number]]
) -> dict[str, Number]:
    """Find the most of each resource that the pod needs at one time.

    Pod-level requests replace the containers' total, and overhead comes on top.
    """
    peak = _peak_of_containers(spec, of_container)
    peak |= parse((spec.get("resources") or {}).get("requests") or {})
    for name, quantity in parse(spec.get("overhead") or {}).items():
        peak[name] = peak[name] + quantity if name in peak else quantity
    return peak


def _peak_of_containers(spec: Json, of_container: Callable[[Json], dict[str, Number]]) -> dict[str, Number]:
    """Add up sidecars and app containers. An init container runs only beside the sidecars before it."""
    running: dict[str, Number] = {}
    peak: dict[str, Number] = {}
    for phase, container in containers_of(spec):
        keeps_running = phase is not ContainerPhase.INIT
        for name, quantity in of_container(container).items():
            total = running[name] + quantity if name in running else quantity
            if keeps_running:
                running[name] = total
            if name not in peak or total > peak[name]:
                peak[name] = total
    return peak

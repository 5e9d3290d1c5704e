"""What LimitRanges and RuntimeClasses add to a pod, for when the API server has not shown us the pod."""

from collections.abc import Callable, Sequence

import orjson

from extender.values.objects import Json, Key
from extender.values.requests import (
    container_requests,
    containers_of,
    overlay,
    parse_quantities,
    pod_nanos,
    pod_requests,
)

_CONTAINER_FIELDS = ("initContainers", "containers")


class PodDefaults:
    """Keeps the cluster's LimitRanges and RuntimeClasses. Its methods return a new spec."""

    def __init__(self) -> None:
        self._limit_ranges: dict[str, dict[str, list[Json]]] = {}
        self._runtime_classes: dict[str, Json] = {}

    def set_limit_range(self, key: Key, obj: Json | None) -> None:
        ranges = self._limit_ranges.setdefault(key.namespace, {})
        ranges.pop(key.name, None)
        if obj is not None:
            ranges[key.name] = orjson.loads(orjson.dumps(obj["spec"].get("limits") or []))
        if not ranges:
            del self._limit_ranges[key.namespace]

    def set_runtime_class(self, name: str, obj: Json | None) -> None:
        self._runtime_classes.pop(name, None)
        if obj is not None:
            kept = {field: obj.get(field) or {} for field in ("overhead", "scheduling")}
            self._runtime_classes[name] = orjson.loads(orjson.dumps(kept))

    def limits_of(self, namespace: str) -> list[Json]:
        """List the items of all the namespace's LimitRanges."""
        ranges = self._limit_ranges.get(namespace, {})
        return [item for name in sorted(ranges) for item in ranges[name]]

    def as_kubernetes_would(self, spec: Json, namespace: str) -> Json:
        """Apply the defaults in the API server's order: a limit is the request before a LimitRange's is."""
        limits = self.limits_of(namespace)
        spec = _with_resources(spec, _request_limits)
        if (spec.get("resources") or {}).get("limits"):
            spec["resources"] = _with_pod_level_requests(spec)
        spec = _with_resources(spec, lambda resources: _fill_in(resources, limits))
        return self._with_scheduling(self._with_overhead(spec))

    def as_kueue_would(self, spec: Json, namespace: str) -> Json:
        """Apply the defaults in Kueue's order: a LimitRange's default request comes before a limit."""
        limits = self.limits_of(namespace)
        spec = _with_resources(spec, lambda resources: _fill_in(resources, limits))
        if spec.get("resources"):
            spec["resources"] = _request_limits(spec["resources"])
        return self._with_overhead(spec)

    def _with_overhead(self, spec: Json) -> Json:
        overhead = self._runtime_class_of(spec, "overhead").get("podFixed")
        return spec | {"overhead": overhead} if overhead and not spec.get("overhead") else spec

    def _with_scheduling(self, spec: Json) -> Json:
        scheduling = self._runtime_class_of(spec, "scheduling")
        if not scheduling:
            return spec
        return spec | {
            "nodeSelector": overlay(scheduling.get("nodeSelector"), spec.get("nodeSelector")),
            "tolerations": [*(spec.get("tolerations") or ()), *(scheduling.get("tolerations") or ())],
        }

    def _runtime_class_of(self, spec: Json, field: str) -> Json:
        part: Json = self._runtime_classes.get(spec.get("runtimeClassName") or "", {}).get(field, {})
        return part


def _with_resources(spec: Json, change: Callable[[Json], Json]) -> Json:
    """Copy a spec, with `change` applied to the `resources` of each container."""
    spec = dict(spec)
    for field in _CONTAINER_FIELDS:
        containers = spec.get(field) or ()
        spec[field] = [each | {"resources": change(each.get("resources") or {})} for each in containers]
    return spec


def _request_limits(resources: Json) -> Json:
    limits = resources.get("limits") or {}
    return {"limits": limits, "requests": overlay(limits, resources.get("requests"))}


def _fill_in(resources: Json, limits: Sequence[Json]) -> Json:
    filled = {part: resources.get(part) or {} for part in ("limits", "requests")}
    for item in limits:
        if item["type"] == "Container":
            filled["limits"] = overlay(item.get("default"), filled["limits"])
            filled["requests"] = overlay(item.get("defaultRequest"), filled["requests"])
    return filled


def _with_pod_level_requests(spec: Json) -> Json:
    """Complete `spec.resources`. A limit stands in for a request that neither pod nor container has."""
    limits, requests = spec["resources"]["limits"], spec["resources"].get("requests")
    of_containers = pod_nanos({field: spec[field] for field in _CONTAINER_FIELDS})
    implied = {name: limit for name, limit in limits.items() if name not in of_containers}
    return {"limits": limits, "requests": overlay(implied, requests)}


def why_refused(spec: Json, limits: Sequence[Json]) -> str:
    """Say why the API server would refuse the pods for their resources, if it would."""
    for _, container in containers_of(spec):
        requests, own = container_requests(container), parse_quantities(container["resources"]["limits"])
        if over := [name for name, limit in own.items() if requests[name] > limit]:
            cause = f"container {container['name']} requests more {over[0]} than its limit"
            return f"resources validation failed: {cause}"
    for item in limits:
        if item["type"] == "Pod":
            asked = [pod_requests(spec)]
        elif item["type"] == "Container":
            containers = [container for _, container in containers_of(spec)]
            asked = [
                *map(container_requests, containers),
                *(parse_quantities(c["resources"]["limits"]) for c in containers),
            ]
        else:
            continue
        for bound, sign in (("max", 1), ("min", -1)):
            for name, value in parse_quantities(item.get(bound)).items():
                if any(name in each and sign * (each[name] - value) > 0 for each in asked):
                    cause = f"the {bound} of {name} is {item[bound][name]}"
                    return f"resources didn't satisfy LimitRange constraints: {cause}"
    return ""

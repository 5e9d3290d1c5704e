"""A pod set's template, cut down to what admission depends on. Equal templates are read once and shared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import orjson

from extender.devices import keys
from extender.devices.requests import PodRequest, check_pod_size, read_request, unsupported_request
from extender.devices.vendors import DeviceSettings
from extender.values.objects import Json, Key, annotations_of
from extender.values.requests import container_requests, containers_of, parse_quantities, pod_requests
from extender.values.selectors import NodeRules, parse_node_rules

_SPEC_FIELDS = ("nodeSelector", "tolerations", "resources", "overhead")
_SHAPE_ERRORS = (AttributeError, KeyError, TypeError, ValueError)


@dataclass(frozen=True)
class Template:
    """What the pods of a pod set ask for, and where they may run."""

    content: bytes  # the cut-down spec and annotations, which are its identity
    request: PodRequest = field(compare=False)
    rules: NodeRules = field(compare=False)
    problem: str = ""  # why no pod made from it could be admitted

    @property
    def spec(self) -> Json:
        spec: Json = orjson.loads(self.content)[0]
        return spec


class TemplateReader:
    """Reads pod templates with the defaults that LimitRanges and RuntimeClasses will give their pods."""

    def __init__(self, devices: DeviceSettings, as_written: Callable[[Json], Json] = lambda pod: pod) -> None:
        self._as_written = as_written
        self._devices = devices
        self._limit_ranges: dict[str, dict[str, list[Json]]] = {}
        self._overheads: dict[str, Json] = {}
        self._read = lru_cache(maxsize=4096)(self._read_content)
        self._annotations = {
            keys.NODE_POLICY,
            keys.GPU_POLICY,
            keys.SCORING_WEIGHTS,
            *devices.filter_annotations,
        }

    def set_limit_range(self, key: Key, obj: Json | None) -> None:
        ranges = self._limit_ranges.setdefault(key.namespace, {})
        ranges.pop(key.name, None)
        if obj is not None:
            ranges[key.name] = orjson.loads(orjson.dumps(obj["spec"].get("limits") or []))
        if not ranges:
            del self._limit_ranges[key.namespace]

    def set_runtime_class(self, name: str, obj: Json | None) -> None:
        self._overheads.pop(name, None)
        if overhead := ((obj or {}).get("overhead") or {}).get("podFixed"):
            self._overheads[name] = dict(overhead)

    def read(self, template: Json, namespace: str) -> Template:
        """Read a template. One that is malformed gives a `Template` with a `problem`."""
        limits = [
            item for _, items in sorted(self._limit_ranges.get(namespace, {}).items()) for item in items
        ]
        try:  # The API server does not look inside a Workload's templates.
            check_pod_size(template.get("spec") or {})
            given = annotations_of(template)
            annotations = {key: given[key] for key in self._annotations if key in given}
            spec = self._cut_down(self._as_written(template).get("spec") or {}, limits)
            return self._read(orjson.dumps([spec, annotations, limits], option=orjson.OPT_SORT_KEYS))
        except _SHAPE_ERRORS as error:
            return Template(b"[{}]", PodRequest(), NodeRules(), f"resources validation failed: {error}")

    def _cut_down(self, spec: Json, limits: Sequence[Json]) -> Json:
        kept = {name: spec[name] for name in _SPEC_FIELDS if spec.get(name)}
        if affinity := (spec.get("affinity") or {}).get("nodeAffinity"):
            kept["affinity"] = {"nodeAffinity": affinity}
        if "overhead" not in kept and spec.get("runtimeClassName") in self._overheads:
            kept["overhead"] = self._overheads[spec["runtimeClassName"]]
        for part in ("initContainers", "containers"):
            kept[part] = [_with_defaults(container, limits) for container in spec.get(part) or ()]
        return kept

    def _read_content(self, content: bytes) -> Template:
        spec, annotations, limits = orjson.loads(content)
        request, rules = read_request(spec, annotations, self._devices), parse_node_rules(spec)
        foreign = unsupported_request(spec, self._devices) if request.slices else None
        return Template(content, request, rules, foreign or _problem(spec, limits))


def _with_defaults(container: Json, limits: Sequence[Json]) -> Json:
    resources = container.get("resources") or {}
    filled = {part: dict(resources.get(part) or {}) for part in ("limits", "requests")}
    for item in limits:
        if item["type"] == "Container":
            filled["limits"] = (item.get("default") or {}) | filled["limits"]
            filled["requests"] = (item.get("defaultRequest") or {}) | filled["requests"]
    return {
        "name": container.get("name"),
        "restartPolicy": container.get("restartPolicy"),
        "resources": filled,
    }


def _problem(spec: Json, limits: Sequence[Json]) -> str:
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

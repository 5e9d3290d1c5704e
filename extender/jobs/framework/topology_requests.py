"""From the annotations of a pod template to the `topologyRequest` of its pod set.

Nothing here fails. `topology_faults` has the webhook refuse a wrong annotation, and one that is older than
that rule is passed over, so that its job can still replace its pods.
"""

from typing import NamedTuple

import orjson

from extender.jobs.framework import topology_keys
from extender.jobs.framework.metadata import parse_boolean, parse_count
from extender.values.objects import Json, annotations_of
from extender.values.topology import MAX_SLICE_LAYERS

_MAX_LAYERS_LENGTH = 4096
_INDEX_FIELDS = ("podIndexLabel", "subGroupIndexLabel", "subGroupCount")


class IndexLabels(NamedTuple):
    """The labels with which a kind numbers the pods of a pod set."""

    pod: str = ""
    sub_group: str = ""  # if the numbers begin anew in each of several equal parts, as in a JobSet's Jobs
    sub_groups: int = 0


NO_INDEX = IndexLabels()


def topology_request(template: Json, index: IndexLabels) -> Json:
    """Build a `topologyRequest`, which may be empty.

    The index labels are there even if nothing is asked, since a queue can place every pod set by topology.
    """
    request = asked_by(template)
    if index.pod:
        request["podIndexLabel"] = index.pod
    if index.sub_group and index.sub_groups:
        request |= {"subGroupIndexLabel": index.sub_group, "subGroupCount": index.sub_groups}
    return request


def asked_by(template: Json) -> Json:
    """Return the fields of a `topologyRequest` that a template's annotations give."""
    annotations = annotations_of(template)
    if topology_keys.REQUEST_KEYS.isdisjoint(annotations):
        return {}
    texts = {key: str(annotations[key]) for key in topology_keys.REQUEST_KEYS if key in annotations}
    return _mode_fields(texts) | _slice_fields(texts)


def asked_in(request: Json) -> Json:
    """Return a `topologyRequest` without its index labels, which ask for nothing."""
    return {field: value for field, value in request.items() if field not in _INDEX_FIELDS}


def parse_slice_layers(text: str) -> list[Json] | None:
    """Read a list such as `[{"topology": "rack", "size": 8}]`. Return None for anything else."""
    try:
        layers = orjson.loads(text) if len(text) <= _MAX_LAYERS_LENGTH else None
    except orjson.JSONDecodeError:
        return None
    if not isinstance(layers, list) or not 1 <= len(layers) <= MAX_SLICE_LAYERS:
        return None
    if not all(map(_is_layer, layers)):
        return None
    return [{"topology": each["topology"], "size": each["size"]} for each in layers]


def _is_layer(layer: object) -> bool:
    if not isinstance(layer, dict):
        return False
    size = layer.get("size")
    return isinstance(layer.get("topology"), str) and type(size) is int and 0 < size < 2**31


def _mode_fields(annotations: dict[str, str]) -> Json:
    for key, field in ((topology_keys.REQUIRED, "required"), (topology_keys.PREFERRED, "preferred")):
        if level := annotations.get(key):
            group = annotations.get(topology_keys.GROUP_NAME)
            return {field: level, "podSetGroupName": group} if group else {field: level}
    unconstrained = parse_boolean(annotations.get(topology_keys.UNCONSTRAINED))
    return {} if unconstrained is None else {"unconstrained": unconstrained}


def _slice_fields(annotations: dict[str, str]) -> Json:
    if layers := parse_slice_layers(annotations.get(topology_keys.SLICE_LAYERS, "")):
        return {"podsetSliceRequiredTopologyConstraints": layers}
    level = annotations.get(topology_keys.SLICE_LEVEL)
    size = parse_count(annotations.get(topology_keys.SLICE_SIZE))
    return {"podSetSliceRequiredTopology": level, "podSetSliceSize": size} if level and size else {}

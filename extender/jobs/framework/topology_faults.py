"""The reasons to refuse the topology annotations of a job's pod templates."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from extender.jobs.framework.metadata import is_label_key, parse_boolean, parse_count
from extender.jobs.framework.topology_keys import (
    GROUP_NAME,
    MODES,
    PREFERRED,
    REQUEST_KEYS,
    REQUIRED,
    SLICE_LAYERS,
    SLICE_LEVEL,
    SLICE_SIZE,
    SLICES,
    UNCONSTRAINED,
)
from extender.jobs.framework.topology_requests import parse_slice_layers
from extender.values.objects import Json, annotations_of
from extender.values.paths import Location, format_location
from extender.values.topology import MAX_SLICE_LAYERS

_Annotations = dict[str, str]


class _Member(NamedTuple):
    """A pod set that names a group."""

    where: str
    pods: int
    level: tuple[str | None, str | None]  # required and preferred


def new_faults(find: Callable[[Json], Iterator[str]], obj: Json, old: Json | None) -> list[str]:
    """List the faults that an edit brings. One that was accepted before must not block it."""
    found = list(find(obj))
    known = set(find(old)) if found and old is not None else set()
    return [fault for fault in found if fault not in known]


def template_faults(
    location: Location, template: Json, pods: int | None = None, *, elastic: bool = False
) -> Iterator[str]:
    """Check one template, or one pod. `pods` is the size of its pod set, if that is known."""
    annotations = _request_annotations(template)
    if not annotations:
        return
    faults = [*_mode_faults(annotations), *_slice_faults(annotations, pods), *_group_faults(annotations)]
    if elastic:
        fixed_size = [key for key in (*SLICES, GROUP_NAME) if key in annotations]
        faults += [(key, "cannot be used by a job that is resized while it runs") for key in fixed_size[:1]]
    for key, fault in faults:
        yield f"{_where(location, key)}: {fault}"


def grouping_faults(pod_sets: Sequence[tuple[Location, Json, int]]) -> Iterator[str]:
    """Check that each group is a leader and its workers, given each pod set's template and size."""
    groups: dict[str, list[_Member]] = {}
    for location, template, pods in pod_sets:
        annotations = _request_annotations(template)
        if GROUP_NAME in annotations:
            level = annotations.get(REQUIRED), annotations.get(PREFERRED)
            member = _Member(_where(location, GROUP_NAME), pods, level)
            groups.setdefault(annotations[GROUP_NAME], []).append(member)
    for name, members in groups.items():
        first, last = members[0], members[-1]
        group = f"{first.where}: the group {name!r:.70}"
        if len(members) != 2:
            yield f"{group} must have exactly 2 pod sets, not {len(members)}"
        elif 1 not in (first.pods, last.pods):
            yield f"{group} needs a pod set of 1 pod, but they have {first.pods} and {last.pods}"
        elif first.level != last.level:
            yield f"{group} needs the same required or preferred level on both of its pod sets"


def _request_annotations(template: Json) -> _Annotations:
    annotations = annotations_of(template)
    return {key: str(annotations[key]) for key in REQUEST_KEYS if key in annotations}


def _where(location: Location, key: str) -> str:
    return f"{format_location((*location, 'metadata', 'annotations'))}[{key}]"


# The functions below yield an annotation's key with what is wrong with it.


def _mode_faults(annotations: _Annotations) -> Iterator[tuple[str, str]]:
    modes = [key for key in MODES if key in annotations]
    for key in modes[1:]:
        yield key, f"cannot be set together with {modes[0]}"
    for key in (REQUIRED, PREFERRED, SLICE_LEVEL):
        if key in annotations and not is_label_key(annotations[key]):
            yield key, f"must be the key of a node label, not {annotations[key]!r:.70}"
    if UNCONSTRAINED in annotations and parse_boolean(annotations[UNCONSTRAINED]) is None:
        yield UNCONSTRAINED, f"must be true or false, not {annotations[UNCONSTRAINED]!r:.70}"


def _slice_faults(annotations: _Annotations, pods: int | None) -> Iterator[tuple[str, str]]:
    if SLICE_LAYERS in annotations:
        for key in (SLICE_LEVEL, SLICE_SIZE):
            if key in annotations:
                yield SLICE_LAYERS, f"cannot be set together with {key}"
        for fault in _layer_faults(annotations[SLICE_LAYERS], pods):
            yield SLICE_LAYERS, fault
        return
    for key, partner in ((SLICE_LEVEL, SLICE_SIZE), (SLICE_SIZE, SLICE_LEVEL)):
        if key in annotations and partner not in annotations:
            yield key, f"must be set together with {partner}"
    if SLICE_SIZE in annotations:
        size = parse_count(annotations[SLICE_SIZE])
        if size is None:
            yield SLICE_SIZE, f"must be a whole number above 0, not {annotations[SLICE_SIZE]!r:.70}"
        elif pods is not None and size > pods:
            yield SLICE_SIZE, f"a slice of {size} pods is larger than the pod set of {pods}"


def _layer_faults(text: str, pods: int | None) -> Iterator[str]:
    layers = parse_slice_layers(text)
    if layers is None:
        example = '{"topology": "example.com/rack", "size": 8}'
        yield f"must be a JSON list of 1 to {MAX_SLICE_LAYERS} entries such as {example}, with sizes above 0"
        return
    levels, sizes = [each["topology"] for each in layers], [each["size"] for each in layers]
    for level in levels:
        if not is_label_key(level):
            yield f"each topology must be the key of a node label, not {level!r:.70}"
    if len(set(levels)) < len(levels):
        yield "cannot name a level twice"
    for outer, inner in pairwise(sizes):
        if outer % inner:
            yield f"each size must divide the one before it, but {inner} does not divide {outer}"
    if pods is not None and sizes[0] > pods:
        yield f"a slice of {sizes[0]} pods is larger than the pod set of {pods}"


def _group_faults(annotations: _Annotations) -> Iterator[tuple[str, str]]:
    if GROUP_NAME not in annotations:
        return
    if annotations[GROUP_NAME].isdigit():
        yield GROUP_NAME, "cannot be a number"
    if REQUIRED not in annotations and PREFERRED not in annotations:
        yield GROUP_NAME, f"needs {REQUIRED} or {PREFERRED}"
    for key in SLICES:
        if key in annotations:
            yield GROUP_NAME, f"cannot be set together with {key}"

"""The little that pinning needs to know of a pod."""

from collections.abc import Mapping
from dataclasses import dataclass

from extender.jobs.framework import topology_keys
from extender.jobs.framework.metadata import controller_of
from extender.jobs.framework.templates import is_gated
from extender.queueing import keys
from extender.values.objects import STUCK_SECONDS, Json, Key, annotations_of, key_of, labels_of
from extender.values.timestamps import parse_time

_MAX_DIGITS = 10


@dataclass(frozen=True, slots=True)
class TopologyPod:
    """A started pod that waits for a place in a domain, or takes one."""

    key: Key
    uid: str
    resource_version: str
    workload: Key
    pod_set: str
    gates: tuple[str, ...]
    selector: Mapping[str, str]
    node: str
    numbers: Mapping[str, int]  # its labels that may be an index. Only its Workload says which one is.
    index_offset: int
    names_topology: bool  # in an annotation, by which it is known once its gate has gone
    has_controller: bool
    finalizers: tuple[str, ...]
    leaving_until: float | None  # if it is being deleted: when its place stops being its own

    @property
    def is_waiting(self) -> bool:
        return keys.TOPOLOGY_GATE in self.gates


def read_topology_pod(pod: Json) -> TopologyPod | None:
    """Decode a pod. Return None, and quickly, for one that neither has nor wants a place in a domain."""
    annotations, metadata, spec = annotations_of(pod), pod["metadata"], pod["spec"]
    if keys.WORKLOAD not in annotations:
        return None
    gates = tuple(gate["name"] for gate in spec.get("schedulingGates") or ())
    names_topology = not annotations.keys().isdisjoint(topology_keys.MODES)
    if not names_topology and keys.TOPOLOGY_GATE not in gates:
        return None

    key, labels, node = key_of(pod), labels_of(pod), spec.get("nodeName", "")
    deleted = metadata.get("deletionTimestamp")
    has_ended = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    if has_ended or (deleted and not node) or is_gated(pod) or keys.POD_SET not in labels:
        return None
    return TopologyPod(
        key=key,
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        workload=Key(key.namespace, annotations[keys.WORKLOAD]),
        pod_set=labels[keys.POD_SET],
        gates=gates,
        selector=dict(spec.get("nodeSelector") or {}),
        node=node,
        numbers={name: int(text) for name, text in labels.items() if _is_number(text)},
        index_offset=_number_or_zero(annotations.get(topology_keys.INDEX_OFFSET, "")),
        names_topology=names_topology,
        has_controller=controller_of(pod) is not None,
        finalizers=tuple(metadata.get("finalizers") or ()),
        leaving_until=parse_time(deleted) + STUCK_SECONDS if deleted else None,
    )


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MAX_DIGITS


def _number_or_zero(text: str) -> int:
    return int(text) if _is_number(text) else 0

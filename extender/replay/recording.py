"""Our own trace format, which docs/replay.md describes. Every version of it must stay readable."""

from collections.abc import Callable, Iterable
from pathlib import Path

import orjson

from extender.consolidation.pods import MOVABLE
from extender.devices import keys as device_keys
from extender.devices.settings import DeviceSettings
from extender.jobs.framework import topology_keys
from extender.jobs.framework.scope import gang_of
from extender.queueing import keys as queue_keys
from extender.replay.trace import LATEST_TIME, Trace, TraceError, TracePod
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.timestamps import parse_time

_FORMAT = "vgpu-extender-trace"
_VERSION = 1
_TIMES = ("arrival", "start", "departure")
_KEYS = {"node": {"node", "removed"}, "pod": {"pod", "id", *_TIMES}, "id": {"id", *_TIMES}}
_POD_LABELS = (queue_keys.QUEUE_NAME, queue_keys.POD_GROUP_NAME, queue_keys.PRIORITY_CLASS)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class TraceWriter:
    """Writes a trace from objects as the API server returns them, as often as they change.

    Only the fields named here are written, so no env, command, image or volume can reach the file. Times are
    in Unix seconds.
    """

    def __init__(self, write: Callable[[bytes], object], devices: DeviceSettings, began: float) -> None:
        self.pod_count = 0
        self._write = write
        self._began = began
        self._nodes: dict[str, bytes] = {}
        self._pods: dict[str, tuple[int, bool]] = {}  # by name, until they leave: id, and whether started
        self._node_annotations = [device_keys.DEVICE_CORDON]
        self._pod_annotations = [
            device_keys.NODE_POLICY,
            device_keys.GPU_POLICY,
            device_keys.SCORING_WEIGHTS,
            MOVABLE,
            *sorted(topology_keys.REQUEST_KEYS),
        ]
        for vendor in devices.vendors:
            self._node_annotations += vendor.node_annotations
            self._pod_annotations += vendor.filter_annotations
        self._line({"format": _FORMAT, "version": _VERSION})

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def node(self, name: str, obj: Json | None) -> None:
        """Write a node if what we keep of it has changed. An `obj` of None means that it is gone."""
        if obj is None:
            if self._nodes.pop(name, None):
                self._line({"node": {"metadata": {"name": name}}, "removed": True})
            return
        annotations = _only(annotations_of(obj), self._node_annotations)
        kept = {
            "metadata": {"name": name, "labels": labels_of(obj), "annotations": annotations},
            "spec": _only(obj.get("spec"), ("taints", "unschedulable")),
            "status": _only(obj.get("status"), ("allocatable",)),
        }
        if self._nodes.get(name) != (content := orjson.dumps(kept)):
            self._nodes[name] = content
            self._line({"node": kept})

    def pod(self, name: str, obj: Json | None, now: float) -> None:
        """Write a pod's arrival, start or departure.

        `name` includes the namespace, and None means it is gone.
        """
        if obj is None or (obj.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
            if name in self._pods:
                self._line({"id": self._pods.pop(name)[0], "departure": self._seconds(now)})
            return
        bound = bool(obj["spec"].get("nodeName"))
        if name not in self._pods:
            self.pod_count += 1
            self._pods[name] = self.pod_count, False
            created = obj["metadata"].get("creationTimestamp")
            arrival = self._seconds(min(parse_time(created), now) if created else now)
            self._line({"id": self.pod_count, "arrival": arrival, "pod": self._kept(obj)})
        number, started = self._pods[name]
        if bound and not started:
            self._pods[name] = number, True
            self._line({"id": number, "start": self._seconds(now)})

    def _kept(self, obj: Json) -> Json:
        """Cut a pod down to what placement and queueing read."""
        source, labels = obj["spec"], labels_of(obj)
        owners = [owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller")]
        if queue_keys.LOCAL_QUEUE_NAME in labels:  # A Job's pods have only this one.
            labels = {queue_keys.QUEUE_NAME: labels[queue_keys.LOCAL_QUEUE_NAME]} | labels
        if gang := gang_of(obj):  # The replay knows a gang as a pod group.
            labels = labels | {queue_keys.POD_GROUP_NAME: gang}
        metadata = _only(obj["metadata"], ("name", "namespace")) | {
            "labels": _only(labels, _POD_LABELS),
            "annotations": _only(annotations_of(obj), self._pod_annotations),
            "ownerReferences": [_only(owner, ("kind", "name", "uid")) for owner in owners],
        }
        spec = _only(source, ("nodeSelector", "tolerations", "priority", "overhead", "resources"))
        for part in ("initContainers", "containers"):
            spec[part] = [
                _only(each, ("name", "resources", "restartPolicy")) for each in source.get(part) or ()
            ]
        required = ((source.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED)
        if owners and owners[0]["kind"] == "Node":  # A static pod belongs to its node.
            field = {"key": "metadata.name", "operator": "In", "values": [owners[0]["name"]]}
            required = {"nodeSelectorTerms": [{"matchFields": [field]}]}
        if required:
            spec["affinity"] = {"nodeAffinity": {_REQUIRED: required}}
        return {"metadata": _only(metadata, metadata), "spec": _only(spec, spec)}

    def _seconds(self, moment: float) -> float:
        return round(max(0, moment - self._began), 3)

    def _line(self, content: Json) -> None:
        self._write(orjson.dumps(content, option=orjson.OPT_APPEND_NEWLINE))


def _only(mapping: Json | None, keys: Iterable[str]) -> Json:
    """Copy these keys of a mapping, leaving out those that are missing or empty."""
    return {key: mapping[key] for key in keys if mapping and mapping.get(key)}


def read_recording(path: Path, text: str) -> Trace:
    """Read a recorded trace. A last line that was cut short gives only a warning."""
    trace = Trace()
    pods: dict[object, TracePod] = {}
    lines = text.split("\n")
    headed = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            content = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            if not headed or number < len(lines):
                raise TraceError(f"{where}, column {error.colno}: not JSON: {error.msg}") from error
            trace.warnings.append(f"{where}: the last line is cut short, and is left out")
            break
        if not isinstance(content, dict):
            raise TraceError(f"{where}: each line must be a JSON object")
        if headed:
            _take(content, where, trace, pods)
        else:
            _check_header(content, where)
            headed = True
    return trace


def _check_header(content: Json, where: str) -> None:
    if content.get("format") != _FORMAT:
        raise TraceError(f'{where}: a trace begins with {{"format": "{_FORMAT}", "version": {_VERSION}}}')
    if content.get("version") != _VERSION:
        raise TraceError(
            f"{where}: this release reads trace version {_VERSION}, not {content.get('version')!r}"
        )


def _take(content: Json, where: str, trace: Trace, pods: dict[object, TracePod]) -> None:
    """Add one line to the trace. `pods` has the pods so far by their ids."""
    kind = next((key for key in _KEYS if key in content), None)
    if kind is None:
        raise TraceError(f"{where}: a line needs one of the keys {', '.join(_KEYS)}")
    if unknown := sorted(content.keys() - _KEYS[kind]):
        raise TraceError(f"{where}: unknown key {unknown[0]}; allowed here: {', '.join(sorted(_KEYS[kind]))}")
    if kind == "node":
        name = _name(content, "node", where)
        trace.nodes[name] = content["node"], where
        if content.get("removed"):
            del trace.nodes[name]
        return
    identity = repr(content.get("id", where))
    if kind == "pod":
        _name(content, "pod", where)
        if not isinstance(spec := content["pod"].get("spec"), dict) or not spec.get("containers"):
            raise TraceError(f"{where}: pod.spec.containers is missing")
        if identity in pods:
            raise TraceError(f"{where}: id {identity} is already used at {pods[identity].where}")
        pods[identity] = TracePod(content["pod"], where)
        trace.pods.append(pods[identity])
    elif identity not in pods:
        raise TraceError(f"{where}: no earlier pod has id {identity}")
    _set_times(pods[identity], content, where)


def _set_times(pod: TracePod, content: Json, where: str) -> None:
    for key in content.keys() & _TIMES:
        if type(content[key]) not in (int, float) or not 0 <= content[key] <= LATEST_TIME:
            raise TraceError(
                f"{where}: {key} must be a number of seconds up to 1e10, not {content[key]!r:.40}"
            )
        setattr(pod, key, content[key])
    if pod.departure is not None and pod.departure < (pod.arrival or 0):
        raise TraceError(f"{where}: departure is before arrival")


def _name(content: Json, kind: str, where: str) -> str:
    """Check the metadata of a line's node or pod, and return its name."""
    metadata = content[kind].get("metadata") if isinstance(content[kind], dict) else None
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(metadata, dict) or not name or not isinstance(name, str):
        raise TraceError(f"{where}: {kind}.metadata.name is missing")
    for part in ("labels", "annotations"):
        texts = metadata.get(part) or {}
        if not isinstance(texts, dict) or not all(isinstance(value, str) for value in texts.values()):
            raise TraceError(f"{where}: {kind}.metadata.{part} must map names to text")
    owners = metadata.get("ownerReferences") or []
    if not isinstance(owners, list) or not all(isinstance(owner, dict) for owner in owners):
        raise TraceError(f"{where}: {kind}.metadata.ownerReferences must be a list of objects")
    if not isinstance(metadata.get("namespace", ""), str):
        raise TraceError(f"{where}: {kind}.metadata.namespace must be text")
    return name

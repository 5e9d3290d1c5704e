"""Our own trace format, which docs/replay.md describes. Every version of it must stay readable."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import orjson

from extender.config.files import ConfigError, M, validate
from extender.devices.settings import DeviceSettings
from extender.replay.cutting import Cutter
from extender.replay.histories import (
    Change,
    Event,
    History,
    WorkloadLine,
    WorkloadState,
    changes_between,
    created_at,
    read_state,
)
from extender.replay.trace import LATEST_TIME, Trace, TraceError, TracePod
from extender.replay.workload_pods import pods_to_replay
from extender.values.objects import Json
from extender.values.timestamps import parse_time

_FORMAT = "vgpu-extender-trace"
_VERSION = 2
_TIMES = ("arrival", "start", "departure")
# For each version: the key that tells each kind of line, with the keys that such a line may have.
_POD_KEYS = {"node": {"node", "removed"}, "pod": {"pod", "id", *_TIMES}}
_WORKLOAD_KEYS = {
    "workload": {"workload", "id", "arrival"},
    "event": {"event", "id", "at", "pods", "quotaOnly"},
    "end": {"end"},
}
_KEYS = {1: _POD_KEYS | {"id": {"id", *_TIMES}}, 2: _POD_KEYS | _WORKLOAD_KEYS | {"id": {"id", *_TIMES}}}


class _Written(NamedTuple):
    """What the trace says of a Workload so far."""

    number: int
    content: bytes
    state: WorkloadState


class TraceWriter:
    """Writes a trace from objects as the API server returns them, as often as they change.

    Names include the namespace, an object of None is gone, and times are in Unix seconds.
    """

    def __init__(self, write: Callable[[bytes], object], devices: DeviceSettings, began: float) -> None:
        self.pod_count = 0
        self.workload_count = 0
        self.malformed: set[str] = set()  # the Workloads that could not be written
        self._write = write
        self._began = began
        self._cutter = Cutter(devices)
        self._nodes: dict[str, bytes] = {}
        self._pods: dict[str, tuple[int, bool]] = {}  # by name, until they leave: id, and whether started
        self._workloads: dict[str, _Written] = {}  # by name, until they end
        self._ended: set[str] = set()  # the Workloads that are finished or inactive, and still exist
        self._line({"format": _FORMAT, "version": _VERSION})

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def node(self, name: str, obj: Json | None) -> None:
        """Write a node if what we keep of it has changed."""
        if obj is None:
            if self._nodes.pop(name, None):
                self._line({"node": {"metadata": {"name": name}}, "removed": True})
            return
        kept = self._cutter.node(name, obj)
        if self._nodes.get(name) != (content := orjson.dumps(kept)):
            self._nodes[name] = content
            self._line({"node": kept})

    def pod(self, name: str, obj: Json | None, now: float) -> None:
        """Write a pod's arrival, start or departure."""
        if obj is None or (obj.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
            if name in self._pods:
                self._line({"id": self._pods.pop(name)[0], "departure": self._seconds(now)})
            return
        bound = bool(obj["spec"].get("nodeName"))
        if name not in self._pods:
            self.pod_count += 1
            self._pods[name] = self._last_id, False
            created = obj["metadata"].get("creationTimestamp")
            arrival = self._seconds(min(parse_time(created), now) if created else now)
            self._line({"id": self._last_id, "arrival": arrival, "pod": self._cutter.pod(obj)})
        number, started = self._pods[name]
        if bound and not started:
            self._pods[name] = number, True
            self._line({"id": number, "start": self._seconds(now)})

    def workload(self, name: str, obj: Json | None, now: float) -> None:
        """Write a Workload's arrival, an edit of it, or what has happened to it since its last version."""
        if obj is None:
            self._ended.discard(name)
            if written := self._workloads.pop(name, None):
                self._line({"id": written.number, "at": self._seconds(now), "event": Change.DELETED})
            return
        try:
            state, kept = read_state(obj), self._cutter.workload(obj)
            WorkloadLine.model_validate({"workload": kept})
        except (AttributeError, KeyError, TypeError, ValueError):  # No API server looks into its templates.
            self.malformed.add(name)
            return
        if name not in self._workloads:
            if state.ending:
                self._ended.add(name)
                return
            # One that was inactive or gated has been waiting for its queue only from now on.
            arrival = now if name in self._ended else min(created_at(obj), now)
            self._ended.discard(name)
            self._workloads[name] = self._add_workload(kept, arrival)
        number, content, before = self._workloads[name]
        if content != (latest := orjson.dumps(kept)):
            self._line({"id": number, "workload": kept})
        # What is found at the start has happened earlier, and an admission says when.
        at = min(state.admitted_at or now, now) if now == self._began else now
        for change in changes_between(before, state):
            self._line({"id": number, "at": round(at - self._began, 3)} | change)
        self._workloads[name] = _Written(number, latest, state)
        if state.ending:
            self._ended.add(name)
            del self._workloads[name]

    def end(self, now: float) -> None:
        self._line({"end": self._seconds(now)})

    def _add_workload(self, kept: Json, arrival: float) -> _Written:
        self.workload_count += 1
        self._line({"id": self._last_id, "arrival": round(arrival - self._began, 6), "workload": kept})
        pods = {each["name"]: each["count"] for each in kept["spec"]["podSets"]}
        return _Written(self._last_id, orjson.dumps(kept), WorkloadState(pods))

    @property
    def _last_id(self) -> int:
        return self.pod_count + self.workload_count

    def _seconds(self, moment: float) -> float:
        return round(max(0, moment - self._began), 3)

    def _line(self, content: Json) -> None:
        self._write(orjson.dumps(content, option=orjson.OPT_APPEND_NEWLINE))


def read_recording(path: Path, text: str, *, with_pods: bool = True) -> Trace:
    """Read a recorded trace. A last line that was cut short gives only a warning."""
    reader = _Reader()
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            content = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            if not reader.version or number < len(lines):
                raise TraceError(f"{where}, column {error.colno}: not JSON: {error.msg}") from error
            reader.trace.warnings.append(f"{where}: the last line is cut short, and is left out")
            break
        if not isinstance(content, dict):
            raise TraceError(f"{where}: each line must be a JSON object")
        reader.take(content, where)
    if not reader.version:
        raise TraceError(f"{path}: the file is empty")
    return reader.finish() if with_pods else reader.trace


class _Reader:
    """Builds a trace from its lines."""

    def __init__(self) -> None:
        self.trace = Trace()
        self.version = 0  # until the header is read
        self._entries: dict[str, TracePod | History] = {}  # by their ids
        self._end: float = 0  # the latest time so far, since a recorder that is killed writes no end

    def take(self, content: Json, where: str) -> None:
        if not self.version:
            self.version = _read_header(content, where)
            return
        identity = repr(content.get("id", where))
        match _kind_of(content, _KEYS[self.version], where):
            case "node":
                self._take_node(content, where)
            case "pod":
                self._take_pod(identity, content, where)
            case "workload":
                self._take_workload(identity, content, where)
            case "event":
                self._take_event(identity, content, where)
            case "id":
                if not isinstance(pod := self._entries.get(identity), TracePod):
                    raise TraceError(f"{where}: no earlier pod has id {identity}")
                _set_times(pod, content, where)
            case _:
                _check_seconds(content, "end", where)
        self._end = max(self._end, *(content.get(key) or 0 for key in (*_TIMES, "at", "end")))

    def finish(self) -> Trace:
        self.trace.pods = pods_to_replay(list(self._entries.values()), self._end, self.trace.warnings)
        return self.trace

    def _take_node(self, content: Json, where: str) -> None:
        name = _name(content, "node", where)
        self.trace.nodes[name] = content["node"], where
        if content.get("removed"):
            del self.trace.nodes[name]

    def _take_pod(self, identity: str, content: Json, where: str) -> None:
        _name(content, "pod", where)
        if not isinstance(spec := content["pod"].get("spec"), dict) or not spec.get("containers"):
            raise TraceError(f"{where}: pod.spec.containers is missing")
        pod = TracePod(content["pod"], where)
        self._add(identity, pod)
        _set_times(pod, content, where)

    def _take_workload(self, identity: str, content: Json, where: str) -> None:
        _name(content, "workload", where)
        line = _checked(WorkloadLine, content, where)
        if line.arrival is not None:
            self._add(identity, History(content["workload"], where, line.arrival))
        if not isinstance(history := self._entries.get(identity), History):
            raise TraceError(f"{where}: a new Workload needs an arrival")
        history.take_version(content["workload"])

    def _take_event(self, identity: str, content: Json, where: str) -> None:
        if not isinstance(history := self._entries.get(identity), History):
            raise TraceError(f"{where}: no earlier Workload has id {content.get('id')!r}")
        event = _checked(Event, content, where)
        if event.event is Change.RESIZED and "pods" not in content:
            raise TraceError(f"{where}: the event resized needs pods")
        if unknown := sorted(event.pods.keys() - history.pod_sets.keys()):
            raise TraceError(f"{where}: the Workload has no pod set {unknown[0]}")
        history.events.append(event)

    def _add(self, identity: str, entry: TracePod | History) -> None:
        if identity in self._entries:
            raise TraceError(
                f"{entry.where}: id {identity} is already used at {self._entries[identity].where}"
            )
        self._entries[identity] = entry


def _read_header(content: Json, where: str) -> int:
    """Check the first line, and return the version that it names."""
    if content.get("format") != _FORMAT:
        raise TraceError(f'{where}: a trace begins with {{"format": "{_FORMAT}", "version": {_VERSION}}}')
    if (version := content.get("version")) not in list(_KEYS):
        raise TraceError(f"{where}: this release reads trace versions up to {_VERSION}, not {version!r:.40}")
    return int(content["version"])


def _kind_of(content: Json, keys: dict[str, set[str]], where: str) -> str:
    """Check a line's keys, and return the one that tells its kind."""
    kind = next((key for key in keys if key in content), None)
    if kind is None:
        raise TraceError(f"{where}: a line needs one of the keys {', '.join(keys)}")
    if unknown := sorted(content.keys() - keys[kind]):
        raise TraceError(f"{where}: unknown key {unknown[0]}; allowed here: {', '.join(sorted(keys[kind]))}")
    return kind


def _checked(model: type[M], content: Json, where: str) -> M:
    try:
        return validate(model, content, Path(where))
    except ConfigError as error:
        raise TraceError(str(error)) from error


def _check_seconds(content: Json, key: str, where: str) -> None:
    if type(content[key]) not in (int, float) or not 0 <= content[key] <= LATEST_TIME:
        raise TraceError(f"{where}: {key} must be a number of seconds up to 1e10, not {content[key]!r:.40}")


def _set_times(pod: TracePod, content: Json, where: str) -> None:
    for key in content.keys() & _TIMES:
        _check_seconds(content, key, where)
        setattr(pod, key, content[key])
    if pod.departure is not None and pod.departure < (pod.arrival or 0):
        raise TraceError(f"{where}: departure is before arrival")


def _name(content: Json, kind: str, where: str) -> str:
    """Check the metadata of a line's object, and return its name."""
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

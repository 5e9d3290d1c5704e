"""Choosing the reader for the files that the user names."""

import re
from pathlib import Path

from extender.config.files import read_mapping, validate
from extender.devices.settings import DeviceSettings
from extender.replay import alibaba
from extender.replay.generated import generate
from extender.replay.recording import read_recording
from extender.replay.scenario import Scenario
from extender.replay.trace import Trace, TraceError, read_text
from extender.sandbox.description import MAX_FILE_BYTES, Description
from extender.sandbox.nodes import node_object

# The only key of a node description, at the start of a line of YAML or of JSON.
_NODES_KEY = re.compile(r"""^[ \t{]*["']?nodes["']?[ \t]*:""", re.MULTILINE)


def load(files: tuple[Path, Path] | None, devices: DeviceSettings, *, timed: bool = False) -> Scenario:
    """Read the nodes of the first file and the pods of the second. Without files, generate a trace."""
    nodes, pods = files or (None, None)
    return Sources(pods, devices, timed=timed).scenario(nodes)


class Sources:
    """One list of pods, to be tried on any lists of nodes. None stands for the generated trace."""

    def __init__(self, pods: Path | None, devices: DeviceSettings, *, timed: bool) -> None:
        self._devices = devices
        self._vendor = devices.vendors[0]
        self._path = pods
        if pods is None:
            self._trace = generate(self._vendor)
        elif _is_description(pods, text := read_text(pods)):
            raise TraceError(f"{pods}: this describes nodes and has no pods; give it to --nodes")
        elif _is_recording(pods, text):
            self._trace = read_recording(pods, text)
        else:
            self._trace = alibaba.read_pods(pods, text, self._vendor, timed=timed)

    def scenario(self, nodes: Path | None, added: Path | None = None) -> Scenario:
        """Put the pods on the nodes of one file, together with those of another."""
        if nodes is None or (nodes == self._path and self._trace.nodes):
            listed = Trace(self._trace.nodes)
        else:
            listed = self._read_nodes(nodes)
        more = self._read_nodes(added) if added else Trace()
        if name := min(more.nodes.keys() & listed.nodes.keys(), default=None):
            raise TraceError(
                f"{more.nodes[name][1]}: the node {name} is already at {listed.nodes[name][1]}; "
                "an added node needs a name of its own"
            )
        warnings = self._trace.warnings + listed.warnings + more.warnings
        return Scenario(Trace(listed.nodes | more.nodes, self._trace.pods, warnings), self._devices)

    def _read_nodes(self, path: Path) -> Trace:
        text = read_text(path)
        if _is_description(path, text):
            return _read_description(path)
        if _is_recording(path, text):
            return read_recording(path, text, with_pods=False)
        return alibaba.read_nodes(path, text, self._vendor)


def _is_recording(path: Path, text: str) -> bool:
    return text.lstrip().startswith("{") or path.suffix.lower() == ".jsonl"


def _is_description(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    if suffix != ".csv" and _NODES_KEY.search(text, endpos=MAX_FILE_BYTES):
        return True
    return suffix in (".yaml", ".yml") and not _is_recording(path, text)


def _read_description(path: Path) -> Trace:
    """Build the Nodes that the sandbox would for this file."""
    trace = Trace()
    for group in validate(Description, read_mapping(path, MAX_FILE_BYTES), path).nodes:
        if group.kind == "dra":
            raise TraceError(f"{path}: {group.name}: a replay reads no ResourceSlices; use the kind hami")
        trace.nodes |= {name: (node_object(group, name), str(path)) for name in group.names}
    return trace

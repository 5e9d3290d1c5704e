"""Choosing the reader for the files that the user names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from extender.devices.settings import DeviceSettings
from extender.replay import alibaba
from extender.replay.generated import generate
from extender.replay.recording import read_recording
from extender.replay.scenario import Scenario
from extender.replay.trace import Trace, read_text


def load(files: tuple[Path, Path] | None, devices: DeviceSettings, *, timed: bool = False) -> Scenario:
    """Read the nodes of the first file and the pods of the second. Without files, generate a trace."""
    vendor = devices.vendors[0]
    if files is None:
        return Scenario(generate(vendor), devices)
    nodes = _read(files[0], partial(alibaba.read_nodes, vendor=vendor))
    if files[0] == files[1] and nodes.pods:
        return Scenario(nodes, devices)
    pods = _read(files[1], partial(alibaba.read_pods, vendor=vendor, timed=timed))
    return Scenario(Trace(nodes.nodes, pods.pods, nodes.warnings + pods.warnings), devices)


def _read(path: Path, read_csv: Callable[[Path, str], Trace]) -> Trace:
    text = read_text(path)
    return (read_recording if text.lstrip().startswith("{") else read_csv)(path, text)

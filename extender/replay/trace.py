"""A trace: Kubernetes nodes and pods, cut down to what scheduling reads, and when the pods came and went."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

from extender.values.objects import Json

LATEST_TIME = 10**10  # in seconds


class TraceError(Exception):
    """A mistake in what the user gave us. The message is ready to print."""


@dataclass(eq=False)
class TraceWorkload:
    """A recorded Workload, whose pods are admitted together."""

    obj: Json
    pod_sets: dict[str, Json]  # by name
    created_at: float  # negative if that was before the recording began


@dataclass
class TracePod:
    """A Pod object of a trace, with its times in seconds where they are known."""

    obj: Json
    where: str  # file and line, for messages
    arrival: float | None = None
    start: float | None = None
    departure: float | None = None
    # The rest is known only from a recording that has Workloads.
    workload: TraceWorkload | None = None
    pod_set: str = ""
    waited: float = 0  # before the recording began
    was_running: bool = False  # when the recording began
    withdrawn_at: float | None = None  # It waits no longer than this.
    latest_end: float = math.inf  # If its run time is an estimate, it ends by this time or never.

    @property
    def namespace(self) -> str:
        return str(self.obj["metadata"].get("namespace") or "default")

    @property
    def name(self) -> str:
        metadata = self.obj["metadata"]
        return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))

    @property
    def duration(self) -> float:
        """How long it runs once it has a place. The time that it waited in the original does not count."""
        if self.departure is None:
            return math.inf
        return max(0, self.departure - ((self.arrival or 0) if self.start is None else self.start))


@dataclass
class Trace:
    """The nodes and pods that were read, with warnings about them."""

    nodes: dict[str, tuple[Json, str]] = field(default_factory=dict)  # by name, with file and line
    pods: list[TracePod] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_text(path: Path) -> str:
    """Read a text file in any encoding that spreadsheets save.

    Those are UTF-8 and UTF-16, with or without a BOM, and cp1252.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}") from error
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TraceError(f"{path}: this is a workbook or an archive; unpack it, or save it as CSV")
    try:
        # Its rule, the BOM or else the zero bytes, suits any text that starts in ASCII and not only JSON.
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")

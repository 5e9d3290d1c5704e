"""The cluster as the page last saw it. It is rebuilt only on request, so an unwatched page costs nothing."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import orjson

from extender.answers.errors import QuestionError
from extender.answers.filters import Filters
from extender.dashboard.overview import overview_of
from extender.inspection.sources import Source
from extender.kube.errors import ApiError
from extender.kube.pacing import run_paced
from extender.values.objects import Json
from extender.values.steps import Steps

_LEAST_REST_SECONDS = 2.0
_REST_PER_CPU_SECOND = 3  # On a large cluster, rebuilding takes at most a quarter of a core.
_WAIT_SECONDS = 2.0  # A page is then answered from the last snapshot, and the refresh goes on.
_STALE_SECONDS = 30


@dataclass(frozen=True)
class Snapshot:
    """One status, encoded. Bytes take less memory, and give the garbage collector no work."""

    revision: int  # the source's, just before it was asked
    overview: bytes
    version: str  # a hash of the overview
    nodes: dict[str, bytes]  # each node's part of the status, by its name


class Snapshots:
    """Keeps the latest snapshot for all open pages, and knows whether it is stale."""

    def __init__(self, source: Source, filters: Filters, first: Snapshot) -> None:
        self.latest = first
        self._source = source
        self._filters = filters
        self._failure = ""  # of the last refresh
        self._confirmed_at = self._rest_ends = time.monotonic()
        self._refreshing: asyncio.Task[None] | None = None  # A task, so that no page cancels it by leaving.

    @property
    def age_seconds(self) -> float:
        """How long ago the snapshot was last known to be current."""
        return time.monotonic() - self._confirmed_at

    @property
    def why_stale(self) -> str:
        """A sentence for the page, or nothing if the snapshot is current."""
        if self._failure:
            return f"The cluster cannot be read: {self._failure}."
        return "The latest news of the cluster is still to come." if self.age_seconds > _STALE_SECONDS else ""

    async def refresh(self) -> None:
        """Bring the snapshot up to date, unless that was tried a moment ago. A failure keeps the old one."""
        if self._refreshing is None or (self._refreshing.done() and time.monotonic() >= self._rest_ends):
            self._refreshing = asyncio.create_task(self._rebuild_if_changed(), name="refresh")
        for finished in (await asyncio.wait([self._refreshing], timeout=_WAIT_SECONDS))[0]:
            finished.result()  # A fault of ours fails the request, and is logged.

    async def aclose(self) -> None:
        if self._refreshing is not None:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])

    async def _rebuild_if_changed(self) -> None:
        began, cpu_before = time.monotonic(), time.process_time()
        try:
            if self._source.revision != self.latest.revision:
                self.latest = await _take_snapshot(self._source, self._filters)
            self._failure, self._confirmed_at = "", began
        except (ApiError, QuestionError) as error:
            self._failure = str(error)
        finally:
            rest = max(_LEAST_REST_SECONDS, _REST_PER_CPU_SECOND * (time.process_time() - cpu_before))
            self._rest_ends = time.monotonic() + rest


@asynccontextmanager
async def snapshots_of(source: Source, filters: Filters) -> AsyncIterator[Snapshots]:
    """Keep snapshots for the length of the block. It raises if not even the first can be taken."""
    async with aclosing(Snapshots(source, filters, await _take_snapshot(source, filters))) as snapshots:
        yield snapshots


async def _take_snapshot(source: Source, filters: Filters) -> Snapshot:
    revision = source.revision
    return await run_paced(_encode(revision, await source.status(filters)))


def _encode(revision: int, status: Json) -> Steps[Snapshot]:
    overview = orjson.dumps((yield from overview_of(status)))
    nodes = {}
    for node in status["nodes"]:
        nodes[node["name"]] = bytes(memoryview(orjson.dumps(node)))  # The copy drops orjson's spare room.
        yield 1
    return Snapshot(revision, overview, hashlib.sha256(overview).hexdigest()[:16], nodes)

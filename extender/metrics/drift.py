"""Comparing the ledger, which lives on watch events, with one built from a new list."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from extender.config.settings import Settings
from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.metrics.exposition import gauge, labels
from extender.modes import engine_for, watch_cluster
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import Owner, PodOwner
from extender.scheduler.binding import HTTP_TIMEOUT_SECONDS
from extender.sync.cluster import Cluster
from extender.values.steps import Steps

log = logging.getLogger(__name__)

_FIRST_SECONDS = 300
_INTERVAL_SECONDS = 1800
_SETTLE_SECONDS = HTTP_TIMEOUT_SECONDS + 10  # Longer than a bind can take.
_LOGGED = 10

# By kind and name: what the ledger has, and what it should have.
Differences = dict[tuple[str, str], tuple[object, object]]


@contextmanager
def _no_full_collection() -> Iterator[None]:
    """Put off full garbage collections. One would walk the second ledger: 90 ms at 5,000 nodes."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class Comparer:
    """Lists the cluster now and then, and reports where the live ledger disagrees with the list."""

    def __init__(self, client: Client, settings: Settings, cluster: Cluster) -> None:
        self._client = client
        self._settings = settings
        self._cluster = cluster
        self._drift: list[tuple[str, str]] = []
        self._compared_at = 0.0

    async def run(self, leading: Callable[[], bool]) -> None:
        await asyncio.sleep(_FIRST_SECONDS)
        while True:
            try:
                if leading():
                    await self.compare(_SETTLE_SECONDS)
            except ApiError as error:
                log.warning("cannot compare the ledger with the cluster: %s", error)
            await asyncio.sleep(_INTERVAL_SECONDS)

    async def compare(self, settle_seconds: float) -> None:
        """Find the drift. A list and a watch are never in step, so a difference must be found twice."""
        first = second = await self._differences()
        if first:
            await asyncio.sleep(settle_seconds)
            second = await self._differences()
        self._drift = [each for each, sides in second.items() if first.get(each) == sides]
        self._compared_at = time.time()
        for kind, name in self._drift[:_LOGGED]:
            log.error(
                "ledger drift: %s %s is recorded as %.400r, but is %.400r", kind, name, *second[kind, name]
            )

    def gauges(self) -> Iterator[str]:
        yield from gauge(
            "vgpu_extender_ledger_drift",
            "Nodes and bookings on which the ledger and the API server disagreed at the last comparison.",
            [(labels(kind=kind), sum(k == kind for k, _ in self._drift)) for kind in ("node", "booking")],
        )
        yield from gauge(
            "vgpu_extender_ledger_compared_timestamp_seconds",
            "When the ledger was last compared, or 0.",
            [("", self._compared_at)],
        )

    async def _differences(self) -> Differences:
        informers = Informers(self._client)
        fresh = watch_cluster(informers, engine_for(self._settings), self._settings)
        found: Differences = {}
        with _no_full_collection():
            await informers.relist()
            await run_paced(self._compare_and_empty(fresh, found))
        return found

    def _compare_and_empty(self, fresh: Cluster, found: Differences) -> Steps[None]:
        """Add the differences to `found`. It empties `fresh`, which would take too long to free at once."""
        ledger, listed = self._cluster.engine.ledger, fresh.engine.ledger
        for name in ledger.rows.keys() | listed.rows.keys():
            # Why a node is withheld can depend on what we have seen before, which a list does not show.
            if ledger.node(name) != listed.node(name) and name not in self._cluster.nodes.withheld:
                found["node", name] = ledger.node(name), listed.node(name)
            listed.remove_node(name)
            yield 1
        unlisted = dict(ledger.entries)
        for owner in list(listed.entries):
            unlisted.pop(owner, None)
            self._compare_booking(owner, listed.entries[owner].booking, found)
            listed.release(owner)
            yield 1
        for owner in unlisted:
            self._compare_booking(owner, None, found)
            yield 1
        for informer in (fresh.node_informer, fresh.pod_informer):
            for key in informer:
                informer.forget(key)
                fresh.pods.pop(key, None)
                fresh.nodes.locks.pop(key.name, None)
                fresh.nodes.withheld.pop(key.name, None)
                yield 1

    def _compare_booking(self, owner: Owner, listed: Booking | None, found: Differences) -> None:
        entry = self._cluster.engine.ledger.entries.get(owner)
        own = entry.booking if entry is not None and entry.state.is_firm else None
        if own != listed:
            found["booking", owner.uid if isinstance(owner, PodOwner) else str(owner)] = own, listed

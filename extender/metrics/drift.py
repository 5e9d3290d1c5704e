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
from extender.metrics.exposition import gauge, labels
from extender.metrics.pacing import in_slices
from extender.sync.cluster import Cluster
from extender.sync.modes import watch_cluster

log = logging.getLogger(__name__)

_FIRST_SECONDS = 300
_INTERVAL_SECONDS = 1800
_SETTLE_SECONDS = 30.0  # Longer than a bind can take.
_LOGGED = 10

# By kind and name: what the ledger has, and what it should have.
Differences = dict[tuple[str, str], tuple[object, object]]


@contextmanager
def _no_full_collection() -> Iterator[None]:
    """One would walk the second ledger, which takes 90 ms at 5,000 nodes."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class Comparer:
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
        """A list and a watch are never in step, so only a difference that is found twice counts."""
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
        fresh = watch_cluster(informers, self._settings)
        found: Differences = {}
        with _no_full_collection():
            await informers.relist()
            async for _ in in_slices(self._use_up(fresh, found)):
                pass
        return found

    def _use_up(self, fresh: Cluster, found: Differences) -> Iterator[str]:
        """`fresh` is emptied on the way, since freeing it all at once would stop the process for too long."""
        ledger, holds = self._cluster.ledger, self._cluster.holds
        for name in ledger.rows.keys() | fresh.ledger.rows.keys():
            if (nodes := (ledger.node(name), fresh.ledger.node(name)))[0] != nodes[1]:
                found["node", name] = nodes
            fresh.ledger.remove_node(name)
            yield ""
        for owner in ledger.bookings.keys() | fresh.ledger.bookings.keys():
            own = ledger.bookings[owner] if holds.is_firm(owner) else None
            if own != (listed := fresh.ledger.bookings.get(owner)):
                found["booking", owner] = own, listed
            fresh.holds.release(owner)
            yield ""
        for informer in (fresh.node_informer, fresh.pod_informer):
            for key in informer:
                informer.forget(key)
                fresh.pods.pop(key, None)
                fresh.locks.pop(key.name, None)
                yield ""

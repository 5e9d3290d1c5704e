"""`GET /metrics`. The cluster's state comes from the leader alone, so that sums over replicas are right."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from itertools import chain
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.metrics_core import CounterMetricFamily, Metric

from extender.config.settings import Settings
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.pacing import Pacer, run_paced
from extender.metrics.accounting import Accounting
from extender.metrics.admissions import Admissions
from extender.metrics.card_users import CardUsers
from extender.metrics.cards import card_gauges, pod_gauges, quota_gauges, stranded_gauge
from extender.metrics.drift import Comparer
from extender.metrics.exposition import gauge
from extender.metrics.health import CardHealth
from extender.metrics.queues import queue_gauges
from extender.metrics.set_aside import report_set_aside
from extender.scheduler.moves.mover import PodMoved
from extender.scheduler.nodelock import LockWaitEnded
from extender.sync.cluster import Cluster
from extender.sync.queues import QueueSync

log = logging.getLogger(__name__)

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30, 100, 300)
_CATCH_UP_SECONDS = 0.5
_PROMETHEUS_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"  # Prometheus sends it with every scrape.


class ReplicaState(NamedTuple):
    leading: bool
    admitting: bool
    config_valid: bool


class _Family(NamedTuple):
    """A collector of one metric, which is the form that `generate_latest` takes."""

    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class Exporter:
    """Owns the counters and histograms, and writes the reply to a scrape in short steps."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        cluster: Cluster,
        scheduler_app: web.Application,
        queue_sync: QueueSync | None,
        recorder: Recorder,
        state: Callable[[], ReplicaState],
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._has_queues = queue_sync is not None
        self._state = state
        self._comparer = Comparer(client, settings, cluster)
        users = CardUsers(cluster)
        self._accounting = Accounting(cluster, users, self._is_leading, time.monotonic)
        self._health = CardHealth(cluster, users, recorder, self._is_leading, time.monotonic)
        self._registry = registry = CollectorRegistry()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=registry)
        lock_waits = Histogram(
            "vgpu_extender_node_lock_wait_seconds",
            "How long a bind waited for its node's lock, whether or not it got it.",
            buckets=_BUCKETS,
            registry=registry,
        )
        cluster.engine.bus.subscribe(LockWaitEnded, lambda notice: lock_waits.observe(notice.seconds))
        moves = Counter(
            "vgpu_extender_moves", "Pods that consolidation has evicted to move them.", registry=registry
        )
        cluster.engine.bus.subscribe(PodMoved, lambda _: moves.inc())
        report_set_aside(cluster.engine.bus, recorder, registry)
        self._time_verbs(scheduler_app)
        if queue_sync is not None:
            Admissions(registry, cluster.engine, queue_sync, lambda: state().admitting)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._comparer.run(self._is_leading), name="drift")
            while True:
                for part in (self._accounting, self._health):
                    try:
                        await run_paced(part.catch_up())
                    except Exception:  # One odd node must not stop the scheduling of all.
                        log.exception("cannot bring a node's metrics up to date")
                await asyncio.sleep(_CATCH_UP_SECONDS)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
        with suppress(ConnectionError):  # The scraper gave up.
            await response.prepare(request)
            pacer, pieces = Pacer(), []
            for piece in self._pieces(for_prometheus=_PROMETHEUS_HEADER in request.headers):
                pieces.append(piece)
                if pacer.is_due():
                    await _send(response, pieces)
                    await pacer.pause()
            await _send(response, pieces)
        return response

    def _is_leading(self) -> bool:
        return self._state().leading

    def _time_verbs(self, app: web.Application) -> None:
        durations = Histogram(
            "vgpu_extender_verb_duration_seconds",
            "The time to answer kube-scheduler.",
            ["verb"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        by_path = {each.canonical: durations.labels(each.canonical[1:]) for each in app.router.resources()}

        @web.middleware
        async def timed(request: web.Request, handler: Handler) -> web.StreamResponse:
            began = time.perf_counter()
            try:
                return await handler(request)
            finally:
                if (duration := by_path.get(request.path)) is not None:
                    duration.observe(time.perf_counter() - began)

        app.middlewares.append(timed)

    def _pieces(self, *, for_prometheus: bool) -> Iterator[str]:
        """Yield the reply in small pieces. An empty one only offers a pause."""
        state = self._state()
        for name, description, value in (
            ("leader", "1 on the replica that schedules.", state.leading),
            ("config_valid", "0 while an edit of the config file is refused.", state.config_valid),
        ):
            yield from gauge(f"vgpu_extender_{name}", description, [("", int(value))])
        calls = CounterMetricFamily(
            "vgpu_extender_api_requests",
            "Calls to the API server. Code 0 is no answer.",
            labels=["method", "code"],
        )
        for (method, code), count in self._client.calls.items():
            calls.add_metric([method, str(code)], count)
        for family in chain([calls], self._registry.collect()):
            yield from _family_pieces(family)
        # A former leader's counters stand still, but their last seconds have yet to be scraped.
        yield from self._accounting.counters(for_prometheus=for_prometheus)
        if state.leading:
            yield from self._health.gauges()
            yield from self._comparer.gauges()
            for gauges in (card_gauges, pod_gauges, quota_gauges, stranded_gauge):
                yield from gauges(self._cluster)
        if state.admitting and self._has_queues:
            yield from queue_gauges(self._cluster.engine.queues)


async def _send(response: web.StreamResponse, pieces: list[str]) -> None:
    """Write the pieces, and empty their list."""
    if text := "".join(pieces):
        await response.write(text.encode(errors="replace"))
    pieces.clear()


def _family_pieces(family: Metric, size: int = 100) -> Iterator[str]:
    """Format a metric a few samples at a time, since a histogram by queue can have thousands."""
    part = copy(family)
    for start in range(0, max(len(family.samples), 1), size):
        part.samples = family.samples[start : start + size]
        text = generate_latest(_Family(part)).decode()
        yield text.split("\n", 2)[2] if start else text  # HELP and TYPE come once.

"""`GET /metrics`. The cluster's state comes from the leader alone, so that sums over replicas are right."""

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
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.metrics_core import CounterMetricFamily, Metric

from extender.config.settings import Settings
from extender.controllers.stage import QueueStage
from extender.kube.client import Client
from extender.metrics.admissions import Admissions
from extender.metrics.cards import card_gauges, pod_gauges, quota_gauges, stranded_gauge
from extender.metrics.drift import Comparer
from extender.metrics.exposition import gauge
from extender.metrics.pacing import in_slices
from extender.metrics.queues import queue_gauges
from extender.scheduler.stage import SchedulingStage
from extender.sync.cluster import Cluster

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)


class Standing(NamedTuple):
    leading: bool
    admitting: bool
    config_valid: bool


class _Family(NamedTuple):
    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class Exporter:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        cluster: Cluster,
        scheduler: SchedulingStage,
        queue: QueueStage | None,
        standing: Callable[[], Standing],
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._queue = queue
        self._standing = standing
        self._comparer = Comparer(client, settings, cluster)
        self._registry = registry = CollectorRegistry()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=registry)
        scheduler.binder.locks.on_wait = Histogram(
            "vgpu_extender_node_lock_wait_seconds",
            "How long a bind waited for its node's lock, whether or not it got it.",
            buckets=_BUCKETS,
            registry=registry,
        ).observe
        self._time_verbs(scheduler.app)
        if queue is not None:
            Admissions(registry, queue, lambda: standing().admitting)

    async def run(self) -> None:
        await self._comparer.run(lambda: self._standing().leading)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
        with suppress(ConnectionError):  # The scraper gave up.
            await response.prepare(request)
            async for text in in_slices(self._pieces()):
                if text:
                    await response.write(text.encode(errors="replace"))
        return response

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

    def _pieces(self) -> Iterator[str]:
        standing = self._standing()
        for name, description, value in (
            ("leader", "1 on the replica that schedules.", standing.leading),
            ("config_valid", "0 while an edit of the config file is refused.", standing.config_valid),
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
        if standing.leading:
            yield from self._comparer.gauges()
            for gauges in (card_gauges, pod_gauges, quota_gauges, stranded_gauge):
                yield from gauges(self._cluster)
        if standing.admitting and self._queue is not None:
            yield from queue_gauges(self._queue.sync.queues)


def _family_pieces(family: Metric, size: int = 100) -> Iterator[str]:
    """A histogram by queue can have thousands of lines."""
    part = copy(family)
    for start in range(0, max(len(family.samples), 1), size):
        part.samples = family.samples[start : start + size]
        text = generate_latest(_Family(part)).decode()
        yield text.split("\n", 2)[2] if start else text  # HELP and TYPE come once.

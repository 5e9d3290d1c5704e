"""One process: its parts, and the order in which they start and stop."""

import asyncio
import gc
import logging
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.aiohttp import make_aiohttp_handler

from extender.config.settings import ConfigPaths, Settings
from extender.controllers.stage import QueueStage
from extender.kube.client import Client, connect
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.scheduler.stage import SchedulingStage
from extender.server.listeners import Address, StartError, listening
from extender.server.reloading import Reloader
from extender.sync.cluster import Cluster
from extender.webhooks.conversion import mutate_workload
from extender.webhooks.pods import PodHook
from extender.webhooks.queues import QueueHooks
from extender.webhooks.review import Hook
from extender.webhooks.routes import webhook_app
from extender.webhooks.trust import Trust

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 2.0
_STUDY_SECONDS = 0.25


@dataclass(frozen=True)
class Options:
    kubeconfig: Path | None
    namespace: str
    paths: ConfigPaths
    listen: Address
    webhook_listen: Address
    metrics_listen: Address


async def serve(settings: Settings, options: Options) -> None:
    if not options.listen.is_loopback:
        raise StartError("--listen: whoever reaches /bind can bind any pod, so it must be a loopback address")
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(options.kubeconfig) as client:
        await Process(client, settings, options).run(stop)


class Process:
    def __init__(self, client: Client, settings: Settings, options: Options) -> None:
        self._options = options
        self._scheduling = False
        self._ready = False
        self._informers = informers = Informers(client)
        self._recorder = Recorder(client)
        self._cluster = Cluster(informers, settings.devices, settings.placement, settings.scheduler_name)
        self._reloader = Reloader(options.paths.config, self._cluster.placer)
        self._trust = Trust(
            client, options.namespace, options.webhook_listen.host, crds=settings.queueing.enabled
        )
        self._scheduler = SchedulingStage(
            client,
            self._cluster,
            self._recorder,
            pod_preemption=settings.pod_preemption,
            obstacle=self._obstacle,
            leading=lambda: True,
        )
        pods = PodHook(settings.devices, settings.scheduler_name, route_cpu_pods=settings.route_cpu_pods)
        self._hooks: dict[str, Hook] = {"/mutate-pod": pods.mutate}
        self._queue: QueueStage | None = None
        if settings.queueing.enabled:
            self._queue = QueueStage(
                client, informers, self._cluster, self._recorder, settings.queueing, options.namespace
            )
            queues = QueueHooks(client, informers, settings.queueing, options.namespace)
            self._hooks |= {
                "/mutate-queued": queues.mutate,
                "/validate-queued": queues.validate,
                "/mutate-workload": mutate_workload,
            }

    async def run(self, stop: asyncio.Event) -> None:
        options = self._options
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(listening(self._probe_app(), options.metrics_listen))
            await stack.enter_async_context(
                listening(webhook_app(self._hooks), options.webhook_listen, self._trust.context)
            )
            await stack.enter_async_context(listening(self._scheduler.app, options.listen))
            # If any task fails the process ends: its state is all in the API server, and a restart is safe.
            async with asyncio.TaskGroup() as group:
                work = group.create_task(self._work(), name="work")
                await stop.wait()
                self._scheduling = self._ready = False
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._scheduler.binder.drained(), _DRAIN_SECONDS)
                work.cancel()

    async def _work(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in (self._trust, self._recorder, self._reloader):
                group.create_task(part.run(), name=type(part).__name__)
            # Listing queues can need our conversion webhook.
            await self._trust.trusted.wait()
            group.create_task(self._informers.run(), name="informers")
            await self._informers.synced()
            gc.freeze()  # The collector would otherwise walk the whole cluster again and again.
            group.create_task(self._study(), name="study")
            await self._lead()

    async def _lead(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                if self._queue is not None:
                    await self._queue.prepare()
                    group.create_task(self._queue.run(), name="queue")
                group.create_task(self._scheduler.run(), name="scheduler")
                await asyncio.sleep(0)
                self._scheduling = self._ready = True
                log.info(
                    "ready, with %d nodes and %d pods",
                    len(self._cluster.ledger.rows),
                    len(self._cluster.pods),
                )
        finally:
            self._scheduling = False
            self._cluster.holds.drop_all()

    async def _study(self) -> None:
        while True:
            for _ in self._cluster.placer.study():
                await asyncio.sleep(0.001)
            await asyncio.sleep(_STUDY_SECONDS)

    def _obstacle(self) -> str:
        return "" if self._scheduling else "vgpu-extender is not ready to schedule"

    def _probe_app(self) -> web.Application:
        async def healthz(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def readyz(_: web.Request) -> web.Response:
            if self._ready:
                return web.Response(text="ok\n")
            waiting = (
                self._informers.unsynced() if self._trust.trusted.is_set() else ["the webhooks' certificate"]
            )
            return web.Response(
                status=503, text=f"waiting for {', '.join(waiting)}\n" if waiting else "not ready\n"
            )

        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        app = web.Application()
        app.router.add_get("/healthz", healthz)
        app.router.add_get("/readyz", readyz)
        app.router.add_get("/metrics", make_aiohttp_handler(registry))
        return app

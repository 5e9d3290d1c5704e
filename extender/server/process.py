"""One process: its parts, and the order in which they start and stop."""

import asyncio
import gc
import logging
import signal
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from extender.config.settings import ConfigPaths, Settings
from extender.controllers.provisioning.controller import ProvisioningController
from extender.controllers.stage import QueueStage
from extender.controllers.unknown_kinds import UnknownKinds
from extender.inspection.answerer import Answerer
from extender.jobs.framework.scope import Scope
from extender.kube.client import Client, connect
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.lease import LeasePoller
from extender.kube.pacing import run_paced
from extender.kube.resources import WORKLOADS
from extender.metrics.exporter import Exporter, ReplicaState
from extender.modes import engine_for, mode_for, watch_cluster
from extender.scheduler.moves.mover import Mover
from extender.scheduler.stage import SchedulingStage
from extender.server.catching_up import catch_up
from extender.server.gc_tuning import RegularCollector, keep_pauses_short
from extender.server.leadership import STEP_SECONDS, Leadership, Restriction, Role
from extender.server.listeners import Address, StartError, listening
from extender.server.questions import QuestionHook
from extender.server.reloading import Reloader
from extender.sync.peers import HAMI, KUEUE, OwnIdentity, Peers
from extender.sync.queues import QueueSync
from extender.values.objects import Key
from extender.webhooks.ca_bundle import Trust
from extender.webhooks.conversion import mutate_workload
from extender.webhooks.core_quotas import CoreQuotas
from extender.webhooks.pods import PodHook
from extender.webhooks.probe import ProbeAnswer, answering_probes
from extender.webhooks.queue_objects import WARNINGS_PATH, warn_of_queue
from extender.webhooks.queues import VALIDATE_OWNER_PATH, QueueHooks
from extender.webhooks.review import Hook
from extender.webhooks.routes import QUESTION_PATH, webhook_app
from extender.webhooks.unknown_kinds import UNKNOWN_KIND_PATH, warn_of_kind

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 2.0
_REBUILD_SECONDS = 0.25
_RETRY_SECONDS = 0.5
_TAKEOVER_SECONDS = 3.0


@dataclass(frozen=True)
class Options:
    kubeconfig: Path | None
    namespace: str
    paths: ConfigPaths
    listen: Address
    webhook_listen: Address
    metrics_listen: Address
    tls: ssl.SSLContext | None  # of `listen`
    lease: str
    identity: str


async def serve(settings: Settings, options: Options) -> None:
    keep_pauses_short()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(options.kubeconfig) as client:
        if problem := await mode_for(settings).check_cluster(client, options.namespace):
            raise StartError(problem)
        await Process(client, settings, options).run(stop)


async def _until_it_succeeds(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await step()
        except ApiError as error:
            log.warning("cannot take over yet: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)


class Process:
    """Builds one replica's parts. They all watch; the stages run only while it leads."""

    def __init__(self, client: Client, settings: Settings, options: Options) -> None:
        self._options = options
        self._scheduling = False
        self._ready = False
        self._engine = engine = engine_for(settings)
        self._informers = informers = Informers(client, engine.bus)
        self._stopping = False
        lease = Key(options.namespace, options.lease)
        self._lease_poller = LeasePoller(client, lease, options.identity) if options.lease else None
        peers = (HAMI, KUEUE) if settings.queueing.enabled else (HAMI,)
        own = OwnIdentity(options.namespace, options.lease, options.identity)
        self._cluster = watch_cluster(informers, engine, settings, options.namespace)
        self._leadership = Leadership(
            self._lease_poller, Peers(informers, peers, own), self._cluster.nodes.pool
        )
        writer = client.guarded(self._leadership.guard_write)
        self._catch_up = partial(catch_up, writer, own_namespace=options.namespace)
        self._recorder = Recorder(writer)
        self._reloader = Reloader(options.paths.config, engine.placer)
        self._trust = Trust(
            client, options.namespace, options.webhook_listen.host, crds=settings.queueing.enabled
        )
        self._scheduler = SchedulingStage(
            writer,
            engine,
            self._cluster,
            self._recorder,
            pod_preemption=settings.pod_preemption,
            obstacle=self._obstacle,
            leading=self._is_scheduling,
        )
        self._scheduler.app.middlewares.append(self._await_takeover)
        self._mover: Mover | None = None
        if settings.consolidation.enabled:
            self._mover = Mover(writer, self._cluster, self._recorder, options.namespace)
        core_quotas = CoreQuotas(informers, settings.devices)
        pods = PodHook(settings, self._cluster.mode, core_quotas, self._cluster.engine.placer)
        self._hooks: dict[str, Hook] = {"/mutate-pod": answering_probes(pods.mutate, self._probe_answer)}
        self._queue: QueueStage | None = None
        self._provisioning: ProvisioningController | None = None
        self._standby_recorder = Recorder(client)  # for what only this replica knows
        sync = None
        if settings.queueing.enabled:
            sync = QueueSync(informers, self._cluster, settings.queueing)
            self._queue = QueueStage(writer, informers, engine, sync, self._recorder, options.namespace)
            self._provisioning = ProvisioningController(
                writer, informers, self._cluster, sync, self._recorder
            )
            queues = QueueHooks(
                client,
                informers,
                settings.queueing,
                options.namespace,
                pods,
                settings.trusted_service_accounts,
            )
            scope = Scope(settings.queueing, options.namespace)
            unknown_kinds = UnknownKinds(informers, scope, self._standby_recorder)
            questions = QuestionHook(informers, Answerer(client, self._cluster, sync), self._is_admitting)
            self._hooks |= {
                VALIDATE_OWNER_PATH: queues.validate_owner,
                UNKNOWN_KIND_PATH: partial(warn_of_kind, unknown_kinds.report),
                "/mutate-queued": queues.mutate,
                "/validate-queued": queues.validate,
                "/mutate-workload": mutate_workload,
                QUESTION_PATH: questions.answer,
                WARNINGS_PATH: partial(warn_of_queue, settings.queueing),
            }
        self._metrics = Exporter(
            client, settings, self._cluster, self._scheduler.app, sync, self._recorder, self._state
        )

    async def run(self, stop: asyncio.Event) -> None:
        options = self._options
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(listening(self._probe_app(), options.metrics_listen))
            await stack.enter_async_context(
                listening(webhook_app(self._hooks), options.webhook_listen, self._trust.context)
            )
            await stack.enter_async_context(listening(self._scheduler.app, options.listen, options.tls))
            # If any task fails the process ends: its state is all in the API server, and a restart is safe.
            async with asyncio.TaskGroup() as group:
                work = group.create_task(self._work(), name="work")
                await stop.wait()
                self._stopping = True
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._scheduler.binder.drained(), _DRAIN_SECONDS)
                work.cancel()

    async def _work(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in (self._trust, self._recorder, self._standby_recorder, self._reloader, self._metrics):
                group.create_task(part.run(), name=type(part).__name__)
            group.create_task(RegularCollector().run(), name="garbage")
            # Listing queues can need our conversion webhook.
            await self._trust.trusted.wait()
            group.create_task(self._informers.run(), name="informers")
            await self._informers.synced()
            gc.freeze()
            group.create_task(self._rebuild_tables(), name="policy-tables")
            if self._lease_poller is not None:
                group.create_task(self._lease_poller.run(), name="lease")
            await self._follow_role(group)

    async def _follow_role(self, group: asyncio.TaskGroup) -> None:
        """Start the stages when this replica gets a role, and stop them when it loses that role."""
        leadership = self._leadership
        logged: Restriction | None = None
        stages: asyncio.Task[None] | None = None
        just_listed = self._lease_poller is None
        while True:
            restriction = leadership.restriction()
            if restriction is not None and restriction != logged:
                log.log(restriction.log_level, "%s", restriction.message)
            logged = restriction
            if stages is not None and not leadership.is_current():
                leadership.started_role = None
                stages.cancel()
                await asyncio.wait([stages])
                await run_paced(self._engine.step_down())
                stages = None
            if stages is None and (role := leadership.role()) is not None:
                leadership.started_role = role
                stages = group.create_task(self._lead(role, just_listed=just_listed), name="lead")
            self._ready |= stages is None  # A standby serves webhooks.
            just_listed = False
            await asyncio.sleep(STEP_SECONDS)

    async def _take_over(self, role: Role, *, just_listed: bool) -> None:
        """Learn all that earlier leaders wrote, and stop what they may still be writing."""
        # A late Binding can be found. Only once it is fenced is what we learn of the pods the last word.
        nodes = self._cluster.node_informer
        if not just_listed:
            await _until_it_succeeds(partial(self._catch_up, nodes))
        await _until_it_succeeds(self._scheduler.binder.fence)
        async with asyncio.TaskGroup() as group:
            for informer in self._informers:
                is_left_to_kueue = informer.resource == WORKLOADS and not role.admitting
                if not just_listed and informer is not nodes and not is_left_to_kueue:
                    group.create_task(_until_it_succeeds(partial(self._catch_up, informer)))
            if self._mover is not None:
                group.create_task(_until_it_succeeds(self._mover.load))

    async def _lead(self, role: Role, *, just_listed: bool) -> None:
        try:
            await self._take_over(role, just_listed=just_listed)
            async with asyncio.TaskGroup() as group:
                queue, mover = self._queue if role.admitting else None, self._mover
                if queue is not None:
                    await queue.prepare(for_pending_too=mover is not None and mover.has_stored_plans())
                if mover is not None:
                    await mover.prepare(admitting=role.admitting)
                    group.create_task(mover.run(), name="moves")
                if queue is not None:
                    group.create_task(queue.run(), name="queue")
                if queue is not None and self._provisioning is not None:
                    group.create_task(self._provisioning.run(), name="provisioning")
                group.create_task(self._scheduler.run(), name="scheduler")
                await asyncio.sleep(0)
                self._scheduling = self._ready = True
                log.info(
                    "leading, with %d nodes and %d pods",
                    len(self._engine.ledger.rows),
                    len(self._cluster.pods),
                )
        finally:
            self._scheduling = False

    async def _rebuild_tables(self) -> None:
        """Keep the placement policy's tables in line with the pods that it has seen."""
        while True:
            try:
                for _ in self._engine.rebuild_tables():
                    await asyncio.sleep(0.001)
            except Exception:
                log.exception("cannot build the placement policy's tables; it will learn the pods anew")
            await asyncio.sleep(_REBUILD_SECONDS)

    @web.middleware
    async def _await_takeover(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Keep a filter call waiting while we take over.

        kube-scheduler starts a moment before we do, and would answer an error by backing off.
        """
        until = time.monotonic() + _TAKEOVER_SECONDS
        while request.path == "/filter" and time.monotonic() < until:
            if self._is_scheduling() or self._stopping or not self._leadership.is_due():
                break
            await asyncio.sleep(STEP_SECONDS)
        return await handler(request)

    def _is_scheduling(self) -> bool:
        return self._scheduling and self._leadership.is_current()

    def _is_admitting(self) -> bool:
        return self._is_scheduling() and self._state().admitting

    def _obstacle(self) -> str:
        """Say why this replica cannot schedule now, if it cannot."""
        if self._is_scheduling() and not self._stopping:
            return ""
        restriction = self._leadership.restriction() if self._leadership.role() is None else None
        return restriction.message if restriction else "vgpu-extender is not ready to schedule"

    def _probe_answer(self) -> ProbeAnswer:
        if self._lease_poller is None:
            return ProbeAnswer(None, self._obstacle())
        is_its_turn = self._leadership.is_due() and not self._stopping
        return ProbeAnswer(self._lease_poller.key, self._obstacle() if is_its_turn else "")

    def _state(self) -> ReplicaState:
        role = self._leadership.started_role if self._scheduling else None
        return ReplicaState(role is not None, role is not None and role.admitting, not self._reloader.error)

    def _probe_app(self) -> web.Application:
        async def healthz(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def readyz(_: web.Request) -> web.Response:
            if self._ready and not self._stopping:
                return web.Response(text="ok\n")
            waiting = (
                self._informers.unsynced() if self._trust.trusted.is_set() else ["the webhooks' certificate"]
            )
            return web.Response(
                status=503, text=f"waiting for {', '.join(waiting)}\n" if waiting else "not ready\n"
            )

        app = web.Application()
        app.router.add_get("/healthz", healthz)
        app.router.add_get("/readyz", readyz)
        app.router.add_get("/metrics", self._metrics.handle)
        return app

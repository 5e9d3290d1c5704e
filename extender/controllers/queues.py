"""The statuses of queues, and the finalizers that keep queues and what they name while they are in use."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from copy import deepcopy

from extender.controllers.busy_queues import BusyQueues
from extender.controllers.queue_statuses import (
    write_cluster_queue_status,
    write_cohort_status,
    write_local_queue_status,
)
from extender.controllers.retention import RetentionController
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informer import Informer
from extender.kube.pacing import run_paced
from extender.kube.resources import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    COHORTS,
    LOCAL_QUEUES,
    RESOURCE_FLAVORS,
    TOPOLOGIES,
)
from extender.kube.workqueue import WorkQueue
from extender.queueing.keys import RESOURCE_IN_USE
from extender.queueing.manager import QueueManager
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.model.queues import Cohort
from extender.queueing.notices import QueueFiguresChanged
from extender.sync.queues import QueueObjectSeen, QueueSync
from extender.values.events import Event
from extender.values.objects import Json, Key, key_of
from extender.values.steps import Steps

log = logging.getLogger(__name__)

_COALESCE_SECONDS = 0.3
_BUSY_COALESCE_SECONDS = 3.0


class QueueController:
    """Writes the statuses and finalizers of queues, and has their Workloads looked at when they change."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        sync: QueueSync,
        recorder: Recorder,
        busy: BusyQueues,
        enqueue_workload: Callable[[Key], None],
    ) -> None:
        self._client = client
        self._sync = sync
        self._queues = engine.queues
        self._busy = busy
        self._enqueue_workload = enqueue_workload
        self._recorder = recorder
        self._reported: dict[tuple[str, Key], tuple[str, list[Event]]] = {}  # each with its object's UID
        self._handled: dict[Key, object] = {}  # by queue, the last setup that its Workloads were told of
        self._handled_cohorts: dict[str, Cohort] = {}
        self._flavors: WorkQueue[Key] = WorkQueue("flavor", self._reconcile_flavor, workers=1)
        self._topologies: WorkQueue[Key] = WorkQueue("topology", self._reconcile_topology, workers=1)
        self._checks: WorkQueue[Key] = WorkQueue("admission-check", self._reconcile_check, workers=1)
        self._cluster_queues: WorkQueue[Key] = WorkQueue(
            "cluster-queue", self._reconcile_cluster_queue, workers=2
        )
        self._local_queues: WorkQueue[Key] = WorkQueue("local-queue", self._reconcile_local_queue, workers=2)
        self._cohorts: WorkQueue[Key] = WorkQueue("cohort", self._reconcile_cohort, workers=1)
        self._retention = RetentionController(client, engine.queues, engine.bus, sync, recorder)
        engine.bus.subscribe(QueueFiguresChanged, self._on_figures)
        engine.bus.subscribe(QueueObjectSeen, self._on_object)

    async def run(self) -> None:
        self._handled.clear()
        self._handled_cohorts.clear()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._flavors.run(lambda: list(self._sync.flavors)))
            group.create_task(self._topologies.run(lambda: list(self._sync.topologies)))
            group.create_task(self._checks.run(lambda: list(self._sync.admission_checks)))
            group.create_task(self._cohorts.run(lambda: list(self._sync.cohorts)))
            group.create_task(self._cluster_queues.run(lambda: list(self._sync.cluster_queues)))
            group.create_task(self._local_queues.run(lambda: list(self._sync.local_queues)))
            group.create_task(self._retention.run())

    def _on_figures(self, notice: QueueFiguresChanged) -> None:
        seconds = self._coalesce_seconds(notice.cluster_queue)
        self._local_queues.add_after(notice.local_queue, seconds)
        self._cluster_queues.add_after(Key("", notice.cluster_queue), seconds)

    def _coalesce_seconds(self, cluster_queue: str) -> float:
        """Return for how long to collect changes to the figures of a ClusterQueue and its LocalQueues."""
        return _BUSY_COALESCE_SECONDS if self._busy.is_busy(cluster_queue) else _COALESCE_SECONDS

    def _on_object(self, notice: QueueObjectSeen) -> None:
        resource, key = notice
        if resource == RESOURCE_FLAVORS:
            self._flavors.add(key)
            for topology in self._sync.topologies:  # It may have been the last flavor to name one.
                self._topologies.add(topology)
            self._add_cluster_queues()
        elif resource == TOPOLOGIES:
            self._topologies.add(key)
            self._add_cluster_queues()
        elif resource == ADMISSION_CHECKS:
            self._checks.add(key)
            self._add_cluster_queues()
        elif resource == COHORTS:
            self._cohorts.add(key)
        elif resource in (CLUSTER_QUEUES, LOCAL_QUEUES):
            queues = self._cluster_queues if resource == CLUSTER_QUEUES else self._local_queues
            name = key.name if resource == CLUSTER_QUEUES else self._queues.catalog.cluster_queue_of(key)
            is_new_setup = self._handled.get(key) != self._setup_of(key)
            queues.add_after(key, 0 if is_new_setup else self._coalesce_seconds(name))

    def _add_cluster_queues(self) -> None:
        for key in self._sync.cluster_queues:
            self._cluster_queues.add(key)

    def _add_shares(self) -> None:
        """Have every share written again. Each depends on the quotas of its whole tree."""
        if self._queues.settings.fair_sharing is not None:
            self._add_cluster_queues()
            for key in self._sync.cohorts:
                self._cohorts.add(key)

    def _add_cohorts_above(self, name: str) -> None:
        if self._queues.settings.fair_sharing is not None:
            queue = self._queues.reservations.stored_tree.queues.get(name)
            for cohort in queue.path[1:] if queue else ():
                self._cohorts.add_after(Key("", cohort.name), _COALESCE_SECONDS)

    def _setup_of(self, key: Key) -> object:
        """Return all about a queue that its Workloads' statuses, or other queues', depend on."""
        catalog = self._queues.catalog
        if key.namespace:
            return catalog.local_queues.get(key)
        queue = catalog.cluster_queues.get(key.name)
        return queue and (queue, catalog.why_inactive(queue))

    def _take_new_setup(self, key: Key) -> bool:
        """Mark a queue's present setup as handled, and say whether it was not yet."""
        before, setup = self._handled.pop(key, None), self._setup_of(key)
        if setup is not None:
            self._handled[key] = setup
        return setup != before

    def _enqueue_workloads(self, local_queues: Iterable[Key], others: Iterable[Key] = ()) -> Steps[None]:
        """Have the Workloads of these LocalQueues looked at, and some others."""
        keys = list(others)
        for local_queue in local_queues:
            self._local_queues.add(local_queue)
            keys += self._queues.members.get(local_queue, ())
            yield 1
        for key in keys:
            self._enqueue_workload(key)
            yield 1

    def _report_warnings(self, informer: Informer, key: Key) -> None:
        """Give each of an object's warnings once, in the log and as an event."""
        obj, subject = informer.get(key), (informer.resource.kind, key)
        reported_uid, reported = self._reported.pop(subject, ("", []))
        if obj is None or not (warnings := queue_warnings(obj, self._sync.settings)):
            return
        uid = obj["metadata"]["uid"]
        self._reported[subject] = uid, warnings
        for each in warnings:
            if uid != reported_uid or each not in reported:
                log.warning("%s %s: %s", *subject, each.message)
                self._recorder.record(informer.resource, key, uid, each.reason, each.message, warning=True)

    async def _reconcile_cohort(self, key: Key) -> None:
        self._report_warnings(self._sync.cohorts, key)
        handled, cohort = (
            self._handled_cohorts.pop(key.name, None),
            self._queues.catalog.cohorts.get(key.name),
        )
        if cohort is not None:
            self._handled_cohorts[key.name] = cohort
        if cohort != handled:
            self._add_cluster_queues()
            self._add_shares()
        if obj := self._sync.cohorts.get(key):
            await self._write_status(self._sync.cohorts, obj, write_cohort_status)

    async def _reconcile_flavor(self, key: Key) -> None:
        self._report_warnings(self._sync.flavors, key)
        if obj := self._sync.flavors.get(key):
            named = any(key.name in queue.flavors for queue in self._queues.catalog.cluster_queues.values())
            await self._keep_finalizer(self._sync.flavors, obj, in_use=named)

    async def _reconcile_topology(self, key: Key) -> None:
        if obj := self._sync.topologies.get(key):
            named = any(flavor.topology == key.name for flavor in self._queues.catalog.flavors.values())
            await self._keep_finalizer(self._sync.topologies, obj, in_use=named)

    async def _reconcile_check(self, key: Key) -> None:
        if obj := self._sync.admission_checks.get(key):
            named = any(key.name in queue.checks for queue in self._queues.catalog.cluster_queues.values())
            await self._keep_finalizer(self._sync.admission_checks, obj, in_use=named)

    async def _reconcile_cluster_queue(self, key: Key) -> None:
        self._report_warnings(self._sync.cluster_queues, key)
        reservations = self._queues.reservations
        self._add_cohorts_above(key.name)
        if self._take_new_setup(key):
            self._add_shares()
            for flavor in self._sync.flavors:
                self._flavors.add(flavor)
            for check in self._sync.admission_checks:
                self._checks.add(check)
            local_queues = [
                k for k, q in self._queues.catalog.local_queues.items() if q.cluster_queue == key.name
            ]
            reserving = [reservation.workload.key for reservation in reservations.of_queue(key.name)]
            await run_paced(self._enqueue_workloads(local_queues, reserving))
        obj = self._sync.cluster_queues.get(key)
        in_use = any(not reservation.nominated for reservation in reservations.of_queue(key.name))
        if obj and not await self._keep_finalizer(self._sync.cluster_queues, obj, in_use=in_use):
            await self._write_status(self._sync.cluster_queues, obj, write_cluster_queue_status)

    async def _reconcile_local_queue(self, key: Key) -> None:
        self._report_warnings(self._sync.local_queues, key)
        if self._take_new_setup(key):
            await run_paced(self._enqueue_workloads([key]))
            self._add_cluster_queues()  # Its waiting Workloads count in one of them.
        if obj := self._sync.local_queues.get(key):
            await self._write_status(self._sync.local_queues, obj, write_local_queue_status)

    async def _write_status(
        self, informer: Informer, obj: Json, write: Callable[[Json, QueueManager, float], None]
    ) -> None:
        before = deepcopy(obj.get("status"))
        write(obj, self._queues, time.time())
        if obj.get("status") != before:
            informer.observe(await self._client.replace(informer.resource, obj, "status"))

    async def _keep_finalizer(self, informer: Informer, obj: Json, *, in_use: bool) -> bool:
        """Add our finalizer, or remove it once the object may go. True: it wrote, so `obj` is outdated."""
        metadata = obj["metadata"]
        finalizers = metadata.get("finalizers") or []
        if "deletionTimestamp" not in metadata and RESOURCE_IN_USE not in finalizers:
            wanted = [*finalizers, RESOURCE_IN_USE]
        elif "deletionTimestamp" in metadata and RESOURCE_IN_USE in finalizers and not in_use:
            wanted = [name for name in finalizers if name != RESOURCE_IN_USE]
        else:
            return False
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": wanted}}
        written = await self._client.patch(informer.resource, key_of(obj), patch)
        if "deletionTimestamp" not in metadata:
            informer.observe(written)
            if informer is self._sync.cluster_queues:
                self._cluster_queues.add(key_of(obj))
        return True

"""The statuses of queues, and the finalizers that keep queues and flavors while they are in use."""

import asyncio
import logging
import time
from collections.abc import Callable
from copy import deepcopy

from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informer import Informer
from extender.kube.workqueue import WorkQueue
from extender.queueing.keys import RESOURCE_IN_USE
from extender.queueing.state import Queues
from extender.queueing.statuses import write_cluster_queue_status, write_local_queue_status
from extender.sync.queues import QueueSync
from extender.values.objects import Json, Key, key_of

log = logging.getLogger(__name__)

_COALESCE_SECONDS = 0.3


class QueueController:
    def __init__(
        self, client: Client, sync: QueueSync, recorder: Recorder, review: Callable[[Key], None]
    ) -> None:
        """`review` is told of each Workload whose queue has changed."""
        self._client = client
        self._sync = sync
        self._queues = sync.queues
        self._review = review
        self._recorder = recorder
        self._weights: dict[tuple[str, Key], object] = {}  # those that have been reported
        self._standing: dict[Key, object] = {}
        self._flavors: WorkQueue[Key] = WorkQueue("flavor", self._reconcile_flavor, workers=1)
        self._cluster_queues: WorkQueue[Key] = WorkQueue(
            "cluster-queue", self._reconcile_cluster_queue, workers=2
        )
        self._local_queues: WorkQueue[Key] = WorkQueue("local-queue", self._reconcile_local_queue, workers=2)
        self._cohorts: WorkQueue[Key] = WorkQueue("cohort", self._reconcile_cohort, workers=1)
        self._queues.on_change = self._on_figures
        sync.flavors.subscribe(self._on_flavor)
        sync.cohorts.subscribe(lambda key, _obj: self._cohorts.add(key))
        sync.cluster_queues.subscribe(self._on_cluster_queue)
        sync.local_queues.subscribe(self._on_local_queue)

    async def run(self) -> None:
        self._standing.clear()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._flavors.run(lambda: list(self._sync.flavors)))
            group.create_task(self._cohorts.run(lambda: list(self._sync.cohorts)))
            group.create_task(self._cluster_queues.run(lambda: list(self._sync.cluster_queues)))
            group.create_task(self._local_queues.run(lambda: list(self._sync.local_queues)))

    def _on_figures(self, local_queue: Key, cluster_queue: str) -> None:
        self._local_queues.add_after(local_queue, _COALESCE_SECONDS)
        self._cluster_queues.add_after(Key("", cluster_queue), _COALESCE_SECONDS)

    def _on_flavor(self, key: Key, _obj: Json | None) -> None:
        self._flavors.add(key)
        self._add_cluster_queues()

    def _add_cluster_queues(self) -> None:
        for key in self._sync.cluster_queues:
            self._cluster_queues.add(key)

    def _on_cluster_queue(self, key: Key, _obj: Json | None) -> None:
        self._cluster_queues.add_after(key, 0 if self._has_moved(key) else _COALESCE_SECONDS)

    def _on_local_queue(self, key: Key, _obj: Json | None) -> None:
        self._local_queues.add_after(key, 0 if self._has_moved(key) else _COALESCE_SECONDS)

    def _standing_of(self, key: Key) -> object:
        """All about a queue that its Workloads' statuses, or its neighbours', depend on."""
        catalog = self._queues.catalog
        if key.namespace:
            return catalog.local_queues.get(key)
        queue = catalog.cluster_queues.get(key.name)
        return queue and (queue, catalog.why_inactive(queue))

    def _has_moved(self, key: Key) -> bool:
        return self._standing.get(key) != self._standing_of(key)

    def _take_standing(self, key: Key) -> bool:
        moved = self._has_moved(key)
        self._standing[key] = self._standing_of(key)
        if self._standing[key] is None:
            del self._standing[key]
        return moved

    def _review_members(self, local_queue: Key) -> None:
        self._local_queues.add(local_queue)
        for key in self._queues.members.get(local_queue, ()):
            self._review(key)

    def _report_weight(self, informer: Informer, key: Key) -> None:
        """A weight does no harm, so the queue stays active, but its author must hear that it does nothing."""
        obj, subject = informer.get(key) or {}, (informer.resource.kind, key)
        weight = ((obj.get("spec") or {}).get("fairSharing") or {}).get("weight", 1)
        reported = self._weights.pop(subject, None)
        if str(weight) != "1":
            self._weights[subject] = weight
            if weight != reported:
                message = "fairSharing.weight has no effect, because fair sharing is not supported"
                log.warning("%s %s: %s", *subject, message)
                uid = obj["metadata"]["uid"]
                self._recorder.record(informer.resource, key, uid, "NotSupported", message, warning=True)

    async def _reconcile_cohort(self, key: Key) -> None:
        self._report_weight(self._sync.cohorts, key)
        self._add_cluster_queues()

    async def _reconcile_flavor(self, key: Key) -> None:
        if obj := self._sync.flavors.get(key):
            named = any(key.name in queue.flavors for queue in self._queues.catalog.cluster_queues.values())
            await self._keep_finalizer(self._sync.flavors, obj, in_use=named)

    async def _reconcile_cluster_queue(self, key: Key) -> None:
        self._report_weight(self._sync.cluster_queues, key)
        reservations = [r for r in self._queues.reservations.of_queue(key.name) if not r.claim]
        if self._take_standing(key):
            for flavor in self._sync.flavors:
                self._flavors.add(flavor)
            for reservation in reservations:
                self._review(reservation.workload.key)
            for local_key, local in self._queues.catalog.local_queues.items():
                if local.cluster_queue == key.name:
                    self._review_members(local_key)
        obj = self._sync.cluster_queues.get(key)
        if obj and not await self._keep_finalizer(self._sync.cluster_queues, obj, in_use=bool(reservations)):
            await self._write_status(self._sync.cluster_queues, obj, write_cluster_queue_status)

    async def _reconcile_local_queue(self, key: Key) -> None:
        self._report_weight(self._sync.local_queues, key)
        if self._take_standing(key):
            self._review_members(key)
            self._add_cluster_queues()  # Its waiting Workloads count in one of them.
        if obj := self._sync.local_queues.get(key):
            await self._write_status(self._sync.local_queues, obj, write_local_queue_status)

    async def _write_status(
        self, informer: Informer, obj: Json, write: Callable[[Json, Queues, float], None]
    ) -> None:
        before = deepcopy(obj.get("status"))
        write(obj, self._queues, time.time())
        if obj["status"] != before:
            informer.observe(await self._client.replace(informer.resource, obj, "status"))

    async def _keep_finalizer(self, informer: Informer, obj: Json, *, in_use: bool) -> bool:
        """Says whether it wrote, in which case `obj` is out of date."""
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

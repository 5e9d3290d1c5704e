"""The bind verb: commit in memory, lock the node, and write the Binding with the allocation on it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from extender.devices import keys
from extender.devices.handover import handover_annotations
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, UncertainError
from extender.kube.resources import PODS
from extender.kube.workqueue import WorkQueue
from extender.placement.ledger.bookings import Booking, Placement
from extender.placement.ledger.entries import PodOwner
from extender.placement.pod_scheduler import PendingPod
from extender.placement.refusals import Refusal
from extender.placement.wording import describe_refusal
from extender.scheduler.nodelock import NodeLocks
from extender.scheduler.plugin_waits import PluginWaits, outlasts_lock
from extender.scheduler.touch import touch
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.objects import Json, Key, key_of

log = logging.getLogger(__name__)

# kube-scheduler's, in the profile that we generate. HAMi's plugin needs 220 s for a node's 110 pods.
HTTP_TIMEOUT_SECONDS = 300
# A bind gives up when its node's queue has not moved for this long. Two renewals of a Lease take up to 21 s.
_STALLED_SECONDS = 25.0
_CLEAN_UP_SECONDS = 3.0
_MAX_LABEL_LENGTH = 63
_ATTEMPTS = 3


class BindError(Exception):
    pass


class Binder:
    """Binds pods, and keeps a pod's room taken until it is known what became of its Binding."""

    def __init__(self, client: Client, engine: Engine, cluster: Cluster, leading: Callable[[], bool]) -> None:
        self._client = client
        self._engine = engine
        self._cluster = cluster
        self._leading = leading
        self._waits = PluginWaits(engine.bus, engine.ledger)
        self.locks = {lock: NodeLocks(client, engine.bus, cluster, lock) for lock in cluster.devices.locks}
        self._under_way: set[str] = set()
        # What last kept each of those from its lock, other than the lock.
        self._why_waiting: dict[str, str] = {}
        self._unanswered: set[str] = set()  # Their Binding may land, or have landed.
        self._in_doubt: set[str] = set()  # Their bind is still to be undone. No other may start.
        self._doubts: WorkQueue[tuple[Key, str, str]] = WorkQueue("settle", self._settle)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for locks in self.locks.values():
                    group.create_task(locks.run())
                await self._doubts.run()
        finally:
            self._in_doubt.clear()
            self._unanswered.clear()

    async def fence(self) -> None:
        """Settle the binds that an earlier leader may still be making.

        Each has its node locked or, if its vendor has no lock, at least its pod labelled.
        """
        for locks in self.locks.values():
            await locks.fence()
        if any(vendor.behaviour.lock is None for vendor in self._cluster.devices.vendors):
            query = {"labelSelector": keys.NODE, "fieldSelector": "spec.nodeName="}
            for pod in (await self._client.call("GET", PODS.path(Key("", "")), query=query))["items"]:
                await touch(self._client, self._cluster, key_of(pod), pod["metadata"]["uid"])

    async def drained(self) -> None:
        while self._under_way:  # noqa: ASYNC110 (only at shutdown)
            await asyncio.sleep(0.02)

    async def bind(self, key: Key, uid: str, node: str) -> None:
        """Bind the pod to the node, or raise a `BindError` that says why not."""
        if uid in self._under_way or uid in self._in_doubt:
            raise BindError("an earlier bind of this pod has not ended")
        self._under_way.add(uid)
        try:
            async with asyncio.timeout(_STALLED_SECONDS) as deadline:
                await self._bind(key, uid, node, partial(_extend, deadline))
        except (ApiError, BindError, TimeoutError) as error:
            if not await self._clean_up(key, uid, node):
                reason = str(error) or _describe_timeout(node, self._why_waiting.get(uid, ""))
                log.info("cannot bind %s to %s: %s", key, node, reason)
                raise BindError(reason) from error
        except BaseException:
            self._settle_later(key, uid, node)
            raise
        finally:
            self._under_way.remove(uid)
            self._why_waiting.pop(uid, None)

    async def _bind(self, key: Key, uid: str, node: str, on_progress: Callable[[], None]) -> None:
        record = await self._unbound(key, uid)
        pod = record.as_pending()
        if pod is None:
            raise BindError("the pod's request for cards is not valid")
        placement = self._commit(pod, node)
        needed = {each.vendor.behaviour.lock for each in placement.allocation}
        if needed and (len(node) <= _MAX_LABEL_LENGTH or None in needed):
            # HAMi's monitor and `fence` find pods by this label, and a Binding can carry only annotations.
            label = {"metadata": {"uid": uid, "labels": {keys.NODE: node[:_MAX_LABEL_LENGTH].rstrip("-.")}}}
            self._cluster.pod_informer.observe(await self._client.patch(PODS, key, label))

        def must_wait() -> str:
            self._why_waiting[uid] = self._waits.why_wait(node, key, placement.allocation)
            return self._why_waiting[uid]

        async with AsyncExitStack() as stack:
            for lock, locks in self.locks.items():
                if lock in needed:
                    is_outlasted = outlasts_lock(lock, placement.allocation)
                    await stack.enter_async_context(
                        locks.taken(
                            node,
                            key,
                            uid,
                            is_outlasted=is_outlasted,
                            must_wait=must_wait,
                            on_progress=on_progress,
                        )
                    )
            await self._write_binding(key, pod, node, placement)

    def _commit(self, pod: PendingPod, node: str) -> Placement:
        if not pod.request.slices and node not in self._engine.ledger.rows:
            return Placement(Booking(node), ())
        placement = self._engine.scheduler.commit(pod, node)
        if isinstance(placement, Refusal):
            raise BindError(f"node {node} no longer fits: {describe_refusal(placement)}")
        return placement

    async def _write_binding(self, key: Key, pod: PendingPod, node: str, placement: Placement) -> None:
        """Write the Binding with the pod's allocation, trying again if the pod has changed meanwhile."""
        for attempt in range(1, _ATTEMPTS + 1):
            record = await self._unbound(key, pod.uid, fresh=attempt > 1)
            # Nothing is awaited from these checks until the Binding is on its way.
            if not self._leading():
                raise BindError("this replica no longer leads")
            if pod.request.slices and not self._engine.ledger.is_sound(PodOwner(pod.uid)):
                raise BindError(f"the cards of node {node} changed while the pod waited for its lock")
            metadata = {"name": key.name, "uid": pod.uid, "resourceVersion": record.version}
            binding = {
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": metadata | {"annotations": self._annotations(pod, placement)},
                "target": {"kind": "Node", "name": node},
            }
            self._unanswered.add(pod.uid)
            try:
                await self._client.call("POST", PODS.path(key, "binding"), binding, timeout=10, attempts=1)
            except UncertainError:
                raise
            except ApiError as error:
                self._unanswered.discard(pod.uid)
                if attempt == _ATTEMPTS or not (isinstance(error, ConflictError) or error.status == 429):
                    raise
            else:
                self._unanswered.discard(pod.uid)
                return

    def _annotations(self, pod: PendingPod, placement: Placement) -> Json:
        if not placement.allocation:
            return {}
        ledger = self._engine.ledger
        node = ledger.node_at(ledger.rows[placement.booking.node])
        return handover_annotations(node, placement.allocation, pod.request.container_count, time.time())

    async def _unbound(self, key: Key, uid: str, *, fresh: bool = False) -> Pod:
        """Return the record of a pod that is still to be bound, reading the pod if the watch is behind.

        Once the informer knows a pod it reports its end, so the pod's booking cannot leak.
        """
        record = self._cluster.pods.get(key)
        # kube-scheduler binds no gated pod. The write that lifted the gate also named the pod's Workload.
        if fresh or record is None or record.uid != uid or record.is_gated:
            self._cluster.pod_informer.observe(await self._client.get(PODS, key))
            record = self._cluster.pods.get(key)
        if record is None or record.uid != uid or record.finished:
            raise BindError(f"pod {key} with UID {uid} is gone")
        if record.node:
            raise BindError(f"pod {key} is already bound to {record.node}")
        return record

    async def _clean_up(self, key: Key, uid: str, node: str) -> bool:
        """Undo a failed bind, and say whether the pod is on the node after all."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await self._settle((key, uid, node))
        if uid in self._unanswered:
            self._settle_later(key, uid, node)
        record = self._cluster.pods.get(key)
        return record is not None and (record.uid, record.node) == (uid, node)

    def _settle_later(self, key: Key, uid: str, node: str) -> None:
        self._in_doubt.add(uid)
        self._doubts.add((key, uid, node))

    async def _settle(self, bind: tuple[Key, str, str]) -> None:
        """Find out whether a failed bind landed, and give back its room and its lock if not."""
        key, uid, node = bind
        vanished = uid in self._unanswered and not await touch(self._client, self._cluster, key, uid)
        record = self._cluster.pods.get(key)
        bound_to = record.node if record is not None and record.uid == uid else ""
        if not bound_to:
            self._engine.pods.withdraw(uid)
        # A pod that has vanished may have been bound first, and then the kubelet still needs its lock.
        for locks in self.locks.values():
            if bound_to == node or vanished:
                locks.leave_to_plugin(node, uid)
            else:
                await locks.unlock(node, uid)
        self._unanswered.discard(uid)
        self._in_doubt.discard(uid)


def _extend(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(asyncio.get_running_loop().time() + _STALLED_SECONDS)


def _describe_timeout(node: str, why_waiting: str) -> str:
    if why_waiting:
        return f"the device plugin of node {node} could not serve the pod yet: {why_waiting}"
    return f"timed out waiting for the device plugin of node {node} or the API server"

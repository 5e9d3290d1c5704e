"""When a node lock that no plugin has cleared may be taken over: once the kubelet is past its pod.

The kubelet calls Allocate even for a pod that was deleted just after its Binding. If the lock named the next
pod by then, the plugin would spend that pod's slices, and every later pod would get its successor's.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from extender.devices.locks import NodeLock
from extender.kube.client import Client
from extender.kube.resources import PODS
from extender.scheduler.kubelet_progress import KubeletProgress
from extender.scheduler.touch import touch
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.objects import Key
from extender.values.timestamps import parse_time

# Older plugins clear the lock without checking its owner, so one that is about to must be let finish.
SERVED_GRACE_SECONDS = 3.0


def lock_owner(value: str) -> Key | None:
    """Read the pod out of a lock's value, which is `time,namespace,name`."""
    parts = value.split(",")
    return Key(parts[1], parts[2]) if len(parts) == 3 and all(parts) else None


@dataclass
class _Lock:
    """What we have learnt about one lock. Its value names a pod, but not which pod of that name."""

    value: str
    uid: str = ""  # of the pod that was bound under it
    pod: Pod | None = None  # as it was last seen on the node
    is_fenced: bool = False  # An earlier leader's Binding can no longer land.
    is_unused: bool = False  # Its bind has failed, for certain.
    served_at: float | None = None
    kubelet: KubeletProgress | None = None


class LockTakeover:
    """Follows the pod of each node's lock, and says how long the lock must still be left alone."""

    def __init__(self, client: Client, cluster: Cluster, kind: NodeLock) -> None:
        self._kind = kind
        self._client = client
        self._cluster = cluster
        self._locks: dict[str, _Lock] = {}

    def forget(self, node: str) -> None:
        self._locks.pop(node, None)

    def note_bound(self, node: str, value: str, uid: str) -> None:
        """Record a Binding that has succeeded, which the watch may not show for a while."""
        self._lock(node, value).uid = uid

    def note_unused(self, node: str, value: str) -> None:
        self._lock(node, value).is_unused = True

    def note_pod(self, value: str, pod: Pod) -> None:
        """Record the state of a bound pod, if its node's lock, which has this value, names it."""
        if lock_owner(value) == pod.key:
            lock = self._lock(pod.node, value)
            lock.uid, lock.pod = pod.uid, pod

    async def seconds_left(self, node: str, value: str) -> float:
        """Return the most seconds until a lock of this value may be taken over. 0 or less is now."""
        lock, owner = self._lock(node, value), lock_owner(value)
        if lock.is_unused:
            return 0
        until_expiry = _taken_at(value) + self._kind.expiry_seconds - time.time()
        if owner is None:  # That is normal for a lock that another scheduler took, if it holds only a time.
            return _grace_left(lock) if self._kind.names_its_pod else until_expiry
        named = await self._named_pod(lock, owner)
        if named is not None and named.node == node:
            self.note_pod(value, named)
        elif named is not None and not lock.uid and named.created_at < _taken_at(value):
            return 0  # It is older than the lock, so no namesake has been bound here in its place.
        if lock.pod is not None and lock.pod.served:
            return 0 if lock.pod.finished else _grace_left(lock)

        still_waits = named is not None and named.uid == lock.uid and not named.finished
        if still_waits or until_expiry <= 0:
            return until_expiry
        lock.kubelet = lock.kubelet or KubeletProgress(self._client, node, owner, lock.uid)
        return min(until_expiry, await lock.kubelet.seconds_left())

    def _lock(self, node: str, value: str) -> _Lock:
        if node not in self._locks or self._locks[node].value != value:
            self._locks[node] = _Lock(value)
        return self._locks[node]

    async def _named_pod(self, lock: _Lock, owner: Key) -> Pod | None:
        """Return the pod that has the lock's name now. If it is unbound, stop any late Binding first."""
        pods = self._cluster.pods
        if owner not in pods and not lock.uid and (obj := await self._client.find(PODS, owner)):
            self._cluster.pod_informer.observe(obj)
        if owner in pods and not (pods[owner].node or lock.uid or lock.is_fenced):
            await touch(self._client, self._cluster, owner, pods[owner].uid)
            lock.is_fenced = True
        return pods.get(owner)


def _taken_at(value: str) -> float:
    """Read the time out of a lock's value. No plugin accepts a lock without one, so that has expired."""
    with suppress(ValueError):
        return parse_time(value.partition(",")[0])
    return 0


def _grace_left(lock: _Lock) -> float:
    lock.served_at = lock.served_at or time.monotonic()
    return lock.served_at + SERVED_GRACE_SECONDS - time.monotonic()

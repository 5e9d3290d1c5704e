"""Cambricon's device plugin in dynamic-smlu mode: what it remembers between calls, and what it writes."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from extender.kube.client import Client
from extender.kube.errors import NotFoundError
from extender.kube.resources import NODES
from extender.kube.workqueue import WorkQueue
from extender.sandbox import hami
from extender.sandbox.plugins import smlu
from extender.sandbox.plugins.calls import AllocateError, WrongPodError, annotate, persist, read_node
from extender.sandbox.plugins.scene import Scene
from extender.values.objects import Json, Key, key_of


class _FirstCall(NamedTuple):
    """An sMLU that has been created, but is not yet written on its pod."""

    pod_name: str  # The real plugin knows a pod by its name alone, too.
    instance: str


class CambriconPlugin:
    """Plays Cambricon's plugin on every node.

    The kubelet calls it once for `vcore` and once for `vmemory`. The first call creates the sMLU, and the
    second marks the pod and removes the lock. It never reads the lock, so it removes anyone's.
    """

    def __init__(self, client: Client, pods_on: Callable[[str], Iterable[Json]]) -> None:
        self._client = client
        self._pods_on = pods_on
        self._first_calls: dict[str, _FirstCall] = {}  # by the node's UID
        self._unlocks = WorkQueue("remove Cambricon's lock from", self._unlock)

    async def run(self) -> None:
        await self._unlocks.run()

    def on_deleted(self, pod: Json) -> None:
        """Remove the node's lock when a pod goes that was never marked as served."""
        if pod["status"]["phase"] in ("Pending", "Failed") and smlu.is_unassigned(pod):
            self._unlocks.add(pod["spec"]["nodeName"])

    async def allocate(self, pod: Json, *, is_deleted: bool) -> Json:
        """Answer one call, and return the pod as it is afterwards."""
        name = pod["spec"]["nodeName"]
        node = await read_node(self._client, name)
        scene = Scene.of(node, pod, self._pods_on(name))
        first_call = self._first_calls.pop(node["metadata"]["uid"], None)
        try:
            found = smlu.find_candidate(scene.others if is_deleted else [pod, *scene.others])
            if found is not pod:
                raise WrongPodError(f"the plugin would hand out the sMLU of {key_of(found)}")
            if first_call is None or first_call.pod_name != key_of(pod).name:
                unswept = [each for each in self._pods_on(name) if smlu.is_unswept(each, time.time())]
                instance = smlu.create_instance(scene, unswept)
                self._first_calls[node["metadata"]["uid"]] = _FirstCall(key_of(pod).name, instance)
                return pod
        except ValueError as error:
            raise AllocateError(str(error)) from error
        pod = await annotate(
            self._client, pod, {hami.MLU_ASSIGNED: "true", hami.MLU_INSTANCE: first_call.instance}
        )
        await self._unlock(name)
        return pod

    async def _unlock(self, node: str) -> None:
        patch = {"metadata": {"annotations": {hami.MLU_LOCK: None}}}
        with suppress(NotFoundError):
            await persist(lambda: self._client.patch(NODES, Key("", node), patch))

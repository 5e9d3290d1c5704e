"""HAMi's device plugins: how Allocate finds its pod through the node lock, and writes back."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import NoReturn

from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, UncertainError
from extender.kube.resources import NODES
from extender.sandbox import hami, instances, keys
from extender.sandbox.plugins.calls import AllocateError, WrongPodError, annotate, read_node, read_pod
from extender.sandbox.plugins.scene import Scene
from extender.sandbox.plugins.slots import is_recent, serve
from extender.sandbox.pods import containers_of, is_sidecar
from extender.values.objects import Json, Key, annotations_of, key_of


class HamiPlugin:
    """Plays HAMi's plugins for NVIDIA, Hygon and Ascend on every node.

    It is stricter than the real ones: it refuses another pod's slices, and unknown or unbooked cards.
    """

    def __init__(self, client: Client, pods_on: Callable[[str], Iterable[Json]]) -> None:
        self._client = client
        self._pods_on = pods_on

    async def allocate(self, pod: Json, vendor: hami.Vendor, count: int) -> Json:
        """Serve one container, and return the pod as it is afterwards."""
        node = await read_node(self._client, pod["spec"]["nodeName"])
        owner = _lock_owner(node)
        if owner is None:
            found = self._search(node, vendor, pod)
            if found != key_of(pod):
                raise AllocateError(f"with no lock, the plugin would hand out the devices of {found}")
        elif owner != key_of(pod):
            raise AllocateError(f"the node lock names {owner}, whose devices the plugin would hand out")
        if keys.PREFERRED_ALLOCATION in annotations_of(node):
            _check_reused_units(pod, vendor)
        return await self._serve(pod, node, vendor, count)

    async def allocate_for_deleted(self, node_name: str, vendor: hami.Vendor, count: int) -> NoReturn:
        """Serve one container of a pod that no longer exists. Whichever pod the plugin finds pays for it.

        If the lock still names the deleted pod, the call fails and the lock stays.
        """
        node = await read_node(self._client, node_name)
        key = _lock_owner(node) or self._search(node, vendor)
        await self._serve(await read_pod(self._client, key), node, vendor, count)
        raise WrongPodError(f"the plugin handed the devices of {key} to a deleted pod")

    async def _serve(self, pod: Json, node: Json, vendor: hami.Vendor, count: int) -> Json:
        # The MIG plugin reads the pod and writes on that version, so another write in between fails the pod.
        guard = "uid"
        if instances.RECORDS in annotations_of(pod):
            pod, guard = await read_pod(self._client, key_of(pod)), "resourceVersion"
        try:
            written = serve(Scene.of(node, pod, self._pods_on(key_of(node).name)), vendor, count)
            pod = await annotate(self._client, pod, written, guard=guard)
        except (ValueError, ConflictError) as error:
            await annotate(self._client, pod, {hami.BIND_PHASE: "failed"})
            await self._release(node, key_of(pod))
            raise AllocateError(str(error)) from error
        if hami.BIND_PHASE in written:
            await self._release(node, key_of(pod))
        return pod

    def _search(self, node: Json, vendor: hami.Vendor, *admitting: Json) -> Key:
        """Find the pod that the real plugin would serve when the node lock names none."""
        name = node["metadata"]["name"]
        pods = {key_of(pod): pod for pod in (*self._pods_on(name), *admitting)}
        phases = ("allocating", "success") if is_recent(node, vendor) else ("allocating",)
        for key, pod in sorted(pods.items()):
            annotations = annotations_of(pod)
            if (
                pod["status"]["phase"] == "Pending"
                and hami.BIND_TIME in annotations
                and annotations.get(hami.ASSIGNED_NODE) == name
                and annotations.get(hami.BIND_PHASE) in phases
            ):
                return key
        raise AllocateError(f"no binding pod found on node {name}")

    async def _release(self, node: Json, pod: Key) -> None:
        """Remove the node lock, if it names this pod or no pod at all."""
        key = key_of(node)
        while _lock_owner(node) == pod or "," not in annotations_of(node).get(hami.LOCK, ","):
            version = node["metadata"]["resourceVersion"]
            patch = {"metadata": {"resourceVersion": version, "annotations": {hami.LOCK: None}}}
            try:
                await self._client.patch(NODES, key, patch)
            except ApiError as error:
                if not (isinstance(error, ConflictError | UncertainError) or error.status == 429):
                    raise
                node = await read_node(self._client, key.name)
            else:
                return


def _check_reused_units(pod: Json, vendor: hami.Vendor) -> None:
    """Raise an `AllocateError` if a plugin that follows the kubelet must give a container an unbooked card.

    The kubelet fills a container's request with the units of earlier init containers first. Where it has a
    choice among those, it is taken to choose well.
    """
    slots = hami.parse_slots(annotations_of(pod).get(vendor.allocated, ""))
    reusable: set[str] = set()
    for container, slot in zip(containers_of(pod), slots, strict=False):
        booked = {each.uuid for each in slot}
        if not (booked <= reusable or reusable <= booked):
            raise AllocateError(f"{container['name']} would get {sorted(reusable)}, not {sorted(booked)}")
        is_init = container in pod["spec"].get("initContainers", ()) and not is_sidecar(container)
        reusable = reusable | booked if is_init else reusable - booked


def _lock_owner(node: Json) -> Key | None:
    """Return the pod that the node lock names, if there is a lock and it names one."""
    lock = annotations_of(node).get(hami.LOCK)
    if lock is None:
        return None
    stamp, *owner = lock.split(",")
    try:
        valid = datetime.fromisoformat(stamp).tzinfo is not None and "T" in stamp and len(owner) in (0, 2)
    except ValueError:
        valid = False
    if not valid:
        raise AllocateError(f"the node lock is malformed: {lock!r}")
    return Key(*owner) if owner else None

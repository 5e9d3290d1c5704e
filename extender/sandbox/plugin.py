"""HAMi's device plugin: how Allocate finds its pod through the node lock, and what it writes back."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import NoReturn, TypeVar

from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, UncertainError
from extender.kube.resources import NODES, PODS
from extender.sandbox import hami, keys
from extender.sandbox.pods import containers_of, is_sidecar
from extender.values.objects import Json, Key, annotations_of, key_of

T = TypeVar("T")


class AllocateError(Exception):
    """Allocate has failed. Kubelet fails the pod with this message."""


class WrongPodError(AllocateError):
    """Allocate has spent the slices of another pod than the one that the kubelet was admitting."""


class Plugin:
    """Plays HAMi's device plugin on every node.

    It is stricter than the real one: it refuses another pod's slices, and cards that are unknown or unbooked.
    """

    def __init__(self, client: Client, pods_on: Callable[[str], Iterable[Json]]) -> None:
        self._client = client
        self._pods_on = pods_on

    async def allocate(self, pod: Json, vendor: hami.Vendor, count: int) -> Json:
        """Serve one container, and return the pod as it is afterwards."""
        node = await _persist(lambda: self._client.get(NODES, Key("", pod["spec"]["nodeName"])))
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
        node = await _persist(lambda: self._client.get(NODES, Key("", node_name)))
        key = _lock_owner(node) or self._search(node, vendor)
        await self._serve(await _persist(lambda: self._client.get(PODS, key)), node, vendor, count)
        raise WrongPodError(f"the plugin handed the devices of {key} to a deleted pod")

    async def _serve(self, pod: Json, node: Json, vendor: hami.Vendor, count: int) -> Json:
        try:
            remaining = _take_slot(pod, node, vendor, count, keep_empty=_is_recent(node, vendor))
        except ValueError as error:
            await self._annotate(pod, {hami.BIND_PHASE: "failed"})
            await self._release(node, key_of(pod))
            raise AllocateError(str(error)) from error
        if any(each.type_name in remaining for each in hami.VENDORS):
            return await self._annotate(pod, {vendor.to_allocate: remaining})
        pod = await self._annotate(pod, {vendor.to_allocate: remaining, hami.BIND_PHASE: "success"})
        await self._release(node, key_of(pod))
        return pod

    def _search(self, node: Json, vendor: hami.Vendor, *admitting: Json) -> Key:
        """Find the pod that the real plugin would serve when the node lock names none."""
        name = node["metadata"]["name"]
        pods = {key_of(pod): pod for pod in (*self._pods_on(name), *admitting)}
        phases = ("allocating", "success") if _is_recent(node, vendor) else ("allocating",)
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

    async def _annotate(self, pod: Json, annotations: dict[str, str]) -> Json:
        patch = {"metadata": {"uid": pod["metadata"]["uid"], "annotations": annotations}}
        return await _persist(lambda: self._client.patch(PODS, key_of(pod), patch))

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
                node = await _persist(lambda: self._client.get(NODES, key))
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


def _is_recent(node: Json, vendor: hami.Vendor) -> bool:
    """Whether the plugin acts as from 2.9 on, keeping empty slots. Older ones have the comma encodings."""
    return annotations_of(node).get(vendor.register, "").startswith("[")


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


def _take_slot(pod: Json, node: Json, vendor: hami.Vendor, count: int, *, keep_empty: bool) -> str:
    """Check the first non-empty slot, and return the annotation with that slot blanked."""
    slots = hami.parse_slots(annotations_of(pod).get(vendor.to_allocate, ""))
    if not keep_empty:
        slots = [slot for slot in slots if slot]
    taken = next((slot for slot in slots if slot), None)
    if taken is None:
        raise ValueError(f"device request not found in {vendor.to_allocate}")
    if len(taken) != count:
        raise ValueError(f"device number not matched: kubelet asks for {count}, the slot has {len(taken)}")
    cards = hami.registered_cards(node, vendor)
    for each in taken:
        if each.uuid not in cards or each.type_name != vendor.type_name:
            raise ValueError(f"{each.uuid},{each.type_name} is not a card of this node")
    if len({each.uuid for each in taken}) != count:
        raise ValueError("one container is given the same card twice")
    taken.clear()
    return hami.format_slots(slots)


async def _persist(call: Callable[[], Awaitable[T]]) -> T:
    """Sit out an API server outage. A half-served pod cannot start over, and these calls can be repeated."""
    while True:
        try:
            return await call()
        except UncertainError:
            await asyncio.sleep(0.2)
        except ApiError as error:
            if error.status not in (401, 429):  # A server that is just starting gives these.
                raise
            await asyncio.sleep(0.2)

"""What HAMi's NVIDIA plugin does when the kubelet asks it for a container's devices.

Unlike the sandbox's plugin, it does not know which pod the kubelet means. Like the real one, it believes the
node lock, and so hands out another pod's slices if the lock is wrong.
"""

import json
import logging
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress

from extender.kube.errors import ApiError
from extender.kube.resources import NODES, PODS
from extender.sandbox import hami
from extender.sandbox.blocking import BlockingClient
from extender.values.objects import Json, Key, annotations_of, key_of

CARDS = 4
SLOTS_PER_CARD = 10
CARD_MEMORY_MIB = 23028

_SECONDS_PER_CALL = 0.2  # HAMi's client makes five calls a second, and a pod with one container takes ten.
_RELEASE_ATTEMPTS = 5

log = logging.getLogger("plugin")


class AllocateError(Exception):
    """Allocate has failed. The kubelet fails the pod with this message."""


class Allocator:
    """Hands out the cards of one node. A test may turn either switch on at any time."""

    def __init__(self, node: str, api: BlockingClient) -> None:
        self.real_pace = False  # Throttle the API calls as HAMi does, to one pod in 2 s.
        self.preferred_allocation = False  # HAMi's `enablegetpreferredallocation`.
        self.listings = 0  # How often a kubelet has been sent the devices.
        self._node = Key("", node)
        self._api = api
        self._client = api.client
        self._cards = [f"GPU-{node}-{index}" for index in range(CARDS)]
        self.device_ids = [f"{card}-{slot}" for card in self._cards for slot in range(SLOTS_PER_CARD)]
        self._one_at_a_time = threading.Lock()
        self._next_call = 0.0

    def register_cards(self) -> None:
        model = {"type": "NVIDIA A10", "count": SLOTS_PER_CARD, "devmem": CARD_MEMORY_MIB, "devcore": 100}
        cards = [
            {"id": card, "index": index, "mode": "hami-core", "health": True, **model}
            for index, card in enumerate(self._cards)
        ]
        patch = {"metadata": {"annotations": {hami.NVIDIA.register: json.dumps(cards)}}}
        self._call(self._client.patch(NODES, self._node, patch))

    def prefer(self, available: list[str], must_include: list[str], size: int) -> list[str]:
        """Choose devices on the cards of the pod's next slot. With no answer, the kubelet chooses."""
        try:
            slot = _next_slot(_slots_to_allocate(self._pending_pod()))
        except (AllocateError, ApiError):
            return []
        chosen = list(must_include)
        for each in slot[:size]:
            if each.uuid not in map(_card_of, must_include):
                on_card = [device for device in available if _card_of(device) == each.uuid]
                if not on_card:
                    return []
                chosen.append(on_card[0])
        return chosen if len(chosen) == size else []

    def allocate(self, device_ids: list[str]) -> dict[str, str]:
        """Spend the next slot of the pod that the lock names, and return the container's environment."""
        with self._one_at_a_time:
            try:
                pod = self._pending_pod()
            except (AllocateError, ApiError) as error:  # The lock stays as it is.
                log.info("%s: Allocate finds no pod: %s", self._node.name, error)
                raise
            try:
                slices = self._spend_slot(pod, device_ids)
            except (AllocateError, ApiError) as error:
                log.info("%s: Allocate fails for %s: %s", self._node.name, key_of(pod), error)
                self._finish(pod, "failed")
                raise
            log.info("%s: Allocate spends %s of %s", self._node.name, slices, key_of(pod))
            with suppress(ApiError):  # If the pod has gone meanwhile, the lock stays.
                stored = self._call(self._client.get(PODS, key_of(pod)))
                if not any(_slots_to_allocate(stored)):
                    self._finish(pod, "success")
        limits = {f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{each.memory}m" for index, each in enumerate(slices)}
        return {
            "NVIDIA_VISIBLE_DEVICES": ",".join(each.uuid for each in slices),
            "CUDA_DEVICE_SM_LIMIT": str(slices[0].cores),
            **limits,
        }

    def _pending_pod(self) -> Json:
        """Find the pod that the lock names or, if it names none, the first that looks as if it waits."""
        _, *owner = self._read_lock()[0].split(",")
        if owner:
            return self._call(self._client.get(PODS, Key(*owner)))
        for pod in self._call(self._client.items(PODS, fieldSelector=f"spec.nodeName={self._node.name}")):
            annotations = annotations_of(pod)
            if (
                pod["status"]["phase"] == "Pending"
                and hami.BIND_TIME in annotations
                and annotations.get(hami.BIND_PHASE) in ("allocating", "success")
                and annotations.get(hami.ASSIGNED_NODE) == self._node.name
            ):
                return pod
        raise AllocateError(f"no binding pod found on node {self._node.name}")

    def _spend_slot(self, pod: Json, device_ids: list[str]) -> list[hami.Slice]:
        """Blank the pod's first slot that has slices, and return them."""
        slots = _slots_to_allocate(pod)
        slot = _next_slot(slots)
        if len(slot) != len(device_ids):
            raise AllocateError("device number not matched")
        slices = list(slot)
        if self.preferred_allocation:
            pairs = zip(slot, device_ids, strict=True)
            slices = [each._replace(uuid=_card_of(device)) for each, device in pairs]
        slot.clear()
        self._annotate(pod, {hami.NVIDIA.to_allocate: hami.format_slots(slots)})
        return slices

    def _finish(self, pod: Json, phase: str) -> None:
        """Record the bind phase and release the lock. The kubelet is not told if either fails."""
        with suppress(ApiError):
            self._annotate(pod, {hami.BIND_PHASE: phase})
        with suppress(ApiError):
            if _may_release(self._read_lock()[0], pod):
                self._release(pod)

    def _release(self, pod: Json) -> None:
        for attempt in range(_RELEASE_ATTEMPTS):
            try:
                lock, version = self._read_lock()
                if _may_release(lock, pod):
                    patch = {"metadata": {"resourceVersion": version, "annotations": {hami.LOCK: None}}}
                    self._call(self._client.patch(NODES, self._node, patch))
            except ApiError:
                time.sleep(0.1 * 2**attempt)
            else:
                return

    def _read_lock(self) -> tuple[str, str]:
        """Return the node lock, which is empty if there is none, and the node's resource version."""
        node = self._call(self._client.get(NODES, self._node))
        return annotations_of(node).get(hami.LOCK, ""), node["metadata"]["resourceVersion"]

    def _annotate(self, pod: Json, annotations: dict[str, str]) -> None:
        self._call(self._client.patch(PODS, key_of(pod), {"metadata": {"annotations": annotations}}))

    def _call(self, call: Coroutine):
        if self.real_pace:
            time.sleep(max(0, self._next_call - time.monotonic()))
            self._next_call = time.monotonic() + _SECONDS_PER_CALL
        return self._api.run(call)


def _card_of(device_id: str) -> str:
    return device_id.rpartition("-")[0]


def _may_release(lock: str, pod: Json) -> bool:
    """Tell whether there is a lock that names this pod, or no pod at all."""
    return bool(lock) and lock.split(",")[1:] in ([], list(key_of(pod)))


def _slots_to_allocate(pod: Json) -> list[list[hami.Slice]]:
    try:
        return hami.parse_slots(annotations_of(pod)[hami.NVIDIA.to_allocate])
    except (KeyError, ValueError) as error:
        raise AllocateError("device request not found") from error


def _next_slot(slots: list[list[hami.Slice]]) -> list[hami.Slice]:
    for slot in slots:
        if slot:
            return slot
    raise AllocateError("no pending device allocation found")

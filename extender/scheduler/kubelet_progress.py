"""Finding out that a kubelet is past a pod that has no status to say so, because it was deleted."""

import time
from contextlib import suppress

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.resources import EVENTS, LEASES
from extender.values.objects import Key

WITHOUT_EVIDENCE_SECONDS = 60.0
# The first renewal after a pause races with the pods that the kubelet has missed. The second is 10 s later.
_RENEWALS = 2
_LOOK_SECONDS = 0.4  # at least, between two looks


class KubeletProgress:
    """Looks for evidence that a node's kubelet will no longer call Allocate for one pod.

    Only such a wait costs calls, so we watch neither Events nor the Leases of thousands of nodes.
    """

    def __init__(self, client: Client, node: str, pod: Key, uid: str) -> None:
        """`uid` is empty if it is not known. Events are then no use, as they may be about a namesake."""
        self._client = client
        self._node = node
        self._pod = pod
        self._uid = uid
        self._gives_up_at = time.monotonic() + WITHOUT_EVIDENCE_SECONDS
        self._next_look = 0.0
        self._renew_times: set[str] = set()
        self._has_event = False

    async def seconds_left(self) -> float:
        """Look again, and return how much longer to wait at most. It is 0 once there is evidence."""
        if not self._has_evidence() and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            await self._look_for_event()
            await self._look_at_lease()
        return 0 if self._has_evidence() else max(0, self._gives_up_at - time.monotonic())

    def _has_evidence(self) -> bool:
        return self._has_event or len(self._renew_times) > _RENEWALS

    async def _look_for_event(self) -> None:
        """Look for any event of the kubelet about the pod. It records none before its admission."""
        if not self._uid:
            return
        query = {"fieldSelector": f"involvedObject.uid={self._uid},source=kubelet", "limit": "1"}
        with suppress(ApiError):
            page = await self._client.call("GET", EVENTS.path(Key(self._pod.namespace, "")), query=query)
            self._has_event = bool(page.get("items"))

    async def _look_at_lease(self) -> None:
        with suppress(ApiError):
            lease = await self._client.get(LEASES, Key("kube-node-lease", self._node))
            self._renew_times.add(lease["spec"].get("renewTime", ""))

"""The Leases by which the simulated kubelets show that they are alive."""

from collections.abc import Callable
from datetime import UTC, datetime

from extender.kube.client import Client
from extender.kube.errors import NotFoundError
from extender.kube.resources import LEASES
from extender.kube.workqueue import WorkQueue
from extender.sandbox import hami
from extender.values.objects import Json, Key, annotations_of

_RENEW_SECONDS = 1.0  # A real kubelet takes 10.


class Heartbeats:
    """Renews a node's Lease, but only while the node stays locked, which is when a scheduler reads it.

    Thousands of simulated nodes would otherwise keep the API server busy.
    """

    def __init__(self, client: Client, is_caught_up: Callable[[str], bool]) -> None:
        self._client = client
        self._is_caught_up = is_caught_up
        self._locked: set[str] = set()
        self._renewals = WorkQueue("renew the Lease of", self._renew)

    async def run(self) -> None:
        await self._renewals.run()

    def on_node(self, key: Key, node: Json | None) -> None:
        if node is not None and annotations_of(node).keys() & {hami.LOCK, hami.MLU_LOCK}:
            self._locked.add(key.name)
            self._renewals.add_after(key.name, _RENEW_SECONDS)
        else:
            self._locked.discard(key.name)
            self._renewals.cancel_timer(key.name)

    async def _renew(self, node: str) -> None:
        if node not in self._locked:
            return
        self._renewals.add_after(node, _RENEW_SECONDS)
        if not self._is_caught_up(node):
            return
        key = Key("kube-node-lease", node)
        spec = {"holderIdentity": node, "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        try:
            await self._client.patch(LEASES, key, {"spec": spec})
        except NotFoundError:
            await self._client.create(LEASES, {"metadata": key._asdict(), "spec": spec})

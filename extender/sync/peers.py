"""HAMi's scheduler and Kueue, which must not be at work while we are. Two writers would overcommit.

A peer is active while its Lease is being renewed or one of its pods is ready. `serve` needs to list and watch
Leases for this, in all namespaces.
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.kube.resources import LEASES, PODS
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of, labels_of
from extender.values.timestamps import parse_time

# With our own. Elsewhere a tenant could stop all scheduling by labelling a pod.
PEER_NAMESPACES = ("kube-system", "hami-system", "kueue-system")


class Peer(NamedTuple):
    name: str
    lease: str
    labels: tuple[tuple[str, str], ...]


HAMI = Peer("HAMi's scheduler", "hami-scheduler", (("app.kubernetes.io/component", "hami-scheduler"),))
KUEUE = Peer(
    "Kueue",
    "c1f6bfd2.kueue.x-k8s.io",
    (("app.kubernetes.io/name", "kueue"), ("control-plane", "controller-manager")),
)


class Sign(NamedTuple):
    """One piece of evidence that a peer is active."""

    key: Key
    text: str


@dataclass(frozen=True)
class Ourselves:
    """How to tell our own kube-scheduler, which may use HAMi's names."""

    namespace: str
    lease: str = ""
    identity: str = ""

    def hold(self, lease: Json) -> bool:
        holder = (lease.get("spec") or {}).get("holderIdentity") or ""
        return key_of(lease) == (self.namespace, self.lease) or holder.startswith(f"{self.identity}_")


async def find_signs(client: Client, peer: Peer, ourselves: Ourselves) -> list[Sign]:
    """One look at every namespace, also those that `Peers` does not heed."""
    leases = await client.items(LEASES, fieldSelector=f"metadata.name={peer.lease}")
    pods = await client.items(PODS, labelSelector=",".join(map("=".join, peer.labels)))
    return [
        *(_lease_sign(peer, each) for each in leases if not ourselves.hold(each) and _seconds_left(each) > 0),
        *(_pod_sign(peer, each) for each in pods if _is_ready_pod(peer, each, ourselves)),
    ]


class Peers:
    """The same, kept current by watches."""

    def __init__(self, informers: Informers, peers: tuple[Peer, ...], ourselves: Ourselves) -> None:
        self._ourselves = ourselves
        self._namespaces = {*PEER_NAMESPACES, ourselves.namespace}
        self._pods: dict[Peer, dict[Key, Sign]] = {peer: {} for peer in peers}
        self._leases: dict[Peer, dict[Key, tuple[Sign, str, float]]] = {peer: {} for peer in peers}
        informers.of(PODS).subscribe(self._on_pod)
        for peer in peers:
            leases = informers.of(LEASES, fieldSelector=f"metadata.name={peer.lease}")
            leases.subscribe(partial(self._on_lease, peer))

    def active(self, peer: Peer) -> str:
        """Why the peer counts as active, if it does."""
        for sign, _, until in self._leases.get(peer, {}).values():
            if time.monotonic() < until:
                return sign.text
        return next((sign.text for sign in self._pods.get(peer, {}).values()), "")

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        if key.namespace in self._namespaces:
            for peer, signs in self._pods.items():
                if pod is not None and _is_ready_pod(peer, pod, self._ourselves):
                    signs[key] = _pod_sign(peer, pod)
                else:
                    signs.pop(key, None)

    def _on_lease(self, peer: Peer, key: Key, lease: Json | None) -> None:
        before = self._leases[peer].pop(key, None)
        if lease is None or key.namespace not in self._namespaces or self._ourselves.hold(lease):
            return
        renewed = (lease.get("spec") or {}).get("renewTime") or ""
        # A renewal that we witness counts in full, whatever its writer's clock says.
        left = _seconds_left(lease, just_renewed=before is not None and before[1] != renewed)
        self._leases[peer][key] = _lease_sign(peer, lease), renewed, time.monotonic() + left


def _seconds_left(lease: Json, *, just_renewed: bool = False) -> float:
    spec = lease.get("spec") or {}
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return 0
    age = 0 if just_renewed else max(0, time.time() - parse_time(spec["renewTime"]))
    return float(spec.get("leaseDurationSeconds") or 0) - age


def _is_ready_pod(peer: Peer, pod: Json, ourselves: Ourselves) -> bool:
    labels = labels_of(pod)
    return (
        all(labels.get(name) == value for name, value in peer.labels)
        and is_true(pod, "Ready")
        and key_of(pod) != (ourselves.namespace, ourselves.identity)
    )


def _lease_sign(peer: Peer, lease: Json) -> Sign:
    return Sign(key_of(lease), f"{peer.name} is active: its Lease {key_of(lease)} is being renewed")


def _pod_sign(peer: Peer, pod: Json) -> Sign:
    return Sign(key_of(pod), f"{peer.name} is active: its pod {key_of(pod)} is ready")

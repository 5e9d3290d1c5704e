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

# Peers count only here and in our own namespace. Elsewhere a tenant could stop us by labelling a pod.
PEER_NAMESPACES = ("kube-system", "hami-system", "kueue-system")


class Peer(NamedTuple):
    """Another program that does our work, with the name of its Lease and the labels of its pods."""

    name: str
    lease: str
    labels: tuple[tuple[str, str], ...]


HAMI = Peer("HAMi's scheduler", "hami-scheduler", (("app.kubernetes.io/component", "hami-scheduler"),))
KUEUE = Peer(
    "Kueue",
    "c1f6bfd2.kueue.x-k8s.io",
    (("app.kubernetes.io/name", "kueue"), ("control-plane", "controller-manager")),
)


class PeerEvidence(NamedTuple):
    """One piece of evidence that a peer is active."""

    key: Key
    text: str


class _SeenLease(NamedTuple):
    """A peer's Lease as we last saw it."""

    evidence: PeerEvidence
    renew_time: str
    active_until: float  # on the monotonic clock


@dataclass(frozen=True)
class OwnIdentity:
    """Tells our own kube-scheduler from HAMi's, whose names it may use."""

    namespace: str
    lease: str = ""
    identity: str = ""

    def owns(self, lease: Json) -> bool:
        """Whether the Lease is our own kube-scheduler's, by its name or by its holder."""
        holder = (lease.get("spec") or {}).get("holderIdentity") or ""
        return key_of(lease) == (self.namespace, self.lease) or holder.startswith(f"{self.identity}_")


async def find_signs(client: Client, peer: Peer, own: OwnIdentity) -> list[PeerEvidence]:
    """List the evidence that a peer is active, in all namespaces, also those that `Peers` ignores."""
    leases = await client.items(LEASES, fieldSelector=f"metadata.name={peer.lease}")
    pods = await client.items(PODS, labelSelector=",".join(map("=".join, peer.labels)))
    renewed = [lease for lease in leases if not own.owns(lease) and _seconds_left(lease) > 0]
    ready = [pod for pod in pods if _is_ready_pod(peer, pod, own)]
    return [_lease_evidence(peer, lease) for lease in renewed] + [_pod_evidence(peer, pod) for pod in ready]


class Peers:
    """Watches Leases and pods, so that it can say at any moment whether a peer is active."""

    def __init__(self, informers: Informers, peers: tuple[Peer, ...], own: OwnIdentity) -> None:
        self._own = own
        self._namespaces = {*PEER_NAMESPACES, own.namespace}
        self._pods: dict[Peer, dict[Key, PeerEvidence]] = {peer: {} for peer in peers}
        self._leases: dict[Peer, dict[Key, _SeenLease]] = {peer: {} for peer in peers}
        informers.of(PODS).subscribe(self._on_pod)
        for peer in peers:
            leases = informers.of(LEASES, fieldSelector=f"metadata.name={peer.lease}")
            leases.subscribe(partial(self._on_lease, peer))

    def active(self, peer: Peer) -> str:
        """Say why the peer counts as active, or return an empty string if it does not."""
        for evidence, _, until in self._leases.get(peer, {}).values():
            if time.monotonic() < until:
                return evidence.text
        return next((evidence.text for evidence in self._pods.get(peer, {}).values()), "")

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        if key.namespace in self._namespaces:
            for peer, by_pod in self._pods.items():
                if pod is not None and _is_ready_pod(peer, pod, self._own):
                    by_pod[key] = _pod_evidence(peer, pod)
                else:
                    by_pod.pop(key, None)

    def _on_lease(self, peer: Peer, key: Key, lease: Json | None) -> None:
        before = self._leases[peer].pop(key, None)
        if lease is None or key.namespace not in self._namespaces or self._own.owns(lease):
            return
        renewed = (lease.get("spec") or {}).get("renewTime") or ""
        # A renewal that we witness counts in full, whatever its writer's clock says.
        left = _seconds_left(lease, just_renewed=before is not None and before.renew_time != renewed)
        self._leases[peer][key] = _SeenLease(_lease_evidence(peer, lease), renewed, time.monotonic() + left)


def _seconds_left(lease: Json, *, just_renewed: bool = False) -> float:
    """Work out how long a Lease still lasts. The result is 0 or less if it is free or has expired."""
    spec = lease.get("spec") or {}
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return 0
    age = 0 if just_renewed else max(0, time.time() - parse_time(spec["renewTime"]))
    return float(spec.get("leaseDurationSeconds") or 0) - age


def _is_ready_pod(peer: Peer, pod: Json, own: OwnIdentity) -> bool:
    labels = labels_of(pod)
    return (
        all(labels.get(name) == value for name, value in peer.labels)
        and is_true(pod, "Ready")
        and key_of(pod) != (own.namespace, own.identity)
    )


def _lease_evidence(peer: Peer, lease: Json) -> PeerEvidence:
    return PeerEvidence(key_of(lease), f"{peer.name} is active: its Lease {key_of(lease)} is being renewed")


def _pod_evidence(peer: Peer, pod: Json) -> PeerEvidence:
    return PeerEvidence(key_of(pod), f"{peer.name} is active: its pod {key_of(pod)} is ready")

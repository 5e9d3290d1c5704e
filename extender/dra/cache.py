"""The cluster in `mode: dra`: cards come from ResourceSlices, and their use from ResourceClaims.

A claim of ours is booked with its pod, from the moment it exists, so that holds and preemption treat the pod
as in the other mode. Any other allocated claim is booked by itself.
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

from extender.devices.allocations import CardUse, ContainerSlices, Slice, usage_of
from extender.devices.cards import MAX_CARDS, MAX_FIGURE, Card, Node
from extender.devices.requests import check_pod_size
from extender.dra.claims import Claim, read_claim
from extender.dra.pods import GATE, REQUESTS, WORD, claim_names, with_requests
from extender.dra.slices import DRIVER, ResourceSlice, read_slice
from extender.kube.informers import Informers
from extender.kube.resources import RESOURCE_CLAIMS, RESOURCE_SLICES
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import BookingState, Entry, ExternalOwner
from extender.placement.pod_scheduler import PendingPod
from extender.sync.cluster import Cluster, PodChanged
from extender.sync.pods import Pod, read_pending_pod
from extender.values.objects import Json, Key, annotations_of
from extender.values.requests import ContainerPhase
from extender.values.selectors import NodeRules, parse_node_rules

T = TypeVar("T")


class Claimant(NamedTuple):
    """An unbound pod that the webhook rewrote."""

    pending: PendingPod
    rules: NodeRules
    claims: dict[int, Key]  # by container position
    gates: tuple[str, ...]
    preemption: Json  # its priority and preemptionPolicy

    @property
    def admitted(self) -> bool:
        """Whether no gate but our own for claims keeps it waiting."""
        return set(self.gates) <= {GATE}


class ClaimChanged(NamedTuple):
    key: Key
    claim: Claim  # as it last was, if it is gone


class ClaimCache:
    """Follows ResourceSlices and ResourceClaims, and keeps the nodes' cards and the bookings in step."""

    def __init__(self, informers: Informers, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ledger = cluster.engine.ledger
        self._bookings = cluster.engine.pods
        self._bus = cluster.engine.bus
        self.claims: dict[Key, Claim] = {}
        self.claimants: dict[Key, Claimant] = {}
        self._vendor = next(vendor for vendor in cluster.devices.vendors if vendor.type_name == WORD)
        self._slices: dict[str, dict[Key, ResourceSlice]] = {}  # by pool
        self._pool_of: dict[Key, str] = {}
        self._devices: dict[str, dict[str, tuple[str, Card]]] = {}  # node and card, by pool and device name
        self._pools_on: dict[str, set[str]] = {}
        self._claims_in: dict[str, set[Key]] = {}  # allocated ones, by pool
        self._claims_of: dict[str, set[Key]] = {}  # ours, by pod UID
        self._alone: dict[Key, list[ExternalOwner]] = {}  # for claims that are booked by themselves
        self._without_claims: dict[str, Booking] = {}  # the bookings of bound pods, by UID
        self.claim_informer = informers.of(RESOURCE_CLAIMS)
        self.claim_informer.subscribe(self._on_claim)
        informers.of(RESOURCE_SLICES, fieldSelector=f"spec.driver={DRIVER}").subscribe(self._on_slice)

    def claims_of(self, uid: str) -> dict[Key, Claim]:
        return {key: self.claims[key] for key in sorted(self._claims_of.get(uid, ()))}

    def complete_node(self, node: Node) -> Node:
        """Give a node the cards that its ResourceSlices publish, in place of any that a plugin registered."""
        return self._with_cards(replace(node, links={}, problems=()))

    def _with_cards(self, node: Node) -> Node:
        published = (
            found
            for pool in sorted(self._pools_on.get(node.name, ()))
            for found in self._devices[pool].values()
        )
        cards = list({card.uuid: card for name, card in published if name == node.name}.values())[:MAX_CARDS]
        # kube-scheduler 1.34 refuses a claim on any card unless its slice's first card has that room too.
        # Of equal cards we take the earliest, so this keeps the first free for as long as possible.
        cards = [*cards[1:], *cards[:1]]
        # No kubelet counts units here, so the cards' slots are the only limit.
        units = dict.fromkeys((card.kind.vendor.count_resource for card in cards), MAX_FIGURE)
        return replace(node, cards=tuple(cards), allocatable={**node.allocatable, **units})

    def complete_pod(self, pod: Pod, obj: Json) -> Pod:
        """Give a rewritten pod its author's request and its claims' cards, and note if it needs claims."""
        # The booking comes from the pod as stored, since a count that we put back calls for no annotation.
        key, spec = pod.key, obj["spec"]
        self.claimants.pop(key, None)
        self._without_claims.pop(pod.uid, None)
        if REQUESTS not in annotations_of(obj) or pod.finished:
            return pod
        try:
            check_pod_size(spec)
            pending, rules = (
                read_pending_pod(with_requests(obj), self._cluster.devices),
                parse_node_rules(spec),
            )
        except ValueError:
            return pod
        if pod.booking is not None:
            self._without_claims[pod.uid] = pod.booking
        elif pod.deletion_deadline is None:
            claims = {position: Key(key.namespace, name) for position, name in claim_names(spec).items()}
            if claims and claims.keys() == {wanted.position for wanted in pending.request.slices}:
                gates = tuple(gate["name"] for gate in spec.get("schedulingGates") or ())
                preemption = {name: spec.get(name) for name in ("priority", "preemptionPolicy")}
                self.claimants[key] = Claimant(pending, rules, claims, gates, preemption)
        return self._with_claims(replace(pod, request=pending.request))

    def _with_claims(self, pod: Pod) -> Pod:
        if (own := self._without_claims.get(pod.uid)) is None:
            return pod
        return replace(pod, booking=replace(own, usage=own.usage + self._usage_with(pod.uid, pod.node)))

    def pod_changed(self, before: Pod | None, pod: Pod | None) -> None:
        if before is not None and pod is None:
            self.claimants.pop(before.key, None)
            self._without_claims.pop(before.uid, None)
        if (latest := pod or before) is not None:
            for key, claim in self.claims_of(latest.uid).items():
                self._book(key, claim)

    def _on_slice(self, key: Key, obj: Json | None) -> None:
        pools = set()
        if (pool := self._pool_of.pop(key, None)) is not None:
            del self._slices[pool][key]
            pools.add(pool)
        if obj is not None:
            published = read_slice(obj, self._vendor)
            self._slices.setdefault(published.pool, {})[key] = published
            self._pool_of[key] = published.pool
            pools.add(published.pool)
        for pool in pools:
            self._update_pool(pool)

    def _update_pool(self, pool: str) -> None:
        """Derive a pool's cards from its newest slices, and book again the claims that use it."""
        nodes = {node for node, _ in self._devices.pop(pool, {}).values()}
        for node in nodes:
            _discard(self._pools_on, node, pool)
        if slices := self._slices[pool].values():
            newest = max(each.generation for each in slices)
            current = [each for each in slices if each.generation == newest and each.cards]
            self._devices[pool] = {
                name: (each.node, card) for each in current for name, card in each.cards.items()
            }
            for node, _ in self._devices[pool].values():
                self._pools_on.setdefault(node, set()).add(pool)
                nodes.add(node)
        else:
            del self._slices[pool]
        for name in nodes:
            if (known := self._ledger.node(name)) is not None:
                self._ledger.set_node(self._with_cards(known))
        for key in list(self._claims_in.get(pool, ())):
            self._book(key, self.claims[key])

    def _on_claim(self, key: Key, obj: Json | None) -> None:
        before = self.claims.pop(key, None)
        claim = None if obj is None else read_claim(obj, self._vendor)
        if before is not None:
            _discard(self._claims_of, before.pod_uid, key)
            for result in before.results:
                _discard(self._claims_in, result.pool, key)
        if claim is not None:
            self.claims[key] = claim
            if claim.pod_uid:
                self._claims_of.setdefault(claim.pod_uid, set()).add(key)
            for result in claim.results:
                self._claims_in.setdefault(result.pool, set()).add(key)
        if before is not None and claim is not None and before.pod_uid != claim.pod_uid:
            self._book_pod(key, before)
        if (latest := claim or before) is not None:
            self._book(key, latest)
            self._bus.publish(ClaimChanged(key, latest))

    def _book(self, key: Key, latest: Claim) -> None:
        """Book a claim with its pod or by itself, or release it if it is gone."""
        self._book_pod(key, latest)
        claim = self.claims.get(key)
        by_node = (
            {}
            if claim is None or self._is_booked_with_pod(key, claim)
            else self._slices_of(claim, pinned=False)
        )
        owners = {ExternalOwner(f"ResourceClaim {key} ({latest.uid}) on {node}"): node for node in by_node}
        for owner in self._alone.pop(key, ()):
            if owner not in owners:
                self._ledger.release(owner)
        for owner, node in owners.items():
            booking = Booking(node, key.namespace, usage=self._usage(by_node[node]))
            self._ledger.book(owner, Entry(booking, BookingState.BOUND))
            self._alone.setdefault(key, []).append(owner)

    def _book_pod(self, key: Key, claim: Claim) -> None:
        pod = self._live_pod(key, claim)
        if pod is None:
            return
        if pod.node:
            if (updated := self._with_claims(pod)) != pod:
                self._cluster.update_pod(pod, updated)
                self.pod_changed(pod, updated)
                self._bus.publish(PodChanged(pod, updated))
        elif pod.request is not None and not self._is_getting_claims(pod):
            node = next(
                (node for each in self.claims_of(pod.uid).values() for node in self._slices_of(each)), None
            )
            if node is None:
                self._bookings.release(pod.uid)
            else:
                usage = self._usage_with(pod.uid, node)
                booking = Booking(node, key.namespace, pod.request.host, usage, constraints=pod.constraints)
                self._bookings.bound(pod.uid, booking, pod.pod_set)

    def _is_getting_claims(self, pod: Pod) -> bool:
        """Whether the pod's cards are committed, and not all of their claims have been created yet."""
        needed = len(pod.request.slices) if pod.request else 0
        is_committed = self._bookings.state(pod.uid) is BookingState.COMMITTED
        return is_committed and len(self._claims_of.get(pod.uid, ())) < needed

    def _live_pod(self, key: Key, claim: Claim) -> Pod | None:
        pod = self._cluster.pods.get(Key(key.namespace, claim.pod))
        return pod if pod is not None and pod.uid == claim.pod_uid and not pod.finished else None

    def _is_booked_with_pod(self, key: Key, claim: Claim) -> bool:
        """Whether the claim needs no booking of its own.

        Kubernetes frees the claim of a pod that has ended, unless another pod has come to share it.
        """
        if (pod := self._live_pod(key, claim)) is None:
            return bool(claim.pod_uid) and claim.reserved_for <= {claim.pod_uid}
        entry = self._bookings.entry(pod.uid)
        counted = not pod.node or pod.uid in self._without_claims
        return counted and entry is not None and self._slices_of(claim).keys() <= {entry.booking.node}

    def _slices_of(self, claim: Claim, *, pinned: bool = True) -> dict[str, list[Slice]]:
        """Return by node what the claim was given or, until then, what it is pinned to."""
        if not claim.allocated:
            return {claim.node: list(claim.pinned)} if pinned and claim.pinned else {}
        by_node: dict[str, list[Slice]] = {}
        for pool, device, memory_mib, cores in claim.results:
            if (found := self._devices.get(pool, {}).get(device)) is not None:
                node, card = found
                piece = Slice(
                    card.uuid,
                    card.kind.memory_mib if memory_mib is None else memory_mib,
                    card.kind.cores if cores is None else cores,
                )
                by_node.setdefault(node, []).append(piece)
        return by_node

    def _usage_with(self, uid: str, node: str) -> tuple[CardUse, ...]:
        return self._usage(
            [
                piece
                for claim in self.claims_of(uid).values()
                for piece in self._slices_of(claim).get(node, ())
            ]
        )

    def _usage(self, slices: list[Slice]) -> tuple[CardUse, ...]:
        return usage_of((ContainerSlices(self._vendor, 0, ContainerPhase.APP, tuple(slices)),))


def _discard(index: dict[str, set[T]], name: str, member: T) -> None:
    members = index.get(name, set())
    members.discard(member)
    if not members:
        index.pop(name, None)

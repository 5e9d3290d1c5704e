"""`mode: dra`: choose cards for an admitted pod, and create its claims pinned to them."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from extender.dra.cache import Claimant, ClaimCache, ClaimChanged
from extender.dra.claims import Claim, build_claim
from extender.dra.pods import GATE
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, UncertainError
from extender.kube.events import Recorder
from extender.kube.pacing import run_paced
from extender.kube.resources import PODS, RESOURCE_CLAIMS
from extender.kube.workqueue import WorkQueue
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.columns import Rows
from extender.placement.ledger.ledger import RoomChanged
from extender.placement.pod_scheduler import Decision, PendingPod
from extender.placement.wording import describe_refusal
from extender.sync.cluster import Cluster, PodChanged, ResourceQuotaChanged
from extender.sync.mode import OnRefused
from extender.sync.pods import Pod
from extender.values.objects import Key
from extender.values.steps import Steps, sort_in_steps

PATIENCE_SECONDS = 3.0  # for kube-scheduler to use the pinned cards, once it has called the pod unschedulable
_RETRY_SECONDS = 0.1
_MAX_REST_SECONDS = 60.0


@dataclass
class _Attempts:
    """What we remember of one pod, until it is bound."""

    placement: Placement | None = None  # chosen, and its claims not all created yet
    pinned_at: float | None = None
    avoided_nodes: set[str] = field(default_factory=set)
    avoided_cards: set[str] = field(default_factory=set)
    rounds: int = 0
    resting_until: float = 0
    message: str = ""


class ClaimController:
    """Does for DRA what filter and bind do for device plugins, before kube-scheduler sees the pod."""

    def __init__(
        self, client: Client, cluster: Cluster, cache: ClaimCache, recorder: Recorder, on_refused: OnRefused
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._engine = cluster.engine
        self._cache = cache
        self._recorder = recorder
        self._on_refused = on_refused
        self._attempts: dict[Key, _Attempts] = {}
        self._waiting: set[Key] = set()
        self._room = asyncio.Event()
        self._pods: WorkQueue[Key] = WorkQueue("claims", self._reconcile, workers=8)
        self._leftovers: WorkQueue[Key] = WorkQueue("leftover-claims", self._delete_leftover, workers=2)
        bus = self._engine.bus
        bus.subscribe(PodChanged, lambda notice: self._on_pod(*notice))
        bus.subscribe(ClaimChanged, lambda notice: self._on_claim(*notice))
        bus.subscribe(ResourceQuotaChanged, lambda _: self._room.set())
        bus.subscribe(RoomChanged, lambda _: self._room.set())

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._pods.run())
                group.create_task(self._leftovers.run(lambda: list(self._cache.claims)))
                await asyncio.sleep(0)  # The queue takes keys only once it runs.
                await run_paced(self._enqueue_by_priority(set(self._cache.claimants)))
                while True:
                    await self._room.wait()
                    await asyncio.sleep(_RETRY_SECONDS)
                    self._room.clear()
                    await run_paced(self._enqueue_by_priority(self._waiting))
        finally:
            self._attempts.clear()
            self._waiting.clear()

    def _enqueue_by_priority(self, keys: set[Key]) -> Steps[None]:
        pods = [pod for key in keys if (pod := self._cluster.pods.get(key))]
        for pod in (
            yield from sort_in_steps(pods, key=lambda p: (-p.priority, p.created_at, int(p.version)))
        ):
            self._pods.add(pod.key)
            yield 1

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        if pod is not None and pod.key in self._cache.claimants:
            self._pods.add(pod.key)
        elif before is not None:
            self._attempts.pop(before.key, None)
            self._waiting.discard(before.key)
            for key in self._cache.claims_of(before.uid) if pod is None else ():
                self._leftovers.add(key)

    def _on_claim(self, key: Key, claim: Claim) -> None:
        if key not in self._cache.claims:
            self._room.set()  # A pod may be waiting for the name.
        if claim.pod_uid:
            self._pods.add(Key(key.namespace, claim.pod))
            self._leftovers.add(key)

    async def _delete_leftover(self, key: Key) -> None:
        """Delete a claim whose pod is gone. Kubernetes would too, but later, and not if it was orphaned."""
        claim = self._cache.claims.get(key)
        if claim is None or not claim.pod_uid or claim.deleting:
            return
        owner = Key(key.namespace, claim.pod)
        if owner in self._cluster.pods and self._cluster.pods[owner].uid == claim.pod_uid:
            return
        pod = await self._client.find(PODS, owner)
        if pod is None or pod["metadata"]["uid"] != claim.pod_uid:
            await self._client.delete(RESOURCE_CLAIMS, key, claim.uid)

    async def _reconcile(self, key: Key) -> None:
        """Take a pod one step further: choose its cards, create its claims, or lift its gate."""
        claimant = self._cache.claimants.get(key)
        self._waiting.discard(key)
        if claimant is None or not claimant.admitted:
            return
        attempts = self._attempts.setdefault(key, _Attempts())
        own = self._cache.claims_of(claimant.pending.uid)
        if own.keys() >= set(claimant.claims.values()):
            attempts.placement = None
            await self._follow(key, claimant, attempts, own)
        elif own and attempts.placement is None:  # Half made before a restart, or half deleted.
            await self._delete(own)
        elif taken := [
            name for name in claimant.claims.values() if name in self._cache.claims and name not in own
        ]:
            self._wait(key, claimant, attempts, f"another ResourceClaim has the name {taken[0].name}")
        elif placement := attempts.placement or self._choose(key, claimant, attempts):
            attempts.placement, attempts.pinned_at = placement, None
            await self._create(key, claimant, attempts, placement)

    async def _follow(self, key: Key, claimant: Claimant, attempts: _Attempts, own: dict[Key, Claim]) -> None:
        """Let the pod go to kube-scheduler, and choose again if that cannot use the pinned cards."""
        pod = self._cluster.pods[key]
        if GATE in claimant.gates:
            patch = {"metadata": {"resourceVersion": pod.version}, "spec": {"schedulingGates": None}}
            self._cluster.pod_informer.observe(await self._client.patch(PODS, key, patch))
            return
        now = time.monotonic()
        attempts.pinned_at = attempts.pinned_at or now
        if not pod.unschedulable or any(claim.allocated for claim in own.values()):
            return
        if now < attempts.pinned_at + PATIENCE_SECONDS:
            self._pods.add_after(key, attempts.pinned_at + PATIENCE_SECONDS - now)
            return
        for claim in own.values():
            attempts.avoided_nodes.add(claim.node)
            attempts.avoided_cards.update(piece.uuid for piece in claim.pinned)
        await self._delete(own)

    async def _delete(self, claims: dict[Key, Claim]) -> None:
        for key, claim in claims.items():
            if not claim.deleting:  # The version keeps us from deleting one that has just been allocated.
                preconditions = {"uid": claim.uid, "resourceVersion": claim.version}
                await self._client.delete(RESOURCE_CLAIMS, key, preconditions=preconditions)

    async def _create(self, key: Key, claimant: Claimant, attempts: _Attempts, placement: Placement) -> None:
        uid, informer = claimant.pending.uid, self._cache.claim_informer
        for container in placement.allocation:
            name = claimant.claims[container.position]
            if name in self._cache.claims:
                continue
            try:
                claim = build_claim(name.name, key, uid, placement.booking.node, container)
                informer.observe(await self._client.create(RESOURCE_CLAIMS, claim))
            except ConflictError:
                informer.observe(await self._client.get(RESOURCE_CLAIMS, name))
                self._pods.add(key)
                return
            except UncertainError:
                raise
            except ApiError as error:
                self._wait(key, claimant, attempts, f"cannot create its ResourceClaim: {error}")
                self._waiting.discard(key)  # The room that this frees must not cut the backoff short.
                raise

    def _choose(self, key: Key, claimant: Claimant, attempts: _Attempts) -> Placement | None:
        """Choose and commit the pod's cards, avoiding those that kube-scheduler could not use."""
        engine, pod, now = self._engine, claimant.pending, time.monotonic()
        if now < attempts.resting_until:
            self._pods.add_after(key, attempts.resting_until - now)
            return None
        rows = self._offered(claimant)
        avoided = [engine.ledger.rows.get(name, -1) for name in attempts.avoided_nodes]
        decision = engine.scheduler.consider(pod, rows[~np.isin(rows, avoided)])
        if decision.placement is None and avoided:
            decision = engine.scheduler.consider(_avoiding(pod, attempts.avoided_cards), rows)
        if decision.placement is not None:
            engine.pods.commit(pod.uid, decision.placement.booking, pod.pod_set, decision.taken_over)
            engine.scheduler.note_backfill(pod, decision.placement.booking.node)
            return decision.placement
        if avoided:  # Every card has been tried. Rest, without keeping one from others, and start over.
            attempts.rounds += 1
            attempts.resting_until = now + min(2.0 ** min(attempts.rounds, 8), _MAX_REST_SECONDS)
            attempts.avoided_nodes.clear()
            attempts.avoided_cards.clear()
            self._pods.add(key)
            return None
        curable = any(not refusal.never for refusal, _ in decision.refusals)
        suffix = self._on_refused(key, pod, claimant.preemption, rows) if curable else ""
        self._wait(key, claimant, attempts, _summary(decision) + suffix)
        return None

    def _offered(self, claimant: Claimant) -> Rows:
        """List the nodes that kube-scheduler would offer, as far as we can tell."""
        engine, pod = self._engine, claimant.pending
        with_room = engine.ledger.hosts_with_room(pod.request.host)
        for name in engine.pods.kept_for(pod.uid, pod.pod_set):  # The place there has its cpu and memory.
            if name in engine.ledger.rows:
                with_room[engine.ledger.rows[name]] = True
        return np.flatnonzero(with_room & engine.placer.eligibility.nodes(claimant.rules))

    def _wait(self, key: Key, claimant: Claimant, attempts: _Attempts, message: str) -> None:
        attempts.placement = None
        self._engine.pods.withdraw(claimant.pending.uid)
        self._waiting.add(key)
        if message != attempts.message:
            attempts.message = message
            self._recorder.record(PODS, key, claimant.pending.uid, "FailedScheduling", message, warning=True)


def _avoiding(pod: PendingPod, uuids: set[str]) -> PendingPod:
    slices = (
        replace(s, filter=replace(s.filter, nouse_uuids=s.filter.nouse_uuids | uuids))
        for s in pod.request.slices
    )
    return replace(pod, request=replace(pod.request, slices=tuple(slices)))


def _summary(decision: Decision) -> str:
    counts = Counter({describe_refusal(refusal): len(positions) for refusal, positions in decision.refusals})
    reasons = ", ".join(f"{count} {reason}" for reason, count in counts.most_common())
    return (
        f"no node has the cards: {reasons}"
        if reasons
        else "no node matches the pod and has its cpu and memory free"
    )

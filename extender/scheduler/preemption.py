"""Preemption among pods outside queues, by PriorityClass.

kube-scheduler's own never starts for a shortage that only we can see, so we evict, through the Eviction API.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.errors import UncertainError
from extender.kube.events import Recorder
from extender.kube.pacing import run_paced
from extender.kube.resources import PODS
from extender.kube.workqueue import WorkQueue
from extender.placement.ledger.bookings import cards_still_fit, rooms_left
from extender.placement.ledger.columns import Mask, Rows
from extender.placement.ledger.entries import PodOwner
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.pod_preemption import EvictablePod, choose_pod_victims
from extender.placement.pod_scheduler import PendingPod
from extender.placement.search.victims.search import Preemption
from extender.scheduler.calls import reading
from extender.scheduler.eviction import Evictor
from extender.sync.cluster import Cluster, PodChanged
from extender.sync.pods import Pod
from extender.values.objects import Json, Key
from extender.values.selectors import NodeRules, parse_node_rules
from extender.values.steps import Steps, in_batches

log = logging.getLogger(__name__)

PREEMPTION_IS_OFF = "; pods of lower priority have cards, but podPreemption is off"
_RETRY_SECONDS = 5.0
_MAX_PROTECTED = 16  # victims that a budget protects, per attempt
_MAX_ADDED_TO = 4  # nodes of a preempt call whose added victims are checked against budgets


class _WaitingPod(NamedTuple):
    key: Key
    pod: PendingPod
    priority: int
    offered: Rows  # by kube-scheduler, at its last filter call
    rules: NodeRules


class PodPreemptor:
    """Evicts pods for those that filter has refused, and answers kube-scheduler's preempt verb."""

    def __init__(
        self, client: Client, engine: Engine, cluster: Cluster, recorder: Recorder, *, enabled: bool
    ) -> None:
        self._client = client
        self._engine = engine
        self._cluster = cluster
        self._recorder = recorder
        self._enabled = enabled
        self._evictor = Evictor(client, cluster)
        self._evictable: dict[str, Pod] = {}  # by UID, the pods outside queues that have cards
        self._priorities: Counter[int] = Counter()  # of those
        self._waiting: dict[str, _WaitingPod] = {}
        self._queue: WorkQueue[str] = WorkQueue("preempt", self._preempt, workers=1)
        engine.bus.subscribe(PodChanged, self._on_pod)

    async def run(self) -> None:
        try:
            await self._queue.run()
        finally:
            self._waiting.clear()

    def on_refused(self, key: Key, pod: PendingPod, spec: Json, rows: Rows) -> str:
        """Start to look for victims for a pod that has no room now, and return an addition to its reasons.

        The search runs afterwards, since kube-scheduler schedules nothing else while it waits for filter.
        """
        priority = spec.get("priority") or 0
        if not _may_preempt(pod, spec) or priority <= min(self._priorities, default=math.inf):
            return ""
        if not self._enabled:
            return PREEMPTION_IS_OFF
        if pod.uid not in self._waiting:
            self._queue.add(pod.uid)
        self._waiting[pod.uid] = _WaitingPod(key, pod, priority, rows, _rules_of(spec))
        return ""

    async def check_proposals(
        self, pod: PendingPod, spec: Json, proposals: dict[str, list[str]]
    ) -> dict[str, list[str]]:
        """Keep the nodes where kube-scheduler's victims, or those and some more, free the cards too."""
        added = await run_paced(self._victims_to_add(pod, spec, proposals))
        # kube-scheduler deletes whomever we add, whatever their budgets say.
        asking = sorted(filter(added.get, added), key=lambda node: len(added[node]))[:_MAX_ADDED_TO]
        answers = await asyncio.gather(*(self._evictor.may_all_go(added[node]) for node in asking))
        allowed = set(compress(asking, answers))
        return {
            node: proposals[node] + [victim.uid for victim in victims]
            for node, victims in added.items()
            # kube-scheduler fails the whole attempt over a node without victims.
            if (node in allowed if victims else proposals[node])
        }

    def _victims_to_add(
        self, pod: PendingPod, spec: Json, proposals: dict[str, list[str]]
    ) -> Steps[dict[str, list[Pod]]]:
        """Find by node whom the cards need gone beside kube-scheduler's victims, where that is possible."""
        placer, priority = self._simulate_for(pod), spec.get("priority") or 0
        simulation, rules = placer.ledger, _rules_of(spec)
        may_add = self._enabled and _may_preempt(pod, spec)
        added = {}
        for node, uids in proposals.items():
            yield 1
            entries = [simulation.entries_on(node).get(PodOwner(uid)) for uid in uids]
            if node not in simulation.rows or any(e and (e.pod_set or e.disowned) for e in entries):
                continue
            checkpoint = simulation.checkpoint()
            for uid in uids:
                simulation.release(PodOwner(uid), node)
            others = [
                owner.uid for owner in simulation.entries_on(node) if may_add and isinstance(owner, PodOwner)
            ]
            candidates = yield from self._candidates(others, priority, ())
            allowed = _allowed(placer, np.array([simulation.rows[node]]), rules)
            found = yield from choose_pod_victims(placer, pod, allowed, candidates, time.time())
            yield from simulation.rollback(checkpoint)
            if found is not None:
                added[node] = self._pods_of(found)
        return added

    def _on_pod(self, notice: PodChanged) -> None:
        before, pod = notice
        if before is not None and before.uid in self._evictable:
            self._priorities -= Counter([self._evictable.pop(before.uid).priority])
        if pod is not None and pod.booking and (pod.booking.usage or pod.booking.unnamed) and not pod.pod_set:
            self._evictable[pod.uid] = pod
            self._priorities[pod.priority] += 1
        if before is not None and (pod is None or pod.node):
            self._waiting.pop(before.uid, None)

    def _simulate_for(self, pod: PendingPod) -> Placer[Simulation]:
        """Make a simulation without the pod's own nomination."""
        placer = self._engine.placer.simulate()
        for owner in self._engine.nominations.of(pod.uid):
            placer.ledger.release(owner, owner.node)
        return placer

    def _candidates(
        self, uids: Iterable[str], priority: int, protected: Collection[str]
    ) -> Steps[list[EvictablePod]]:
        candidates = []
        for batch in in_batches(uids):
            candidates += [
                EvictablePod(pod.uid, pod.node, pod.priority, pod.created_at)
                for pod in filter(None, map(self._evictable.get, batch))
                if pod.priority < priority and pod.uid not in protected
            ]
            yield 1
        return candidates

    def _pods_of(self, found: Preemption) -> list[Pod]:
        """Return the victims that are still there."""
        return [pod for victim in found.victims if (pod := self._evictable.get(str(victim.name)))]

    def _search(self, waiting: _WaitingPod, protected: Collection[str]) -> Steps[Preemption | None]:
        placer = self._simulate_for(waiting.pod)
        candidates = yield from self._candidates(list(self._evictable), waiting.priority, protected)
        allowed = _allowed(placer, waiting.offered, waiting.rules)
        return (yield from choose_pod_victims(placer, waiting.pod, allowed, candidates, time.time()))

    def _nominate(self, waiting: _WaitingPod, found: Preemption) -> bool:
        """Keep the planned place for the pod, and say whether only its victims are still in the way."""
        uid, ((_, placement),) = waiting.pod.uid, found.plan
        ledger, nominations = self._engine.ledger, self._engine.nominations
        if [ledger.entries[owner].placement for owner in nominations.of(uid)] != [placement]:
            nominations.drop(uid)
            nominations.add(uid, waiting.pod.request, placement)
        gone = {*nominations.of(uid), *(PodOwner(str(victim.name)) for victim in found.victims)}
        node = ledger.node(placement.booking.node)
        others = [
            e.booking for owner, e in ledger.entries_on(placement.booking.node).items() if owner not in gone
        ]
        return node is not None and cards_still_fit(node, rooms_left(node, others), placement.booking)

    async def _preempt(self, uid: str) -> None:
        """Search for victims, and evict them once their budgets have allowed the whole set."""
        if self._engine.consolidator.is_making_room_for(uid):
            self._queue.add_after(uid, _RETRY_SECONDS)
            return
        protected: set[str] = set()
        cleared: set[str] = set()
        while len(protected) < _MAX_PROTECTED and (waiting := await self._still_waiting(uid)):
            found = await run_paced(self._search(waiting, protected))
            if found is None or not await self._still_waiting(uid):
                break
            if not self._nominate(waiting, found):
                continue
            victims = [pod for pod in self._pods_of(found) if pod.deletion_deadline is None]
            # Ask first, so that nobody is evicted when a budget protects another of the set.
            if unasked := [victim for victim in victims if victim.uid not in cleared]:
                for victim in unasked:
                    (cleared if await self._evictor.evict(victim, dry_run=True) else protected).add(
                        victim.uid
                    )
                continue
            if (spared := await self._evictor.one_too_many(victims)) is not None:
                protected.add(spared)
                continue
            for victim in victims:
                await self._evict(victim, waiting.key)
            self._queue.add_after(uid, _RETRY_SECONDS)
            return
        self._engine.nominations.drop(uid)
        if uid in self._waiting:
            self._queue.add_after(uid, _RETRY_SECONDS)

    async def _evict(self, victim: Pod, preemptor: Key) -> None:
        """Evict a pod and, if that has happened, report it in an event and in the log."""
        try:
            if not await self._evictor.evict(victim, dry_run=False):
                return
        except UncertainError:
            if not await self._evictor.is_leaving(victim):
                raise
        message = f"Preempted by pod {preemptor} on node {victim.node}"
        self._recorder.record(PODS, victim.key, victim.uid, "Preempted", message)
        fields = {
            "event": "evicted",
            "pod": str(victim.key),
            "reason": "Preempted",
            "preemptor": str(preemptor),
            "nodes": [victim.node],
        }
        log.info("evicted pod %s for pod %s", victim.key, preemptor, extra={"fields": fields})

    async def _still_waiting(self, uid: str) -> _WaitingPod | None:
        """Return the pod, unless it is gone or has found room since. Nobody is evicted for such a one."""
        if (waiting := self._waiting.get(uid)) is None:
            return None
        if waiting.key not in self._cluster.pods and (obj := await self._client.find(PODS, waiting.key)):
            self._cluster.pod_informer.observe(obj)
        record = self._cluster.pods.get(waiting.key)
        if record is None or record.uid != uid or record.deletion_deadline or self._engine.pods.entry(uid):
            self._waiting.pop(uid, None)
        return self._waiting.get(uid)


def _may_preempt(pod: PendingPod, spec: Json) -> bool:
    return not pod.pod_set and spec.get("preemptionPolicy") != "Never"


def _rules_of(spec: Json) -> NodeRules:
    with reading("Pod"):
        return parse_node_rules(spec)


def _allowed(placer: Placer[Simulation], offered: Rows, rules: NodeRules) -> Mask:
    """Mark the offered rows that the pod may still use.

    A node may have been cordoned since. With none left, no further filter call would tell us.
    """
    allowed = np.zeros(len(placer.ledger.nodes), np.bool_)
    allowed[offered] = True
    return allowed & placer.eligibility.nodes(rules)

"""Preemption among pods outside queues, by PriorityClass.

kube-scheduler's own never starts for a shortage that only we can see, so we evict, through the Eviction API.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError, UncertainError
from extender.kube.events import Recorder
from extender.kube.resources import DISRUPTION_BUDGETS, PODS
from extender.kube.workqueue import WorkQueue
from extender.placement.columns import Rows
from extender.placement.decisions import PendingPod
from extender.placement.gangs import PodSet
from extender.placement.victims import NoQuota, Preemption, Victim, choose_victims
from extender.scheduler.calls import reading
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, labels_of
from extender.values.selectors import NodeRules, matches, parse_node_rules, parse_selector

log = logging.getLogger(__name__)

WOULD_HELP = "; evicting pods of lower priority would make room, but podPreemption is off"
_RETRY_SECONDS = 5.0
_MAX_PROTECTED = 16  # victims that a budget protects, per attempt
_MAX_ADDED_TO = 4  # nodes of a preempt call whose added victims are checked against budgets


class _Preemptor(NamedTuple):
    key: Key
    pod: PendingPod
    priority: int
    nodes: list[str]
    rules: NodeRules


def _rules_of(spec: Json) -> NodeRules:
    with reading("Pod"):
        rules = parse_node_rules(spec)
        hash(rules)  # Raises for a list or an object where a string belongs.
    return rules


class Preemptor:
    def __init__(self, client: Client, cluster: Cluster, recorder: Recorder, *, enabled: bool) -> None:
        self._client = client
        self._cluster = cluster
        self._recorder = recorder
        self._enabled = enabled
        self._evictable: dict[str, Pod] = {}
        self._priorities: Counter[int] = Counter()
        self._waiting: dict[str, _Preemptor] = {}
        self._hints: dict[str, tuple[float, str]] = {}
        self._queue: WorkQueue[str] = WorkQueue("preempt", self._preempt, workers=1)
        cluster.pod_listeners.append(self._on_pod)

    async def run(self) -> None:
        try:
            await self._queue.run()
        finally:
            self._waiting.clear()

    def consider(self, key: Key, pod: PendingPod, spec: Json, rows: Rows) -> str:
        """Called for a pod that no node has room for now. Returns an addition to its reasons."""
        priority = spec.get("priority") or 0
        if (
            pod.pod_set
            or spec.get("preemptionPolicy") == "Never"
            or priority <= min(self._priorities, default=math.inf)
        ):
            return ""
        now = time.monotonic()
        if not self._enabled and self._hints.get(pod.uid, (0, ""))[0] > now:
            return self._hints[pod.uid][1]
        nodes = [self._cluster.ledger.node_at(row).name for row in rows.tolist()]
        preemptor = _Preemptor(key, pod, priority, nodes, _rules_of(spec))
        if self._enabled:
            if pod.uid not in self._waiting:
                self._queue.add(pod.uid)
            self._waiting[pod.uid] = preemptor
            return ""
        found = self._search(preemptor, self._candidates(priority))
        hint = WOULD_HELP if found and not all(victim.leaving for victim in found.victims) else ""
        if key in self._cluster.pods:
            self._hints[pod.uid] = now + _RETRY_SECONDS, hint
        return hint

    async def review(
        self, pod: PendingPod, spec: Json, proposals: dict[str, list[str]]
    ) -> dict[str, list[str]]:
        """The preempt verb: keep the nodes where kube-scheduler's victims, or more, free the cards too."""
        added = self._added_victims(pod, spec, proposals)
        # kube-scheduler deletes whomever we add, whatever their budgets say.
        asking = sorted(filter(added.get, added), key=lambda node: len(added[node]))[:_MAX_ADDED_TO]
        answers = await asyncio.gather(*(self._may_all_go(added[node]) for node in asking))
        allowed = set(compress(asking, answers))
        return {
            node: proposals[node] + [victim.uid for victim in victims]
            for node, victims in added.items()
            # kube-scheduler fails the whole attempt over a node without victims.
            if (node in allowed if victims else proposals[node])
        }

    def _added_victims(
        self, pod: PendingPod, spec: Json, proposals: dict[str, list[str]]
    ) -> dict[str, list[Pod]]:
        ledger = self._cluster.ledger
        priority = spec.get("priority") or 0
        more = self._enabled and not pod.pod_set and spec.get("preemptionPolicy") != "Never"
        rules = _rules_of(spec)
        added = {}
        for node, uids in proposals.items():
            if node not in ledger.rows or any(map(self._cluster.holds.is_admitted_work, uids)):
                continue
            with ledger.trial():
                for uid in uids:
                    ledger.release(uid)
                others = [uid for uid in ledger.bookings_on(node) if more and uid in self._evictable]
                candidates = self._candidates(priority, [self._evictable[uid] for uid in others])
                found = self._search(_Preemptor(Key("", ""), pod, priority, [node], rules), candidates)
            if found is not None:
                added[node] = [self._evictable[victim.name] for victim in found.victims]
        return added

    async def _may_all_go(self, victims: list[Pod]) -> bool:
        staying = [victim for victim in victims if victim.deleted_by is None]
        try:
            each = [await self._evict(victim, dry_run=True) for victim in staying]
            return all(each) and await self._over_budget(staying) is None
        except ApiError as error:
            log.info("cannot read the disruption budgets: %s", error)
            return False

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        if before is not None and before.uid in self._evictable:
            del self._evictable[before.uid]
            self._priorities -= Counter([before.priority])
        if pod is not None and pod.booking and (pod.booking.usage or pod.booking.unnamed) and not pod.pod_set:
            self._evictable[pod.uid] = pod
            self._priorities[pod.priority] += 1
        if before is not None and (pod is None or pod.node):
            self._waiting.pop(before.uid, None)
            self._hints.pop(before.uid, None)

    def _candidates(self, priority: int, pods: Iterable[Pod] | None = None) -> list[Victim]:
        now = time.time()
        lower = (
            pod for pod in (self._evictable.values() if pods is None else pods) if pod.priority < priority
        )
        return [
            Victim(pod.uid, (pod.uid,), (pod.priority,), leaving=pod.deleted_by is not None)
            for pod in sorted(lower, key=lambda pod: (pod.priority, -pod.created_at))
            if not pod.is_stuck(now)
        ]

    def _search(self, preemptor: _Preemptor, candidates: list[Victim]) -> Preemption | None:
        ledger, pod = self._cluster.ledger, preemptor.pod
        allowed = np.zeros(len(ledger.nodes), np.bool_)
        allowed[[ledger.rows[name] for name in preemptor.nodes if name in ledger.rows]] = True
        # A node may have been cordoned since. With none left, no further filter call would tell us.
        allowed &= self._cluster.placer.eligibility.nodes(preemptor.rules)
        # kube-scheduler offered these nodes, so it has found their cpu and memory enough.
        pod_set = PodSet("", replace(pod.request, host=()), 1, allowed)
        with ledger.trial():
            for owner in self._cluster.holds.claimed(pod.uid):
                ledger.release(owner)
            return choose_victims(self._cluster.placer, [pod_set], pod.namespace, candidates, NoQuota())

    async def _preempt(self, uid: str) -> None:
        holds = self._cluster.holds
        protected: set[str] = set()
        cleared: set[str] = set()
        while (preemptor := await self._still_waiting(uid)) and len(protected) < _MAX_PROTECTED:
            candidates = [
                victim for victim in self._candidates(preemptor.priority) if victim.name not in protected
            ]
            found = self._search(preemptor, candidates)
            if found is None:
                break
            holds.claim(uid, [(preemptor.pod.request, placement) for _, placement in found.plan])
            victims = [self._evictable[victim.name] for victim in found.victims if not victim.leaving]
            # Ask first, so that nobody is evicted when a budget protects another of the set.
            if unasked := [victim for victim in victims if victim.uid not in cleared]:
                for victim in unasked:
                    (cleared if await self._evict(victim, dry_run=True) else protected).add(victim.uid)
                continue
            if (spared := await self._over_budget(victims)) is not None:
                protected.add(spared)
                continue
            for victim in victims:
                if await self._evict(victim, dry_run=False):
                    message = f"Preempted by pod {preemptor.key} on node {victim.node}"
                    self._recorder.record(PODS, victim.key, victim.uid, "Preempted", message)
            self._queue.add_after(uid, _RETRY_SECONDS)
            return
        holds.unclaim(uid)
        if uid in self._waiting:
            self._queue.add_after(uid, _RETRY_SECONDS)

    async def _still_waiting(self, uid: str) -> _Preemptor | None:
        """Nobody is evicted for a pod that is gone, or that has found room since."""
        if (preemptor := self._waiting.get(uid)) is None:
            return None
        if preemptor.key not in self._cluster.pods and (obj := await self._client.find(PODS, preemptor.key)):
            self._cluster.pod_informer.observe(obj)
        record = self._cluster.pods.get(preemptor.key)
        if record is None or record.uid != uid or record.deleted_by or uid in self._cluster.ledger.bookings:
            self._waiting.pop(uid, None)
        return self._waiting.get(uid)

    async def _over_budget(self, victims: list[Pod]) -> str | None:
        """The UID of a victim too many for a budget that covers several. A dry run judges each alone."""
        if len(victims) < 2:
            return None
        pods = [pod for victim in victims if (pod := await self._client.find(PODS, victim.key))]
        for namespace in {victim.key.namespace for victim in victims}:
            ready = [p for p in pods if p["metadata"]["namespace"] == namespace and is_true(p, "Ready")]
            for budget in await self._client.items(DISRUPTION_BUDGETS, namespace):
                if (selector := budget["spec"].get("selector")) is not None:
                    covered = [p for p in ready if matches(parse_selector(selector), labels_of(p))]
                    if len(covered) > budget.get("status", {}).get("disruptionsAllowed", 0):
                        return str(covered[-1]["metadata"]["uid"])
        return None

    async def _evict(self, victim: Pod, *, dry_run: bool) -> bool:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": victim.key._asdict(),
            "deleteOptions": {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] if dry_run else []},
        }
        try:
            await self._client.call("POST", PODS.path(victim.key, "eviction"), eviction, attempts=1)
        except (NotFoundError, ConflictError):
            return dry_run  # It is gone already.
        except ApiError as error:
            if isinstance(error, UncertainError) and not dry_run:
                raise
            log.info("cannot evict %s: %s", victim.key, error)
            return False
        if not dry_run and (obj := await self._client.find(PODS, victim.key)):
            self._cluster.pod_informer.observe(obj)  # The next search must see it leaving.
        return True

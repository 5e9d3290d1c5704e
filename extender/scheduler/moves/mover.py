"""The loop that searches for moves, stores them, and evicts their pods."""

import asyncio
import logging
import time
from typing import NamedTuple

from extender.consolidation.consolidator import MovePlan
from extender.consolidation.limits import History
from extender.consolidation.moves import Move
from extender.kube.client import Client
from extender.kube.errors import ApiError, ForbiddenError, UncertainError
from extender.kube.events import Recorder
from extender.kube.pacing import run_paced
from extender.kube.resources import PODS, WORKLOADS
from extender.queueing.model.workloads import object_key
from extender.scheduler.eviction import Evictor
from extender.scheduler.moves.budgets import WithinBudgets
from extender.scheduler.moves.store import MoveStore
from extender.sync.cluster import Cluster

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_RETRY_SECONDS = 2.0
_PAUSE_FACTOR = 9  # The pause after a round is at least this many times as long as the round took.
_EVICTION_ATTEMPTS = 3


class PodMoved(NamedTuple):
    """A pod has been evicted so that it moves."""


class Mover:
    """Drives the engine's `Consolidator` while this replica leads."""

    def __init__(self, client: Client, cluster: Cluster, recorder: Recorder, namespace: str) -> None:
        self._client = client
        self._cluster = cluster
        self._recorder = recorder
        self._consolidator = cluster.engine.consolidator
        self._evictor = Evictor(client, cluster)
        self._budgets = WithinBudgets(cluster, self._evictor.find_protected)
        self._store = MoveStore(client, namespace, cluster.devices)
        self._stored: tuple[list[MovePlan], History] = [], History()

    async def load(self) -> None:
        """Read what the last leader has stored."""
        try:
            self._stored = await self._store.load()
        except ForbiddenError as error:  # It must not keep us from scheduling.
            log.error("cannot read the moves that are under way: %s", error)
            self._stored = [], History()

    def has_stored_plans(self) -> bool:
        plans, _ = self._stored
        return bool(plans)

    async def prepare(self, *, admitting: bool) -> None:
        """Hold again what the stored moves had held, before any pod can be given it."""
        await run_paced(self._consolidator.take_over(*self._stored, admitting=admitting))

    async def run(self) -> None:
        round_at = 0.0
        while True:
            began = time.monotonic()
            try:
                await self._follow_plans()
                if began >= round_at:
                    round_at = began + self._consolidator.settings.search_seconds
                    cpu_seconds = await self._run_round()
                    round_at = max(round_at, time.monotonic() + _PAUSE_FACTOR * cpu_seconds)
            except ApiError as error:
                log.warning("cannot move pods now: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_TICK_SECONDS)

    async def _run_round(self) -> float:
        """Search for each piece of work that is due, and return the CPU seconds that have passed."""
        consolidator, began = self._consolidator, time.process_time()
        for work in await run_paced(consolidator.begin_round()):
            if (proposal := await self._budgets.propose(work)) is None:
                continue
            if not consolidator.is_within_rate_limit(proposal):
                break  # Smaller plans behind it must not use the limit up for ever.
            if await run_paced(consolidator.commit(proposal)):
                await self._follow_plans()
        return time.process_time() - began

    async def _follow_plans(self) -> None:
        """Store the plans, and only then evict for them."""
        self._consolidator.end_finished_plans()
        await self._store.save(self._consolidator)
        for plan, move in self._consolidator.due_evictions():
            if await self._evict(move):
                self._report(plan, move)
            else:
                self._consolidator.note_refusal(plan, move)

    async def _evict(self, move: Move) -> bool:
        """Say whether the pod is on its way out. If that cannot be found out, its new place stays held."""
        pod = self._cluster.pods[move.pod]
        for _ in range(_EVICTION_ATTEMPTS):
            try:
                if await self._evictor.evict(pod, dry_run=False):
                    return True
                break
            except UncertainError as error:
                log.info("cannot tell whether %s was evicted: %s", move.pod, error)
        return await self._evictor.is_leaving(pod)

    def _report(self, plan: MovePlan, move: Move) -> None:
        work, key = plan.work, object_key(plan.work.key)
        resource = WORKLOADS if work.is_workload else PODS
        route = f"from node {move.old_node} to node {move.place.node}"
        fields = {
            "event": "moved",
            "pod": str(move.pod),
            "fromNode": move.old_node,
            "toNode": move.place.node,
            "forKind": resource.kind,
            "for": str(key),
        }
        if move.pod_set is not None:
            fields["workload"] = str(move.pod_set.workload)
        if move.admission is not None:
            fields["clusterQueue"] = move.admission.cluster_queue
        log.info("moved pod %s %s for %s %s", move.pod, route, resource.kind, key, extra={"fields": fields})
        self._recorder.record(
            PODS, move.pod, move.uid, "Moved", f"Moved {route} to make room for {resource.kind} {key}"
        )
        self._recorder.record(resource, key, work.uid, "MakingRoom", f"Pod {move.pod} is moved {route}")
        self._cluster.engine.bus.publish(PodMoved())

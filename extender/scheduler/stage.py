"""The scheduling stage as a whole: its routes, and the work behind them while we lead."""

import asyncio
import logging
import time
from collections.abc import Callable

from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.resources import PODS
from extender.scheduler.binding import Binder
from extender.scheduler.claims import ClaimController
from extender.scheduler.preemption import Preemptor
from extender.scheduler.routes import scheduler_app
from extender.scheduler.verbs import Verbs
from extender.scheduler.waking import Waker
from extender.sync.cluster import Cluster
from extender.sync.dra import DraCluster
from extender.sync.pods import Pod

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


class SchedulingStage:
    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        recorder: Recorder,
        *,
        pod_preemption: bool,
        obstacle: Callable[[], str],
        leading: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._running = False
        self._waker = Waker(client, cluster)
        self._preemptor = Preemptor(client, cluster, recorder, enabled=pod_preemption)
        self.binder = Binder(client, cluster, leading)
        self._parts: list[Waker | Preemptor | Binder | ClaimController] = [
            self._waker,
            self._preemptor,
            self.binder,
        ]
        if isinstance(cluster, DraCluster):
            self._parts[0] = ClaimController(client, cluster, recorder, self._preemptor)
        verbs = Verbs(cluster, self._waker, self._preemptor)
        self.app = scheduler_app(verbs, self.binder, self._preemptor, obstacle)
        cluster.pod_listeners.append(self._report_unreadable)

    async def run(self) -> None:
        self._running = True
        try:
            for pod in self._cluster.pods.values():
                self._report_unreadable(None, pod)
            async with asyncio.TaskGroup() as group:
                for part in self._parts:
                    group.create_task(part.run(), name=type(part).__name__)
                while True:
                    await asyncio.sleep(_TICK_SECONDS)
                    self._cluster.holds.expire(time.monotonic())
        finally:
            self._running = False

    def _report_unreadable(self, before: Pod | None, pod: Pod | None) -> None:
        if not (self._running and pod and pod.problem) or (before and before.problem):
            return
        node = self._cluster.ledger.node(pod.node)
        if node is not None and any(not card.kind.whole_only for card in node.cards):
            message = f"{pod.problem}; the cards of node {pod.node} count as taken while this pod runs"
            log.warning("pod %s: %s", pod.key, message)
            self._recorder.record(PODS, pod.key, pod.uid, "UnreadableAllocation", message, warning=True)

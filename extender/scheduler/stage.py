"""The scheduling stage as a whole: its routes, and the work behind them while we lead."""

import asyncio
import logging
import time
from collections.abc import Callable

from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.pacing import run_paced
from extender.kube.resources import PODS
from extender.scheduler.binding import Binder
from extender.scheduler.handlers import ExtenderHandlers
from extender.scheduler.preemption import PodPreemptor
from extender.scheduler.routes import scheduler_app
from extender.scheduler.waking import Waker
from extender.sync.cluster import Cluster, PodChanged
from extender.sync.mode import Runner
from extender.sync.pods import Pod

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


class SchedulingStage:
    """Answers kube-scheduler through `app`. While `run` runs, it also binds, preempts and wakes pods."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        cluster: Cluster,
        recorder: Recorder,
        *,
        pod_preemption: bool,
        obstacle: Callable[[], str],
        leading: Callable[[], bool],
    ) -> None:
        self._engine = engine
        self._cluster = cluster
        self._recorder = recorder
        self._running = False
        preemptor = PodPreemptor(client, engine, cluster, recorder, enabled=pod_preemption)
        self.binder = Binder(client, engine, cluster, leading)
        # Either the mode gives waiting pods their cards itself, or kube-scheduler is told to retry them.
        for_waiting_pods = cluster.mode.controller(client, recorder, preemptor.on_refused)
        self._parts: list[Runner] = [
            for_waiting_pods or Waker(client, engine, cluster),
            preemptor,
            self.binder,
        ]
        self.app = scheduler_app(
            ExtenderHandlers(engine, cluster, preemptor), self.binder, preemptor, obstacle
        )
        engine.bus.subscribe(PodChanged, lambda notice: self._report_unreadable(*notice))

    async def run(self) -> None:
        self._running = True
        try:
            for pod in [pod for pod in self._cluster.pods.values() if pod.problem]:
                self._report_unreadable(None, pod)
            async with asyncio.TaskGroup() as group:
                for part in self._parts:
                    group.create_task(part.run(), name=type(part).__name__)
                while True:
                    await asyncio.sleep(_TICK_SECONDS)
                    await run_paced(self._engine.pods.expire(time.monotonic()))
        finally:
            self._running = False

    def _report_unreadable(self, before: Pod | None, pod: Pod | None) -> None:
        """Warn, once, of a pod whose allocation cannot be read and therefore blocks its node's cards."""
        if not (self._running and pod and pod.problem) or (before and before.problem):
            return
        node = self._engine.ledger.node(pod.node)
        if node is not None and any(not card.kind.whole_only for card in node.cards):
            message = f"{pod.problem}; the cards of node {pod.node} count as taken while this pod runs"
            log.warning("pod %s: %s", pod.key, message)
            self._recorder.record(PODS, pod.key, pod.uid, "UnreadableAllocation", message, warning=True)

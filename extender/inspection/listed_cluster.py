"""The engine as a server that started now would have it."""

from dataclasses import dataclass

from extender.config.settings import Settings
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.kube.resources import ADMISSION_CHECKS, TOPOLOGIES, Resource
from extender.modes import engine_for, watch_cluster
from extender.queueing.admission.nominator import Nominator
from extender.queueing.dry_runs import Urgency
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.status_json import read_status
from extender.queueing.model.workloads import Workload
from extender.queueing.stored_nominations import restore_nomination
from extender.sync.cluster import Cluster
from extender.sync.dry_runs import DryRunCaller
from extender.sync.queues import QueueSync
from extender.sync.volumes import VOLUME_RESOURCES
from extender.values.steps import Steps, run_to_end

_DRY_RUN_SECONDS = 3.0  # Workloads whose answers come later are judged by their templates.


@dataclass
class ListedCluster:
    """An engine that has been told of one list of everything, and decides nothing."""

    settings: Settings
    engine: Engine
    cluster: Cluster
    sync: QueueSync | None  # None if queueing is off
    dry_runs: DryRunCaller | None

    @property
    def queues(self) -> QueueManager:
        return self.engine.queues

    @property
    def workloads(self) -> list[Workload]:
        return [entry.workload for entry in self.queues.entries.values()]

    def nominator(self, workload: Workload, queue: ClusterQueue) -> Nominator:
        """Return what the admission cycle would judge the Workload with."""
        judge = self.engine.judge
        return judge.nominator(run_to_end(judge.snapshots.take(workload.key)), workload, queue)

    async def take_over(self) -> None:
        """Hold the cards of admitted Workloads, as a new leader would."""
        if self.sync is not None and self.dry_runs is not None:
            await self.dry_runs.catch_up(Urgency.ADMISSION, _DRY_RUN_SECONDS)
            await run_paced(self.sync.reread())
            await run_paced(self.engine.take_over(self.sync.held_cards_of))

    def restore_nominations(self) -> Steps[None]:
        """Keep for waiting Workloads what their statuses say that the present leader keeps."""
        waiting = sorted((each for each in self.workloads if each.waiting), key=lambda each: each.order)
        for workload in waiting:
            obj = self.sync and self.sync.workloads.get(workload.key)
            if obj and (stored := read_status(obj).nomination):
                yield from restore_nomination(self.engine.ledger, self.queues, workload.key, stored)
            yield 1


async def list_cluster(
    client: Client, settings: Settings, informers: Informers | None = None, own_namespace: str = "kube-system"
) -> ListedCluster:
    """List everything into a new engine. Pass `informers` to hear of the same lists."""
    informers, engine = informers or Informers(client), engine_for(settings)
    cluster = watch_cluster(informers, engine, settings, own_namespace)
    sync = QueueSync(informers, cluster, settings.queueing) if settings.queueing.enabled else None
    dry_runs = None if sync is None else DryRunCaller(client, sync, engine.bus)
    await _list_all(informers, engine)
    listed = ListedCluster(settings, engine, cluster, sync, dry_runs)
    await listed.take_over()
    return listed


async def _list_all(informers: Informers, engine: Engine) -> None:
    """List every kind, and do without one that may not be read if the answers stay true."""
    refusals: dict[Resource, ForbiddenError] = {}
    for informer in informers:
        try:
            await informer.relist()
        except ForbiddenError as error:
            if informer.resource in VOLUME_RESOURCES:
                engine.placer.checker.volumes.are_known = False  # Only the answers about volumes are lost.
            elif informer.resource in (TOPOLOGIES, ADMISSION_CHECKS):  # The first release's role lacks them.
                refusals[informer.resource] = error
            else:
                raise
    catalog = engine.queues.catalog
    if TOPOLOGIES in refusals and any(flavor.topology for flavor in catalog.flavors.values()):
        raise refusals[TOPOLOGIES]
    if ADMISSION_CHECKS in refusals and any(queue.checks for queue in catalog.cluster_queues.values()):
        raise refusals[ADMISSION_CHECKS]

"""The engine as a server that started now would have it."""

from dataclasses import dataclass
from functools import cached_property

from extender.config.settings import Settings
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError
from extender.kube.informers import Informers
from extender.kube.resources import ADMISSION_CHECKS, TOPOLOGIES, Resource
from extender.modes import engine_for, watch_cluster
from extender.queueing.admission.nominator import Nominator
from extender.queueing.dry_runs import Urgency
from extender.queueing.manager import QueueManager
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.workloads import Workload
from extender.sync.cluster import Cluster
from extender.sync.dry_runs import DryRunCaller
from extender.sync.queues import QueueSync
from extender.sync.volumes import VOLUME_RESOURCES
from extender.values.objects import Key
from extender.values.steps import run_to_end

_DRY_RUN_SECONDS = 3.0  # Workloads whose answers come later are judged by their templates.


@dataclass
class ListedCluster:
    """An engine that has been told of one list of everything, and decides nothing."""

    settings: Settings
    engine: Engine
    cluster: Cluster
    sync: QueueSync | None  # None if queueing is off

    @property
    def queues(self) -> QueueManager:
        return self.engine.queues

    @property
    def workloads(self) -> list[Workload]:
        return [entry.workload for entry in self.queues.entries.values()]

    @cached_property
    def pod_keys(self) -> dict[str, Key]:
        """The pods' keys by their UIDs."""
        return {pod.uid: key for key, pod in self.cluster.pods.items()}

    def nominator(self, workload: Workload, queue: ClusterQueue) -> Nominator:
        """Return what the admission cycle would judge the Workload with."""
        judge = self.engine.judge
        return judge.nominator(run_to_end(judge.snapshots.take(workload.key)), workload, queue)


async def list_cluster(
    client: Client, settings: Settings, informers: Informers | None = None, own_namespace: str = "kube-system"
) -> ListedCluster:
    """List everything into a new engine. Pass `informers` to hear of the same lists."""
    informers, engine = informers or Informers(client), engine_for(settings)
    cluster = watch_cluster(informers, engine, settings, own_namespace)
    sync = QueueSync(informers, cluster, settings.queueing) if settings.queueing.enabled else None
    dry_runs = None if sync is None else DryRunCaller(client, sync, engine.bus)
    await _list_all(informers, engine)
    if sync is not None and dry_runs is not None:
        await dry_runs.catch_up(Urgency.ADMISSION, _DRY_RUN_SECONDS)
        run_to_end(sync.reread())
        run_to_end(engine.take_over(sync.held_cards_of))
    return ListedCluster(settings, engine, cluster, sync)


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

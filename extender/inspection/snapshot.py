"""The ledger and the queues as a server that started now would have them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from extender.config.settings import Settings
from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.queueing.flavors import Pricing
from extender.queueing.state import Queues
from extender.sync.cluster import Cluster
from extender.sync.modes import watch_cluster
from extender.sync.queues import QueueSync
from extender.values.objects import Key


@dataclass
class Snapshot:
    settings: Settings
    cluster: Cluster
    sync: QueueSync | None  # None if queueing is off

    @cached_property
    def queues(self) -> Queues:
        return self.sync.queues if self.sync else Queues(self.cluster.holds)

    @cached_property
    def pricing(self) -> Pricing:
        return Pricing(self.cluster.placer, self.queues.catalog, self.settings.queueing)

    @cached_property
    def pod_keys(self) -> dict[str, Key]:
        """By UID, which is the owner of a pod's booking."""
        return {pod.uid: key for key, pod in self.cluster.pods.items()}

    @cached_property
    def workload_keys(self) -> dict[str, Key]:
        """By UID, and by the owners of their bookings."""
        return {
            owner: each.workload.key
            for each in self.queues.reservations
            for owner in (each.workload.uid, *self.queues.owners_of(each.workload))
        }


async def take_snapshot(client: Client, settings: Settings, informers: Informers | None = None) -> Snapshot:
    """Pass `informers` to hear of the same lists."""
    informers = informers or Informers(client)
    cluster = watch_cluster(informers, settings)
    sync = QueueSync(informers, cluster, settings.queueing) if settings.queueing.enabled else None
    await informers.relist()
    for _ in chain(sync.reread(), sync.restore_holds()) if sync else ():
        pass
    return Snapshot(settings, cluster, sync)

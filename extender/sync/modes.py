"""The view of the cluster that each mode needs."""

from extender.config.settings import Settings
from extender.kube.informers import Informers
from extender.sync.cluster import Cluster
from extender.sync.dra import DraCluster


def watch_cluster(informers: Informers, settings: Settings) -> Cluster:
    kind = DraCluster if settings.dra else Cluster
    return kind(informers, settings.devices, settings.placement, settings.scheduler_name)

"""Building the engine and the mode that a configuration describes, and watching a cluster with them."""

import time

from extender.config.settings import Settings
from extender.dra.mode import DraMode
from extender.engine import Engine
from extender.kube.informers import Informers
from extender.sync.cluster import Cluster
from extender.sync.mode import DevicePluginMode, Mode


def engine_for(settings: Settings) -> Engine:
    return Engine(settings.placement, settings.queueing, time.time, consolidation=settings.consolidation)


def mode_for(settings: Settings) -> Mode:
    return DraMode(settings.devices) if settings.dra else DevicePluginMode()


def watch_cluster(
    informers: Informers, engine: Engine, settings: Settings, own_namespace: str = "kube-system"
) -> Cluster:
    """Have the informers tell the engine of nodes, pods and ResourceQuotas."""
    return Cluster(informers, engine, mode_for(settings), settings, own_namespace)

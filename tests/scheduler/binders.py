"""A binder in the test's own process, so that a test can shorten its waits or lose its calls."""

import asyncio
from contextlib import asynccontextmanager

from extender.config.settings import ConfigPaths, load_settings
from extender.kube.informers import Informers
from extender.modes import engine_for, watch_cluster
from extender.scheduler.binding import Binder


@asynccontextmanager
async def running_binder(client, *, watch=False):
    informers, settings = Informers(client), load_settings(ConfigPaths())
    cluster = watch_cluster(informers, engine_for(settings), settings)
    for informer in (cluster.node_informer, cluster.pod_informer):
        await informer.relist()
    binder = Binder(client, cluster.engine, cluster, lambda: True)
    parts = (binder, cluster.node_informer, cluster.pod_informer) if watch else (binder,)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(part.run()) for part in parts]
        yield binder, cluster
        for task in tasks:
            task.cancel()

"""The comparer, on a ledger whose watch has stopped."""

import asyncio

from extender.config.settings import ConfigPaths, load_settings
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS
from extender.metrics.drift import Comparer
from extender.modes import engine_for, watch_cluster
from tests.harness import pod


def drift(comparer):
    lines = [line for line in comparer.gauges() if line.startswith("vgpu_extender_ledger_drift")]
    return [int(line.split()[-1]) for line in lines]


async def test_missed_events_are_drift_and_late_ones_are_not(api, client, caplog):
    def place(name):
        api.bind(api.create(pod(name, scheduler="none", gpu=1, gpumem=100)), "a", "GPU-a-0,NVIDIA,100,0:;")
        api.running(name)

    api.add_node("a")
    place("early")
    settings, informers = load_settings(ConfigPaths()), Informers(client)
    comparer = Comparer(client, settings, watch_cluster(informers, engine_for(settings), settings))
    await informers.relist()
    await comparer.compare(0)
    assert drift(comparer) == [0, 0]

    api.delete(PODS, "early", gracePeriodSeconds=0)
    place("missed")
    api.patch(NODES, "a", {"metadata": {"labels": {"missed": "too"}}})
    await comparer.compare(0)
    assert drift(comparer) == [1, 2]
    assert "ledger drift: node a" in caplog.text

    async def catch_up():
        await asyncio.sleep(0.5)
        await informers.relist()

    await asyncio.gather(comparer.compare(1.5), catch_up())
    assert drift(comparer) == [0, 0]

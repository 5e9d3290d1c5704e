"""The default queue applies even when its watch has not delivered it yet."""

import pytest

from extender.config.settings import ConfigPaths, load_settings
from extender.kube.client import connect
from extender.kube.informers import Informers
from extender.kube.resources import LOCAL_QUEUES
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.sync.mode import DevicePluginMode
from extender.values.objects import labels_of
from extender.webhooks.pods import PodHook
from extender.webhooks.queues import QueueHooks
from extender.webhooks.review import Review
from tests.harness import job, pod

OBJECTS = {"Job": job, "Pod": pod}


@pytest.fixture
async def client(cluster):
    async with connect(cluster.kubeconfig) as connected:
        yield connected


@pytest.mark.parametrize(
    ("before", "after"),
    [([], ["Pod"]), (["Job"], ["Pod"]), (["Job"], ["Job", "Pod"]), (["Pod"], ["Job", "Pod"])],
    ids=str,
)
async def test_a_default_queue_is_found_while_the_watch_lags(cluster, client, before, after):
    informers = Informers(client)
    pods = PodHook(load_settings(ConfigPaths()), DevicePluginMode())
    hooks = QueueHooks(client, informers, QueueingSettings(), "vgpu-system", pods)
    await informers.relist()  # They never watch, so they stay behind from here on.

    async def queue_given(kind):
        review = Review("CREATE", kind, cluster.namespace, {}, OBJECTS[kind]("x"), None)
        await hooks.mutate(review)
        return labels_of(review.object).get(keys.QUEUE_NAME)

    assert [await queue_given(kind) for kind in before] == [None] * len(before)
    cluster.create(LOCAL_QUEUES, {"metadata": {"name": "default"}, "spec": {"clusterQueue": "missing"}})
    assert [await queue_given(kind) for kind in after] == ["default"] * len(after)

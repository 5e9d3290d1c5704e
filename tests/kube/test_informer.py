"""An informer tells of every change once and in order, whatever happens to its watch."""

import asyncio

import pytest

from extender.kube.client import connect
from extender.kube.informer import Informer
from extender.kube.resources import CONFIG_MAPS
from extender.values.objects import Key
from tests.harness import eventually


class Scene:
    """An informer behind a proxy, and the news that it has delivered."""

    def __init__(self, api, proxy, client):
        self.api, self.proxy = api, proxy
        self.informer = Informer(client, CONFIG_MAPS, keep=True, namespace=api.namespace)
        self.news = []
        self.informer.subscribe(lambda key, obj: self.news.append((key.name, obj and obj["data"]["value"])))
        self.tasks = []

    def write(self, name, value):
        if self.api.find(CONFIG_MAPS, name):
            return self.api.patch(CONFIG_MAPS, name, {"data": {"value": value}})
        return self.api.create(CONFIG_MAPS, {"metadata": {"name": name}, "data": {"value": value}})

    async def watch(self):
        self.tasks.append(asyncio.create_task(self.informer.run()))
        await self.informer.synced.wait()

    async def caught_up(self):
        """The news up to now. A last write shows that nothing more is on its way."""
        self.write("end", "")
        await eventually(lambda: ("end", "") in self.news)
        return self.news[:-1]


@pytest.fixture
async def scene(api):
    proxy = api.proxy()
    async with connect(proxy.kubeconfig) as client:
        scene = Scene(api, proxy, client)
        yield scene
        for task in scene.tasks:
            task.cancel()
        await asyncio.gather(*scene.tasks, return_exceptions=True)


async def test_changes_made_while_the_watch_is_cut_arrive_afterwards(api, scene):
    scene.write("a", "1")
    await scene.watch()
    scene.write("b", "1")
    await eventually(lambda: api.key("b") in scene.informer)
    scene.proxy.cut()
    api.delete(CONFIG_MAPS, "a")
    scene.write("b", "2")
    await asyncio.sleep(0.1)
    assert len(scene.news) == 2

    scene.proxy.resume()

    assert await scene.caught_up() == [("a", "1"), ("b", "1"), ("a", None), ("b", "2")]
    assert scene.informer.get(api.key("b"))["data"] == {"value": "2"}


async def test_a_relist_reports_only_differences_and_a_reused_name_as_two_changes(api, scene):
    for name in ("deleted", "reused", "same"):
        scene.write(name, "1")
    await scene.informer.relist()
    scene.news.clear()
    api.delete(CONFIG_MAPS, "deleted")
    api.delete(CONFIG_MAPS, "reused")
    scene.write("reused", "2")

    await scene.informer.relist()

    assert scene.news == [("reused", None), ("reused", "2"), ("deleted", None)]


async def test_an_expired_watch_starts_over_with_a_list(api, scene):
    scene.write("a", "1")
    await scene.watch()
    scene.proxy.cut()
    api.delete(CONFIG_MAPS, "a")
    scene.write("b", "1")
    api.control_plane.api_server.restart()  # It forgets the changes that the watch has missed.
    scene.proxy.resume()
    await eventually(lambda: ("a", None) in scene.news)
    assert await scene.caught_up() == [("a", "1"), ("b", "1"), ("a", None)]


async def test_an_observed_write_is_not_undone_or_repeated_by_the_watch(scene):
    await scene.watch()
    scene.proxy.pause()
    scene.write("a", "1")
    scene.informer.observe(scene.write("a", "2"))
    assert scene.news == [("a", "2")]
    scene.proxy.resume()
    assert await scene.caught_up() == [("a", "2")]


async def test_a_late_answer_does_not_bring_a_deleted_object_back(api, scene):
    await scene.watch()
    answer = scene.write("a", "1")
    api.delete(CONFIG_MAPS, "a")
    await eventually(lambda: ("a", None) in scene.news)
    scene.informer.observe(answer)
    assert api.key("a") not in scene.informer


async def test_a_failing_subscriber_does_not_stop_the_news(api, scene, caplog):
    def broken(key: Key, obj: object) -> None:
        raise RuntimeError(key)

    scene.informer.subscribe(broken)
    scene.write("a", "1")
    await scene.watch()
    assert await scene.caught_up() == [("a", "1")]
    assert f"cannot take in ConfigMap {api.key('a')}" in caplog.text


async def test_a_withheld_object_arrives_late_in_its_last_version_or_never(api, scene):
    await scene.watch()
    with scene.informer.withholding(api.key("a")), scene.informer.withholding(api.key("deleted")):
        first = scene.write("a", "1")
        scene.write("a", "2")
        scene.write("deleted", "1")
        api.delete(CONFIG_MAPS, "deleted")
        scene.write("b", "1")
        await eventually(lambda: scene.news)
        scene.informer.observe(first)
    assert await scene.caught_up() == [("b", "1"), ("a", "2")]


async def test_old_news_that_arrives_during_a_relist_is_put_right_by_it(api, scene):
    stale, kept = scene.write("deleted", "1"), scene.write("kept", "1")
    api.delete(CONFIG_MAPS, "deleted")
    scene.proxy.pause()
    relist = asyncio.create_task(scene.informer.relist())
    await asyncio.sleep(0)
    scene.informer.observe(stale)
    scene.informer.observe(kept)
    scene.proxy.resume()
    await relist
    assert scene.news == [("deleted", "1"), ("kept", "1"), ("deleted", None)]

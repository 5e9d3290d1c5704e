"""A new leader learns all that was written before it, and lists a large kind only if its watch is behind."""

import asyncio

import pytest

from extender.devices.keys import TOUCHED
from extender.kube.client import connect
from extender.kube.informer import Informer
from extender.kube.resources import CONFIG_MAPS, PODS
from extender.server import catching_up
from extender.server.catching_up import catch_up
from extender.values.objects import annotations_of
from tests.harness import eventually, pod


@pytest.fixture(autouse=True)
def two_objects_are_many(monkeypatch):
    monkeypatch.setattr(catching_up, "FEW_OBJECTS", 1)


@pytest.fixture
async def watcher(api):
    """A client for informers alone, so that its count of calls shows whether they have listed."""
    async with connect(api.proxy().kubeconfig) as client:
        yield client


async def listed_pods(api, watcher, *names):
    for name in names:
        api.create(pod(name, scheduler="none"))
    informer = Informer(watcher, PODS, namespace=api.namespace)
    await informer.relist()
    return informer


def touched(api):
    return [each["metadata"]["name"] for each in api.items(PODS) if TOUCHED in annotations_of(each)]


async def test_a_working_watch_is_waited_for_and_nothing_is_listed(api, client, watcher, monkeypatch):
    monkeypatch.setattr(catching_up, "_WATCH_SECONDS", 60)
    informer = await listed_pods(api, watcher, "a", "b")
    watch = asyncio.create_task(informer.run())
    await eventually(lambda: watcher.calls.total() == 3)  # It lists once more, and then watches.
    api.create(pod("late", scheduler="none"))  # This blocks, so the watch has had no turn to show it.
    api.delete(PODS, "b", gracePeriodSeconds=0)
    assert api.key("late") not in informer

    await catch_up(client, informer, "elsewhere")

    assert list(informer) == [api.key("a"), api.key("late")]
    assert touched(api) == ["a"]
    assert watcher.calls.total() == 3
    watch.cancel()


async def test_a_kind_whose_watch_is_stuck_is_listed(api, client, watcher, monkeypatch):
    monkeypatch.setattr(catching_up, "_WATCH_SECONDS", 0.2)
    informer = await listed_pods(api, watcher, "a", "b")
    api.create(pod("late", scheduler="none"))
    await catch_up(client, informer, "elsewhere")
    assert api.key("late") in informer


async def test_a_kind_is_listed_if_the_object_to_change_is_gone(api, client, watcher):
    informer = await listed_pods(api, watcher, "a", "b")
    api.delete(PODS, "a", gracePeriodSeconds=0)
    await catch_up(client, informer, "elsewhere")
    assert list(informer) == [api.key("b")]


async def test_few_objects_are_listed_and_left_unchanged(api, client, watcher):
    informer = await listed_pods(api, watcher, "a")
    api.create(pod("late", scheduler="none"))
    await catch_up(client, informer, "elsewhere")
    assert api.key("late") in informer
    assert not touched(api)


async def test_many_objects_that_hold_no_decisions_are_left_to_their_watch(api, client, watcher):
    made = [api.create(CONFIG_MAPS, {"metadata": {"name": name}}) for name in "ab"]
    informer = Informer(watcher, CONFIG_MAPS, namespace=api.namespace)
    await informer.relist()
    await catch_up(client, informer, api.namespace)
    assert watcher.calls.total() == 1
    assert [api.get(CONFIG_MAPS, name) for name in "ab"] == made

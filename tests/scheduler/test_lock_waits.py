"""How long a bind waits for a node's lock. The API server is real, and the limits are shortened."""

import asyncio

import pytest

from extender.kube.resources import EVENTS, PODS
from extender.sandbox import keys
from extender.scheduler import binding, kubelet_progress
from extender.scheduler.binding import BindError
from tests.scheduler.binders import running_binder
from tests.scheduler.calls import lock_of, unscheduled


def waiting_pod(api, name):
    return api.key(name), unscheduled(api, name, gpu=1, gpumem=100)["metadata"]["uid"], "a"


async def test_a_bind_outlasts_its_limit_while_the_queue_moves(api, client, monkeypatch):
    monkeypatch.setattr(binding, "_STALLED_SECONDS", 2.5)
    api.add_node("a", allocate_seconds=0.35)
    pods = [waiting_pod(api, f"p{n}") for n in range(10)]  # The last waits for at least 3.15 s.
    async with running_binder(client, watch=True) as (binder, _):
        await asyncio.gather(*(binder.bind(*each) for each in pods))
    assert all(api.running(key.name) for key, _, _ in pods)


async def test_a_bind_gives_up_when_the_queue_stands_still(api, client, monkeypatch):
    api.add_node("a", annotations={keys.PAUSED: "true"})
    first, second = waiting_pod(api, "first"), waiting_pod(api, "second")
    async with running_binder(client, watch=True) as (binder, cluster):
        await binder.bind(*first)
        monkeypatch.setattr(binding, "_STALLED_SECONDS", 0.3)
        with pytest.raises(BindError, match="timed out waiting for the device plugin of node a"):
            await binder.bind(*second)
        assert not cluster.engine.pods.is_firm(second[1])
    assert lock_of(api, "a") == "first"


@pytest.mark.parametrize("evidence", ["none", "the kubelet's event"])
async def test_the_lock_of_a_deleted_pod_is_not_waited_for_for_ever(api, client, monkeypatch, evidence):
    api.add_node("a", annotations={keys.PAUSED: "true"})
    lost, following = waiting_pod(api, "lost"), waiting_pod(api, "next")

    def record_event(source, uid):
        subject = {"kind": "Pod", "namespace": api.namespace, "name": "lost", "uid": uid}
        event = {"involvedObject": subject, "source": {"component": source}}
        api.create(EVENTS, {"metadata": {"generateName": "lost."}, **event})

    if evidence == "none":
        monkeypatch.setattr(kubelet_progress, "WITHOUT_EVIDENCE_SECONDS", 2)
    async with running_binder(client, watch=True) as (binder, _):
        await binder.bind(*lost)
        record_event("default-scheduler", lost[1])
        record_event("kubelet", "uid-of-an-earlier-namesake")
        api.delete(PODS, "lost", gracePeriodSeconds=0)
        bind = asyncio.create_task(binder.bind(*following))
        assert not (await asyncio.wait([bind], timeout=0.8))[0]
        if evidence != "none":
            record_event("kubelet", lost[1])
        await bind
    assert lock_of(api, "a") == "next"

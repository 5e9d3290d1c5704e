"""One extender that follows a Lease, which the test holds, and what earlier leaders leave behind."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from extender.kube.client import connect
from extender.kube.errors import ConflictError, NotLeadingError
from extender.kube.lease import CONFIRMED_SECONDS
from extender.kube.resources import CONFIG_MAPS, NODES, PODS, WORKLOADS
from extender.sandbox.keys import PAUSED
from extender.values.conditions import is_true
from tests.controllers.jobs.queues import add_queue, condition, is_suspended, running_pods, workload_of
from tests.harness import job, pod, stays, until
from tests.harness.replicas import LEASE, obstacle, schedules
from tests.scheduler.calls import LOCK, bind, has_room, lock_of, unscheduled
from tests.server.leases import holding

FOLLOW = ("--lease", LEASE.name, "--lease-identity", "me")


def test_a_leader_that_was_paused_writes_nothing_and_later_leads_again(cluster):
    extender = cluster.extender
    cluster.add_node("a", memory=10000, annotations={PAUSED: "true"})
    first, mine, theirs = (
        unscheduled(cluster, name, gpu=1, gpumem=4000) for name in ("1st", "mine", "theirs")
    )
    with holding(cluster, LEASE, "me_1"):
        extender.restart(*FOLLOW)
        until(lambda: schedules(extender))
        assert not bind(cluster, first, "a")
        waiting = ThreadPoolExecutor().submit(bind, cluster, mine, "a")
        until(lambda: not has_room(cluster, "a", gpu=1, gpumem=4000))  # It is committed, and awaits the lock.
        extender.pause()
    with holding(cluster, LEASE, "other_1", transitions=1):
        cluster.bind(theirs, "a", "GPU-a-0,NVIDIA,4000,0:;", lock=False)
        cluster.annotate(NODES, "a", {LOCK: None})
        before = cluster.get(mine)
        stays(lambda: cluster.get(mine) == before, CONFIRMED_SECONDS)  # as a successor keeps still
        extender.resume()
        assert waiting.result(20)
        assert "does not lead" in obstacle(extender)
        assert (cluster.get(mine), lock_of(cluster, "a")) == (before, "")
        assert extender.ready()
        assert cluster.create(pod("routed", gpu=1))["spec"]["schedulerName"] == "hami-scheduler"
    with holding(cluster, LEASE, "me_2", transitions=2):
        until(lambda: schedules(extender))
        assert has_room(cluster, "a", gpu=1, gpumem=2000)
        assert "no longer fits" in bind(cluster, mine, "a")


def test_a_new_leader_settles_what_the_last_one_was_still_writing(cluster):
    add_queue(cluster, 1)
    cluster.create(job("first", queue="q", gpu=1))
    running_pods(cluster, "first", 1)
    cluster.create(job("late", queue="q", gpu=1))
    condition(cluster, "late", "QuotaReserved", "False")
    unbound = unscheduled(cluster, "unbound", gpu=1)
    cluster.extender.kill()
    cluster.lock("a", unbound)
    cluster.extender.start()

    metadata = {"name": "unbound", "resourceVersion": unbound["metadata"]["resourceVersion"]}
    api = cluster.control_plane.api
    with pytest.raises(ConflictError):
        api.run(
            api.client.call(
                "POST",
                PODS.path(cluster.key("unbound"), "binding"),
                {"metadata": metadata, "target": {"name": "a"}},
            )
        )

    admitted = workload_of(cluster, "first")["status"]
    late = {name: admitted[name] for name in ("admission", "conditions")}
    cluster.patch(workload_of(cluster, "late"), {"status": late}, "status")
    assert "earlier leader" in condition(cluster, "late", "Evicted")["message"]
    condition(cluster, "late", "QuotaReserved", "False")
    assert is_suspended(cluster, "late")
    assert not any(
        is_true(w, "Evicted") for w in cluster.items(WORKLOADS) if "first" in w["metadata"]["name"]
    )
    until(lambda: not lock_of(cluster, "a"))
    cluster.finish(running_pods(cluster, "first", 1)[0])
    running_pods(cluster, "late", 1)


async def test_a_write_is_held_back_if_its_permit_ends_while_it_waits_for_a_connection(api):
    proxy, valid, asked = api.proxy(), True, asyncio.Event()

    async def guard():
        asked.set()
        return lambda: valid

    def config_map(name):
        return {"metadata": api.key(name)._asdict()}

    async with connect(proxy.kubeconfig) as plain:
        client = plain.guarded(guard)
        proxy.pause()  # The TLS handshake waits.
        write = asyncio.create_task(client.create(CONFIG_MAPS, config_map("late")))
        await asked.wait()
        valid = False
        proxy.resume()
        with pytest.raises(NotLeadingError):
            await write
        assert await client.find(CONFIG_MAPS, api.key("late")) is None
        valid = True
        await client.create(CONFIG_MAPS, config_map("late"))

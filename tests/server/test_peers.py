"""Keeping still while HAMi's scheduler or Kueue is at work."""

import socket

from extender.kube.resources import LEASES, PODS
from extender.sync.peers import HAMI, KUEUE, OwnIdentity, find_signs
from extender.values.objects import Key
from tests.controllers.jobs.queues import add_queue, running_pods
from tests.harness import job, pod, stays, until
from tests.harness.replicas import obstacle, schedules
from tests.server.leases import holding, record

HAMI_LEASE = Key("kube-system", HAMI.lease)


def peer_pod(peer, namespace):
    obj = pod("peer", labels=dict(peer.labels), spec={"nodeName": "a"})
    obj["metadata"]["namespace"] = namespace
    return obj


def test_nothing_is_bound_or_admitted_until_hamis_lease_runs_out(cluster):
    add_queue(cluster, 1)
    with holding(cluster, HAMI_LEASE, "hami-scheduler-abc_1", seconds=2):
        assert "kube-system/hami-scheduler is being renewed" in until(lambda: obstacle(cluster.extender))
        cluster.create(job("queued", queue="q", gpu=1))
        cluster.unschedulable(cluster.create(pod("p", gpu=1)), "HAMi's scheduler is active")
        stays(lambda: [each["spec"].get("nodeName") for each in cluster.items(PODS)] == [None], 0.5)
        assert "HAMi's scheduler is active" in cluster.extender.log()
        assert cluster.extender.ready()
    cluster.running("p")
    running_pods(cluster, "queued", 1)


def test_hamis_pod_stops_us_but_a_tenants_copy_and_our_own_scheduler_do_not(cluster):
    cluster.add_node("a")
    cluster.running(cluster.create(peer_pod(HAMI, cluster.namespace)))
    cluster.create(record(cluster.key(HAMI.lease), "tenant_1"))
    cluster.create(record(HAMI_LEASE, f"{socket.gethostname()}_1"))
    stays(lambda: schedules(cluster.extender), 0.5)
    real = cluster.create(peer_pod(HAMI, "kube-system"))
    assert "kube-system/peer is ready" in until(lambda: obstacle(cluster.extender))
    cluster.delete(real)
    until(lambda: schedules(cluster.extender))


def test_a_running_kueue_stops_admission_alone(cluster):
    add_queue(cluster, 1)
    kueue = cluster.create(peer_pod(KUEUE, "kube-system"))
    until(lambda: "Kueue is active" in cluster.extender.log() and schedules(cluster.extender))
    queued = cluster.create(job("queued", queue="q", gpu=1))
    cluster.running(cluster.create(pod("p", gpu=1)))
    assert cluster.get(queued)["spec"]["suspend"]
    cluster.delete(kueue)
    running_pods(cluster, "queued", 1)


async def test_one_look_finds_a_live_lease_unless_we_follow_it(api, client):
    lease = api.create(record(HAMI_LEASE, "someone_1"))
    assert [sign.key for sign in await find_signs(client, HAMI, OwnIdentity("kube-system"))] == [HAMI_LEASE]
    assert not await find_signs(client, HAMI, OwnIdentity("kube-system", HAMI.lease))
    api.patch(LEASES, lease, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    assert not await find_signs(client, HAMI, OwnIdentity("kube-system"))

"""Two replicas, each with a real kube-scheduler that campaigns for the Lease."""

import signal
from contextlib import closing

import pytest
import yaml

from bench.faults.run import run
from extender.kube.errors import ApiError
from extender.kube.resources import JOBS, NODES, PODS
from extender.sandbox.audit import audit
from extender.sandbox.keys import PAUSED
from tests.controllers.jobs.queues import add_queue, running_pods
from tests.harness import job, pod, until
from tests.harness.replicas import Replicas, obstacle
from tests.inspection.commands import run as run_command
from tests.inspection.commands import tenant_of
from tests.server.accounts import guarded_tenant


def test_the_standby_serves_webhooks_and_takes_over(api):
    with closing(Replicas(api.control_plane)) as replicas:
        replicas.deploy()
        add_queue(api, 2)
        first = replicas.leader()
        second = replicas.other(first)
        assert "does not lead" in obstacle(second.extender)
        api.running(api.create(pod("before", gpu=1)))
        tenant = tenant_of(api)
        for _ in range(6):  # Each connection goes to either replica, and only the leader answers.
            assert "LocalQueue q" in run_command(tenant, "fits")

        first.extender.kill()  # Its kube-scheduler lives, until the liveness probe ends it.
        until(lambda: not first.ready)
        assert api.create(pod("during", gpu=1))["spec"]["schedulerName"] == "hami-scheduler"
        assert api.create(job("queued", queue="q", gpu=1))["spec"]["suspend"]
        assert replicas.leader() is second
        api.running("during")
        running_pods(api, "queued", 1)

        first.revive()
        until(lambda: first.ready, 60)
        second.signal(signal.SIGTERM)
        assert replicas.leader() is first
        api.running(api.create(pod("after", queue="q", gpu=1)))
        assert second.extender.stop() == 0
        assert not audit(api.control_plane.api)
        assert not any("Traceback" in replica.extender.log() for replica in replicas.all)


def test_a_short_fault_run_finds_nothing(api):
    api.sandbox.agent.rejections.clear()
    result = run(api.sandbox, seed=1, pods=80, brief=True, say=print)
    assert not result.problems
    assert result.figures["pods run"] >= 80
    assert result.figures["terms as leader"] >= 3
    assert all(result.figures[fault] for fault in ("cut watches", "410s"))


def test_with_no_replica_up_only_new_work_for_cards_or_queues_is_refused(cluster):
    add_queue(cluster, 1)
    tenant = guarded_tenant(cluster)
    cluster.annotate(NODES, "a", {PAUSED: "true"})
    tenant.create(pod("bound", queue="q", gpu=1))
    until(lambda: cluster.get(PODS, "bound")["spec"]["nodeName"])
    waiting = [tenant.create(make("waiting", queue="q", gpu=1)) for make in (pod, job)]
    cluster.extender.kill()

    cluster.annotate(NODES, "a", {PAUSED: None})
    cluster.running("bound")
    cluster.running(tenant.create(pod("plain")))
    tenant.create(job("plain"))
    running_pods(cluster, "plain", 1)
    for obj in (*waiting, cluster.get(PODS, "bound"), cluster.get(JOBS, "plain")):
        tenant.delete(obj)
        cluster.gone(obj)
    for obj in (pod("cards", gpu=1), job("queued", queue="q")):
        with pytest.raises(ApiError, match="failed calling webhook"):
            tenant.create(obj)

    # The emergency bypass of docs/availability.md.
    cluster.kubectl("delete", "validatingadmissionpolicybindings", "-l", "vgpu-extender/guard")
    cluster.kubectl("delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "vgpu-extender")
    until(
        lambda: (
            "created"
            in tenant.kubectl("create", "-f-", stdin=yaml.safe_dump(job("queued", queue="q")), check=False)
        )
    )
    running_pods(cluster, "queued", 1)

"""`doctor` on an installation: the webhook, the leader and kube-scheduler's version."""

import pytest

from extender.inspection import health_checks
from extender.inspection.versions import minor_of
from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.kube.resources import DEPLOYMENTS, MUTATING_WEBHOOKS, NAMESPACES, PODS, RESOURCE_QUOTAS
from extender.queueing.keys import POD_GROUP_NAME
from extender.sandbox.keys import NEVER_READY
from extender.values.conditions import is_true
from extender.values.objects import key_of
from tests.controllers.jobs.queues import condition, running_pods
from tests.harness import deployment, job, pod, stateful_set, until
from tests.harness.replicas import LEASE, schedules
from tests.inspection.clusters import doctor
from tests.inspection.commands import add_queue
from tests.server.leases import holding

OURS = {"app.kubernetes.io/name": "vgpu-extender"}


@pytest.fixture
def impatient(monkeypatch):
    """Spare the test the wait for an election that will not come."""
    monkeypatch.setattr(health_checks, "_PATIENCE_SECONDS", 1)


def server_minor(api):
    plane = api.control_plane.api
    return minor_of(plane.run(plane.client.call("GET", "/version"))["gitVersion"])


def add_replica(api, **spec):
    """Run a pod that looks like one of the chart's, and return it."""
    chart = deployment(LEASE.name, spec=spec)
    chart["metadata"]["namespace"] = LEASE.namespace
    chart["spec"]["template"]["metadata"]["labels"] |= OURS
    chart["spec"]["template"]["spec"]["containers"] = [
        {"name": "kube-scheduler", "image": f"mirror:5000/kube-scheduler:v1.{server_minor(api)}.0"}
    ]
    api.create(chart)
    return until(lambda: [each for each in api.items(PODS, LEASE.namespace) if is_true(each, "Ready")])[0]


def set_tag(api, tag):
    image = {"op": "add", "path": "/spec/template/spec/containers/0/image", "value": f"kube-scheduler{tag}"}
    api.patch(DEPLOYMENTS, LEASE, [{"op": "add", "path": "/spec/paused", "value": True}, image])


def test_a_server_without_a_lease_is_proved_by_its_webhook_until_it_freezes(cluster):
    cluster.add_node("a")
    with holding(cluster, LEASE, "of-an-earlier-installation_1"):
        pass
    doctor(cluster).has(notes=["was routed to hami-scheduler", "follows no Lease"])

    def set_timeout(seconds):
        change = {"op": "add", "path": "/webhooks/0/timeoutSeconds", "value": seconds}
        cluster.patch(MUTATING_WEBHOOKS, "vgpu-extender", [change])

    set_timeout(1)
    cluster.extender.pause()
    doctor(cluster).has(blocks=['failed calling webhook "cards.vgpu-extender.internal"'])
    cluster.extender.resume()
    set_timeout(10)


def test_work_that_we_queue_ourselves_is_no_finding(cluster):
    cluster.add_node("a")
    add_queue(cluster, "q", 5000)
    shape = {"queue": "q", "gpu": 1, "gpumem": 1000}
    group = {"labels": {POD_GROUP_NAME: "group", "app": "member"}, "annotations": {TOTAL_COUNT: "1"}}
    work = [job("job", **shape), deployment("web", **shape), stateful_set("db", **shape)]
    for each in [*work, pod("member", **group, **shape), pod("bare", labels={"app": "bare"}, **shape)]:
        cluster.create(each)
    for app in ("job", "web", "db", "member", "bare"):
        running_pods(cluster, app, 1)
    cluster.create(job("waiting", **shape))
    condition(cluster, "waiting", "QuotaReserved", "False")
    doctor(cluster).has()
    doctor(cluster, "--plan").has()


def test_somebody_elses_refusal_of_the_dry_run_is_not_held_against_us(cluster):
    cluster.add_node("a")
    others = [key_of(each).name for each in cluster.items(NAMESPACES)]
    strict = cluster.add_namespace({"pod-security.kubernetes.io/enforce": "restricted"})

    def add_quota(namespace, name, hard):
        metadata = {"name": name, "namespace": namespace}
        quota = cluster.create(RESOURCE_QUOTAS, {"metadata": metadata, "spec": {"hard": hard}})
        until(lambda: cluster.get(quota)["status"]["used"])

    add_quota(strict, "limits", {"limits.cpu": "1", "requests.memory": "1Gi"})
    add_quota("default", "none", {"pods": "0"})
    opted_out = [name for name in others if name != "default"]
    try:
        for name in opted_out:
            cluster.patch(NAMESPACES, name, {"metadata": {"labels": {"hami.io/webhook": "ignore"}}})
        doctor(cluster).has(notes=[f"in namespace {strict} was routed to hami-scheduler"])
        add_quota(strict, "none", {"pods": "0"})
        doctor(cluster).has(warnings=["exceeded quota"])
    finally:
        for name in opted_out:
            cluster.patch(NAMESPACES, name, {"metadata": {"labels": {"hami.io/webhook": None}}})


@pytest.mark.usefixtures("impatient")
def test_the_leader_must_renew_the_lease_from_a_ready_pod_of_a_fitting_version(cluster):
    cluster.add_node("a.example.com")
    proxy = cluster.proxy()
    cluster.extender.restart("--lease", LEASE.name, "--lease-identity", "server", kubeconfig=proxy.kubeconfig)
    doctor(cluster).has(blocks=["no replica leads"])
    with holding(cluster, LEASE, "server_1", seconds=3):
        until(lambda: schedules(cluster.extender))
        proxy.pause()
        until(lambda: not schedules(cluster.extender))
        doctor(cluster).has(blocks=["the replica whose turn it is does not schedule"])
        proxy.resume()

    replica = add_replica(cluster)
    name, minor = key_of(replica).name, server_minor(cluster)
    with holding(cluster, LEASE, "stranger_1"):
        set_tag(cluster, f":v1.{minor + 1}.0")
        doctor(cluster).has(blocks=["held by stranger, which is no replica", "is newer than the API server"])
    with holding(cluster, LEASE, f"{name}_1"):
        set_tag(cluster, f":v1.{minor - 1}.9-eks-1@sha256:0")
        doctor(cluster).has(notes=[f"{name} renews the Lease", "fits the API server"])
        set_tag(cluster, f":v1.{minor - 2}.0")
        cluster.annotate(replica, {NEVER_READY: "true"})
        until(lambda: not is_true(cluster.get(replica), "Ready"))
        doctor(cluster).has(
            blocks=["holds the Lease kube-system/vgpu-extender, but is not", "version behind"]
        )
    with holding(cluster, LEASE, f"{name}_1", seconds=1):
        set_tag(cluster, "@sha256:0")
    doctor(cluster).has(blocks=["no replica leads"], warnings=["does not show its version"])

    cluster.delete(DEPLOYMENTS, LEASE)
    cluster.gone(replica)
    add_replica(cluster, hostNetwork=True)
    cluster.create(pod("stuck", scheduler="none") | {"metadata": {**LEASE._asdict(), "labels": OURS}})
    with holding(cluster, LEASE, "A_1"):
        doctor(cluster).has(warnings=["could not take over"], notes=["A renews the Lease"])

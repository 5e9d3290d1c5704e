"""A queued pod cannot outgrow its charge by being resized in place."""

import pytest

from extender.kube.errors import ForbiddenError
from extender.kube.resources import PODS
from extender.values.conditions import is_true
from tests.controllers.admission import add_flavor, add_queue
from tests.controllers.jobs import queues as q
from tests.harness import container, job, pod, stays
from tests.server.accounts import guarded_tenant


def requesting(cpu, name="main", **options):
    return container(name, **options) | {"resources": {"requests": {"cpu": cpu}}}


def resize(cluster, target, field="containers", **requests):
    path = f"/spec/{field}/0/resources/requests"
    changes = [{"op": "add", "path": f"{path}/{name}", "value": value} for name, value in requests.items()]
    return cluster.patch(target, changes, "resize")


def refused():
    return pytest.raises(ForbiddenError, match="cannot be raised in place")


def test_not_even_an_administrator_can_raise_a_queued_pods_requests_but_anyone_can_lower_them(cluster):
    cluster.add_node("a", cards=0, cpu=64)
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": {"cpu": 4}})
    guarded_tenant(cluster)
    cluster.create(job("j", queue="q", containers=[requesting("2")]))
    sidecar = requesting("500m", "sidecar", sidecar=True)
    cluster.create(pod("p", queue="q", containers=[requesting("1")], init=[sidecar]))
    cluster.create(pod("unqueued", containers=[requesting("1")]))
    (of_job,), single = q.running_pods(cluster, "j", 1), cluster.running("p")

    resize(cluster, of_job, cpu="1500m")
    resize(cluster, single, cpu="500m")
    stays(lambda: "deletionTimestamp" not in cluster.get(PODS, "p")["metadata"], 0.5)
    assert is_true(q.workload_of(cluster, "p"), "Admitted")

    cluster.extender.pause()
    try:
        for target, field, requests in (
            (of_job, "containers", {"cpu": "32"}),
            (of_job, "containers", {"memory": "1Gi"}),
            (single, "containers", {"cpu": "501m"}),
            (single, "initContainers", {"cpu": "1"}),
        ):
            with refused():
                resize(cluster, target, field, **requests)
        resize(cluster, cluster.get(PODS, "unqueued"), cpu="32")
    finally:
        cluster.extender.resume()

"""The worst cases whose right result depends on the real process and the real API server."""

from extender.kube.resources import CONFIG_MAPS, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from extender.queueing.keys import PRIORITY_CLASS
from extender.values.conditions import is_true
from tests.controllers.admission import add_flavor, add_queue
from tests.controllers.jobs.queues import is_suspended
from tests.harness import job, pod, until
from tests.harness.replicas import LEASE, schedules
from tests.queueing.objects import CORES, GPU, MEMORY
from tests.server.leases import holding

AMPLE = {"any": {GPU: 10**6, MEMORY: 10**9, CORES: 10**9}}
WITHOUT_PODS = {"spec": {"schedulingGates": [{"name": "example.com/wait"}]}}  # Their holds take the cards.


def test_an_urgent_job_of_200_pods_evicts_200_jobs_without_losing_the_lease(cluster):
    cluster.add_node("n", cards=8, replicas=25)
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 1000})
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": 200}, preemption={"withinClusterQueue": "LowerPriority"})

    def admitted():
        return sum(is_true(workload, "Admitted") for workload in cluster.items(WORKLOADS))

    with holding(cluster, LEASE, "me_1"):
        cluster.extender.restart("--lease", LEASE.name, "--lease-identity", "me")
        until(lambda: schedules(cluster.extender))
        for number in range(200):
            cluster.create(job(f"low-{number}", queue="q", gpu=1, **WITHOUT_PODS))
        until(lambda: admitted() == 200, timeout=120)
        cluster.create(
            job("urgent", queue="q", labels={PRIORITY_CLASS: "high"}, parallelism=200, gpu=1, **WITHOUT_PODS)
        )
        until(lambda: not is_suspended(cluster, "urgent"), timeout=120)
        assert admitted() == 1
        assert cluster.extender.log().count("leading, with 25 nodes") == 1


def test_the_admission_of_24_000_pods_is_stored(cluster):
    """A ConfigMap owns the Workload, so that it needs places but nothing creates its pods."""
    cluster.add_node("n", cards=32, pods=500, replicas=76)
    add_flavor(cluster)
    add_queue(cluster, quotas=AMPLE)
    owner = cluster.create(CONFIG_MAPS, {"metadata": {"name": "owner"}})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}
    pod_set = {"name": "main", "count": 24_000, "template": {"spec": pod("p", gpu=1, gpumem=1500)["spec"]}}
    metadata = {"name": "large", "ownerReferences": [reference]}
    cluster.create(WORKLOADS, {"metadata": metadata, "spec": {"queueName": "q", "podSets": [pod_set]}})
    until(lambda: is_true(cluster.get(WORKLOADS, "large"), "Admitted"), timeout=180)
    status = cluster.get(WORKLOADS, "large")["status"]
    assert status["admission"]["podSetAssignments"][0]["count"] == 24_000
    assert 0 < len(status["heldCards"]) < 24_000

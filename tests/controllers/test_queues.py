"""Queues that are missing, stopped, deleted or incomplete, and Workloads that end early."""

import pytest

from extender.kube.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, RESOURCE_FLAVORS, WORKLOADS
from extender.queueing import keys
from extender.values.conditions import is_true
from tests.api.objects import condition as true_condition
from tests.api.objects import make
from tests.controllers.admission import AMPLE, active, add_flavor, add_queue, pending, start, usage
from tests.controllers.jobs.queues import condition, is_suspended, running_pods, workload_of
from tests.harness import job, pod, until
from tests.provisioning.objects import CHECK_CAPACITY, REQUEST_CRD, check_object
from tests.queueing.objects import GPU, resource_groups


def test_what_is_missing_is_named_and_what_is_in_use_outlives_its_deletion(cluster):
    cluster.add_node("a")
    cluster.create(job("j", queue="q", gpu=1))
    pending(cluster, "j", "LocalQueue q doesn't exist")
    cluster.create(LOCAL_QUEUES, {"metadata": {"name": "q"}, "spec": {"clusterQueue": "cq"}})
    pending(cluster, "j", "ClusterQueue cq doesn't exist")
    active(cluster, LOCAL_QUEUES, "q", "ClusterQueueDoesNotExist")
    spec = {"namespaceSelector": {}, "resourceGroups": resource_groups({"any": 1})}
    cluster.create(CLUSTER_QUEUES, {"metadata": {"name": "cq"}, "spec": spec})
    pending(cluster, "j", "ClusterQueue cq is inactive")
    assert active(cluster, CLUSTER_QUEUES, "cq", "FlavorNotFound").endswith("ResourceFlavor(s): any.")
    add_flavor(cluster)
    (running,) = running_pods(cluster, "j", 1)
    active(cluster, LOCAL_QUEUES, "q", "Ready")

    cluster.delete(RESOURCE_FLAVORS, "any")
    cluster.delete(CLUSTER_QUEUES, "cq")
    active(cluster, CLUSTER_QUEUES, "cq", "Terminating")
    assert cluster.get(RESOURCE_FLAVORS, "any")["metadata"]["finalizers"] == [keys.RESOURCE_IN_USE]
    cluster.finish(running)
    cluster.gone(CLUSTER_QUEUES, "cq")
    cluster.gone(RESOURCE_FLAVORS, "any")


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_queue_needs_its_topology_and_its_checks_which_outlive_their_deletion(cluster, version):
    def create(kind, spec):
        return cluster.create(make(kind, spec, version=version))

    flavor = create("ResourceFlavor", "{nodeLabels: {pool: racked}, topologyName: it}")
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "it", "onFlavors": ["it"]}]}}
    if version == "v1beta1":
        checks = {"admissionChecks": ["it"]}
    queue = create("ClusterQueue", {"resourceGroups": resource_groups({"it": 1}), **checks})
    active(cluster, CLUSTER_QUEUES, "it", "AdmissionCheckNotFound")
    check = create("AdmissionCheck", "{controllerName: example.com/budget}")
    active(cluster, CLUSTER_QUEUES, "it", "AdmissionCheckInactive")
    cluster.patch(check, {"status": {"conditions": [true_condition("Active")]}}, "status")
    active(cluster, CLUSTER_QUEUES, "it", "TopologyNotFound")
    topology = create("Topology", "{levels: [{nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]}")
    active(cluster, CLUSTER_QUEUES, "it", "Ready")

    for obj in (topology, check):
        cluster.delete(obj)
    cluster.patch(queue, {"spec": {"stopPolicy": "Hold"}})
    active(cluster, CLUSTER_QUEUES, "it", "Stopped")  # By now the controller has seen the deletions.
    for obj in (topology, check):
        assert cluster.get(obj)["metadata"]["finalizers"] == [keys.RESOURCE_IN_USE]
    cluster.delete(queue)
    cluster.gone(check)
    assert cluster.find(topology)
    cluster.delete(flavor)
    cluster.gone(topology)


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_queue_with_a_provisioning_check_becomes_active_by_itself(cluster, version):
    config = {
        "provisioningClassName": CHECK_CAPACITY,
        "managedResources": [GPU],
        "retryStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 0},
    }
    check = check_object()["spec"] | ({"retryDelayMinutes": 5} if version == "v1beta1" else {})
    strategy = {"admissionChecks": [{"name": "grow", "onFlavors": ["grow"]}]}
    queue = {"resourceGroups": resource_groups({"grow": 4}), "admissionChecksStrategy": strategy}
    cluster.apply(REQUEST_CRD)
    for kind, spec in (
        ("ResourceFlavor", None),
        ("ClusterQueue", queue),
        ("LocalQueue", {"clusterQueue": "grow"}),
        ("AdmissionCheck", check),
        ("ProvisioningRequestConfig", config),
    ):
        cluster.create(make(kind, spec, "grow", version))
    active(cluster, CLUSTER_QUEUES, "grow", "Ready")
    active(cluster, LOCAL_QUEUES, "grow", "Ready")


def test_fields_without_effect_are_named(cluster):
    add_queue(cluster, "by-usage", admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
    active(cluster, CLUSTER_QUEUES, "by-usage", "Ready")
    assert "does not turn on admissionFairSharing" in until(lambda: cluster.events("by-usage"))[0]["message"]

    weight = {"fairSharing": {"weight": 2}}
    add_queue(cluster, "weighted", **weight)
    cluster.patch(LOCAL_QUEUES, "weighted", {"spec": weight})
    cluster.create(COHORTS, {"metadata": {"name": "weighted"}, "spec": weight})

    def warned():
        events = [e for e in cluster.events("weighted") if "fairSharing.weight has no effect" in e["message"]]
        return sorted(e["involvedObject"]["kind"] for e in events)

    until(lambda: warned() == ["ClusterQueue", "Cohort", "LocalQueue"])
    active(cluster, CLUSTER_QUEUES, "weighted", "Ready")


def test_draining_either_queue_stops_the_job_until_the_queue_restarts(cluster):
    cluster.add_node("a")
    add_queue(cluster)
    start(cluster, "j", gpu=1)
    for resource in (CLUSTER_QUEUES, LOCAL_QUEUES):
        cluster.patch(resource, "q", {"spec": {"stopPolicy": "HoldAndDrain"}})
        assert condition(cluster, "j", "Requeued", "False")["reason"] == f"{resource.kind}Stopped"
        assert is_suspended(cluster, "j")
        usage(cluster, "q", {})
        cluster.patch(resource, "q", {"spec": {"stopPolicy": "None"}})
        assert condition(cluster, "j", "Requeued")["reason"] == f"{resource.kind}Restarted"
        running_pods(cluster, "j", 1)


def test_a_workload_without_an_owner_needs_quota_but_no_card(cluster):
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": 1})
    spec = {"queueName": "q", "podSets": [{"template": {"spec": pod("p", gpu=1)["spec"]}}]}
    first, second = (cluster.create(WORKLOADS, {"metadata": {"name": n}, "spec": spec}) for n in ("x", "y"))
    usage(cluster, "q", {("any", GPU): "1"})
    assert [is_true(cluster.get(each), "Admitted") for each in (first, second)] == [True, False]
    cluster.patch(first, {"spec": {"active": False}})
    until(lambda: is_true(cluster.get(second), "Admitted"))
    cluster.delete(second)
    usage(cluster, "q", {})


@pytest.mark.extender(
    kueue={
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "waitForPodsReady": {"timeout": "4s"},
    }
)
def test_time_limits_return_quota_and_cards(cluster):
    cluster.add_node("a", cards=2)
    add_queue(cluster)
    cluster.create(job("stuck", queue="q", gpu=1, spec={"schedulingGates": [{"name": "example.com/never"}]}))
    cluster.create(job("slow", queue="q", gpu=1, labels={keys.MAX_EXEC_TIME: "2"}))
    assert condition(cluster, "slow", "Evicted")["reason"] == "DeactivatedDueToMaximumExecutionTimeExceeded"
    assert condition(cluster, "stuck", "Evicted")["reason"] == "PodsReadyTimeout"
    assert workload_of(cluster, "stuck")["status"]["requeueState"]["count"] == 1
    usage(cluster, "q", {})
    cluster.create(pod("both", gpu=2))
    cluster.running("both")


@pytest.mark.extender(config={"queueing": {"enabled": False}})
def test_with_the_stage_off_labelled_work_is_only_scheduled(cluster):
    cluster.add_node("a", cards=2)
    cluster.create(pod("p", queue="missing", gpu=1))
    assert cluster.slices(start(cluster, "j", queue="missing", gpu=1, gpumem=1000))[0][0][1] == 1000
    cluster.running("p")
    assert "kueue.x-k8s.io" not in cluster.kubectl("get", "mutatingwebhookconfigurations", "-o", "yaml")


def test_after_a_burst_of_admissions_every_waiting_job_says_why_and_the_figures_are_right(cluster):
    cluster.add_node("a", cards=2)
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": AMPLE | {GPU: 12}})
    for number in range(15):
        cluster.create(job(f"j{number}", queue="q", gpu=1, gpumem=100))
    for number in range(12, 15):
        pending(cluster, f"j{number}", f"insufficient unused quota for {GPU}")

    def figures(resource):
        status = cluster.get(resource, "q")["status"]
        return status["admittedWorkloads"], status["pendingWorkloads"]

    until(lambda: figures(CLUSTER_QUEUES) == figures(LOCAL_QUEUES) == (12, 3))

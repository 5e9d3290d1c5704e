"""Fit and charge follow the pod that Kubernetes will create, not its template."""

import threading

import pytest

from extender.kube.errors import ApiError
from extender.kube.resources import CLUSTER_QUEUES, LIMIT_RANGES, PODS, RUNTIME_CLASSES, WORKLOADS
from extender.manifests.inputs import SERVICE_ACCOUNT
from extender.values.conditions import find_condition
from tests.controllers.admission import AMPLE, add_flavor, add_queue, pending, start, usage
from tests.controllers.jobs.queues import condition, event, running_pods, workload_of
from tests.controllers.test_fit import admit_without_starting, ungate
from tests.harness import container, job, pod, until
from tests.harness.webhook import RefusedError, foreign_webhook
from tests.queueing.objects import CORES, GPU, MEMORY

SIDECAR = [{"op": "add", "path": "/spec/initContainers", "value": [container("proxy", cpu=1, sidecar=True)]}]
DEFAULT_REQUEST = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "500m"}}]}


def charge_of(api, name):
    return workload_of(api, name)["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]


def app_of(request):
    return request["object"]["metadata"]["labels"]["app"]


@pytest.fixture
def like_gke(cluster):
    """The API server adds a toleration for each extended resource that a pod asks for."""
    server = cluster.control_plane.api_server
    plain = server.process.command
    server.process.command = [*plain, "--enable-admission-plugins=ExtendedResourceToleration"]
    server.process.kill()
    server.start()
    cluster.extender.restart()
    yield cluster
    server.process.command = plain
    server.process.kill()
    server.start()
    cluster.extender.kill()


def test_a_toleration_that_the_api_server_adds_counts_also_after_a_restart(like_gke):
    cluster = like_gke
    cluster.add_node("a", taints=[{"key": GPU, "value": "present"}])
    add_queue(cluster)
    waiting = admit_without_starting(cluster, "first", gpu=1)
    cluster.extender.restart()
    cluster.create(job("second", queue="q", gpu=1))
    pending(cluster, "second", "insufficient free cards")
    cluster.finish(ungate(cluster, waiting))
    running_pods(cluster, "second", 1)


def test_limits_stand_in_for_requests_as_in_kubernetes(cluster):
    cluster.add_node("a", cards=0)
    add_queue(cluster, quotas=None)
    add_queue(cluster, "small", {"any": {"cpu": 2}})
    cluster.create(job("whole", queue="small", spec={"resources": {"limits": {"cpu": "8"}}}))
    pending(cluster, "whole", "current podset request (8) > maximum capacity (2)")
    cluster.create(LIMIT_RANGES, {"metadata": {"name": "range"}, "spec": DEFAULT_REQUEST})
    running = start(cluster, "limited", cpu=6)
    assert (
        charge_of(cluster, "limited")
        == running["spec"]["containers"][0]["resources"]["requests"]
        == {"cpu": "6"}
    )


def test_a_runtime_class_chooses_the_flavor(cluster):
    for name in ("first", "second"):
        cluster.add_node(name, labels={"pool": name})
        add_flavor(cluster, name, nodeLabels={"pool": name})
    add_queue(cluster, quotas={"first": AMPLE, "second": AMPLE})
    selecting = {"handler": "vm", "scheduling": {"nodeSelector": {"pool": "second"}}}
    cluster.create(RUNTIME_CLASSES, {"metadata": {"name": "vm"}} | selecting)
    assert start(cluster, "j", gpu=1, spec={"runtimeClassName": "vm"})["spec"]["nodeName"] == "second"


def test_an_injected_sidecar_is_charged_and_equal_templates_cost_one_dry_run(cluster):
    dry_runs = []

    def inject(request):
        dry_runs.extend([app_of(request)] * request["dryRun"])
        return None if "initContainers" in request["object"]["spec"] else SIDECAR

    cluster.add_node("a", cards=4)
    add_queue(cluster)
    start(cluster, "earlier", gpu=1, gpumem=1000)
    with foreign_webhook(cluster, inject):
        for name in ("one", "two", "three"):
            equal = job("sweep", queue="q", gpu=1, gpumem=1000)
            equal["metadata"]["name"] = name
            cluster.create(equal)
        running_pods(cluster, "sweep", 3)
        assert dry_runs == ["sweep"]
        cluster.extender.restart()
        start(cluster, "later", gpu=1, gpumem=1000)
    usage(cluster, "q", {("any", GPU): "5", ("any", MEMORY): "5k", ("any", "cpu"): "4"})


def test_what_a_webhook_adds_need_not_be_covered_by_the_queue(cluster):
    cluster.add_node("a")
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": {MEMORY: 9999}})
    with foreign_webhook(cluster, lambda _: SIDECAR):
        start(cluster, "j", gpumem=1000)
    assert charge_of(cluster, "j") == {MEMORY: "1k"}


@pytest.mark.extender(config={"queueing": {"charge": "kueue"}})
def test_kueues_arithmetic_charges_the_template_and_the_fit_follows_the_pod(cluster):
    cluster.add_node("a", cards=0, cpu="8")
    add_queue(cluster)
    cluster.create(LIMIT_RANGES, {"metadata": {"name": "range"}, "spec": DEFAULT_REQUEST})
    with foreign_webhook(cluster, lambda _: SIDECAR):
        start(cluster, "first", cpu=6)
        assert charge_of(cluster, "first") == {"cpu": "500m"}
        cluster.create(job("second", queue="q", cpu=1))
        pending(cluster, "second", "a pod needs 2 cpu")


def test_a_slow_or_refused_dry_run_delays_only_its_own_workload(cluster):
    answer_now = threading.Event()

    def answer(request):
        if request["dryRun"] and app_of(request) == "refused":
            raise RefusedError("only controllers may create pods")
        if app_of(request) == "slow":
            answer_now.wait(60)

    cluster.add_node("a", cards=3)
    add_queue(cluster)
    with foreign_webhook(cluster, answer):
        cluster.create(job("slow", queue="q", gpu=1))
        start(cluster, "quick", gpu=1)
        start(cluster, "refused", gpu=1)
        assert find_condition(workload_of(cluster, "slow"), "Admitted") is None
        answer_now.set()
        running_pods(cluster, "slow", 1)
    failure = event(cluster, workload_of(cluster, "refused")["metadata"]["name"], "DryRunFailed")
    assert "only controllers may create pods" in failure["message"]


def test_a_workload_whose_pods_our_webhook_would_refuse_holds_nothing(cluster):
    cluster.add_node("a")
    add_queue(cluster)
    privileged = container(gpu=1) | {"securityContext": {"privileged": True}}
    template = {"spec": pod("p", containers=[privileged])["spec"]}
    owner = {"apiVersion": "example.com/v1", "kind": "Training", "name": "t", "uid": "1"}
    metadata = {"name": "w", "labels": {"kueue.x-k8s.io/job-name": "t"}, "ownerReferences": [owner]}
    cluster.create(
        WORKLOADS, {"metadata": metadata, "spec": {"queueName": "q", "podSets": [{"template": template}]}}
    )
    pending(cluster, "t", "its pods would be refused: container main is privileged")
    start(cluster, "next", gpu=1)


def test_our_account_can_create_pods_only_as_a_dry_run(cluster):
    ours = cluster.acting_as(cluster.kubeconfig_for(SERVICE_ACCOUNT, "kube-system"))
    with pytest.raises(ApiError, match="may create pods only as a dry run"):
        ours.create(pod("p"))
    assert not cluster.items(PODS)


def test_a_whole_card_is_not_free_while_its_node_has_yet_to_register(cluster):
    labels = {"nvidia.com/gpu.memory": "15360"}
    cluster.add_node("a", cards=0, labels=labels | {"gpu": "on"})
    add_flavor(cluster, nodeLabels=labels)
    add_queue(cluster)
    cluster.annotate(cluster.get(CLUSTER_QUEUES, "q"), {"vgpu-extender/check-fit": "false"})
    cluster.create(job("j", queue="q", gpu=1))
    condition(cluster, "j", "Admitted")
    assert until(lambda: charge_of(cluster, "j")) == {GPU: "1", MEMORY: "15360", CORES: "100"}

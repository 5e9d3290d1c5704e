"""The pod sets of each custom kind. The expected ones follow Kueue v0.19.2 and the operators' sources."""

import pytest

from extender.config.kinds import KindSection
from extender.jobs.framework import validation
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.registry import KINDS
from extender.queueing import keys
from extender.queueing.settings import FRAMEWORKS
from extender.values.paths import set_at, value_at
from extender.values.requests import pod_requests
from tests.harness import job, pod
from tests.jobs.custom import Cluster, kind_of
from tests.jobs.objects import stored
from tests.kinds import objects as o

LAUNCHER = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
NODE = {"container": "node", "gpu": None}
MPI_JOBS = [o.replicated_job("launcher", pods=NODE, labels=LAUNCHER), o.replicated_job("node", pods=NODE)]


def edited(obj, path, value):
    *parents, field = (int(part) if part.isdecimal() else part for part in path.split("."))
    if isinstance(parent := value_at(obj, tuple(parents)), dict | list):
        parent[field] = value
    else:
        set_at(obj, (*parents, field), value)
    return obj


def group(**fields):
    spec = o.ray_spec()
    spec["workerGroupSpecs"][0] |= fields
    return o.ray_cluster(cluster=spec)


def pod_sets(obj, *others):
    cluster = Cluster(obj, *others)
    return {each.name: each for each in cluster.job().pod_sets()}


def test_the_registry_has_every_framework_that_the_settings_know():
    assert sorted(kind.framework for kind in KINDS) == sorted(FRAMEWORKS)


@pytest.mark.parametrize(
    ("obj", "counts"),
    [
        (o.job_set(jobs=[o.replicated_job("a", replicas=3, parallelism=4)]), {"a": 12}),
        (
            edited(
                o.job_set(jobs=[o.replicated_job("a", 3, 4)]),
                "spec.replicatedJobs.0.template.spec.completions",
                2,
            ),
            {"a": 6},
        ),
        (
            edited(o.kubeflow_job("TFJob"), "spec.tfReplicaSpecs.PS", {"template": o.template()}),
            {"chief": 1, "ps": 1, "worker": 2},
        ),
        (group(numOfHosts=4), {"head": 1, "gpus": 8}),
        (group(replicas=0, minReplicas=3), {"head": 1, "gpus": 3}),
        (group(replicas=20), {"head": 1, "gpus": 8}),
        (group(suspend=True, groupName="GPUs"), {"head": 1, "gpus": 0}),
        (o.ray_job(spec={"submissionMode": "HTTPMode"}), {"head": 1, "gpus": 2}),
        (o.leader_worker_set(size=1), {"leader": 1, "worker": 0}),
        (
            o.app_wrapper(pod("p"), job("x", parallelism=3), o.ray_job(), name="a.b"),
            {"a-b-0": 1, "a-b-1": 3, "a-b-2": 1, "a-b-3": 2},
        ),
        pytest.param(
            o.app_wrapper(
                {
                    "template": o.kubeflow_job("JAXJob", workers=5),
                    "podSets": [{"path": "template.spec.jaxReplicaSpecs.Worker.template", "replicas": 1}],
                }
            ),
            {"j-0": 5},
            id="a declaration that understates",
        ),
        (
            o.app_wrapper(
                {"template": o.declared_job(), "podSets": [{"path": "template.spec.tasks[0].pod"}]}
            ),
            {"j-0": 1},
        ),
        (edited(o.declared_job(), "spec.tasks.0.size", 3), {"driver": 1, "trial": 6}),
    ],
)
def test_pod_sets_have_kueues_names_and_the_counts_that_the_operator_will_run(obj, counts):
    assert [(name, each.count) for name, each in pod_sets(obj).items()] == list(counts.items())


@pytest.mark.parametrize(
    ("runtime", "counts", "with_cards"),
    [
        (o.runtime(), {"node": 3}, ["node"]),
        (o.runtime(jobs=MPI_JOBS, policy={"mpi": {}}), {"launcher": 1, "node": 3}, ["launcher"]),
        (
            o.runtime(jobs=MPI_JOBS, policy={"mpi": {"runLauncherAsNode": True}}),
            {"launcher": 1, "node": 2},
            ["launcher", "node"],
        ),
    ],
)
def test_a_train_job_gets_the_pod_sets_of_the_job_set_that_trainer_will_make(runtime, counts, with_cards):
    found = pod_sets(o.train_job(nodes=3), runtime)
    assert {name: each.count for name, each in found.items()} == counts
    assert [name for name, each in found.items() if pod_requests(each.template["spec"])] == with_cards


def test_a_train_jobs_own_patches_decide_where_it_can_run():
    placement = {
        "nodeSelector": {"zone": "b"},
        "tolerations": [{"key": "own"}],
        "volumes": [{"name": "data"}],
    }
    patch = {"name": "node", "template": {"spec": {"template": {"spec": placement}}}}
    entry = {"manager": "user", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [patch]}}}}
    (node,) = pod_sets(edited(o.train_job(), "spec.runtimePatches", [entry]), o.runtime()).values()
    assert placement.items() <= node.template["spec"].items()


@pytest.mark.parametrize(
    ("obj", "millicores", "mebibytes"),
    [
        (o.ray_job(), 0, 0),
        (o.ray_job(cluster=o.ray_spec(enableInTreeAutoscaling=True)), 500, 512),
        (
            o.ray_job(
                cluster=o.ray_spec(
                    enableInTreeAutoscaling=True, autoscalerOptions={"resources": {"limits": {"cpu": "2"}}}
                )
            ),
            2000,
            0,
        ),
        (o.ray_job(spec={"submissionMode": "SidecarMode"}), 500, 200),
        (o.ray_job(cluster=o.ray_spec(gcsFaultToleranceOptions={})), 200, 256),
    ],
)
def test_the_head_of_a_ray_cluster_is_charged_for_what_kuberay_adds(obj, millicores, mebibytes):
    requests = pod_requests(pod_sets(obj)["head"].template["spec"])
    assert (requests.get("cpu", 0) * 1000, requests.get("memory", 0) / 2**20) == (millicores, mebibytes)


def with_topology(obj):
    template = obj["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    mark(template, "annotations", f"{keys.GROUP}/podset-required-topology", "no rack")
    return obj


CONTAINERS = "spec.driver.spec.containers"


@pytest.mark.parametrize(
    ("obj", "fault"),
    [
        (group(groupName="head"), "another pod set is called head"),
        (group(groupName="a_b"), "DNS label"),
        (group(replicas="2"), "replicas: must be a whole number"),
        (group(replicas=2**30, maxReplicas=2**30, numOfHosts=4), "at most 2147483647 pods"),
        (o.job_set(jobs=[o.replicated_job(f"j{n}") for n in range(19)]), "at most 18 pod sets"),
        (o.custom(o.RAY, "RayJob", "j", {}), "has no pod template"),
        (o.ray_job(spec={"shutdownAfterJobFinishes": False}), "shutdownAfterJobFinishes"),
        (o.ray_job(spec={"clusterSelector": {"a": "b"}}), "cannot also select a cluster"),
        (o.ray_service(cluster=o.ray_spec(enableInTreeAutoscaling=True)), "autoscale only with"),
        (o.job_set(elastic=True), "a JobSet cannot be elastic"),
        (o.leader_worker_set(elastic=True), "scaled without it"),
        (o.leader_worker_set(labels={keys.PREBUILT_WORKLOAD: "w"}), "cannot use a prebuilt Workload"),
        (o.ray_job(elastic=True, labels={keys.PREBUILT_WORKLOAD: "w"}), "an elastic job cannot use"),
        (edited(o.kubeflow_job("TFJob"), "spec.tfReplicaSpecs.worker", {}), "'worker' is not one of Chief"),
        (
            edited(o.kubeflow_job("MPIJob"), "spec.runPolicy.managedBy", f"{keys.GROUP}/multikueue"),
            "MultiKueue",
        ),
        (with_topology(o.kubeflow_job("PyTorchJob")), "must be the key of a node label"),
        (o.app_wrapper(o.kubeflow_job("TFJob")), "the pod sets of a TFJob must be declared"),
        (o.app_wrapper({"template": job("x"), "podSets": [{"path": "template.spec"}]}), "every pod template"),
        (o.app_wrapper(*[{"kind": "Service"}] * 1001), "at most 1000"),
        (edited(o.declared_job(), CONTAINERS, []), "needs a container"),
        (edited(o.declared_job(), CONTAINERS, ["main"]), "must be a list of containers"),
        (edited(o.declared_job(), CONTAINERS, [{"name": "c"}] * 128), "at most 128 containers"),
        (edited(o.declared_job(), "spec.driver.metadata.labels", ["a"]), "labels: must be a mapping"),
        (edited(o.declared_job(), f"{CONTAINERS}.0.resources.limits", ["cpu"]), "must be mappings"),
        (edited(o.declared_job(), f"{CONTAINERS}.0.resources.limits", {"cpu": "lots"}), "not a quantity"),
    ],
)
def test_a_fault_is_named(obj, fault):
    kind = kind_of(obj)
    kind.suspend(obj)
    assert fault in "; ".join(validation.validate(kind, obj, None))


def test_a_kind_whose_crd_drops_what_we_write_is_refused():
    for obj, field in ((o.job_set(), "spec.suspend"), (o.train_job(), "Kubeflow Trainer can store from")):
        assert field in validation.validate(kind_of(obj), obj, None)[0]


def test_a_fault_that_a_job_already_had_does_not_block_an_edit():
    old, new = (stored(o.ray_cluster(cluster=o.ray_spec(n, enableInTreeAutoscaling=True))) for n in (1, 2))
    assert validation.validate(kind_of(new), new, old) == []


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"apiVersion": "batch/v1"}, "apiVersion"),
        ({"apiVersion": o.RAY, "kind": "RayJob"}, "is built in"),
        ({"suspend": "metadata.labels.x"}, "under spec"),
        ({"suspend": "spec.a'] || true"}, "suspend"),
        ({"podSets": [{"template": "spec.pod"}]}, "give either name"),
        ({"podSets": [{"name": "a", "template": "spec.pod"}] * 2}, "two have the same name"),
        ({"ready": {"field": "status.phase"}}, "give either condition"),
    ],
)
def test_a_mistake_in_a_declared_kind_is_named(change, fault):
    with pytest.raises(ValueError, match=fault):
        KindSection.model_validate(o.DECLARED | change)

"""Objects of every custom kind, laid out as their projects' own CRDs have them."""

from extender.queueing import keys
from tests.harness import pod

RAY = "ray.io/v1"
TRAINER = "trainer.kubeflow.org/v1alpha1"
# Each Kubeflow kind's version, the field that has its replica types, and the types that the tests use.
KUBEFLOW = {
    "PyTorchJob": ("v1", "pytorchReplicaSpecs", ("Master", "Worker")),
    "TFJob": ("v1", "tfReplicaSpecs", ("Chief", "Worker")),
    "XGBoostJob": ("v1", "xgbReplicaSpecs", ("Master", "Worker")),
    "PaddleJob": ("v1", "paddleReplicaSpecs", ("Master", "Worker")),
    "JAXJob": ("v1", "jaxReplicaSpecs", ("Worker",)),
    "MPIJob": ("v2beta1", "mpiReplicaSpecs", ("Launcher", "Worker")),
}
# A kind of the tests' own. It has the name of one of Kubernetes' kinds, as Volcano's has.
DECLARED = {
    "apiVersion": "sweeps.example.com/v1",
    "kind": "Job",
    "plural": "jobs",
    "suspend": "spec.paused",
    "podSets": [
        {"name": "driver", "template": "spec.driver"},
        {"forEach": "spec.tasks", "nameField": "name", "template": "pod", "count": ["trials", "size"]},
    ],
    "succeeded": {"field": "status.phase", "values": ["Done"]},
    "failed": {"condition": "Aborted"},
}


def template(container="main", restart="Never", **options):
    built = pod(
        "", spec=options.pop("spec", None), labels=options.pop("labels", None), **{"gpu": 1} | options
    )
    built["spec"]["containers"][0]["name"], built["spec"]["restartPolicy"] = container, restart
    metadata = {section: entries for section, entries in built["metadata"].items() if entries}
    return {"metadata": metadata, "spec": built["spec"]} if metadata else {"spec": built["spec"]}


def custom(api_version, kind, name, spec, queue="q", labels=None, elastic=False):
    metadata = {"name": name, "labels": ({keys.QUEUE_NAME: queue} if queue else {}) | (labels or {})}
    if elastic:
        metadata["annotations"] = {keys.ELASTIC_JOB: "true"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def kubeflow_job(kind, name="j", workers=2, pods=None, **metadata):
    version, field, types = KUBEFLOW[kind]
    container = {"PyTorchJob": "pytorch", "TFJob": "tensorflow"}.get(kind, kind.lower().removesuffix("job"))
    replicas = {
        each: {"replicas": workers if each == "Worker" else 1, "template": template(container, **pods or {})}
        for each in types
    }
    return custom(f"kubeflow.org/{version}", kind, name, {field: replicas}, **metadata)


def replicated_job(name, replicas=1, parallelism=1, pods=None, labels=None):
    spec = {"parallelism": parallelism, "completions": parallelism, "template": template(**pods or {})}
    job = {"metadata": {"labels": labels}, "spec": spec} if labels else {"spec": spec}
    return {"name": name, "replicas": replicas, "template": job}


def job_set(name="j", jobs=None, **metadata):
    jobs = jobs or [replicated_job("driver"), replicated_job("workers", replicas=2)]
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": jobs}, **metadata)


def runtime(name="torch", kind="ClusterTrainingRuntime", jobs=None, policy=None):
    trainer = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    jobs = jobs or [replicated_job("node", pods={"container": "node", "gpu": None}, labels=trainer)]
    spec = {"mlPolicy": policy or {"numNodes": 1}, "template": {"spec": {"replicatedJobs": jobs}}}
    return custom(TRAINER, kind, name, spec, queue="")


def train_job(name="j", nodes=3, runtime_kind="ClusterTrainingRuntime", **metadata):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {"nvidia.com/gpu": "1"}}}
    spec = {"runtimeRef": {"name": "torch", "kind": runtime_kind}, "trainer": trainer}
    return custom(TRAINER, "TrainJob", name, spec, **metadata)


def ray_spec(workers=2, **fields):
    group = {"groupName": "gpus", "replicas": workers, "minReplicas": 0, "maxReplicas": 8}
    return {
        "headGroupSpec": {"template": template()},
        "workerGroupSpecs": [group | {"template": template()}],
        **fields,
    }


def ray_cluster(name="j", cluster=None, **metadata):
    return custom(RAY, "RayCluster", name, cluster or ray_spec(), **metadata)


def ray_job(name="j", cluster=None, spec=None, **metadata):
    whole = {"entrypoint": "train", "shutdownAfterJobFinishes": True, "rayClusterSpec": cluster or ray_spec()}
    return custom(RAY, "RayJob", name, whole | (spec or {}), **metadata)


def ray_service(name="j", cluster=None, **metadata):
    return custom(RAY, "RayService", name, {"rayClusterConfig": cluster or ray_spec()}, **metadata)


def leader_worker_set(name="j", replicas=1, size=3, leader=True, **metadata):
    group = {"size": size, "workerTemplate": template(restart="Always")}
    if leader:
        group["leaderTemplate"] = template(restart="Always")
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec, **metadata)


def app_wrapper(*wrapped, name="j", **metadata):
    components = [each if "template" in each else {"template": each} for each in wrapped]
    return custom(
        "workload.codeflare.dev/v1beta2", "AppWrapper", name, {"components": components}, **metadata
    )


def declared_job(name="j", **metadata):
    spec = {"driver": template(), "tasks": [{"name": "trial", "trials": 2, "pod": template()}]}
    return custom(DECLARED["apiVersion"], DECLARED["kind"], name, spec, **metadata)

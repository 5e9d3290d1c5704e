"""Small CRDs for the custom kinds. They have each project's names, and accept any content."""

from extender.kube.resources import CRDS, Resource
from tests.kinds.objects import DECLARED, KUBEFLOW, RAY, TRAINER


def _resource(api_version, kind):
    return Resource(api_version, kind, f"{kind.lower()}s")


KUBEFLOW_JOBS = {kind: _resource(f"kubeflow.org/{version}", kind) for kind, (version, *_) in KUBEFLOW.items()}
PYTORCH_JOBS = KUBEFLOW_JOBS["PyTorchJob"]
JOB_SETS = _resource("jobset.x-k8s.io/v1alpha2", "JobSet")
TRAIN_JOBS = _resource(TRAINER, "TrainJob")
RUNTIMES = _resource(TRAINER, "TrainingRuntime")
CLUSTER_RUNTIMES = _resource(TRAINER, "ClusterTrainingRuntime")
RAY_CLUSTERS, RAY_JOBS, RAY_SERVICES = (
    _resource(RAY, f"Ray{each}") for each in ("Cluster", "Job", "Service")
)
LEADER_WORKER_SETS = _resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
APP_WRAPPERS = _resource("workload.codeflare.dev/v1beta2", "AppWrapper")
DECLARED_JOBS = Resource(DECLARED["apiVersion"], DECLARED["kind"], DECLARED["plural"])

BUILT_IN = (
    *KUBEFLOW_JOBS.values(),
    *(JOB_SETS, TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES),
    *(RAY_CLUSTERS, RAY_JOBS, RAY_SERVICES, LEADER_WORKER_SETS, APP_WRAPPERS),
)


def crd(resource):
    group, version = resource.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": resource.kind, "plural": resource.plural},
            "scope": "Cluster" if resource == CLUSTER_RUNTIMES else "Namespaced",
            "versions": [served | {"schema": schema}],
        },
    }

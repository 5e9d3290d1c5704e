"""A queue of whole cards, and ways to look at what it does."""

from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.kube.resources import CLUSTER_QUEUES, JOBS, LOCAL_QUEUES, PODS, RESOURCE_FLAVORS, WORKLOADS
from extender.queueing import keys
from extender.values.conditions import find_condition
from extender.values.objects import Json, key_of, labels_of
from tests.harness import pod, until
from tests.harness.api import Api

GPU = "nvidia.com/gpu"
TOLERATION = {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}

# For the tests that need a Configuration of Kueue's. They share it, so that they share a server too.
CONFIGURED = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "waitForPodsReady": {"timeout": "1m", "recoveryTimeout": "2s"},
    "integrations": {
        "frameworks": ["batch/job", "pod", "deployment", "statefulset"],
        "externalFrameworks": ["Run.v1.example.com"],
    },
}


def member(name: str, total: int, annotations: Json | None = None) -> Json:
    """Build a pod of the group `g`."""
    annotations = {TOTAL_COUNT: str(total)} | (annotations or {})
    return pod(name, queue="q", gpu=1, labels={keys.POD_GROUP_NAME: "g", "app": "g"}, annotations=annotations)


def resource_groups(**quotas: int) -> list[Json]:
    flavors = [{"name": name, "resources": [{"name": GPU, "nominalQuota": n}]} for name, n in quotas.items()]
    return [{"coveredResources": [GPU], "flavors": flavors}]


def add_flavor(api: Api, name: str) -> None:
    api.add_node(name, cards=4, labels={f"pool-{name}": "yes"})
    spec = {"nodeLabels": {f"pool-{name}": "yes"}, "tolerations": [TOLERATION]}
    api.create(RESOURCE_FLAVORS, {"metadata": {"name": name}, "spec": spec})


def add_queue(api: Api, gpus: int, name: str = "q") -> None:
    add_flavor(api, "a")
    spec = {"namespaceSelector": {}, "resourceGroups": resource_groups(a=gpus)}
    api.create(CLUSTER_QUEUES, {"metadata": {"name": "cq"}, "spec": spec})
    api.create(LOCAL_QUEUES, {"metadata": {"name": name}, "spec": {"clusterQueue": "cq"}})


def set_quota(api: Api, **quotas: int) -> None:
    api.patch(CLUSTER_QUEUES, "cq", {"spec": {"resourceGroups": resource_groups(**quotas)}})


def wait_for_usage(api: Api, gpus: int) -> None:
    def reached() -> bool:
        flavors = api.get(CLUSTER_QUEUES, "cq")["status"]["flavorsUsage"]
        assert sum(int(each["total"]) for flavor in flavors for each in flavor["resources"]) == gpus
        return True

    until(reached)


def workloads_of(api: Api, job: str) -> list[Json]:
    return api.items(WORKLOADS, labelSelector=f"{keys.JOB_NAME}={job}")


def workload_of(api: Api, job: str) -> Json:
    return until(lambda: workloads_of(api, job))[0]


def condition(api: Api, job: str, kind: str, status: str = "True") -> Json:
    """Wait for a condition of the job's Workload."""

    def reached() -> Json:
        workload = workload_of(api, job)
        found = find_condition(workload, kind)
        assert found, workload.get("status")
        assert found["status"] == status, workload["status"]
        return found

    return until(reached)


def set_active(api: Api, job: str, active: bool) -> None:
    api.patch(workload_of(api, job), {"spec": {"active": active}})


def running_pods(api: Api, app: str, count: int) -> list[Json]:
    def reached() -> list[Json]:
        pods = [pod for pod in api.items(PODS) if labels_of(pod).get("app") == app]
        pods = [
            p for p in pods if p["status"]["phase"] == "Running" and "deletionTimestamp" not in p["metadata"]
        ]
        assert len(pods) == count, [key_of(pod).name for pod in pods]
        return pods

    return until(reached)


def is_suspended(api: Api, job: str) -> bool:
    return api.get(JOBS, job)["spec"]["suspend"]


def is_gated(api: Api, pod: str) -> bool:
    return {"name": keys.ADMISSION_GATE} in api.get(PODS, pod)["spec"].get("schedulingGates", ())


def event(api: Api, name: str, reason: str) -> Json:
    def mine() -> list[Json]:
        return [
            e
            for e in api.events(name)
            if (e["reason"], e["metadata"]["namespace"]) == (reason, api.namespace)
        ]

    return until(mine)[0]


def gated_pods(api: Api, app: str, count: int) -> list[Json]:
    def reached() -> list[Json]:
        pods = [p for p in api.items(PODS, labelSelector=f"app={app}") if "schedulingGates" in p["spec"]]
        assert len(pods) == count, [key_of(pod).name for pod in pods]
        return pods

    return until(reached)


def uids(objects: list[Json]) -> set[str]:
    return {each["metadata"]["uid"] for each in objects}

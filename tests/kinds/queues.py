"""A queue that covers cpu and memory beside cards, and ways to look at the gangs in it."""

from extender.kube.resources import (
    CLUSTER_QUEUES,
    LOCAL_QUEUES,
    PODS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
)
from extender.queueing import keys
from extender.values.objects import key_of, labels_of
from tests.controllers.jobs import queues as q
from tests.harness import job, until
from tests.kinds.crds import BUILT_IN, DECLARED_JOBS
from tests.kinds.objects import DECLARED
from tests.server.accounts import account, guarded_tenant

# The tests of custom kinds share it, so that they share a server too.
CONFIG = {"queueing": {"kinds": [DECLARED]}}


def _resource_groups(gpus):
    quotas = {q.GPU: gpus, "cpu": 100, "memory": "100Gi"}
    resources = [{"name": name, "nominalQuota": quota} for name, quota in quotas.items()]
    return [{"coveredResources": [*quotas], "flavors": [{"name": "a", "resources": resources}]}]


def add_queue(api, gpus, name="q"):
    """Add a queue whose one flavor has a node of four cards."""
    q.add_flavor(api, "a")
    spec = {
        "namespaceSelector": {},
        "resourceGroups": _resource_groups(gpus),
        "preemption": {"withinClusterQueue": "LowerPriority"},
    }
    api.create(CLUSTER_QUEUES, {"metadata": {"name": "cq"}, "spec": spec})
    api.create(LOCAL_QUEUES, {"metadata": {"name": name}, "spec": {"clusterQueue": "cq"}})


def set_quota(api, gpus):
    api.patch(CLUSTER_QUEUES, "cq", {"spec": {"resourceGroups": _resource_groups(gpus)}})


def add_urgent_job(api, gpus, queue="q"):
    api.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 10})
    api.create(job("urgent", queue=queue, gpu=gpus, labels={keys.PRIORITY_CLASS: "urgent"}))


def wait_for_usage(api, gpus):
    def reached():
        (flavor,) = api.get(CLUSTER_QUEUES, "cq")["status"]["flavorsUsage"]
        assert {each["name"]: each["total"] for each in flavor["resources"]}[q.GPU] == str(gpus)
        return True

    until(reached)


def pod_sets(workload):
    return {each["name"]: each["count"] for each in workload["spec"]["podSets"]}


def workload_names(api):
    return [key_of(each).name for each in api.items(WORKLOADS)]


def started_pods(api):
    """List the pods that are past any gate, but for those of the urgent Job."""
    pods = [each for each in api.items(PODS) if labels_of(each).get("app") != "urgent"]
    return [each for each in pods if "schedulingGates" not in each["spec"]]


def running(api, count):
    def reached():
        pods = [each for each in started_pods(api) if each["status"]["phase"] not in ("Succeeded", "Failed")]
        states = {key_of(each).name: each["status"]["phase"] for each in pods}
        assert list(states.values()) == ["Running"] * count, states
        assert not any("deletionTimestamp" in each["metadata"] for each in pods)
        return [pods]

    return until(reached)[0]


def tenant_of(api):
    """Return a tenant with every right on every kind of job in its namespace, once the guards apply to it."""
    guarded_tenant(api)
    groups = [
        "",
        "apps",
        "batch",
        *{each.api_version.partition("/")[0] for each in (*BUILT_IN, DECLARED_JOBS)},
    ]
    return account(api, "owner", ["*"], groups=groups)

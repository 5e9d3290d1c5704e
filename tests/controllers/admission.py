"""Queues of slices on the real control plane, and ways to look at them."""

from extender.kube.resources import CLUSTER_QUEUES, LOCAL_QUEUES, RESOURCE_FLAVORS
from extender.values.conditions import find_condition
from tests.controllers.jobs.queues import running_pods, workload_of
from tests.harness import job, until
from tests.queueing.objects import CORES, GPU, MEMORY, resource_groups

AMPLE = {GPU: 99, MEMORY: 999_999, CORES: 9999, "cpu": 99}


def add_flavor(api, name="any", **spec):
    api.create(RESOURCE_FLAVORS, {"metadata": {"name": name}, "spec": spec})


def add_queue(api, name="q", quotas=None, **spec):
    """A ClusterQueue and a LocalQueue of one name. Without `quotas`, only the cards limit it."""
    if quotas is None and not api.find(RESOURCE_FLAVORS, "any"):
        add_flavor(api)
    spec = {"namespaceSelector": {}, "resourceGroups": resource_groups(quotas or {"any": AMPLE})} | spec
    api.create(CLUSTER_QUEUES, {"metadata": {"name": name}, "spec": spec})
    api.create(LOCAL_QUEUES, {"metadata": {"name": name}, "spec": {"clusterQueue": name}})


def start(api, name, queue="q", **options):
    """Create a Job, and return its running pod."""
    api.create(job(name, queue=queue, **options))
    return running_pods(api, name, 1)[0]


def pending(api, name, text):
    """Wait until the job's Workload is pending with this in its message."""

    def reached():
        found = find_condition(workload_of(api, name), "QuotaReserved") or {}
        assert found["status"] == "False", found
        assert text in found["message"], found
        return found["message"]

    return until(reached)


def usage(api, queue, expected, field="total"):
    """Wait until a ClusterQueue's figures other than 0 are these, by (flavor, resource)."""

    def reached():
        flavors = api.get(CLUSTER_QUEUES, queue)["status"]["flavorsUsage"]
        found = {(f["name"], r["name"]): r[field] for f in flavors for r in f["resources"] if r[field] != "0"}
        assert found == expected, found
        return True

    until(reached)


def active(api, resource, name, reason):
    """Wait for a queue's Active condition to have this reason, and return its message."""

    def reached():
        found = find_condition(api.get(resource, name), "Active") or {}
        assert found["reason"] == reason, found
        return found["message"]

    return until(reached)

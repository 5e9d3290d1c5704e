"""deploy/examples, through kubectl, with the figures of the guides that they follow."""

import json
import re
from pathlib import Path

import pytest

from extender.kube.resources import PODS
from extender.queueing import keys
from tests.controllers.admission import pending, usage
from tests.controllers.jobs.queues import condition, is_suspended
from tests.harness import until
from tests.queueing.objects import CORES, GPU, MEMORY

EXAMPLES = Path(__file__).parents[2] / "deploy/examples"


def apply(cluster, *names):
    cluster.kubectl("apply", *(f"--filename={EXAMPLES / name}" for name in names))


def table(cluster, *arguments):
    return [line.split() for line in cluster.kubectl("get", *arguments, "--no-headers").splitlines()]


def pods_of(cluster, job):
    return cluster.items(PODS, labelSelector=f"job-name={job}")


def running(cluster, job):
    return cluster.running(until(lambda: pods_of(cluster, job))[0])


@pytest.mark.extender(kueue=EXAMPLES / "lab/config/kueue.yaml")
def test_the_lab(cluster):
    cluster.add_node("t4")
    cluster.namespace = "vgpu-lab"
    apply(cluster, "lab/00-namespace.yaml")
    until(lambda: apply(cluster, "lab/01-smoke-pod.yaml") is None)  # It needs the default ServiceAccount.
    assert cluster.slices(cluster.running("smoke")) == [[("GPU-t4-0", 4096, 50)]]
    cluster.kubectl("delete", "pod", "smoke")
    apply(cluster, "lab/02-queues.yaml", "lab/03-jobs.yaml")

    first, _ = running(cluster, "first"), running(cluster, "second")
    assert pending(cluster, "third", "more needed") == (
        "couldn't assign flavors to pod set main: "
        "insufficient unused quota for nvidia.com/gpu in flavor lab-t4, 1 more needed, "
        "insufficient unused quota for nvidia.com/total-gpucores in flavor lab-t4, 50 more needed, "
        "insufficient unused quota for nvidia.com/total-gpumem in flavor lab-t4, 4096 more needed"
    )
    assert is_suspended(cluster, "third")
    assert pods_of(cluster, "third") == []
    full = {("lab-t4", GPU): "2", ("lab-t4", CORES): "100", ("lab-t4", MEMORY): "8192"}
    usage(cluster, "lab", full)
    until(lambda: table(cluster, "clusterqueue", "-o", "wide") == [["lab", "BestEffortFIFO", "1", "2"]])
    [row] = table(cluster, "workload", "-l", f"{keys.JOB_NAME}=first")
    assert row[1:4] == ["lab", "lab", "True"]

    cluster.finish(first)
    running(cluster, "third")
    usage(cluster, "lab", full)
    cluster.kubectl("delete", "-f", EXAMPLES / "lab/03-jobs.yaml", "-f", EXAMPLES / "lab/02-queues.yaml")
    until(lambda: table(cluster, "workloads,clusterqueues,resourceflavors") == [])


@pytest.mark.extender(kueue=EXAMPLES / "deployment/config/kueue.yaml")
def test_the_deployment_in_v1beta1(cluster):
    cluster.add_node("a", cards=2)
    cluster.namespace = "serving"
    apply(cluster, "deployment/01-queues.yaml", "deployment/02-deployment.yaml")
    served = cluster.running(until(lambda: cluster.items(PODS))[0])
    assert sorted(cluster.slices(served)[0]) == [("GPU-a-0", 1024, 30), ("GPU-a-1", 1024, 30)]

    def old_usage():
        queue = json.loads(
            cluster.kubectl("get", "localqueues.v1beta1.kueue.x-k8s.io", "serving", "-o", "json")
        )
        return {each["name"]: each["total"] for each in queue["status"]["flavorUsage"][0]["resources"]}

    until(lambda: old_usage() == {GPU: "2", CORES: "60", MEMORY: "2048"})
    old = ("clusterqueues.v1beta1.kueue.x-k8s.io", "serving")
    cluster.kubectl("patch", *old, "--type=merge", "-p", '{"spec": {"cohort": "all"}}')
    assert cluster.kubectl("get", *old, "-o", "jsonpath={.spec.cohort}") == "all"
    assert cluster.kubectl("get", "cq", "serving", "-o", "jsonpath={.spec.cohortName}") == "all"


@pytest.mark.extender(
    kueue=EXAMPLES / "flavors/config/kueue.yaml", hami=EXAMPLES / "flavors/config/device-config.yaml"
)
def test_the_flavors(cluster):
    slices = "nvidia.com/gpualloc"
    cluster.add_node("t4", count_resource=slices)
    cluster.add_node("a100", model="A100-SXM4-80GB", memory=81920, count_resource=slices)
    cluster.add_node("a30", cards=3, kind="nvidia", model="NVIDIA A30", taints=[{"key": GPU}])
    apply(cluster, "flavors")
    cluster.namespace = "research"
    nodes = {"small-slice": "t4", "large-slice": "a100", "whole": "a30", "sliced": "t4"}
    assert {job: running(cluster, job)["spec"]["nodeName"] for job in nodes} == nodes
    pending(cluster, "outsider", "workload namespace doesn't match ClusterQueue selector")
    host = {("any-node", "cpu"): "2", ("any-node", "memory"): "2Gi", ("any-node", "pods"): "2"}
    t4 = {("sliced-t4", slices): "1", ("sliced-t4", MEMORY): "4096", ("sliced-t4", CORES): "25"}
    a100 = {("sliced-a100", slices): "1", ("sliced-a100", MEMORY): "40960", ("sliced-a100", CORES): "50"}
    usage(cluster, "two-models", host | t4 | a100)
    usage(cluster, "whole-and-sliced", host | t4 | {("whole-a30", GPU): "1"})
    cluster.namespace = "vision"
    running(cluster, "insider")


@pytest.mark.extender(config=EXAMPLES / "physical/config/extender.yaml")
def test_physical_gpus(cluster):
    cluster.add_node("whole", kind="nvidia", model="NVIDIA A100-SXM4-40GB", memory=40960)
    cluster.add_node("mig", cards=7, kind="nvidia", model="NVIDIA A100-SXM4-40GB-MIG-1g.5gb", memory=4864)
    cluster.namespace = "project"
    apply(cluster, "physical")
    train = running(cluster, "train")
    assert (train["spec"]["nodeName"], running(cluster, "notebook")["spec"]["nodeName"]) == ("whole", "mig")
    refusal = cluster.kubectl("apply", "-f", EXAMPLES / "physical/refused", check=False)
    assert "denied" in refusal
    assert keys.QUEUE_NAME in refusal

    def described(*what):
        return re.sub(r"\s+", " ", cluster.kubectl("describe", *what))

    until(lambda: table(cluster, "queue") == [["project-queue", "project-gpus", "0", "2"]])
    queue = described("queue", "project-queue")
    for fact in (
        "Can submit new workloads to localQueue",
        "Name: host Resources: Name: cpu Total: 4 Name: memory Total: 2Gi",
        "Name: a100-mig-1g Resources: Name: nvidia.com/gpu Total: 1",
    ):
        assert fact in queue
    rows = table(cluster, "workloads")
    assert [row[1:4] for row in rows] == [["project-queue", "project-gpus", "True"]] * 2
    cluster.finish(train)
    assert condition(cluster, "train", "Finished")["reason"] == "Succeeded"
    workload = described("workload", rows[1][0])
    for fact in (
        "nvidia.com/gpu: a100-40gb",
        "Resource Usage: Cpu: 2 Memory: 1Gi nvidia.com/gpu: 1",
        "Quota reserved in ClusterQueue project-gpus",
        "The workload is admitted",
    ):
        assert fact in workload


def test_sharing_in_a_cohort(cluster):
    cluster.add_node("t4", cards=2)
    cluster.namespace = "team-red"
    sweeps = [f"sweep-{number}" for number in range(1, 5)]
    apply(cluster, "sharing/01-queues.yaml", "sharing/02-borrow.yaml")
    for name in sweeps:
        running(cluster, name)
    usage(cluster, "team-red", {("shared-t4", MEMORY): "15360", ("shared-t4", CORES): "100"}, "borrowed")

    apply(cluster, "sharing/03-reclaim.yaml")
    cluster.namespace = "team-blue"
    train = running(cluster, "train")
    cluster.namespace = "team-red"
    usage(cluster, "team-red", {}, "borrowed")
    reclaimed = [name for name in sweeps if is_suspended(cluster, name)]
    assert [condition(cluster, name, "Preempted")["reason"] for name in reclaimed] == [
        "InCohortReclamation"
    ] * 2

    apply(cluster, "sharing/04-urgent.yaml")
    running(cluster, "hotfix")
    assert sum(is_suspended(cluster, name) for name in sweeps) == 3
    assert "deletionTimestamp" not in cluster.running(train)["metadata"]


def test_slices_in_one_rack(cluster):
    for node, rack in (("alone", "one"), ("left", "two"), ("right", "two")):
        cluster.add_node(node, labels={"example.com/block": "east", "example.com/rack": rack})
    cluster.namespace = "training"
    apply(cluster, "topology")
    until(lambda: len(pods_of(cluster, "all-reduce")) == 4)
    workers = [cluster.running(each) for each in pods_of(cluster, "all-reduce")]
    nodes = [each["spec"]["nodeName"] for each in workers]  # by name, and so by index
    assert nodes in (["left", "left", "right", "right"], ["right", "right", "left", "left"])

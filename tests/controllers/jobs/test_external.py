"""A controller built on Kueue's library queues a kind of its own, and runs Jobs and pods on its Workload."""

import pytest

from extender.kube.errors import ForbiddenError
from extender.kube.resources import JOBS, PODS, POLICIES, WORKLOADS, Resource
from extender.queueing import keys
from extender.values.conditions import is_true
from extender.values.objects import key_of, labels_of
from tests.controllers.jobs import queues as q
from tests.harness import job, pod, until
from tests.server.accounts import account, guarded_tenant

pytestmark = pytest.mark.extender(kueue=q.CONFIGURED)

RUNS = Resource("example.com/v1", "Run", "runs")
RUN_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: runs.example.com}
spec:
  group: example.com
  names: {kind: Run, plural: runs}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def add_run(cluster):
    """Create a Run, and return the owner reference to it."""
    cluster.apply(RUN_CRD)
    run = cluster.create(RUNS, {"metadata": {"name": "r"}})
    uid = run["metadata"]["uid"]
    return {"apiVersion": RUNS.api_version, "kind": RUNS.kind, "name": "r", "uid": uid, "controller": True}


def child_of(owner, obj, *, marked):
    obj["metadata"]["ownerReferences"] = [owner]
    if marked:
        metadata = obj["spec"].get("template", obj)["metadata"]
        metadata["annotations"][keys.WORKLOAD] = "run-r"
        metadata["labels"][keys.POD_SET] = "main"
    return obj


def test_its_pods_take_the_cards_that_are_held_for_its_workload(cluster):
    q.add_queue(cluster, gpus=4, name="default")
    tenant, owner = guarded_tenant(cluster), add_run(cluster)
    controller = account(cluster, "run-controller", ["pods", "jobs", "workloads", "workloads/status"])
    pod_set = {"name": "main", "count": 4, "template": {"spec": pod("p", gpu=1)["spec"]}}
    metadata = {"name": "run-r", "ownerReferences": [owner]}
    controller.create(
        WORKLOADS, {"metadata": metadata, "spec": {"queueName": "default", "podSets": [pod_set]}}
    )
    until(lambda: is_true(cluster.get(WORKLOADS, "run-r"), "Admitted"))
    # All four cards are held, so a pod can get one only by taking over a hold.
    assert len(cluster.get(WORKLOADS, "run-r")["status"]["heldCards"]) == 4

    controller.create(child_of(owner, job("plain", gpu=1, parallelism=2), marked=True))
    controller.create(child_of(owner, job("labelled", queue="default", gpu=1), marked=True))
    controller.create(child_of(owner, pod("p", queue="default", gpu=1), marked=True))
    controller.create(child_of(owner, job("unmarked"), marked=False))
    pods = [
        *q.running_pods(cluster, "plain", 2),
        *q.running_pods(cluster, "labelled", 1),
        cluster.running("p"),
    ]
    assert len({cluster.slices(each)[0][0][0] for each in pods}) == 4
    assert keys.QUEUE_NAME not in labels_of(q.running_pods(cluster, "unmarked", 1)[0])
    assert [key_of(each).name for each in cluster.items(WORKLOADS)] == ["run-r"]
    q.wait_for_usage(cluster, 4)

    for edit in ({"spec": {"parallelism": 3}}, {"metadata": {"ownerReferences": None}}):
        with pytest.raises(ForbiddenError, match="only an external framework's controller"):
            tenant.patch(JOBS, "plain", edit)
    controller.patch(JOBS, "labelled", {"spec": {"suspend": True}})
    with pytest.raises(ForbiddenError, match="resume"):
        tenant.patch(JOBS, "labelled", {"spec": {"suspend": False}})
    controller.patch(JOBS, "labelled", {"spec": {"suspend": False}})


def test_a_tenant_gains_nothing_by_naming_such_an_owner(cluster):
    q.add_queue(cluster, gpus=0, name="default")
    tenant, owner = guarded_tenant(cluster), add_run(cluster)
    elsewhere = cluster.add_namespace()
    with_rights_elsewhere = account(cluster, "other", ["pods", "jobs"])
    own_namespace, cluster.namespace = cluster.namespace, elsewhere
    account(cluster, "other", ["pods", "workloads/status"], namespace=own_namespace)
    cluster.namespace = own_namespace

    for sender in (tenant, with_rights_elsewhere):
        for build in (job, pod):
            for queue, marked in (("default", False), ("", False), ("", True)):
                with pytest.raises(ForbiddenError, match=f"workloads/status|{keys.WORKLOAD}"):
                    sender.create(child_of(owner, build("x", queue=queue, gpu=1), marked=marked))
    tenant.create(job("j", gpu=1))
    with pytest.raises(ForbiddenError, match="take a Job into it"):
        tenant.patch(JOBS, "j", {"metadata": {"ownerReferences": [owner]}})
    assert not cluster.items(PODS)
    assert cluster.type_errors([cluster.get(POLICIES, "vgpu-extender-guard-external-jobs")]) == {}

"""A tenant cannot pose as an operator, nor get a custom job past its queue."""

from copy import deepcopy

import pytest

from extender.jobs.framework.metadata import mark, reference_to
from extender.kube.errors import ForbiddenError
from extender.kube.resources import JOBS, PODS, POLICIES
from extender.queueing import keys
from extender.values.paths import value_at
from tests.controllers.jobs import queues as q
from tests.harness import deployment, job, pod, stateful_set
from tests.kinds import crds
from tests.kinds import objects as o
from tests.kinds import queues as k
from tests.kinds.operators.training import JobSets

pytestmark = [pytest.mark.extender(config=k.CONFIG), pytest.mark.usefixtures("custom_crds")]

FORGED = {keys.WORKLOAD: "somebody-elses"}


def child_of(owner, obj):
    reference = reference_to(owner["apiVersion"], owner["kind"], owner) | {"controller": True}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}}


def forged(obj, *location):
    mark(value_at(obj, location), "annotations", keys.WORKLOAD, FORGED[keys.WORKLOAD])
    return obj


def test_a_tenant_cannot_pose_as_an_operator_even_with_every_right_on_its_kind(cluster):
    k.add_queue(cluster, gpus=0, name="default")
    tenant = k.tenant_of(cluster)
    owner = tenant.create(o.kubeflow_job("PyTorchJob", queue=""))
    for child in (
        pod("p", gpu=1),
        pod("p", gpu=1, queue="default"),
        pod("p", gpu=1, annotations=FORGED),
        job("p", gpu=1),
        job("p", gpu=1, annotations=FORGED),
        deployment("p", gpu=1),
        o.ray_cluster(queue=""),
    ):
        with pytest.raises(
            ForbiddenError, match=f"only the operator of that kind|{keys.WORKLOAD}|scheduling gate"
        ):
            tenant.create(child_of(owner, child))

    in_group = {keys.SUSPENDING_PARENT: "leaderworkerset.x-k8s.io/leaderworkerset"}
    for obj in (pod("p", gpu=4, annotations=in_group), stateful_set("p", gpu=4, annotations=in_group)):
        with pytest.raises(ForbiddenError, match="only the operator of LeaderWorkerSets"):
            tenant.create(obj)
    assert not cluster.items(PODS)


def test_no_template_from_which_an_operator_makes_pods_can_be_marked_as_admitted(cluster):
    tenant = k.tenant_of(cluster)
    patch = {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [o.replicated_job("node")]}}}}
    patched = o.train_job(queue="")
    patched["spec"]["runtimePatches"] = [{"manager": "mine", **patch}]
    in_job = ("replicatedJobs", 0, "template", "spec", "template")
    for obj in (
        forged(o.kubeflow_job("TFJob", queue=""), "spec", "tfReplicaSpecs", "Worker", "template"),
        forged(o.job_set(queue=""), "spec", *in_job),
        forged(o.ray_job(queue=""), "spec", "rayClusterSpec", "workerGroupSpecs", 0, "template"),
        forged(o.leader_worker_set(queue=""), "spec", "leaderWorkerTemplate", "workerTemplate"),
        forged(o.declared_job(queue=""), "spec", "tasks", 0, "pod"),
        forged(o.runtime(kind="TrainingRuntime"), "spec", "template", "spec", *in_job),
        forged(patched, "spec", "runtimePatches", 0, "trainingRuntimeSpec", "template", "spec", *in_job),
        o.app_wrapper({"template": job("x"), "podSetInfos": [{"annotations": FORGED}]}, queue=""),
        o.app_wrapper(job("x", annotations=FORGED), queue=""),
        deployment("d", annotations=FORGED),
    ):
        with pytest.raises(ForbiddenError, match=keys.WORKLOAD):
            tenant.create(obj)

    # What a CRD lets through must not trip the guard over an object that has nothing to do with a queue.
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"annotations": None}, "spec": None}
    tenant.create(o.app_wrapper(service, queue=""))
    tenant.create(o.custom(o.RAY, "RayJob", "empty", {}, queue=""))
    tenant.create(o.custom(o.RAY, "RayJob", "selecting", {"clusterSelector": {"ray.io/cluster": "c"}}))
    assert "suspend" not in cluster.get(crds.RAY_JOBS, "selecting")["spec"]


def test_a_queued_job_stays_in_its_queue_and_within_its_admission(cluster, operate):
    k.add_queue(cluster, gpus=0)
    operate(JobSets)
    tenant = k.tenant_of(cluster)
    job_set = tenant.create(o.job_set())
    for edit, why in (
        ({"spec": {"suspend": False}}, "not by hand"),
        ({"metadata": {"labels": None}}, "cannot leave its queue"),
        ({"metadata": {"annotations": {keys.ELASTIC_JOB: "true"}}}, "cannot change"),
    ):
        with pytest.raises(ForbiddenError, match=why):
            tenant.patch(job_set, edit)

    k.set_quota(cluster, 3)
    k.running(cluster, 3)
    jobs = cluster.get(job_set)["spec"]["replicatedJobs"]
    elsewhere = deepcopy(jobs)
    elsewhere[0]["template"]["spec"]["template"]["spec"]["nodeSelector"] = {"pool-b": "yes"}
    for replicated in (elsewhere, [*jobs, o.replicated_job("more")]):
        with pytest.raises(ForbiddenError, match="a running job"):
            tenant.patch(job_set, {"spec": {"replicatedJobs": replicated}})
    for edit in ({"spec": {"parallelism": 3}}, {"metadata": {"ownerReferences": None}}):
        with pytest.raises(ForbiddenError, match="only that job's operator"):
            tenant.patch(JOBS, "j-driver-0", edit)
    assert cluster.type_errors(cluster.items(POLICIES)) == {}


def test_a_job_that_could_never_run_is_refused_with_the_cause(cluster):
    privileged = o.job_set()
    template = privileged["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]
    template["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    with pytest.raises(
        ForbiddenError, match=r"replicatedJobs\[1\].template.spec.template: its pods would be"
    ):
        cluster.create(privileged)
    with pytest.raises(ForbiddenError, match="can autoscale only with the annotation"):
        cluster.create(o.ray_cluster(cluster=o.ray_spec(enableInTreeAutoscaling=True)))
    assert not q.workloads_of(cluster, "j")

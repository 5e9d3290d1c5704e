"""Every custom kind waits, starts on its held cards, is preempted whole, is admitted again, and ends."""

from typing import NamedTuple

import orjson
import pytest

from extender.kube.resources import JOBS, PODS
from extender.queueing import keys
from extender.sandbox.keys import LINGER
from extender.values.conditions import is_true
from extender.values.objects import key_of, labels_of
from extender.values.paths import value_at
from tests.controllers.jobs import queues as q
from tests.harness import deployment, stays, until
from tests.inspection.commands import run
from tests.kinds import objects as o
from tests.kinds import queues as k
from tests.kinds.operators.others import AppWrappers, LeaderWorkerSets, Sweeps
from tests.kinds.operators.ray import KubeRay
from tests.kinds.operators.training import JobSets, Kubeflow, Trainer

pytestmark = [pytest.mark.extender(config=k.CONFIG), pytest.mark.usefixtures("custom_crds")]


class Case(NamedTuple):
    """A job that needs three cards. The pod sets are those that Kueue v0.19.2 gives it."""

    job: dict
    operators: tuple
    pod_sets: dict
    finishes: bool = True


RAY_POD_SETS = {"head": 1, "gpus": 2}
CASES = {
    "PyTorchJob": Case(o.kubeflow_job("PyTorchJob"), (Kubeflow,), {"master": 1, "worker": 2}),
    "TFJob": Case(o.kubeflow_job("TFJob"), (Kubeflow,), {"chief": 1, "worker": 2}),
    "XGBoostJob": Case(o.kubeflow_job("XGBoostJob"), (Kubeflow,), {"master": 1, "worker": 2}),
    "PaddleJob": Case(o.kubeflow_job("PaddleJob"), (Kubeflow,), {"master": 1, "worker": 2}),
    "JAXJob": Case(o.kubeflow_job("JAXJob", workers=3), (Kubeflow,), {"worker": 3}),
    "MPIJob": Case(o.kubeflow_job("MPIJob"), (Kubeflow,), {"launcher": 1, "worker": 2}),
    "JobSet": Case(o.job_set(), (JobSets,), {"driver": 1, "workers": 2}),
    "TrainJob": Case(o.train_job(), (Trainer, JobSets), {"node": 3}),
    "RayJob": Case(o.ray_job(), (KubeRay,), RAY_POD_SETS | {"submitter": 1}),
    "RayCluster": Case(o.ray_cluster(), (KubeRay,), RAY_POD_SETS, finishes=False),
    "RayService": Case(o.ray_service(), (KubeRay,), RAY_POD_SETS, finishes=False),
    "LeaderWorkerSet": Case(
        o.leader_worker_set(), (LeaderWorkerSets,), {"leader": 1, "worker": 2}, finishes=False
    ),
    "AppWrapper": Case(
        o.app_wrapper(
            o.kubeflow_job("PyTorchJob", "inner", workers=1, queue="default"), deployment("board", gpu=1)
        ),
        (AppWrappers, Kubeflow),
        {"j-0": 1, "j-1": 1, "j-2": 1},
    ),
    "declared": Case(o.declared_job(), (Sweeps,), {"driver": 1, "trial": 2}),
}


def runs_on_its_held_cards(cluster, case):
    pods = k.running(cluster, sum(case.pod_sets.values()))
    q.condition(cluster, "j", "PodsReady")
    held = q.workload_of(cluster, "j")["status"]["heldCards"]
    held = [(each["podSet"], each["devices"]["NVIDIA"].split(",")[0]) for each in held if each.get("devices")]
    given = [(labels_of(each)[keys.POD_SET], cluster.slices(each)) for each in pods]
    assert sorted((name, slices[0][0][0]) for name, slices in given if slices) == sorted(held)
    assert len(held) == 3
    assert all(each["spec"]["nodeSelector"] == {"pool-a": "yes"} for each in pods)
    assert all(q.TOLERATION in each["spec"]["tolerations"] for each in pods)
    return pods


def without_default_submitter(spec):
    """As under Kueue, the first start writes a RayJob's default submitter into it."""
    return {field: value for field, value in spec.items() if field != "submitterPodTemplate"}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_it_is_queued_started_preempted_and_readmitted_as_one_gang(cluster, operate, case, tmp_path):
    # With a default queue, any child that is not known as one would get a Workload of its own.
    k.add_queue(cluster, gpus=2, name="default")
    if Trainer in case.operators:
        cluster.create(o.runtime())
    operate(*case.operators)
    submitted = cluster.create(case.job | {"metadata": {"name": "j"}})

    assert "insufficient quota" in q.condition(cluster, "j", "QuotaReserved", "False")["message"]
    assert k.pod_sets(q.workload_of(cluster, "j")) == case.pod_sets
    assert not k.started_pods(cluster)
    assert "can never have more than 2" in run(
        cluster.kubeconfig, "explain", cluster.key("j"), *cluster.extender.config
    )
    (manifest := tmp_path / "job.json").write_bytes(orjson.dumps(case.job | {"metadata": {"name": "j2"}}))
    assert "needs 3 nvidia.com/gpu of quota" in run(
        cluster.kubeconfig, "fits", "-f", manifest, "-n", cluster.namespace, *cluster.extender.config
    )

    k.set_quota(cluster, 3)
    pods = runs_on_its_held_cards(cluster, case)
    k.wait_for_usage(cluster, 3)
    assert len(k.workload_names(cluster)) == 1

    # One card is needed, and all three go. Their quota stays until the last pod has.
    slow = cluster.annotate(next(each for each in pods if cluster.slices(each)), {LINGER: "true"})
    k.add_urgent_job(cluster, gpus=1, queue="default")
    assert q.condition(cluster, "j", "Evicted")["reason"] == "Preempted"
    until(lambda: q.uids(k.started_pods(cluster)) == q.uids([slow]))
    stays(lambda: q.is_suspended(cluster, "urgent") and is_true(q.workload_of(cluster, "j"), "Admitted"), 0.2)
    cluster.annotate(slow, {LINGER: None})
    q.running_pods(cluster, "urgent", 1)
    until(lambda: without_default_submitter(cluster.get(submitted)["spec"]) == submitted["spec"])

    cluster.delete(JOBS, "urgent")
    pods = runs_on_its_held_cards(cluster, case)

    if case.finishes:
        for each in pods:
            if cluster.find(each) and value_at(each, ("spec", "restartPolicy")) == "Never":
                finish(cluster, each)
        assert q.condition(cluster, "j", "Finished")["reason"] == "Succeeded"
    else:
        cluster.delete(submitted)
        until(lambda: not cluster.items(PODS) and not k.workload_names(cluster))
    k.wait_for_usage(cluster, 0)


def finish(cluster, pod):
    """Let a pod succeed, unless its operator has just deleted it."""
    until(lambda: not cluster.find(PODS, key_of(pod)) or cluster.finish(pod))

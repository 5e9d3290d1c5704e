"""What happens to custom jobs beside their plain life: scaling, edits, deletion, and pods that linger."""

from pathlib import Path

import orjson
import pytest
import yaml

from extender.jobs.framework import topology_keys
from extender.kube.errors import ForbiddenError
from extender.kube.resources import CLUSTER_QUEUES, PODS, WORKLOADS
from extender.queueing import keys
from extender.sandbox.keys import LINGER
from extender.values.conditions import is_true
from extender.values.objects import key_of, labels_of
from extender.values.topology import HOSTNAME
from tests.controllers.jobs import queues as q
from tests.controllers.jobs.racks import RACK, add_racks, pinned_nodes
from tests.harness import stays, until
from tests.inspection.commands import explain, run
from tests.jobs.topology import annotated
from tests.kinds import crds
from tests.kinds import objects as o
from tests.kinds import queues as k
from tests.kinds.operators.others import LeaderWorkerSets
from tests.kinds.operators.ray import KubeRay
from tests.kinds.operators.training import JobSets, Kubeflow

pytestmark = [pytest.mark.extender(config=k.CONFIG), pytest.mark.usefixtures("custom_crds")]

EXAMPLES = Path(__file__).parents[2] / "deploy/examples/frameworks"


def test_of_two_gangs_that_each_need_every_card_one_runs_whole(cluster, operate, tmp_path):
    k.add_queue(cluster, gpus=0, name="default")
    for name in ("b", "c"):
        cluster.add_node(name, cards=8, labels={"pool-a": "yes"})
    operate(Kubeflow)
    for name in ("first", "second"):
        cluster.create(o.kubeflow_job("PyTorchJob", name, workers=1, pods={"gpu": 8}, queue=""))
        q.condition(cluster, name, "QuotaReserved", "False")
    assert not cluster.items(PODS)

    k.set_quota(cluster, 32)
    assert [key_of(each).name for each in k.running(cluster, 2)] == ["first-master-0", "first-worker-0"]
    facts = explain(cluster, "second")
    assert (facts["kind"], facts["name"]) == ("PyTorchJob", "second")
    assert facts["State"] == "waiting in LocalQueue default"
    assert "first-worker-0 on node" in explain(cluster, "first")["Placed"]

    run(cluster.kubeconfig, "record", tmp_path / "trace", "--seconds=0")
    lines = map(orjson.loads, (tmp_path / "trace").read_bytes().splitlines())
    groups = [labels_of(line["pod"])[keys.POD_GROUP_NAME] for line in lines if "pod" in line]
    assert groups == [key_of(q.workload_of(cluster, "first")).name] * 2


def scale(api, cluster, replicas):
    """Do what Ray's autoscaler does."""
    path = "/spec/workerGroupSpecs/0/replicas"
    api.patch(crds.RAY_CLUSTERS, cluster, [{"op": "replace", "path": path, "value": replicas}])


def test_an_autoscaled_ray_job_grows_from_no_workers_within_its_quota_and_shrinks(cluster, operate):
    k.add_queue(cluster, gpus=3)
    operate(KubeRay)
    autoscaler = k.tenant_of(cluster)
    cluster.create(o.ray_job(cluster=o.ray_spec(workers=0, enableInTreeAutoscaling=True), elastic=True))
    first = k.running(cluster, 2)

    scale(autoscaler, "j-cluster", 2)
    workers = [each for each in k.running(cluster, 4) if labels_of(each)[keys.POD_SET] == "gpus"]
    assert [each["spec"]["nodeSelector"] for each in workers] == [{"pool-a": "yes"}] * 2
    scale(autoscaler, "j-cluster", 3)
    assert "insufficient" in q.condition(cluster, "j", "ScaleUpPending")["message"]
    until(lambda: cluster.get(PODS, "j-cluster-gpus-2")["spec"]["schedulingGates"])
    k.set_quota(cluster, 4)
    k.running(cluster, 5)

    scale(autoscaler, "j-cluster", 1)
    k.wait_for_usage(cluster, 2)
    assert q.uids(first) < q.uids(k.running(cluster, 3))
    assert len(k.workload_names(cluster)) == 1
    path = "/spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu"
    with pytest.raises(ForbiddenError, match="only that job's operator"):
        autoscaler.patch(crds.RAY_CLUSTERS, "j-cluster", [{"op": "replace", "path": path, "value": "4"}])


@pytest.mark.parametrize("elastic", [True, False])
def test_the_second_cluster_of_a_ray_services_upgrade_is_charged(cluster, operate, elastic):
    k.add_queue(cluster, gpus=4 if elastic else 2)
    operate(KubeRay)
    cluster.create(o.ray_service(cluster=o.ray_spec(workers=1), elastic=elastic))
    old = k.running(cluster, 2)
    workload = q.uids([q.workload_of(cluster, "j")])
    for each in old:
        cluster.annotate(each, {LINGER: "true"})

    path = "/spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/image"
    cluster.patch(crds.RAY_SERVICES, "j", [{"op": "replace", "path": path, "value": "newer"}])
    if elastic:
        until(lambda: sum(each["status"]["phase"] == "Running" for each in cluster.items(PODS)) == 4)
        k.wait_for_usage(cluster, 4)
    else:
        q.event(cluster, "j", "Stopped")
    for each in old:
        cluster.annotate(each, {LINGER: None})

    until(lambda: not q.uids(old) & q.uids(cluster.items(PODS)))
    assert k.running(cluster, 2)[1]["spec"]["containers"][0]["image"] == "newer"
    k.wait_for_usage(cluster, 2)
    assert q.uids(q.workloads_of(cluster, "j")) == workload


def test_the_cluster_of_an_ended_ray_job_is_charged_until_it_is_preempted(cluster, operate):
    k.add_queue(cluster, gpus=3)
    operate(KubeRay)
    cluster.create(o.ray_job(spec={"ttlSecondsAfterFinished": 3600}))
    (submitter,) = (each for each in k.running(cluster, 4) if labels_of(each)[keys.POD_SET] == "submitter")
    cluster.finish(submitter)
    done = until(lambda: q.workload_of(cluster, "j")["status"]["reclaimablePods"])
    assert done == [{"name": "submitter", "count": 1}]
    assert not is_true(q.workload_of(cluster, "j"), "Finished")
    k.wait_for_usage(cluster, 3)

    k.add_urgent_job(cluster, gpus=3)
    q.running_pods(cluster, "urgent", 1)
    assert q.condition(cluster, "j", "Finished")["reason"] == "Succeeded"


def test_a_deleted_job_keeps_its_quota_while_a_pod_holds_cards(cluster, operate):
    k.add_queue(cluster, gpus=3)
    operate(JobSets)
    job_set = cluster.create(o.job_set())
    slow = cluster.annotate(k.running(cluster, 3)[0], {LINGER: "true"})
    k.wait_for_usage(cluster, 3)  # the queue's status may be written after the pods have started
    cluster.delete(job_set)
    until(
        lambda: (
            len(cluster.items(PODS)) == 1 and "deletionTimestamp" in q.workload_of(cluster, "j")["metadata"]
        )
    )
    stays(lambda: cluster.get(CLUSTER_QUEUES, "cq")["status"]["admittedWorkloads"] == 1, 0.8)
    cluster.annotate(slow, {LINGER: None})
    k.wait_for_usage(cluster, 0)
    until(lambda: not k.workload_names(cluster))


def test_applying_a_running_job_again_keeps_it_admitted_and_a_larger_one_queues_again(cluster, operate):
    k.add_queue(cluster, gpus=3)
    operate(KubeRay)
    tenant = k.tenant_of(cluster)

    def apply(workers):
        tenant.kubectl(
            "apply", "-f-", stdin=orjson.dumps(o.ray_cluster(cluster=o.ray_spec(workers))).decode()
        )

    apply(workers=2)
    k.running(cluster, 3)
    started = cluster.get(crds.RAY_CLUSTERS, "j")["spec"]
    apply(workers=2)  # It replaces the list of worker groups with one that lacks our marks.
    assert cluster.get(crds.RAY_CLUSTERS, "j")["spec"] == started

    apply(workers=3)
    until(lambda: k.pod_sets(q.workload_of(cluster, "j")) == {"head": 1, "gpus": 3})
    q.condition(cluster, "j", "QuotaReserved", "False")
    assert not cluster.items(PODS)


def test_the_groups_of_a_leader_worker_set_are_admitted_one_by_one(cluster, operate):
    k.add_queue(cluster, gpus=3)
    operate(LeaderWorkerSets)
    cluster.create(o.leader_worker_set(replicas=2, size=2, leader=False))
    first = k.running(cluster, 2)
    assert [key_of(each).name for each in first] == ["j-0", "j-0-1"]
    assert [k.pod_sets(each) for each in q.workloads_of(cluster, "j")] == [{"main": 2}] * 2
    assert explain(cluster, "j")["Workload"].startswith("leaderworkerset-j-1-")
    k.set_quota(cluster, 4)
    k.running(cluster, 4)

    with pytest.raises(ForbiddenError, match="only at 0 replicas"):
        cluster.patch(crds.LEADER_WORKER_SETS, "j", {"spec": {"leaderWorkerTemplate": {"size": 3}}})
    cluster.patch(crds.LEADER_WORKER_SETS, "j", {"spec": {"replicas": 1}})
    until(lambda: len(cluster.items(WORKLOADS)) == 1)
    k.wait_for_usage(cluster, 2)
    assert q.uids(k.running(cluster, 2)) == q.uids(first)


def test_a_train_job_waits_for_its_runtime(cluster):
    k.add_queue(cluster, gpus=0)
    cluster.create(o.train_job(runtime_kind="TrainingRuntime"))
    assert 'TrainingRuntime "torch" not found' in q.event(cluster, "j", "ErrWorkloadCompose")["message"]
    cluster.create(o.runtime(kind="TrainingRuntime"))
    assert k.pod_sets(q.workload_of(cluster, "j")) == {"node": 3}


def test_the_examples_share_two_cards(cluster, operate):
    cluster.add_node("a", cards=2)
    operate(Kubeflow, KubeRay, LeaderWorkerSets)
    for path, pods in zip(sorted(EXAMPLES.glob("*.yaml")), (0, 3, 7, 9), strict=True):
        objects = [each for each in yaml.safe_load_all(path.read_text()) if each["kind"] != "Namespace"]
        for each in objects:
            each["metadata"].pop("namespace", None)
        cluster.apply(*objects)
        k.running(cluster, pods)

    def figures():
        status = cluster.get(CLUSTER_QUEUES, "research")["status"]
        usage = {each["name"]: each["total"] for each in status["flavorsUsage"][0]["resources"]}
        return (
            usage["nvidia.com/total-gpumem"],
            usage["nvidia.com/total-gpucores"],
            status["pendingWorkloads"],
        )

    until(lambda: figures() == ("28k", "175", 1))


def test_a_driver_and_its_workers_share_a_rack_and_the_workers_go_by_their_indexes(cluster, operate):
    operate(JobSets)
    add_racks(cluster, small="abc", large="defg")
    jobs = [o.replicated_job("driver"), o.replicated_job("workers", parallelism=3)]
    for each in jobs:
        each["template"]["spec"]["completionMode"] = "Indexed"
        each["template"]["spec"]["template"]["metadata"] = {"labels": {topology_keys.JOB_SET_JOB_INDEX: "0"}}
    cluster.create(
        annotated(o.job_set(jobs=jobs), {topology_keys.REQUIRED: RACK, topology_keys.GROUP_NAME: "g"})
    )
    assert sorted(pinned_nodes(cluster, topology_keys.COMPLETION_INDEX, 4)) == ["d", "e", "f", "g"]
    workers = cluster.items(PODS, labelSelector="kueue.x-k8s.io/podset=workers")
    workers.sort(key=lambda each: labels_of(each)[topology_keys.COMPLETION_INDEX])
    nodes = [each["spec"]["nodeSelector"][HOSTNAME] for each in workers]
    assert nodes == sorted(nodes)

"""Custom jobs that are older than our queueing of their kind, and CRDs that come and go."""

from contextlib import contextmanager

import orjson
import pytest

from extender.jobs.framework.metadata import mark, reference_to, workload_name
from extender.kube.resources import CRDS, PODS, WORKLOADS, Resource
from extender.queueing import keys
from extender.values.conditions import is_true, set_condition
from extender.values.objects import key_of, labels_of
from tests.controllers.jobs import queues as q
from tests.harness import job, pod, stays, until
from tests.harness.cleanup import remove_admission
from tests.inspection.clusters import doctor
from tests.kinds import crds
from tests.kinds import objects as o
from tests.kinds import queues as k
from tests.kinds.operators.others import LeaderWorkerSets
from tests.kinds.operators.ray import KubeRay
from tests.kinds.operators.training import Kubeflow

pytestmark = pytest.mark.extender(config=k.CONFIG)

NOTEBOOKS = Resource("example.com/v1", "Notebook", "notebooks")


@contextmanager
def installed(cluster, *resources):
    definitions = [crds.crd(each) for each in resources]
    for each in definitions:
        cluster.control_plane.api.apply(each)
    yield
    for each in definitions:
        cluster.delete(CRDS, key_of(each).name)
        cluster.gone(CRDS, key_of(each).name)


def test_a_kind_is_taken_up_each_time_its_crd_appears(cluster):
    def calls_that_found_nothing():
        lines = cluster.extender.get("/metrics").text.splitlines()
        return [line for line in lines if 'method="GET"' in line and '"404"' in line]

    def all_workloads_have_ended():
        # The garbage collector deletes a finished one at once, if it has discovered the kind by then.
        return all(is_true(workload, "Finished") for workload in cluster.items(WORKLOADS))

    k.add_queue(cluster, gpus=0)
    for name in ("first", "second"):
        with installed(cluster, crds.PYTORCH_JOBS):
            until(lambda: cluster.control_plane.api.discover("kubeflow.org/v1", "PyTorchJob"))
            cluster.create(o.kubeflow_job("PyTorchJob", name))
            q.condition(cluster, name, "QuotaReserved", "False")
        until(all_workloads_have_ended)
    before = calls_that_found_nothing()
    stays(lambda: calls_that_found_nothing() == before, 2.5)  # A watch is retried within two seconds.
    assert "cannot" not in cluster.extender.log()


def test_the_pods_of_a_kind_that_we_do_not_know_are_warned_and_doctor_blocks(cluster):
    cluster.add_node("a", cards=0)
    with installed(cluster, NOTEBOOKS):
        notebook = orjson.dumps(o.custom("example.com/v1", "Notebook", "n", {})).decode()
        answer = cluster.kubectl("create", "-f-", "--warnings-as-errors", stdin=notebook, check=False)
        assert "Warning: Notebook n names the queue q" in answer
        owners = [
            reference_to(NOTEBOOKS.api_version, NOTEBOOKS.kind, each) | {"controller": True}
            for each in (
                cluster.get(NOTEBOOKS, "n"),
                cluster.create(NOTEBOOKS, {"metadata": {"name": "free"}}),
            )
        ]
        for obj, owner in (
            (pod("unqueued"), owners[1]),
            (pod("own"), owners[0]),
            (job("between"), owners[0]),
        ):
            cluster.create(obj | {"metadata": obj["metadata"] | {"ownerReferences": [owner]}})
        for name in ("own", key_of(q.running_pods(cluster, "between", 1)[0]).name):
            event = q.event(cluster, name, "UnknownJobKind")
            assert event["type"] == "Warning"
            assert "Notebook n names the queue q" in event["message"]
        assert "UnknownJobKind" not in [each["reason"] for each in cluster.events("unqueued")]

        report = doctor(cluster)
        assert f"we would not queue the Notebook {cluster.key('n')}" in report.text
        assert report.exit_code == 1

        # An object that gets the label later is heard of then, when its pods are there already.
        cluster.patch(NOTEBOOKS, "free", {"metadata": {"labels": {keys.QUEUE_NAME: "q"}}})
        q.event(cluster, "unqueued", "UnknownJobKind")


def start_as_kueue(cluster, ray_cluster):
    """Store a running RayCluster with the Workload that Kueue gives it, which ignores `minReplicas`."""
    ray_cluster["spec"]["workerGroupSpecs"][0] |= {"replicas": 1, "minReplicas": 2}
    stored = cluster.create(ray_cluster | {"spec": ray_cluster["spec"] | {"suspend": True}})
    name, spec = workload_name(o.RAY, "RayCluster", stored), stored["spec"]
    templates = {"head": spec["headGroupSpec"]["template"], "gpus": spec["workerGroupSpecs"][0]["template"]}
    owner = reference_to(o.RAY, "RayCluster", stored) | {"controller": True}
    metadata = {"name": name, "ownerReferences": [owner], "finalizers": [keys.RESOURCE_IN_USE]}
    pod_sets = [{"name": each, "count": 1, "template": template} for each, template in templates.items()]
    workload = cluster.create(
        WORKLOADS, {"metadata": metadata, "spec": {"queueName": "q", "podSets": pod_sets}}
    )
    assignments = [{"name": each, "count": 1} for each in templates]
    workload["status"] = {"admission": {"clusterQueue": "cq", "podSetAssignments": assignments}}
    for condition in ("QuotaReserved", "Admitted"):
        set_condition(workload, condition, True, condition, "", 0)
    cluster.replace(workload, "status")
    for pod_set, template in templates.items():
        mark(template, "annotations", keys.WORKLOAD, name)
        mark(template, "labels", keys.POD_SET, pod_set)
    cluster.patch(stored, {"spec": spec | {"suspend": False}})
    return name


@pytest.mark.usefixtures("custom_crds")
def test_work_that_runs_under_kueue_or_outside_any_queue_runs_on(cluster, operate):
    def without_cards(obj):
        """Nothing would give them cards while we are not there."""
        return orjson.loads(orjson.dumps(obj).replace(b'"nvidia.com/gpu"', b'"cpu"'))

    k.add_queue(cluster, gpus=0)
    operate(Kubeflow, KubeRay, LeaderWorkerSets)
    cluster.extender.kill()
    remove_admission(cluster.control_plane)
    cluster.create(without_cards(o.kubeflow_job("MPIJob", "mpi", workers=1)))
    cluster.create(without_cards(o.leader_worker_set("lws", size=2)))
    cluster.create(without_cards(o.ray_cluster("scaling", o.ray_spec(1, enableInTreeAutoscaling=True))))
    kueues = start_as_kueue(cluster, without_cards(o.ray_cluster("kueues")))
    before = k.running(cluster, 8)

    cluster.extender.deploy()
    for name in ("mpi", "lws", "scaling"):
        assert q.event(cluster, name, "NotQueued")["type"] == "Warning"
    until(lambda: keys.TAKEN_OVER_AS in cluster.get(WORKLOADS, kueues)["metadata"]["annotations"])
    assert "was started without its queue" in doctor(cluster).text
    assert "we would stop" not in doctor(cluster).text

    # They can be edited as before, and their operators can replace their pods.
    tenant = k.tenant_of(cluster)
    more = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 2}]
    tenant.patch(crds.RAY_CLUSTERS, "scaling", more)
    tenant.patch(crds.LEADER_WORKER_SETS, "lws", {"spec": {"replicas": 2}})
    assert q.uids(before) < q.uids(k.running(cluster, 11))
    assert k.workload_names(cluster) == [kueues]

    # From here on, Kueue's Workload is ours to evict.
    cluster.patch(WORKLOADS, kueues, {"spec": {"active": False}})
    until(lambda: not is_true(cluster.get(WORKLOADS, kueues), "QuotaReserved"))
    assert not [each for each in cluster.items(PODS) if keys.POD_SET in labels_of(each)]

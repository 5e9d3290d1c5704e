"""What the queue stage's webhooks hold, label and refuse."""

import json

import pytest

from extender.jobs.kinds.batch import MIN_PARALLELISM
from extender.kube.errors import ApiError
from extender.kube.resources import DEPLOYMENTS, JOBS, LOCAL_QUEUES, STATEFUL_SETS
from extender.queueing import keys
from extender.values.objects import annotations_of, labels_of
from tests.controllers.jobs import queues as q
from tests.harness import deployment, job, pod, stateful_set

FORCED = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "manageJobsWithoutQueueName": True,
    "managedJobsNamespaceSelector": {"matchLabels": {"queued": "yes"}},
}


def in_namespace(namespace, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def add_default_queue(cluster, namespace):
    metadata = {"name": "default", "namespace": namespace}
    cluster.create(LOCAL_QUEUES, {"metadata": metadata, "spec": {"clusterQueue": "missing"}})


def test_the_default_queue_labels_what_comes_after_it(cluster):
    assert not cluster.create(job("before", parallelism=0))["spec"]["suspend"]
    add_default_queue(cluster, cluster.namespace)
    made = [cluster.create(each) for each in (job("j"), pod("p"), deployment("d"), stateful_set("s"))]
    assert [labels_of(each)[keys.QUEUE_NAME] for each in made] == ["default"] * 4
    assert made[0]["spec"]["suspend"]
    assert q.is_gated(cluster, "p")
    assert labels_of(made[2]["spec"]["template"])[keys.QUEUE_NAME] == "default"
    assert annotations_of(made[3]["spec"]["template"])[keys.SUSPENDING_PARENT] == "statefulset"


def test_an_empty_queue_label_counts_as_none(cluster):
    blank = {keys.QUEUE_NAME: ""}
    assert not cluster.create(job("before", parallelism=0, labels=blank))["spec"]["suspend"]
    add_default_queue(cluster, cluster.namespace)
    made = cluster.create(job("j", labels=blank))
    assert (labels_of(made)[keys.QUEUE_NAME], made["spec"]["suspend"]) == ("default", True)


def test_the_pods_of_a_queued_job_are_not_queued_again(cluster):
    q.add_queue(cluster, gpus=1, name="default")
    labelled = job("j", gpu=1)
    labelled["spec"]["template"]["metadata"]["labels"][keys.QUEUE_NAME] = "default"
    cluster.create(labelled)
    (running,) = q.running_pods(cluster, "j", 1)
    assert keys.MANAGED not in labels_of(running)


def test_kube_system_is_never_queued(cluster):
    made = cluster.create(in_namespace("kube-system", job("j", queue="q", parallelism=0)))
    assert not made["spec"]["suspend"]


def test_bad_objects_and_edits_are_refused_by_field(cluster):
    with pytest.raises(ApiError, match=r"queue-name\]: must be the name of a LocalQueue"):
        cluster.create(job("j", queue="Not_A_Name"))
    with pytest.raises(ApiError, match="pod-group-total-count must be set together"):
        cluster.create(pod("p", queue="q", labels={keys.POD_GROUP_NAME: "g"}))
    cluster.create(job("waiting", queue="q", parallelism=2))
    with pytest.raises(ApiError, match="job-min-parallelism"):
        cluster.annotate(JOBS, "waiting", {MIN_PARALLELISM: "2"})
    cluster.create(job("running", parallelism=0))
    with pytest.raises(ApiError, match="cannot change while the Job is running"):
        cluster.patch(JOBS, "running", {"metadata": {"labels": {keys.QUEUE_NAME: "q"}}})
    cluster.create(stateful_set("s", queue="q"))
    with pytest.raises(ApiError, match="only at 0 replicas"):
        cluster.patch(STATEFUL_SETS, "s", {"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}})

    cluster.create(deployment("d", queue="q"))
    with pytest.raises(ApiError, match="cannot be removed"):
        cluster.patch(DEPLOYMENTS, "d", {"metadata": {"labels": {keys.QUEUE_NAME: None}}})
    moved = cluster.patch(DEPLOYMENTS, "d", {"metadata": {"labels": {keys.QUEUE_NAME: "other"}}})
    assert labels_of(moved["spec"]["template"])[keys.QUEUE_NAME] == "other"


@pytest.mark.extender(kueue=FORCED)
def test_unlabelled_jobs_wait_for_a_queue_only_in_the_selected_namespaces(cluster):
    assert not cluster.create(job("outside", queue="q", parallelism=0))["spec"]["suspend"]
    cluster.namespace = cluster.add_namespace({"queued": "yes"})
    q.add_queue(cluster, gpus=1)
    assert cluster.create(job("j", gpu=1))["spec"]["suspend"]
    assert "queueName" not in q.workload_of(cluster, "j")["spec"]
    cluster.patch(JOBS, "j", {"metadata": {"labels": {keys.QUEUE_NAME: "q"}}})
    q.running_pods(cluster, "j", 1)


@pytest.mark.extender(config={"queueing": {"requireQueueName": True}})
def test_a_job_without_a_queue_is_refused_unless_there_is_a_default(cluster):
    with pytest.raises(ApiError, match="must name a LocalQueue"):
        cluster.create(job("j"))
    add_default_queue(cluster, cluster.namespace)
    assert cluster.create(job("j"))["spec"]["suspend"]


def test_a_key_that_has_no_effect_brings_a_warning(cluster):
    obj = job("j", queue="q", labels={f"{keys.GROUP}/priority-clas": "high"})
    answer = cluster.kubectl("create", "--warnings-as-errors", "-f-", stdin=json.dumps(obj), check=False)
    assert "priority-clas has no effect" in answer

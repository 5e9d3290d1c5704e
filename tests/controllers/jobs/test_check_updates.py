"""What an admission check asks for reaches a Job's pods, and leaves its template after an eviction."""

from extender.kube.resources import ADMISSION_CHECKS, CLUSTER_QUEUES, JOBS
from extender.values.objects import annotations_of, labels_of
from tests.controllers.jobs import queues as q
from tests.harness import job, until

SINCE = {"lastTransitionTime": "2020-01-01T00:00:00Z", "message": ""}
UPDATE = {
    "name": "main",
    "labels": {"budget": "7"},
    "annotations": {"example.com/booking": "r-1"},
    "nodeSelector": {"kubernetes.io/hostname": "a"},
    "tolerations": [{"key": "booked", "operator": "Exists"}],
}


def set_check(cluster, state, **fields):
    checks = [{"name": "budget", "state": state, **SINCE, **fields}]
    cluster.patch(q.workload_of(cluster, "j"), {"status": {"admissionChecks": checks}}, "status")


def test_a_job_starts_with_the_updates_of_its_check_and_is_restored_when_that_asks_for_a_retry(cluster):
    check = {"metadata": {"name": "budget"}, "spec": {"controllerName": "example.com/budget"}}
    active = {"type": "Active", "status": "True", "reason": "Active", **SINCE}
    cluster.patch(cluster.create(ADMISSION_CHECKS, check), {"status": {"conditions": [active]}}, "status")
    q.add_queue(cluster, gpus=1)
    strategy = {"admissionChecks": [{"name": "budget"}]}
    cluster.patch(CLUSTER_QUEUES, "cq", {"spec": {"admissionChecksStrategy": strategy}})
    submitted = cluster.create(job("j", queue="q", gpu=1))
    q.condition(cluster, "j", "QuotaReserved")

    set_check(cluster, "Ready", podSetUpdates=[UPDATE])
    (pod,) = q.running_pods(cluster, "j", 1)
    assert UPDATE["labels"].items() <= labels_of(pod).items()
    assert UPDATE["annotations"].items() <= annotations_of(pod).items()
    assert pod["spec"]["nodeSelector"] == UPDATE["nodeSelector"] | {"pool-a": "yes"}
    assert UPDATE["tolerations"][0] in pod["spec"]["tolerations"]

    set_check(cluster, "Retry")
    until(lambda: cluster.get(JOBS, "j")["spec"] == submitted["spec"])

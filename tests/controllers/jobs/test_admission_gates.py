"""Other controllers keep a job waiting with `admission-gated-by`."""

import json

import pytest

from extender.kube.errors import ApiError
from extender.kube.resources import JOBS
from extender.queueing import keys
from extender.values.objects import annotations_of
from tests.controllers.jobs import queues as q
from tests.harness import deployment, job, until


def test_a_job_waits_until_its_admission_gates_are_removed(cluster):
    def gate(names):
        cluster.annotate(JOBS, "j", {keys.ADMISSION_GATED_BY: names})

    q.add_queue(cluster, gpus=2)
    gated = job("j", queue="q", gpu=1)
    gated["metadata"]["annotations"] = {keys.ADMISSION_GATED_BY: "example.com/a,example.com/b"}
    cluster.create(gated)
    q.workload_of(cluster, "j")
    with pytest.raises(ApiError, match="not added"):
        gate("example.com/c")
    gate("example.com/b")
    until(lambda: annotations_of(q.workload_of(cluster, "j"))[keys.ADMISSION_GATED_BY] == "example.com/b")
    cluster.create(job("later", queue="q", gpu=1))
    q.running_pods(cluster, "later", 1)
    assert q.is_suspended(cluster, "j")
    gate(None)
    q.running_pods(cluster, "j", 1)


def test_admission_gates_on_a_deployment_itself_bring_a_warning(cluster):
    gated = deployment("gated", queue="q", replicas=0)
    gated["metadata"]["annotations"] = {keys.ADMISSION_GATED_BY: "example.com/a"}
    answer = cluster.kubectl("create", "--warnings-as-errors", "-f-", stdin=json.dumps(gated), check=False)
    assert "put it in the pod template" in answer

"""A job's `activeDeadlineSeconds` is recorded on its Workload."""

import pytest

from extender.jobs.kinds.batch import BatchJob
from extender.jobs.kinds.pod import SinglePod
from extender.queueing.model.time_limits import ACTIVE_DEADLINE
from extender.values.objects import annotations_of
from tests.jobs.custom import Cluster
from tests.jobs.objects import gated, group, indexed, member, patched, plan, workload_for
from tests.jobs.test_batch import started, suspended
from tests.kinds.objects import kubeflow_job

DEADLINE = {"activeDeadlineSeconds": 60}


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        pytest.param(BatchJob(suspended(job_spec=DEADLINE)), "60", id="a Job's"),
        pytest.param(BatchJob(suspended(spec=DEADLINE)), None, id="not its template's"),
        pytest.param(SinglePod(indexed([gated("p", spec=DEADLINE)])), "60", id="a plain pod's"),
        pytest.param(group([member(name, spec=DEADLINE) for name in "ab"]), None, id="not a group's"),
    ],
)
def test_a_deadline_counts_if_no_replacement_pod_begins_it_anew(job, expected):
    assert annotations_of(workload_for(job)).get(ACTIVE_DEADLINE) == expected


def test_a_kubeflow_jobs_run_policy_counts():
    obj = kubeflow_job("PyTorchJob")
    obj["spec"]["runPolicy"] = obj["spec"].get("runPolicy", {}) | DEADLINE
    cluster = Cluster(obj)
    cluster.settle()
    assert annotations_of(cluster.workload)[ACTIVE_DEADLINE] == "60"


@pytest.mark.parametrize(("seconds", "expected"), [(90, "90"), (None, None)])
def test_an_edit_is_followed_without_stopping_the_job(seconds, expected):
    obj, workload = started(suspended(job_spec=DEADLINE))
    obj["spec"]["activeDeadlineSeconds"] = seconds
    workload = patched(workload, *plan(BatchJob(obj), workload).writes)
    assert annotations_of(workload).get(ACTIVE_DEADLINE) == expected
    assert plan(BatchJob(obj), workload) is None

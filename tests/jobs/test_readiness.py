"""A job is ready when the pods that it needs now are, whatever became of earlier ones."""

import pytest

from extender.jobs.framework.group_keys import RETRIABLE, SERVING
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.kinds.batch import BatchJob
from extender.values.conditions import is_true, set_condition
from tests.jobs.objects import NOW, group, member, plan
from tests.jobs.test_batch import started, suspended
from tests.jobs.test_gated import running

STATUSES = {
    "ready": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    "unready": {"phase": "Running"},
    "succeeded": {"phase": "Succeeded"},
    "failed": {"phase": "Failed"},
}


@pytest.mark.parametrize(
    ("parallelism", "completions", "status", "unready"),
    [
        (3, 3, {"ready": 2}, 1),
        (3, 3, {"ready": 2, "failed": 1}, 1),
        (3, 3, {"ready": 2, "failed": 1, "failedIndexes": "1"}, 0),
        (3, 3, {"ready": 2, "uncountedTerminatedPods": {"succeeded": ["uid"]}}, 0),
        (2, 10, {"succeeded": 5}, 2),
        (2, 10, {"succeeded": 9, "ready": 1}, 0),
        (3, None, {"active": 1, "ready": 1}, 2),
        (3, None, {"active": 1, "ready": 1, "succeeded": 1, "failed": 1}, 0),
    ],
)
def test_the_pods_that_a_job_lacks(parallelism, completions, status, unready):
    obj = suspended(parallelism=parallelism, job_spec={"completions": completions})
    if completions is None:
        del obj["spec"]["completions"]
    obj, workload = started(obj)
    assert BatchJob(obj | {"status": status}).unready_pods(read_job_workload(workload)) == unready


@pytest.mark.parametrize(
    ("status", "seconds_ago", "ready"),
    [
        ({"succeeded": 5}, 1, True),
        ({"succeeded": 5}, 61, False),
        ({"succeeded": 1}, 1, False),  # One pod has made way, and two are missing.
    ],
)
def test_the_successor_of_a_pod_has_a_minute_to_become_ready(status, seconds_ago, ready):
    obj, workload = started(suspended(parallelism=2, job_spec={"completions": 10}))
    set_condition(workload, "PodsReady", True, "Started", "", NOW - 100)
    step = plan(BatchJob(obj | {"status": status}), workload, replaced_at=NOW - seconds_ago)
    assert step.waits == ready
    assert [is_true(write.body, "PodsReady") for write in step.writes] == ([] if ready else [False])


@pytest.mark.parametrize(
    ("annotations", "states", "unready"),
    [
        ({}, ["ready", "succeeded"], 0),
        ({}, ["ready", "failed"], 1),
        ({RETRIABLE: "false"}, ["ready", "failed"], 0),
        ({RETRIABLE: "false"}, ["unready", "failed"], 1),
        ({RETRIABLE: "false"}, ["ready", "failed", "unready"], 1),  # It was replaced all the same.
        ({RETRIABLE: "false", SERVING: "true"}, ["ready", "failed"], 1),
    ],
)
def test_the_pods_that_a_group_of_two_lacks(annotations, states, unready):
    pods, workload = running(member("a", 2, annotations), member("b", 2, annotations))
    pods.append(pods[0] | {"metadata": pods[0]["metadata"] | {"name": "c", "uid": "uid-c"}})
    pods = [pod | {"status": STATUSES[state]} for pod, state in zip(pods, states, strict=False)]
    assert group(pods).unready_pods(read_job_workload(workload)) == unready

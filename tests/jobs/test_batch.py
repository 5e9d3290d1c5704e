from copy import deepcopy

import pytest

from extender.jobs.framework.metadata import workload_name
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.kinds.batch import COMPLETIONS_FOLLOW, MIN_PARALLELISM, BatchJob
from extender.queueing import keys
from extender.queueing.model.status_changes import release_quota
from extender.queueing.model.status_json import read_status, write_status
from extender.values.conditions import find_condition
from tests.harness import job
from tests.jobs.objects import NOW, admit, evict, patched, plan, stored, workload_for


def suspended(name="j", **options):
    made = stored(job(name, queue="q", gpu=1, **options))
    made["spec"]["suspend"] = True
    return made


def started(obj, flavor="a", count=None):
    workload = admit(workload_for(BatchJob(obj)), flavor, count)
    (write,) = plan(BatchJob(obj), workload).writes
    return patched(obj, write) | {"status": {"active": 1, "startTime": "2020-01-01T00:00:00Z"}}, workload


def test_the_workload_is_named_as_kueue_names_it():
    owner = {"metadata": {"name": "pytorch-job", "uid": "33bc1e48-4dca-4252-9387-bf68b99759dc"}}
    assert workload_name("batch/v1", "Job", owner) == "job-pytorch-job-29a9e"


def test_the_workload_carries_the_jobs_terms():
    obj = suspended(labels={"team": "x", "other": "y", keys.MAX_EXEC_TIME: "60"})
    workload = workload_for(BatchJob(obj), label_keys_to_copy=("team",))
    assert workload["metadata"]["labels"] == {"team": "x", keys.JOB_UID: "uid-j", keys.JOB_NAME: "j"}
    assert workload["metadata"]["annotations"] == {keys.ARRIVAL: "7"}
    assert workload["spec"]["maximumExecutionTimeSeconds"] == 60
    assert keys.JOB_NAME not in workload_for(BatchJob(suspended("j" * 64)))["metadata"]["labels"]


def test_a_job_costs_one_write_to_queue_one_to_start_and_none_in_between():
    obj = suspended()
    assert plan(BatchJob(obj), workload_for(BatchJob(obj))) is None
    obj, workload = started(obj)
    assert not obj["spec"]["suspend"]
    assert plan(BatchJob(obj), workload) is None


@pytest.mark.parametrize("writes_before_readmission", [1, 2, 3])
def test_only_the_new_flavor_remains_wherever_the_stop_was_cut_short(writes_before_readmission):
    obj, workload = started(suspended(spec={"nodeSelector": {"own": "yes"}}))
    evict(workload)
    for _ in range(writes_before_readmission):
        obj = patched(obj, *plan(BatchJob(obj), workload).writes)
    admit(workload, "b")
    while step := plan(BatchJob(obj), workload):
        obj = patched(obj, *step.writes)
    assert not obj["spec"]["suspend"]
    assert obj["spec"]["template"]["spec"]["nodeSelector"] == {"own": "yes", "zone": "b"}
    assert "tolerations" not in obj["spec"]["template"]["spec"]


def test_quota_is_ungated_only_once_the_job_is_restored_and_inactive():
    original = suspended(parallelism=4)
    original["metadata"]["annotations"] = {MIN_PARALLELISM: "2", COMPLETIONS_FOLLOW: "true"}
    obj, workload = started(original, count=3)
    assert (obj["spec"]["parallelism"], obj["spec"]["completions"]) == (3, 3)
    evict(workload)
    while not (step := plan(BatchJob(obj), workload)).waits:
        obj = patched(obj, *step.writes)
    assert (obj["spec"]["parallelism"], obj["spec"]["completions"]) == (4, 4)
    (write,) = plan(BatchJob(obj | {"status": {}}), workload).writes
    assert "admission" not in write.body["status"]


@pytest.mark.parametrize(("reason", "requeued"), [("Preempted", "True"), ("PodsReadyTimeout", "False")])
def test_a_release_adds_up_the_time_and_says_whether_to_requeue(reason, requeued):
    workload = evict(started(suspended())[1], reason)
    workload["status"] |= {"heldCards": [{}], "accumulatedPastExexcutionTimeSeconds": 5}
    for _ in range(2):
        write_status(workload, release_quota(read_status(workload), NOW))
    status = workload["status"]
    assert status.keys().isdisjoint({"admission", "heldCards"})
    assert (
        status["accumulatedPastExecutionTimeSeconds"] == status["accumulatedPastExexcutionTimeSeconds"] == 65
    )
    assert find_condition(workload, "QuotaReserved")["message"] == "make room"
    assert find_condition(workload, "Requeued").items() >= {"status": requeued, "reason": reason}.items()


def test_a_selector_that_contradicts_the_flavor_fails_the_start():
    obj = suspended(spec={"nodeSelector": {"pool": "mine"}})
    (write,) = plan(BatchJob(obj), admit(workload_for(BatchJob(obj)))).writes
    finished = find_condition(write.body, "Finished")
    assert finished["reason"] == "FailedToStart"
    assert "pool=mine" in finished["message"]


@pytest.mark.parametrize(
    ("parallelism", "completions", "status", "expected"),
    [
        (3, 3, {}, {}),
        (3, 10, {"succeeded": 7}, {}),
        (3, 10, {"succeeded": 8}, {"main": 1}),
        (5, 3, {"succeeded": 1}, {"main": 1}),
        (1, 2, {"succeeded": 2}, {}),
        (6, 6, {"succeeded": 1, "failedIndexes": "1,3-4"}, {"main": 4}),
    ],
)
def test_pods_that_no_completion_needs_are_reclaimable(parallelism, completions, status, expected):
    obj = suspended(parallelism=parallelism, job_spec={"completions": completions})
    workload = read_job_workload(workload_for(BatchJob(obj)))
    assert BatchJob(obj | {"status": status}).reclaimable(workload) == expected


def test_a_job_that_needs_its_reclaimed_pods_again_is_queued_anew():
    obj, workload = started(suspended(parallelism=2))
    workload["status"]["reclaimablePods"] = [{"name": "main", "count": 1}]
    obj["spec"]["completions"], obj["status"] = 5, {"succeeded": 1}
    while (step := plan(BatchJob(obj), workload)).writes[0].kind == "Job":
        obj = patched(obj, *step.writes)
    assert obj["spec"]["suspend"]
    assert step.writes[-1].verb == "delete"


def test_readiness_is_lost_and_recovered_and_can_be_turned_off():
    obj, workload = started(suspended())
    assert plan(BatchJob(obj | {"status": {"ready": 1}}), workload, wait_for_pods_ready=None) is None
    for ready, reason in ((1, "Started"), (0, "WaitForRecovery"), (1, "Recovered")):
        workload = plan(BatchJob(obj | {"status": {"ready": ready}}), workload).writes[0].body
        assert find_condition(workload, "PodsReady")["reason"] == reason


@pytest.mark.parametrize("annotated", [True, False])
def test_a_job_that_kueue_started_is_left_alone(annotated):
    obj, workload = started(suspended(parallelism=5, job_spec={"completions": 3}))
    del workload["metadata"]["annotations"]
    workload["spec"]["podSets"][0]["topologyRequest"] = {"podIndexLabel": "index"}
    workload["status"]["reclaimablePods"] = [{"name": "main", "count": 3}]
    obj["status"]["succeeded"] = 1
    if not annotated:
        del obj["spec"]["template"]["metadata"]["annotations"]
    assert plan(BatchJob(obj), workload) is None


def test_what_rests_on_an_absence_is_confirmed_first():
    obj, workload = started(suspended())
    namesake = stored(deepcopy(obj), uid="another")
    assert plan(None, workload).destructive
    assert plan(BatchJob(namesake), workload).destructive
    assert plan(BatchJob(obj)).destructive


def test_a_job_that_leaves_its_queue_loses_its_workload_unless_it_runs():
    obj = suspended()
    assert plan(BatchJob(obj), workload_for(BatchJob(obj)), queued=False).writes[-1].verb == "delete"
    obj, workload = started(obj)
    assert plan(BatchJob(obj), workload, queued=False) is None

"""Admission checks on the real control plane. The test plays their controllers."""

from concurrent.futures import ThreadPoolExecutor

from extender.kube.resources import ADMISSION_CHECKS, WORKLOADS
from extender.queueing import keys
from extender.values.conditions import find_condition
from tests.controllers.admission import add_queue, pending
from tests.controllers.jobs.queues import condition, event, is_suspended, running_pods, workload_of
from tests.harness import job, pod, until

SINCE = {"lastTransitionTime": "2020-01-01T00:00:00Z", "message": ""}


def add_checked_queue(cluster, *names, annotations=None):
    for name in names:
        metadata = {"name": name, "annotations": annotations or {}}
        created = cluster.create(
            ADMISSION_CHECKS, {"metadata": metadata, "spec": {"controllerName": "example.com/c"}}
        )
        active = {"type": "Active", "status": "True", "reason": "Active", **SINCE}
        cluster.patch(created, {"status": {"conditions": [active]}}, "status")
    add_queue(cluster, admissionChecksStrategy={"admissionChecks": [{"name": name} for name in names]})


def answer(cluster, workload, position, state, **fields):
    """Write one check's entry with no precondition, as a controller's server-side apply does."""
    entry = workload["status"]["admissionChecks"][position] | {"state": state, **fields}
    cluster.patch(
        workload, [{"op": "replace", "path": f"/status/admissionChecks/{position}", "value": entry}], "status"
    )


def reserved(cluster, name):
    condition(cluster, name, "QuotaReserved")
    return workload_of(cluster, name)


def test_cards_are_held_across_a_restart_until_both_checks_are_ready(cluster):
    cluster.add_node("a")
    add_checked_queue(cluster, "approval", "budget")
    cluster.create(job("j", queue="q", gpu=1))
    workload = reserved(cluster, "j")
    answer(cluster, workload, 0, "Ready")
    cluster.extender.restart()
    cluster.unschedulable(cluster.create(pod("intruder", gpu=1)), "")
    cluster.create(job("next", queue="q", gpu=1))
    pending(cluster, "next", "insufficient free cards")
    assert is_suspended(cluster, "j")
    assert find_condition(workload_of(cluster, "j"), "Admitted") is None
    answer(cluster, workload, 1, "Ready")
    running_pods(cluster, "j", 1)


def test_retry_requeues_and_rejected_deactivates(cluster):
    cluster.add_node("a")
    add_checked_queue(cluster, "approval")
    cluster.create(job("j", queue="q", gpu=1))
    answer(cluster, reserved(cluster, "j"), 0, "Retry")
    assert condition(cluster, "j", "Evicted", "False")["message"].startswith(
        "Previously: Evicted due to AdmissionCheck"
    )
    workload = workload_of(cluster, "j")
    (check,) = workload["status"]["admissionChecks"]
    assert (check["state"], check["retryCount"]) == ("Pending", 1)
    answer(cluster, workload, 0, "Rejected", message="over budget")
    assert condition(cluster, "j", "Evicted")["reason"] == "DeactivatedDueToAdmissionCheck"
    assert "over budget" in event(cluster, workload["metadata"]["name"], "AdmissionCheckRejected")["message"]
    condition(cluster, "j", "QuotaReserved", "False")
    assert workload_of(cluster, "j")["spec"]["active"] is False


def test_no_answer_is_lost_while_we_write_the_same_statuses(cluster):
    """The answers come just as the Workloads get their quota."""
    add_checked_queue(cluster, "approval", "budget")
    names = [f"j{number}" for number in range(8)]
    for name in names:
        cluster.create(job(name, queue="q", gpu=1, gpumem=1000))
    for name in names:
        pending(cluster, name, "no nodes")
    answers = [(workload, position) for position in (0, 1) for workload in cluster.items(WORKLOADS)]
    with ThreadPoolExecutor(2) as pool:
        node = pool.submit(cluster.add_node, "a")
        list(pool.map(lambda each: answer(cluster, *each, "Ready", message="theirs"), answers))
        node.result()
    for name in names:
        condition(cluster, name, "Admitted")
    checks = [check for each in cluster.items(WORKLOADS) for check in each["status"]["admissionChecks"]]
    assert [check["message"] for check in checks] == ["theirs"] * len(answers)


def test_a_check_that_brings_nodes_gets_quota_first_and_places_last(cluster):
    add_checked_queue(cluster, "nodes", annotations={keys.BRINGS_NODES: "true"})
    cluster.create(job("j", queue="q", gpu=1))
    workload = reserved(cluster, "j")
    assert "heldCards" not in workload["status"]
    answer(cluster, workload, 0, "Ready")
    assert "no nodes in flavor any match" in condition(cluster, "j", "Admitted", "False")["message"]
    cluster.add_node("new")
    running_pods(cluster, "j", 1)
    until(lambda: workload_of(cluster, "j")["status"]["heldCards"][0]["node"] == "new")

"""Kueue's `objectRetentionPolicies`."""

import pytest
import yaml

from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.kube.resources import JOBS, PODS, STATEFUL_SETS, WORKLOADS
from extender.queueing import keys
from extender.values.conditions import find_condition
from extender.values.objects import key_of
from extender.values.timestamps import parse_time
from tests.api.objects import condition as true_condition
from tests.controllers.admission import add_queue, start
from tests.controllers.jobs.queues import condition, is_suspended, running_pods, workload_of, workloads_of
from tests.harness import job, pod, stateful_set, stays, until
from tests.harness.chart import render

CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "objectRetentionPolicies": {"workloads": {"afterFinished": "2s", "afterDeactivatedByKueue": "1s"}},
}
pytestmark = pytest.mark.extender(kueue=CONFIGURATION)


def retention_roles(text):
    return [each for each in render({"kueueConfig": text}) if each["metadata"]["name"].endswith("-retention")]


def finish_long_ago(cluster, workload, reason="Succeeded"):
    finished = true_condition("Finished") | {"reason": reason}
    cluster.patch(workload, [{"op": "add", "path": "/status/conditions/-", "value": finished}], "status")


def deletions(cluster, name):
    return [each for each in cluster.events(name) if each["reason"] == "Deleted"]


def test_a_finished_workload_is_deleted_after_its_period_and_not_made_again(cluster):
    cluster.add_node("a", cards=4)
    add_queue(cluster)
    group = {"labels": {keys.POD_GROUP_NAME: "g"}, "annotations": {TOTAL_COUNT: "2"}}
    for name, options in (("alone", {}), ("first", group), ("second", group)):
        cluster.create(pod(name, queue="q", gpu=1, **options))
    pods = [start(cluster, "j", gpu=1), *map(cluster.running, ("alone", "first", "second"))]
    name = key_of(workload_of(cluster, "j")).name
    for each in pods:
        cluster.finish(each)
    finished_at = parse_time(condition(cluster, "j", "Finished")["lastTransitionTime"])

    until(lambda: not cluster.items(WORKLOADS))
    (event,) = until(lambda: deletions(cluster, name))
    assert parse_time(event["firstTimestamp"]) >= finished_at + 2
    cluster.extender.restart()
    stays(lambda: not cluster.items(WORKLOADS))
    assert find_condition(cluster.get(JOBS, "j"), "Complete")
    assert [each["status"]["phase"] for each in cluster.items(PODS)] == ["Succeeded"] * 4


def test_a_finished_workload_stays_while_its_job_could_run_again(cluster):
    add_queue(cluster)  # With no node, everything waits.
    cluster.create(job("job", queue="q", gpu=1))
    cluster.create(stateful_set("set", queue="q", gpu=1))
    cluster.create(pod("pod", queue="q", gpu=1))
    group = {"labels": {keys.POD_GROUP_NAME: "group"}, "annotations": {TOTAL_COUNT: "1"}}
    cluster.create(pod("member", queue="q", gpu=1, **group))
    kept = set()
    for name in ("job", "set", "pod", "group"):
        condition(cluster, name, "QuotaReserved", "False")
        finish_long_ago(cluster, workload := workload_of(cluster, name))
        kept.add(workload["metadata"]["uid"])

    metadata = {"name": "by-hand", "finalizers": [keys.RESOURCE_IN_USE]}
    spec = {"queueName": "q", "podSets": [{"template": {}}]}
    by_hand = cluster.create(WORKLOADS, {"metadata": metadata, "spec": spec})
    until(lambda: cluster.get(by_hand)["status"]["conditions"])
    finish_long_ago(cluster, by_hand)
    cluster.gone(by_hand)
    stays(lambda: {each["metadata"]["uid"] for each in cluster.items(WORKLOADS)} == kept)


def test_a_job_is_deleted_after_our_deactivation_but_not_after_its_users(cluster, request):
    for role in retention_roles(yaml.safe_dump(CONFIGURATION)):
        cluster.apply(role)
        request.addfinalizer(lambda role=role: cluster.kubectl("delete", role["kind"], key_of(role).name))
    cluster.add_node("a", cards=3)
    add_queue(cluster)
    start(cluster, "paused", gpu=1)
    cluster.patch(workload_of(cluster, "paused"), {"spec": {"active": False}})
    cluster.create(stateful_set("set", queue="q", gpu=1, labels={keys.MAX_EXEC_TIME: "1"}))
    cluster.create(job("slow", queue="q", gpu=1, labels={keys.MAX_EXEC_TIME: "2"}))
    running_pods(cluster, "slow", 1)

    cluster.gone(JOBS, "slow")
    until(lambda: deletions(cluster, "slow") and not workloads_of(cluster, "slow"))
    assert condition(cluster, "set", "Evicted")["reason"].startswith("DeactivatedDueTo")
    stays(lambda: is_suspended(cluster, "paused") and cluster.find(STATEFUL_SETS, "set"))


def test_the_waiting_pods_of_a_deactivated_group_are_deleted(cluster):
    add_queue(cluster)
    group = {"labels": {keys.POD_GROUP_NAME: "g"}, "annotations": {TOTAL_COUNT: "2"}}
    for name in ("first", "second"):
        cluster.create(pod(name, queue="q", gpu=1, **group))
    condition(cluster, "g", "QuotaReserved", "False")
    target = true_condition("DeactivationTarget") | {"reason": "RequeuingLimitExceeded"}
    cluster.patch(WORKLOADS, "g", [{"op": "add", "path": "/status/conditions/-", "value": target}], "status")
    until(lambda: not cluster.items(PODS) and not cluster.items(WORKLOADS))
    until(lambda: deletions(cluster, "first") and deletions(cluster, "second"))


def test_the_chart_lets_us_delete_jobs_only_when_that_is_configured():
    finished_only = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
    assert not retention_roles(finished_only + "#    afterDeactivatedByKueue: 1m\n")
    in_config_map = {"controller_manager_config.yaml": "# Ours.\n" + yaml.safe_dump(CONFIGURATION)}
    text = yaml.safe_dump({"kind": "ConfigMap", "data": in_config_map}, default_style='"', width=9999)
    assert len(retention_roles(text)) == 2

"""Running work that comes from Kueue, or goes back to it."""

from copy import deepcopy

import pytest

from extender.jobs.framework.group_keys import ROLE_HASH, TOTAL_COUNT
from extender.jobs.framework.scope import POD_GROUP, JobKey, Scope
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.batch import BatchJob
from extender.jobs.kinds.statefulset import KIND, StatefulSet
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import find_condition
from extender.values.objects import Key, annotations_of
from extender.values.timestamps import parse_time
from tests.harness import job, stateful_set
from tests.jobs.objects import NOW, admit, gated, group, indexed, member, patched, plan, stored, workload_for

GROUP_OF_WEB = "statefulset-web-ac922"  # Kueue 0.15's name for the Workload of a StatefulSet "web"


def waiting_job():
    obj = stored(job("j", queue="q", gpu=1, job_spec={"suspend": True}))
    workload = workload_for(BatchJob(obj))
    del workload["metadata"]["annotations"][keys.ARRIVAL]
    return obj, workload


def test_unready_work_without_the_condition_is_timed_from_now():
    obj, workload = waiting_job()
    admit(workload)["status"]["conditions"].remove(find_condition(workload, "PodsReady"))
    obj["spec"]["suspend"] = False
    (write,) = plan(BatchJob(obj), workload).writes
    condition = find_condition(write.body, "PodsReady")
    assert (condition["status"], parse_time(condition["lastTransitionTime"])) == ("False", NOW)
    assert plan(BatchJob(obj), write.body) is None


def test_a_waiting_slice_that_is_the_only_one_is_unmarked():
    obj, workload = waiting_job()
    workload["metadata"]["annotations"][keys.REPLACES_SLICE] = "ns/gone"
    (write,) = plan(BatchJob(obj), workload).writes
    assert not patched(workload, write)["metadata"]["annotations"]


def test_a_stateful_set_adopts_the_workload_that_only_its_pods_own():
    owner = stored(stateful_set("web", queue="q", labels={keys.MAX_EXEC_TIME: "900"}, gpu=1))
    KIND.suspend(owner)
    pod = gated("web-0") | {"status": {"phase": "Running"}}
    del pod["spec"]["schedulingGates"]
    workload = admit(workload_for(StatefulSet(owner, indexed([]))))
    del workload["spec"]["maximumExecutionTimeSeconds"]
    workload["metadata"] |= {
        "name": GROUP_OF_WEB,
        "annotations": {f"{keys.GROUP}/is-group-workload": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "web-0", "uid": "uid-web-0"}],
    }
    scope = Scope(QueueingSettings(), "ours")
    assert scope.job_of_workload(workload) == JobKey("StatefulSet", Key("ns", "web"))

    running = StatefulSet(owner, indexed([pod], "uid-web"))
    (write,) = plan(running, workload).writes
    workload = patched(workload, write)
    assert [each["uid"] for each in workload["metadata"]["ownerReferences"]] == ["uid-web"]
    assert plan(running, workload) is None


def test_a_group_with_a_name_like_a_stateful_sets_stays_a_group():
    annotations = {f"{keys.GROUP}/is-group-workload": "true"}
    workload = stored({"metadata": {"name": "statefulset-web-12345", "annotations": annotations}})
    assert Scope(QueueingSettings(), "ours").job_of_workload(workload).kind == POD_GROUP


@pytest.mark.parametrize(
    ("owner", "name", "allowed"),
    [
        ("StatefulSet", GROUP_OF_WEB, True),
        ("StatefulSet", "pod-web-0-12345", False),
        ("Job", GROUP_OF_WEB, False),
    ],
)
def test_kueue_may_put_a_stateful_sets_pod_in_its_group(owner, name, allowed):
    old = gated("web-0")
    old["metadata"]["ownerReferences"] = [{"kind": owner, "controller": True}]
    new = deepcopy(old)
    new["metadata"]["labels"][keys.POD_GROUP_NAME] = name
    new["metadata"]["annotations"][TOTAL_COUNT] = "1"
    assert (not list(plain_pod.KIND.validate(new, old))) == allowed


def test_the_pods_of_a_group_name_their_pod_sets_as_kueue_expects():
    def roles_and_pod_sets(pods, workload):
        return {annotations_of(p)[ROLE_HASH] for p in pods}, {s["name"] for s in workload["spec"]["podSets"]}

    pods = [member("a"), member("b", gpu=2)]
    roles, pod_sets = roles_and_pod_sets(pods, workload_for(group(pods)))
    assert roles == pod_sets

    pods[0]["spec"]["runtimeClassName"] = "added-by-a-later-webhook"
    workload = admit(workload_for(group(pods)))
    writes = {write.key.name: write for write in plan(group(pods), workload).writes}
    roles, pod_sets = roles_and_pod_sets([patched(p, writes[p["metadata"]["name"]]) for p in pods], workload)
    assert roles == pod_sets


def test_a_stateful_sets_workload_is_a_groups_without_a_controller_as_kueue_expects():
    owner = stored(stateful_set("web", queue="q", gpu=1))
    KIND.suspend(owner)
    workload = workload_for(StatefulSet(owner, indexed([])))
    assert annotations_of(workload)[f"{keys.GROUP}/is-group-workload"] == "true"
    (reference,) = workload["metadata"]["ownerReferences"]
    assert (reference["uid"], reference.get("controller")) == ("uid-web", None)

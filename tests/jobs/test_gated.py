import pytest

from extender.jobs.framework.group_keys import FAST_ADMISSION, RETRIABLE, SERVING
from extender.jobs.kinds import pod_group
from extender.jobs.kinds.pod import SinglePod
from extender.jobs.kinds.statefulset import KIND, StatefulSet
from extender.queueing import keys
from extender.values.conditions import find_condition, set_condition
from extender.values.objects import annotations_of
from extender.values.timestamps import format_time
from tests.harness import stateful_set
from tests.jobs.objects import (
    NOW,
    admit,
    evict,
    gated,
    group,
    indexed,
    member,
    patched,
    plan,
    stored,
    workload_for,
)


def single(obj):
    return SinglePod(indexed([obj]))


def running(*pods):
    workload = admit(workload_for(group(list(pods))))
    writes = {write.key.name: write for write in plan(group(list(pods)), workload).writes}
    return [in_phase(patched(p, writes[p["metadata"]["name"]]), "Running") for p in pods], workload


def in_phase(obj, phase):
    return obj | {"status": {"phase": phase}}


def test_a_pod_that_kueue_gated_loses_both_gates_and_at_last_its_finalizer():
    obj = gated("p", annotations={"nvidia.com/use-gputype": "T4"})
    assert obj["spec"]["schedulingGates"] == [{"name": keys.ADMISSION_GATE}, {"name": keys.TOPOLOGY_GATE}]
    obj["metadata"]["finalizers"] = [keys.MANAGED]
    workload = admit(workload_for(single(obj)))
    del workload["metadata"]["annotations"], workload["spec"]["podSets"][0]["template"]["metadata"]
    obj = patched(obj, *plan(single(obj), workload).writes)
    assert "schedulingGates" not in obj["spec"]
    assert patched(obj, *plan(single(in_phase(obj, "Failed"))).writes)["metadata"]["finalizers"] == []


def test_a_copy_of_a_started_pod_names_no_workload():
    assert keys.WORKLOAD not in annotations_of(gated("p", annotations={keys.WORKLOAD: "other"}))


@pytest.mark.parametrize(
    ("second", "counts"),
    [
        ({}, [2]),
        ({"annotations": {"note": "x"}}, [2]),
        ({"gpu": 2}, [1, 1]),
        ({"spec": {"nodeSelector": {"disk": "ssd"}}}, [1, 1]),
        ({"annotations": {"nvidia.com/use-gputype": "T4"}}, [1, 1]),
        ({"annotations": {"hami.io/gpu-scheduler-policy": "spread"}}, [1, 1]),
    ],
)
def test_each_shape_is_a_role(second, counts):
    assert [each.count for each in group([member("a"), member("b", **second)]).pod_sets()] == counts


@pytest.mark.parametrize(
    ("pods", "user_error"),
    [
        ([member("a")], "fewer than its 2 pods"),
        ([member("a"), member("b", queue="other")], "Pod b differs"),
        ([member("a"), member("b", total=3)], "Pod b differs"),
        ([member(f"p{n}", total=19, gpu=n) for n in range(19)], "19 shapes"),
        ([member(f"p{n}", total=300, gpu=n) for n in range(201)], "more than 200 different shapes"),
        ([member("a", 10_001, {FAST_ADMISSION: "true"})], "at most 10000 pods"),
    ],
)
def test_a_group_that_cannot_be_queued_says_why(pods, user_error):
    step = plan(group(pods))
    assert not step.writes
    assert user_error in step.event.message


def test_an_admitted_group_above_the_limit_goes_on_starting_its_pods(monkeypatch):
    (first, _), workload = running(member("a"), member("b"))
    monkeypatch.setattr(pod_group, "MAX_PODS", 1)
    (write,) = plan(group([first, member("b")]), workload).writes
    assert (write.key.name, write.body["spec"]["schedulingGates"]) == ("b", None)


def test_a_flood_of_odd_pods_neither_stops_a_running_group_nor_saves_it_from_eviction():
    pods, workload = running(member("a"), member("b"))
    flooded = group(pods + [member(f"odd{n}", gpu=2 + n) for n in range(201)])
    assert not plan(flooded, workload).writes
    writes = plan(flooded, evict(workload)).writes
    assert [write.key.name for write in writes if write.verb == "delete"] == ["a", "b"]


def test_no_pod_of_a_group_is_ungated_if_one_pod_set_clashes_with_its_flavor():
    pods = [member("a"), member("b", spec={"nodeSelector": {"pool": "mine"}})]
    (write,) = plan(group(pods), admit(workload_for(group(pods)))).writes
    assert find_condition(write.body, "Finished")["reason"] == "FailedToStart"


def test_the_name_of_a_pod_set_is_the_hash_that_stored_workloads_have():
    pod = member("a", 1, {"nvidia.com/use-gputype": "T4"}, spec={"nodeSelector": {"disk": "ssd"}})
    assert [each.name for each in group([pod]).pod_sets()] == ["dcf07482"]


def test_a_group_waits_until_the_workload_of_an_earlier_namesake_has_gone():
    earlier = workload_for(group([member("earlier", 1)]))
    set_condition(earlier, "Finished", True, "Succeeded", "", NOW)
    stored(earlier, deletionTimestamp=format_time(NOW), finalizers=["example.com/other"])
    assert plan(group([member("a", 1)]), earlier) is None


def test_fast_admission_reserves_for_all_from_the_first_pod():
    (pod_set,) = group([member("a", 5, {FAST_ADMISSION: "true"})]).pod_sets()
    assert pod_set.count == 5


def test_a_group_that_lost_a_pod_while_it_waited_does_not_start_in_part():
    first = member("a")
    (write,) = plan(group([first]), admit(workload_for(group([first, member("b")])))).writes
    assert "admission" not in write.body["status"]
    assert find_condition(write.body, "QuotaReserved")["reason"] == "OnHold"


def test_a_pod_of_another_shape_cannot_use_the_groups_quota():
    (first, _), workload = running(member("a"), member("b"))
    step = plan(group([first, member("b", gpu=8)]), workload)
    assert not step.writes
    assert "Pod b fits no pod set" in step.event.message


def test_a_group_that_kueue_queued_starts_under_kueues_roles():
    pods = [member(name, annotations={f"{keys.GROUP}/role-hash": "0a1b2c3d"}) for name in "ab"]
    workload = workload_for(group(pods))
    del workload["metadata"]["annotations"][keys.ARRIVAL]
    workload["spec"]["podSets"][0]["name"] = "0a1b2c3d"
    assert plan(group(pods), workload) is None
    writes = plan(group(pods), admit(workload)).writes
    assert [write.body["metadata"]["labels"][keys.POD_SET] for write in writes] == ["0a1b2c3d"] * 2


@pytest.mark.parametrize(
    ("annotations", "phases", "reason"),
    [
        ({}, ("Succeeded", "Succeeded"), "Succeeded"),
        ({}, ("Succeeded", "Failed"), None),
        ({RETRIABLE: "false"}, ("Succeeded", "Failed"), "Failed"),
        ({RETRIABLE: "false"}, ("Running", "Failed"), None),
        ({SERVING: "true"}, ("Succeeded", "Succeeded"), None),
    ],
)
def test_when_a_group_has_finished(annotations, phases, reason):
    pods, _ = running(member("a", 2, annotations), member("b", 2, annotations))
    outcome = group(list(map(in_phase, pods, phases))).result()
    assert (outcome and outcome.reason) == reason


@pytest.mark.parametrize(("grace_left", "waits"), [(30, True), (-1, False)])
def test_an_evicted_group_keeps_its_quota_through_the_grace_period(grace_left, waits):
    pods, workload = running(member("a"), member("b"))
    leaving = [stored(each, deletionTimestamp=format_time(NOW + grace_left), finalizers=[]) for each in pods]
    step = plan(group(leaving), evict(workload))
    assert (step.waits, not step.writes) == (waits, waits)


def test_ended_pods_of_a_group_with_no_workload_are_let_go():
    fast = {FAST_ADMISSION: "true"}
    pods, _ = running(member("a", 2, fast), member("b", 2, fast))
    done = in_phase(pods[0], "Succeeded")
    done = patched(done, *plan(group([done])).writes)
    assert done["metadata"]["finalizers"] == []
    assert plan(group([done])) is None


def test_a_stateful_set_ungates_no_more_pods_than_were_admitted():
    owner = stored(stateful_set("s", replicas=2, queue="q", gpu=1))
    KIND.suspend(owner)
    pods = [gated(f"s-{n}") for n in range(3)]
    step = plan(
        StatefulSet(owner, indexed(pods, "uid-s")), admit(workload_for(StatefulSet(owner, indexed([]))))
    )
    assert [write.key.name for write in step.writes] == ["s-0", "s-1"]

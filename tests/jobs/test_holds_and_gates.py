"""What keeps a waiting Workload from being admitted: an incomplete group, and others' admission gates."""

import pytest

from extender.jobs.framework.group_keys import FAST_ADMISSION
from extender.jobs.kinds.batch import BatchJob
from extender.queueing import keys
from extender.values.conditions import find_condition
from extender.values.objects import annotations_of
from tests.jobs.objects import admit, evict, group, member, patched, plan, workload_for
from tests.jobs.test_batch import suspended
from tests.jobs.test_gated import in_phase, running
from tests.jobs.test_validation import batch, faults


def reason(workload):
    return find_condition(workload, "QuotaReserved")["reason"]


def gates(text):
    return {keys.ADMISSION_GATED_BY: text}


def test_the_write_that_ends_an_eviction_holds_a_group_until_it_is_whole_again():
    (done, _), workload = running(member("a"), member("b"))
    done = in_phase(done, "Succeeded")
    (release,) = plan(group([done]), evict(workload)).writes
    workload = release.body
    assert "admission" not in workload["status"]
    assert reason(workload) == "OnHold"
    assert plan(group([done]), workload) is None

    whole = group([done, member("b")])
    workload = plan(whole, workload).writes[0].body
    assert reason(workload) == "Pending"
    (ungating,) = plan(whole, admit(workload, count=1)).writes
    assert ungating.key.name == "b"


def test_a_waiting_group_that_loses_a_pod_is_held():
    workload = workload_for(group([member("a"), member("b")]))
    (write,) = plan(group([member("a")]), workload).writes
    assert reason(write.body) == "OnHold"


def test_a_group_whose_pods_have_all_failed_keeps_its_quota_for_their_replacements():
    pods, workload = running(member("a"), member("b"))
    (write,) = plan(group([in_phase(pod, "Failed") for pod in pods]), workload).writes
    assert "admission" in write.body["status"]


def test_fast_admission_keeps_the_quota_while_no_pod_is_alive():
    (first,), workload = running(member("a", 3, {FAST_ADMISSION: "true"}))
    (write,) = plan(group([in_phase(first, "Succeeded")]), workload).writes
    assert "admission" in write.body["status"]


def test_the_workload_loses_each_gate_that_its_job_does():
    obj = suspended()
    obj["metadata"]["annotations"] = gates("a.example/x, b.example/y")
    workload = workload_for(BatchJob(obj))
    assert annotations_of(workload)[keys.ADMISSION_GATED_BY] == "a.example/x,b.example/y"
    assert plan(BatchJob(obj), workload) is None
    for left in ("b.example/y", None):
        obj["metadata"]["annotations"] = gates(left or "")
        workload = patched(workload, *plan(BatchJob(obj), workload).writes)
        assert annotations_of(workload).get(keys.ADMISSION_GATED_BY) == left


def test_a_gate_on_any_member_holds_its_group_even_while_that_member_is_away():
    pods = [member("a"), member("b", annotations=gates("example.com/x"))]
    workload = workload_for(group(pods))
    workload = plan(group(pods[:1]), workload).writes[0].body
    assert plan(group(pods[:1]), workload) is None
    workload = plan(group(pods), workload).writes[0].body
    assert annotations_of(workload)[keys.ADMISSION_GATED_BY] == "example.com/x"


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (None, "example.com/a, example.com/b/c", ""),
        (None, " ", ""),
        (None, "example.com/a,", "not ''"),
        (None, "example.com/a,example.com/a", "twice"),
        (None, "budget", "domain with a path"),
        (None, "Example.com/a", "domain with a path"),
        (None, "example.com/a b", "domain with a path"),
        (None, "example.com/" + "a" * 51, ""),
        (None, "example.com/" + "a" * 52, "at most 63"),
        ("", "example.com/a", "not added"),
        ("example.com/a", "example.com/b", "not added"),
        ("example.com/a,example.com/b", "example.com/b", ""),
        ("from before the check", "from before the check", ""),
    ],
)
def test_gates_are_validated_as_kueue_does(old, new, fault):
    found = faults(None if old is None else batch(gates(old)), batch(gates(new)))
    assert [fault in each for each in found] == ([True] if fault else [])

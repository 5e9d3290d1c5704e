"""How the Workloads of a version 2 trace are replayed. The cluster is one node with two cards."""

import orjson
import pytest
import yaml

from extender.devices.settings import DeviceSettings
from extender.devices.vendors.nvidia import NVIDIA
from extender.queueing import keys
from extender.replay.objects import node_object
from extender.replay.recording import TraceWriter, read_recording
from extender.values.timestamps import format_time
from tests.harness import pod
from tests.replay.commands import failure, kueue, results, team, warnings

NODE = {"node": node_object(NVIDIA, "a", 8000, 8192, [("T4", 16000)] * 2)}
PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def workload(name, arrival, *events, pods=1, queue="red", owner="Job", spec=None, **template):
    """The lines of one Workload. An event is its time and its name, or its time and the new size."""
    pod_set = {"name": "main", "count": pods, "template": pod("", **{"gpu": 1} | template)}
    obj = {
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": owner, "name": name}]},
        "spec": {"queueName": queue, "podSets": [pod_set]} | (spec or {}),
    }
    lines = [{"id": name, "arrival": arrival, "workload": obj}]
    for at, what in events:
        change = {"event": what} if isinstance(what, str) else {"event": "resized", "pods": {"main": what}}
        lines.append({"id": name, "at": at} | change)
    return lines


def ran(name, arrival, admitted, finished, **options):
    return workload(name, arrival, (admitted, "admitted"), (finished, "finished"), **options)


def probe(arrival, gpu=2):
    """A Workload of another queue, whose wait shows when the cards are free."""
    return ran("probe", arrival, 900, 901, queue="probe", gpu=gpu)


def arguments(folder, *workloads, quota=2, objects=(), **spec):
    objects = [kueue("ResourceFlavor", "any"), *team("red", quota, **spec), *team("probe", 2), *objects]
    lines = [line for each in workloads for line in each]
    trace = folder.trace(NODE, *lines, {"end": 1000}, version=2)
    return *trace, "--queues", folder.write("queues.yaml", yaml.dump_all(objects))


def queues(folder, *workloads, **options):
    return results(*arguments(folder, *workloads, **options))[0]["queues"]


def longest_wait(queue):
    return queue["waitSeconds"] and queue["waitSeconds"]["max"]


def test_a_backlog_has_its_recorded_waits_and_shorter_ones_with_more_quota(folder):
    urgent = {"spec": {"priority": 5}}
    backlog = (
        ran("a", 0, 0, 40),
        ran("b", 5, 70, 100),
        ran("c", 10, 40, 70, **urgent),
        workload("d", 1, pods=3),
    )
    red = queues(folder, *backlog, quota=1)["red"]
    assert (red["started"], red["neverStarted"]) == (3, 3)
    assert red["waitSeconds"]["mean"] == pytest.approx((0 + 65 + 30) / 3, abs=0.05)
    assert longest_wait(queues(folder, *backlog, quota=2)["red"]) == 25


@pytest.mark.parametrize(
    ("history", "free_at"),
    [
        pytest.param(ran("w", 0, 300, 340), 40, id="its wait is no part of its run"),
        pytest.param(workload("w", 0, (0, "admitted"), (25, "deleted")), 25, id="deleted while it ran"),
        pytest.param(
            workload("w", 0, (0, "admitted"), (20, "evicted"), (100, "admitted"), (150, "finished")),
            50,
            id="evicted and run again",
        ),
        pytest.param(
            workload("w", 0, (0, "admitted"), (60, "evicted"), (100, "admitted"), (130, "finished")),
            60,
            id="evicted, and kept its progress",
        ),
        pytest.param(
            workload("w", 0, (0, "admitted"), (30, "evicted"), (31, "deleted"), owner="Pod"),
            30,
            id="a pod that its eviction deleted",
        ),
        pytest.param(ran("w", -500, -400, 35), 35, id="began before the recording"),
        pytest.param(workload("w", 0, (0, "admitted")), None, id="outlasts every run that ended"),
        pytest.param(
            workload("w", 0, (950, "admitted"), spec={"maximumExecutionTimeSeconds": 80}),
            80,
            id="runs to its declared limit",
        ),
        pytest.param(workload("w", 0, owner="StatefulSet"), None, id="serves for ever"),
        pytest.param(workload("w", 0, (70, "deleted"), owner="StatefulSet"), 70, id="serves until deleted"),
    ],
)
def test_how_long_a_workload_keeps_its_card(folder, history, free_at):
    assert longest_wait(queues(folder, history, probe(10))["probe"]) == (free_at and free_at - 10)


def test_a_run_on_quota_alone_counts_from_its_first_pod(folder):
    history = ran("w", 0, 0, 100)
    history[1]["quotaOnly"] = True
    its_pod = {"arrival": 0, "start": 60, "pod": pod("p", gpu=1, annotations={keys.WORKLOAD: "w"})}
    assert longest_wait(queues(folder, history, [its_pod], probe(10))["probe"]) == 30


@pytest.mark.parametrize(("events", "seconds"), [((), 20), ([(985, "admitted")], 40)])
def test_an_unknown_run_time_is_the_median_of_the_longer_ones_and_is_warned_of(folder, events, seconds):
    known = [ran(f"k{n}", 100 * n, 100 * n, 100 * n + length) for n, length in enumerate((10, 20, 60))]
    given = arguments(folder, *known, workload("w", 500, *events), probe(501))
    assert longest_wait(results(*given)[0]["queues"]["probe"]) == seconds - 1
    assert f"1 of 5 Workloads {'had not run to the end' if events else 'never started'}" in warnings(*given)


def test_no_estimate_ends_a_run_after_the_recording_does(folder):
    histories = ran("known", 0, 0, 50), workload("running", 990, (990, "admitted")), workload("waiting", 995)
    assert queues(folder, *histories, quota=1)["red"]["neverStarted"] == 1


@pytest.mark.parametrize(("quota", "started", "wait"), [(1, 2, 30), (2, 3, 20)])
def test_a_workload_that_was_deleted_while_it_waited_waits_no_longer(folder, quota, started, wait):
    histories = ran("a", 0, 0, 50), workload("gone", 10, (30, "deleted")), ran("b", 20, 50, 60)
    red = queues(folder, *histories, quota=quota)["red"]
    assert (red["started"], red["withdrawn"], longest_wait(red)) == (started, 3 - started, wait)
    assert ("gone-main-0: it was withdrawn" in red["reason"]) == (quota == 1)
    (timed,) = results(*arguments(folder, ran("a", 0, 0, 50, gpu=2), *histories[1:])[:2], "--timed")
    assert (timed["queues"]["red"]["withdrawn"], longest_wait(timed["queues"]["red"])) == (1, 30)


def test_a_pod_that_an_eviction_deleted_does_not_run_again(folder):
    victim = workload("v", 0, (0, "admitted"), (30, "evicted"), (31, "deleted"), owner="Pod")
    urgent = ran("u", 29, 31, 50, spec={"priority": 1})
    found = queues(folder, victim, urgent, probe(55), quota=1, **PREEMPTING)
    assert (found["red"]["evictions"], longest_wait(found["probe"])) == (1, 0)


@pytest.mark.parametrize(("gpu", "free_at"), [(1, 60), (2, 90)])
def test_a_job_with_more_completions_than_parallelism_keeps_its_places_between_pods(folder, gpu, free_at):
    job = workload("j", 0, (0, "admitted"), (60, 1), (90, "finished"), pods=2)
    pods = [
        {"arrival": start, "start": start, "departure": start + 30}
        | {"pod": pod(f"j-{number}", queue="red", gpu=1, annotations={keys.WORKLOAD: "j"})}
        for number, start in enumerate((0, 0, 30, 30, 60))
    ]
    found = queues(folder, job, pods, probe(10, gpu))
    assert (found["red"]["started"], longest_wait(found["probe"])) == (2, free_at - 10)


def test_a_partial_admission_is_replayed_at_its_size_and_a_growth_when_it_came(folder):
    history = workload("w", 0, (0, 1), (0, "admitted"), (50, 2), (80, "finished"), pods=9)
    found = queues(folder, history, ran("p", 40, 40, 55, queue="probe"), probe(70))
    assert (found["red"]["started"], longest_wait(found["red"]), longest_wait(found["probe"])) == (2, 5, 15)


def test_what_was_there_before_the_recording_keeps_its_place_and_its_order(folder):
    histories = (
        ran("younger", -20, 40, 41, queue="young"),
        ran("older", -90, 30, 40, queue="old"),
        ran("urgent", -10, 25, 30, queue="first", spec={"priority": 9}),
        ran("running", -100, -97, 25),
    )
    objects = [kueue("LocalQueue", name, spec={"clusterQueue": "red"}) for name in ("young", "old", "first")]
    found = queues(folder, *histories, quota=1, objects=objects)
    waits = {name: longest_wait(queue) for name, queue in found.items()}
    assert waits == {"red": 3, "first": 10 + 25, "old": 90 + 30, "young": 20 + 40}


@pytest.mark.parametrize(
    ("classes", "evictions"), [([], 1), ([kueue("WorkloadPriorityClass", "c", value=0)], 0)]
)
def test_the_queue_files_can_give_a_class_another_priority(folder, classes, evictions):
    spec = {"priority": 5, "priorityClassRef": {"kind": "WorkloadPriorityClass", "name": "c"}}
    histories = ran("low", 0, 20, 120), ran("high", 10, 10, 20, spec=spec)
    assert queues(folder, *histories, quota=1, objects=classes, **PREEMPTING)["red"]["evictions"] == evictions


@pytest.mark.parametrize("mode", ["--fill", "--timed", "--load=100"])
def test_every_mode_counts_a_workloads_pods_once(folder, mode):
    of_job = pod("by-owner", gpu=1)
    of_job["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j"}]
    pods = of_job, pod("by-name", gpu=1, annotations={keys.WORKLOAD: "j"}), pod("plain", cpu=1)
    lines = [{"arrival": 0, "start": 1, "pod": each} for each in pods]
    placed = folder.placements(*arguments(folder, ran("j", 0, 0, 9, pods=2), lines)[:2], mode)
    assert {name for name, node, _ in placed if node and "plain" not in name} == {"by-owner", "by-name"}
    assert sum(bool(devices) for _, _, devices in placed) == 2


@pytest.mark.parametrize(
    ("odd", "message"),
    [({"pods": 2**31 - 1}, "over 50,000 pods is left out"), ({"gpumem": "much"}, "its Workload is left out")],
)
def test_one_odd_workload_does_not_spoil_a_trace(folder, odd, message):
    given = arguments(folder, workload("odd", 0, **odd), ran("w", 0, 0, 1))
    assert message in warnings(*given)
    assert results(*given)[0]["placed"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"id": "x", "at": 1, "event": "admitted"}, "no earlier Workload has id 'x'"),
        ({"id": "w", "at": 1, "event": "paused"}, "event: Input should be 'admitted'"),
        ({"id": "w", "at": "noon", "event": "evicted"}, "at: Input should be a valid number"),
        ({"id": "w", "at": 1, "event": "resized"}, "the event resized needs pods"),
        ({"id": "w", "at": 1, "event": "resized", "pods": {"x": 1}}, "the Workload has no pod set x"),
        ({"id": "w", "start": 1}, "no earlier pod has id 'w'"),
        (workload("w", 0)[0], "id 'w' is already used"),
        (workload("x", None)[0], "a new Workload needs an arrival"),
        (workload("x", 0, pods=-1)[0], "workload.spec.podSets.0.count"),
        ({"end": "soon"}, "end must be a number"),
    ],
)
def test_a_bad_line_is_named(folder, line, message):
    assert f"trace.jsonl, line 4: {message}" in failure(*arguments(folder, workload("w", 0), [line]))


def test_the_writer_follows_a_workload_through_edits_evictions_and_a_pause(tmp_path):
    lines = []
    writer = TraceWriter(lines.append, DeviceSettings(), began=1000)
    obj = workload("w", 0, pods=2)[0]["workload"]
    obj["metadata"]["creationTimestamp"] = format_time(1001)
    admission = {"clusterQueue": "red", "podSetAssignments": [{"name": "main", "count": 2}]}

    def show(now, *true, reclaimed=0, **spec):
        fields = {"status": "True", "reason": "", "message": "", "lastTransitionTime": format_time(now)}
        status = {
            "conditions": [{"type": kind} | fields for kind in true],
            "reclaimablePods": [{"name": "main", "count": reclaimed}],
        } | ({"admission": admission} if "Admitted" in true else {})
        obj["spec"] |= spec
        writer.workload("w", obj | {"status": status}, now)

    show(1002)
    show(1003, queueName="blue")
    show(1010, "Admitted")
    show(1011, "Admitted", "PodsReady")
    show(1020, "Admitted", "PodsReady", reclaimed=1)
    show(1030, "Admitted", "Evicted", reclaimed=1)
    show(1040, "Evicted", reclaimed=1, active=False)
    show(1050, reclaimed=1, active=True)
    writer.workload("w", None, 1060)
    writer.workload("odd", {"metadata": {"name": "odd"}, "spec": {"podSets": [{"template": 3}]}}, 1070)
    events = [(line["at"], line["event"]) for line in map(orjson.loads, lines) if "event" in line]
    assert events == [
        *[(10, "admitted"), (11, "started"), (20, "resized"), (30, "evicted"), (40, "deactivated")],
        *[(50, "resized"), (60, "deleted")],
    ]
    pods = read_recording(tmp_path, b"".join(lines).decode()).pods
    assert [(each.arrival, each.withdrawn_at) for each in pods] == [(1, 40), (1, 40), (50, 60)]
    assert {each.workload.obj["spec"]["queueName"] for each in pods} == {"blue"}
    assert writer.malformed == {"odd"}

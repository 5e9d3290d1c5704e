"""Our own trace format, and `vgpu-extender record` against a real API server."""

import json
import signal
import subprocess
import sys

import pytest

from extender.consolidation.pods import MOVABLE
from extender.devices.vendors.nvidia import NVIDIA
from extender.kube.resources import PODS
from extender.replay.objects import node_object
from extender.replay.recording import read_recording
from tests.harness import container, job, pod, until
from tests.replay.commands import failure, results, warnings

NODE = {"node": node_object(NVIDIA, "a", 8000, 8192, [("T4", 16000), ("A100", 80000)])}
POD = {"id": 1, "arrival": 5, "pod": pod("p", gpumem=20000)}


def record(api, *arguments):
    return [sys.executable, "-m", "extender", "record", "--kubeconfig", api.kubeconfig, *arguments]


def test_a_recording_replays_and_holds_nothing_private(api, folder):
    api.add_node("gpu", cards=[{"model": "T4", "memory": 16000}, {"model": "A100", "memory": 80000}])
    api.add_node("dcu", kind="dcu", taints=[{"key": "dcu"}], labels={"pool": "dcu"})
    private = {"env": [{"name": "TOKEN", "value": "hunter2"}], "command": ["hunter2"], "image": "hunter2"}
    annotations = {"note": "hunter2", "nvidia.com/use-gputype": "A100", MOVABLE: "false"}
    containers = [container("a", gpumem=1000) | private, container("b", gpumem=2000)]
    api.create(
        pod("two", scheduler="none", containers=containers, annotations=annotations, labels={"x": "hunter2"})
    )
    path = folder.path / "trace.jsonl"
    with subprocess.Popen(record(api, path), stderr=subprocess.PIPE, text=True) as recorder:
        try:
            assert "Recording" in recorder.stderr.readline()
            rules = {"tolerations": [{"key": "dcu"}], "nodeSelector": {"pool": "dcu"}}
            api.create(pod("tolerant", scheduler="none", queue="team", dcu=1, spec=rules))
            api.create(pod("barred", scheduler="none", dcu=1))
            api.create(job("train", cpu=1))
            until(lambda: '"start"' in path.read_text())
            api.delete(PODS, "two", gracePeriodSeconds=0)
            until(lambda: '"departure"' in path.read_text())
        finally:
            recorder.send_signal(signal.SIGINT)
        errors = recorder.stderr.read()
    assert recorder.returncode == 0, errors
    assert "hunter2" not in path.read_text()
    _, tolerant, train, two = sorted(read_recording(path, path.read_text()).pods, key=lambda each: each.name)
    assert (two.arrival, two.start, two.obj["metadata"]["annotations"][MOVABLE]) == (0, None, "false")
    assert two.departure >= train.start > 0
    assert train.obj["metadata"]["ownerReferences"][0]["name"] == "train"
    assert tolerant.obj["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "team"}
    placed = folder.placements("--trace", path, "--fill")
    assert sorted(row for row in placed if "train" not in row[0]) == [
        [f"{api.namespace}/barred", "", ""],
        [f"{api.namespace}/tolerant", "dcu", "0"],
        [f"{api.namespace}/two", "gpu", "1"],
    ]


def test_a_snapshot_ends_by_itself_and_overwrites_nothing(api, folder):
    api.add_node("gpu")
    path = folder.path / "trace.jsonl"
    runs = [
        subprocess.run(record(api, path, "--seconds", "0"), capture_output=True, check=False)
        for _ in range(2)
    ]
    assert [run.returncode for run in runs] == [0, 2]
    assert list(read_recording(path, path.read_text()).nodes) == ["gpu"]


def test_later_lines_add_times_and_replace_nodes(folder):
    gone = {"node": {"metadata": {"name": "b"}}, "removed": True}
    other = {"node": node_object(NVIDIA, "b", 8000, 8192, [("A100", 80000)])}
    second = POD | {"id": 2, "arrival": 6, "pod": pod("q", gpumem=70000)}
    lines = NODE, other, POD, second, {"id": 1, "start": 10}, gone, {"id": 1, "departure": 30}
    (result,) = results(*folder.trace(*lines), "--timed")
    assert result["queues"]["(none)"]["waitSeconds"]["max"] == 19


def test_the_higher_priority_starts_first(folder):
    lines = [
        {
            "arrival": time,
            "departure": time + 10,
            "pod": pod("p", queue=f"q{time}", gpu=2, spec={"priority": time}),
        }
        for time in range(3)
    ]
    (result,) = results(*folder.trace(NODE, *lines), "--timed")
    assert [queue["waitSeconds"]["max"] for queue in result["queues"].values()] == [0, 19, 8]


def test_a_recording_that_was_cut_short_is_still_read(folder):
    flag, path = folder.trace(NODE, POD)
    path.write_text(path.read_text() + json.dumps(POD)[:30])
    assert "line 4: the last line is cut short" in warnings(flag, path, "--fill")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"id": 2, "start": 1}, "no earlier pod has id 2"),
        ({"id": 1, "departure": 1}, "departure is before arrival"),
        ({"id": 1, "start": "noon"}, "start must be a number"),
        ({"id": 1, "end": 9}, "unknown key end"),
        (POD, "id 1 is already used"),
        ({"pod": {"metadata": {}}}, "pod.metadata.name is missing"),
        ({"pod": pod("q", gpumem="much")}, "container main: nvidia.com/gpumem"),
        ({"pod": pod("q", spec={"tolerations": 3})}, "not a valid Kubernetes object"),
        ({"pod": pod("q")}, "q has no arrival"),
    ],
)
def test_a_bad_line_is_named(folder, line, message):
    assert f"trace.jsonl, line 4: {message}" in failure(*folder.trace(NODE, POD, line), "--timed")


def test_a_later_version_is_refused(folder):
    path = folder.write("trace.jsonl", '{"format": "vgpu-extender-trace", "version": 2}\n')
    assert "reads trace version 1, not 2" in failure("--trace", path)

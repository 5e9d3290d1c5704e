"""Our own trace format, and `vgpu-extender record` against a real API server."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import takewhile

import pytest
import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from extender.consolidation.pods import MOVABLE
from extender.devices.vendors.nvidia import NVIDIA
from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.kube.resources import PODS, Resource
from extender.queueing import keys
from extender.replay.objects import node_object
from extender.replay.recording import read_recording
from tests.controllers.jobs.queues import running_pods, workload_of
from tests.harness import container, deployment, job, pod, stateful_set, until
from tests.replay.commands import failure, kueue, results, team, warnings

NODE = {"node": node_object(NVIDIA, "a", 8000, 8192, [("T4", 16000), ("A100", 80000)])}
POD = {"id": 1, "arrival": 5, "pod": pod("p", gpumem=20000)}


PRIVATE = {"env": [{"name": "TOKEN", "value": "hunter2"}], "command": ["hunter2"], "image": "hunter2"}


@contextmanager
def recording(kubeconfig, path):
    """Run `record` for the length of the block. It yields what that has said before it began to watch."""
    command = [sys.executable, "-m", "extender", "record", "--kubeconfig", kubeconfig, path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            yield "".join(takewhile(lambda line: "Recording" not in line, recorder.stderr))
        finally:
            recorder.send_signal(signal.SIGINT)
        errors = recorder.stderr.read()
    assert recorder.returncode == 0, errors
    assert "hunter2" not in path.read_text()


def account_without_workloads(api):
    """Return the kubeconfig of an account that may read only nodes and pods."""
    kubeconfig = api.kubeconfig_for("recorder")
    rule = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "recorder"}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "recorder"},
        "subjects": [{"kind": "ServiceAccount", "name": "recorder", "namespace": api.namespace}],
    }
    api.apply(
        common | {"kind": "ClusterRole", "rules": [rule]}, common | {"kind": "ClusterRoleBinding"} | binding
    )
    return kubeconfig


def test_queued_work_of_every_kind_replays_as_it_ran(cluster, folder):
    taint = {"key": "pool", "value": "gpu", "effect": "NoSchedule"}
    cluster.add_node("gpu", cards=8, taints=[taint], labels={"pool": "gpu"})
    objects = [
        kueue("ResourceFlavor", "any", spec={"nodeLabels": {"pool": "gpu"}, "tolerations": [taint]}),
        kueue("WorkloadPriorityClass", "high", value=9),
        *team("serving", 7),
        *team("batch", 1),
        # Each Job's wait then has a row of its own.
        *(
            kueue("LocalQueue", name, spec={"clusterQueue": "batch"})
            for name in ("blocker", "early", "urgent", "never")
        ),
    ]
    for obj in objects:
        if obj["kind"] == "LocalQueue":
            obj["metadata"]["namespace"] = cluster.namespace
    cluster.apply(*objects)
    cluster.create(job("blocker", queue="blocker", containers=[container(gpu=1) | PRIVATE]))
    (blocker,) = running_pods(cluster, "blocker", 1)
    before_creation = time.time()
    cluster.create(job("early", queue="early", gpu=1))
    workload_of(cluster, "early")
    after_creation = time.time()
    path = folder.path / "trace.jsonl"
    with recording(cluster.kubeconfig, path) as said:
        assert not said
        cluster.create(job("never", queue="never", parallelism=2, gpu=1))
        cluster.create(job("urgent", queue="urgent", labels={keys.PRIORITY_CLASS: "high"}, gpu=1))
        cluster.create(pod("gated", queue="serving", containers=[container(gpu=1) | PRIVATE]))
        cluster.create(stateful_set("set", replicas=2, queue="serving", gpu=1))
        cluster.create(deployment("web", queue="serving", gpu=1))
        group = {"labels": {keys.POD_GROUP_NAME: "g"}, "annotations": {TOTAL_COUNT: "2"}}
        for name, cards in (("member-a", 1), ("member-b", 2)):
            cluster.create(pod(name, queue="serving", gpu=cards, **group))
        until(lambda: path.read_text().count('"start"') == 7)
        workload_of(cluster, "urgent")
        before_its_turn = time.time()
        cluster.finish(blocker)
        cluster.finish(running_pods(cluster, "urgent", 1)[0])
        running_pods(cluster, "early", 1)
        until(lambda: path.read_text().count('"finished"') == 2)
        after_its_turn = time.time()

    given = "--trace", path, "--queues", folder.write("queues.yaml", yaml.dump_all(objects))
    found = {name.partition("/")[2]: queue for name, queue in results(*given)[0]["queues"].items()}
    counts = {name: (queue["started"], queue["neverStarted"]) for name, queue in found.items()}
    assert counts == {
        "serving": (6, 0),
        "blocker": (1, 0),
        "early": (1, 0),
        "urgent": (1, 0),
        "never": (0, 2),
    }
    early, urgent = (found[name]["waitSeconds"]["max"] for name in ("early", "urgent"))
    assert before_its_turn - after_creation - 0.1 < early < after_its_turn - before_creation + 0.1
    assert urgent < early
    assert "insufficient quota" in found["never"]["reason"]
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert not any('"pool"' in json.dumps(line) for line in lines if "workload" in line)
    # Without queues no flavor is assigned, and the pods tolerate the taint as they really did.
    placed = {
        name.partition("/")[2] for name, node, _ in folder.placements("--trace", path, "--timed") if node
    }
    assert {"gated", "set-0", "set-1", "member-a", "member-b"} < placed


def test_without_the_right_to_list_workloads_the_pods_are_recorded(api, folder):
    api.add_node("gpu", cards=[{"model": "T4", "memory": 16000}, {"model": "A100", "memory": 80000}])
    api.add_node("dcu", kind="dcu", taints=[{"key": "dcu"}], labels={"pool": "dcu"})
    annotations = {"note": "hunter2", "nvidia.com/use-gputype": "A100", MOVABLE: "false"}
    containers = [container("a", gpumem=1000) | PRIVATE, container("b", gpumem=2000)]
    api.create(
        pod("two", scheduler="none", containers=containers, annotations=annotations, labels={"x": "hunter2"})
    )
    path = folder.path / "trace.jsonl"
    with recording(account_without_workloads(api), path) as said:
        assert "warning: cannot list Workloads" in said
        rules = {"tolerations": [{"key": "dcu"}], "nodeSelector": {"pool": "dcu"}}
        api.create(pod("tolerant", scheduler="none", queue="team", dcu=1, spec=rules))
        api.create(pod("barred", scheduler="none", dcu=1))
        api.create(job("train", cpu=1))
        until(lambda: '"start"' in path.read_text())
        api.delete(PODS, "two", gracePeriodSeconds=0)
        until(lambda: '"departure"' in path.read_text())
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


def test_a_snapshot_needs_no_workloads_ends_by_itself_and_overwrites_nothing(api, folder, monkeypatch):
    # Other tests leave Kueue's CRDs installed, so this asks for Workloads of a group that has none.
    absent = Resource("absent.example.com/v1", "Workload", "workloads")
    monkeypatch.setattr("extender.cli.record.WORKLOADS", absent)
    api.add_node("gpu")
    path = folder.path / "trace.jsonl"
    arguments = ["record", str(path), "--seconds", "0", "--kubeconfig", str(api.kubeconfig)]
    first, second = (CliRunner().invoke(app, arguments) for _ in range(2))
    assert (first.exit_code, second.exit_code) == (0, 2)
    assert "warning: the cluster serves no Workloads" in first.stderr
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
            "arrival": second,
            "departure": second + 10,
            "pod": pod("p", queue=f"q{second}", gpu=2, spec={"priority": second}),
        }
        for second in range(3)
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
    path = folder.write("trace.jsonl", '{"format": "vgpu-extender-trace", "version": 3}\n')
    assert "reads trace versions up to 2, not 3" in failure("--trace", path)

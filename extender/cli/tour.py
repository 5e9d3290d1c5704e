"""What the demo submits. Every result that it prints is read back from the API server."""

import textwrap
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import typer

from extender.kube.resources import CLUSTER_QUEUES, JOBS, NODES, PODS, WORKLOADS, Resource
from extender.queueing.keys import JOB_NAME, QUEUE_NAME
from extender.sandbox import hami
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.errors import SandboxError
from extender.sandbox.extender import Extender
from extender.sandbox.pods import finished_status
from extender.values.conditions import find_condition
from extender.values.objects import Json, Key, annotations_of, key_of

T = TypeVar("T")

_NAMESPACE = "demo"
_PATIENCE_SECONDS = 60
_WIDTH = 100
_NODES = [
    NodeGroup(
        name="mixed",
        cards=[Card(model="NVIDIA A10", memory=23028), Card(model="NVIDIA A100-SXM4-40GB", memory=40960)],
    ),
    NodeGroup(name="t4", cards=[Card(model="Tesla T4", memory=15360)]),
    NodeGroup(name="dcu", kind="dcu", cards=[Card(model="K100_AI", memory=65520)]),
]
_QUOTA = {"nvidia.com/gpu": 2, "nvidia.com/total-gpucores": 100, "nvidia.com/total-gpumem": 8192}


def _nvidia(mib: int, cores: int) -> Json:
    return {"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib, "nvidia.com/gpucores": cores}


def run_tour(bin_dir: Path | None) -> None:
    typer.echo("Starting etcd, Kubernetes and vgpu-extender. Only the nodes are simulated.")
    with open_sandbox(bin_dir) as sandbox:
        sandbox.add_nodes(_NODES)
        Extender(sandbox.control_plane).deploy()
        sandbox.control_plane.add_namespace(_NAMESPACE)
        tour = _Tour(sandbox.control_plane)
        tour.cards()
        tour.packing()
        tour.quota()
        tour.fit()
    typer.echo("\nStopped, and everything is removed. `vgpu-extender sandbox` gives you a cluster to try.")


class _Tour:
    """The chapters of the demo. Each submits some objects, waits for the result and prints it."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._api = plane.api

    def cards(self) -> None:
        rows = [
            (key_of(node).name, uuid, f"{size.memory} MiB", f"{size.cores} cores")
            for node in self._api.items(NODES)
            for vendor in hami.plugins_on(node).values()
            for uuid, size in hami.registered_cards(node, vendor).items()
        ]
        _heading("The cards: a Hygon DCU, an A10 beside an A100, and a T4")
        _table(("NODE", "CARD", "MEMORY", "COMPUTE"), rows)

    def packing(self) -> None:
        _heading("1. Pods ask for slices of cards")
        pods = {
            "trainer": _nvidia(30000, 60),
            "notebook": _nvidia(8000, 30),
            "inference": _nvidia(20000, 50),
            "dcu-worker": {"hygon.com/dcunum": 1, "hygon.com/dcumem": 16000, "hygon.com/dcucores": 25},
        }
        rows = []
        for name, limits in pods.items():
            self._add_pod(name, limits)
            rows.append((name, *self._place(name)))
        _table(("POD", "STATE", "CARD", "SLICE"), rows)
        _say("The pod `latecomer` asks for 24000 MiB and has to wait. kube-scheduler reports:")
        self._add_pod("latecomer", _nvidia(24000, 20))
        _quote(_until("a refusal", lambda: _refusal(self._pod("latecomer"), "PodScheduled")))
        for name in ("latecomer", *pods):
            self._api.run(self._api.client.delete(PODS, Key(_NAMESPACE, name), gracePeriodSeconds=0))

    def quota(self) -> None:
        _heading("2. Those pods are deleted. Three Jobs join a queue on the T4 that has quota for two")
        self._add_queue()
        names = ("first", "second", "third")
        for name in names:
            self._add_job(name, _nvidia(4096, 50))
        self._jobs(running=names[:2], waiting=names[2])
        _say("`first` finishes, and `third` starts:")
        self._finish("first")
        self._jobs(running=names[1:])
        for name in names[1:]:
            self._finish(name)
        _until("an idle queue", lambda: self._queue_status()["admittedWorkloads"] == 0)

    def fit(self) -> None:
        _heading("3. The queue is empty again, but a pod outside it takes 12000 MiB of the T4")
        self._add_pod("outsider", _nvidia(12000, 20), nodeSelector={"kubernetes.io/hostname": "t4"})
        self._place("outsider")
        _say("A Job of 4096 MiB is within quota, yet is not admitted until it has a card:")
        self._add_job("fourth", _nvidia(4096, 50))
        self._jobs(running=(), waiting="fourth")
        _say("`outsider` finishes, and `fourth` starts:")
        self._finish("outsider")
        self._jobs(running=("fourth",))

    def _jobs(self, running: Sequence[str], waiting: str = "") -> None:
        rows = [(name, *self._place(name)) for name in running]
        reason = ""
        if waiting:
            reason = _until(
                f"a message for {waiting}",
                lambda: _refusal(self._first(WORKLOADS, f"{JOB_NAME}={waiting}"), "QuotaReserved"),
            )
            suspended = self._first(JOBS, f"name={waiting}")["spec"]["suspend"]
            state = "Suspended" if suspended else "Resumed"
            rows.append((waiting, state, "-" if self._pod(waiting) else "no pod", ""))
        _table(("JOB", "STATE", "CARD", "SLICE"), rows)

        def is_current() -> bool:
            status = self._queue_status()
            counts = status.get("admittedWorkloads"), status.get("pendingWorkloads")
            return counts == (len(running), int(bool(waiting)))

        _until("the queue's status", is_current)
        used = self._queue_status()["flavorsUsage"][0]["resources"]
        figures = (f"{r['name'].partition('/')[2]} {r['total']} of {_QUOTA[r['name']]}" for r in used)
        _say(f"Quota in use: {', '.join(figures)}")
        if waiting:
            _say(f"Why `{waiting}` waits:")
            _quote(reason)

    def _place(self, name: str) -> tuple[str, str, str]:
        _until(f"{name} to run", lambda: self._pod(name).get("status", {}).get("phase") == "Running")
        pod = self._pod(name)
        text = "".join(annotations_of(pod).get(vendor.allocated, "") for vendor in hami.VENDORS)
        given = hami.parse_slots(text)[0][0]
        return pod["status"]["phase"], given.uuid, f"{given.memory} MiB, {given.cores} cores"

    def _first(self, resource: Resource, selector: str) -> Json:
        return next(iter(self._api.items(resource, _NAMESPACE, labelSelector=selector)), {})

    def _pod(self, name: str) -> Json:
        return self._first(PODS, f"name={name}")

    def _queue_status(self) -> Json:
        return self._api.items(CLUSTER_QUEUES)[0].get("status") or {}

    def _finish(self, name: str) -> None:
        pod = self._pod(name)
        patch = {"status": finished_status(pod, 0, time.time())}
        self._api.run(self._api.client.patch(PODS, key_of(pod), patch, "status"))

    def _add(self, api_version: str, kind: str, name: str, spec: Json, labels: Json | None = None) -> None:
        metadata = {"name": name, "labels": {"name": name} | (labels or {})}
        obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        self._plane.apply([obj], _NAMESPACE)

    def _add_pod(self, name: str, limits: Json, **spec: Json) -> None:
        self._add("v1", "Pod", name, _pod_spec(limits) | spec)

    def _add_job(self, name: str, limits: Json) -> None:
        template = {"metadata": {"labels": {"name": name}}, "spec": _pod_spec(limits)}
        self._add(JOBS.api_version, "Job", name, {"template": template}, {QUEUE_NAME: "lab"})

    def _add_queue(self) -> None:
        kueue = CLUSTER_QUEUES.api_version
        quotas = [{"name": name, "nominalQuota": quota} for name, quota in _QUOTA.items()]
        group = {"coveredResources": list(_QUOTA), "flavors": [{"name": "t4", "resources": quotas}]}
        self._add(kueue, "ResourceFlavor", "t4", {"nodeLabels": {"nvidia.com/gpu.product": "Tesla-T4"}})
        self._add(kueue, "ClusterQueue", "lab", {"namespaceSelector": {}, "resourceGroups": [group]})
        self._add(kueue, "LocalQueue", "lab", {"clusterQueue": "lab"})


def _pod_spec(limits: Json) -> Json:
    container = {"name": "main", "image": "app", "resources": {"limits": limits}}
    return {"restartPolicy": "Never", "containers": [container]}


def _refusal(obj: Json, kind: str) -> str:
    """Return a false condition's message, without what kube-scheduler adds about its own preemption."""
    condition = find_condition(obj, kind) or {}
    message: str = condition["message"] if condition.get("status") == "False" else ""
    return message.partition(" no new claims")[0].partition(" preemption:")[0]


def _until(what: str, read: Callable[[], T]) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := read()):
        if time.monotonic() > deadline:
            raise SandboxError(f"the demo waited {_PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.1)
    return value


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def _say(text: str) -> None:
    typer.echo(f"  {text}")


def _quote(text: str) -> None:
    typer.echo(textwrap.indent(textwrap.fill(text, _WIDTH - 6, break_on_hyphens=False), "    | "))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        _say(("  " + "   ".join(map(str.ljust, row, widths))).rstrip())

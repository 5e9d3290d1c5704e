"""Status writes and CPU for 3,000 Workloads that preempt each other, against an earlier release.

The load has the shape of the baseline of Kueue's own performance test. There are no nodes, jobs or pods: the
benchmark creates Workloads, gives back the quota of those that are evicted, and finishes the others.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import uvloop
from prometheus_client.parser import text_string_to_metric_families

from bench.speed import objects, probes
from bench.speed.cluster import empty_control_plane
from bench.speed.report import Report
from extender.kube.client import Client, connect
from extender.kube.credentials import open_transport
from extender.kube.errors import ConflictError
from extender.kube.informer import Informer
from extender.kube.resources import WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender
from extender.values.conditions import is_true, set_condition
from extender.values.objects import Json, Key, labels_of
from tests.nodes.prerequisites import RELEASED

ROOT = Path(__file__).parents[2]
QUEUES = [f"team-{number}" for number in range(6)]  # each with a namespace of the same name
MOST_WRITES = 1.3
MOST_CPU_SHARE = 0.5


class Size(NamedTuple):
    """The Workloads of one size that each queue gets."""

    count: int
    cpu: int
    priority: int
    arrival_seconds: float
    run_seconds: float


SIZES = {
    "small": Size(count=350, cpu=1, priority=50, arrival_seconds=0.1, run_seconds=0.2),
    "medium": Size(count=100, cpu=5, priority=100, arrival_seconds=0.5, run_seconds=0.5),
    "large": Size(count=50, cpu=20, priority=200, arrival_seconds=1.2, run_seconds=1.0),
}
TOTAL = len(QUEUES) * sum(size.count for size in SIZES.values())


class Run(NamedTuple):
    seconds: float
    writes: float  # the extender's, of a Workload's status, for each Workload
    cpu_ms: float  # the extender's, for each Workload
    evictions: int
    waits: dict[str, float]  # the mean seconds until the first admission, by size


def measure(report: Report, rounds: int) -> None:
    report.heading(f"{TOTAL} Workloads in {len(QUEUES)} queues with preemption, medians of {rounds} runs")
    ours, released = [], []
    with _source_of(RELEASED) as released_source:
        for _ in range(rounds):
            released.append(run(released_source))
            ours.append(run(ROOT))
    writes = median(each.writes for each in ours)
    text = f"{writes:.2f}; {RELEASED} {median(each.writes for each in released):.2f}"
    report.figure("status writes for each Workload", text, f"{MOST_WRITES}", writes <= MOST_WRITES)
    cpu_ms, released_ms = ([each.cpu_ms for each in runs] for runs in (ours, released))
    report.ratio("CPU for each Workload", cpu_ms, RELEASED, released_ms, "ms", MOST_CPU_SHARE)
    for name, runs in (("this commit", ours), (RELEASED, released)):
        seconds, evictions = median(each.seconds for each in runs), median(each.evictions for each in runs)
        waits = ", ".join(f"{size} {median(each.waits[size] for each in runs):.1f} s" for size in SIZES)
        report.figure(name, f"{seconds:.0f} s in all, {evictions:.0f} evictions; mean waits: {waits}")


def run(source: Path) -> Run:
    """Send all the Workloads through the extender whose source is in this folder, on a new control plane."""
    with empty_control_plane() as plane:
        program = ("env", f"--chdir={source}", sys.executable, "-m", "extender")
        extender = Extender(plane, probes.config_flags(plane), program)
        plane.apply(extender.manifests()[0], "kube-system")
        extender.start()
        for name in QUEUES:
            plane.add_namespace(name)
            plane.apply(_queue(name))
        plane.controller_manager.stop()  # It has nothing to do here, and would share the cores.
        return uvloop.run(_measured(plane, extender))


async def _measured(plane: ControlPlane, extender: Extender) -> Run:
    async with connect(plane.kubeconfig, "benchmark") as client, asyncio.timeout(probes.PATIENCE_SECONDS):
        owner = _Owner(client)
        began, cpu_before = time.monotonic(), probes.cpu_seconds(extender.process.pid)
        await owner.run()
        seconds, cpu = time.monotonic() - began, probes.cpu_seconds(extender.process.pid) - cpu_before
    writes = await _status_writes(plane) - owner.status_writes
    waits = {size: mean(each.values()) for size, each in owner.waits.items()}
    return Run(seconds, writes / TOTAL, 1000 * cpu / TOTAL, owner.evictions, waits)


class _Owner:
    """Does for every Workload what the controller of its job would."""

    def __init__(self, client: Client) -> None:
        self.status_writes = 0
        self.evictions = 0
        self.waits: dict[str, dict[Key, float]] = defaultdict(dict)  # until the first admission, by size
        self._client = client
        self._informer = Informer(client, WORKLOADS, keep=True)
        self._informer.subscribe(self._on_workload)
        self._due: WorkQueue[Key] = WorkQueue("owner", self._reconcile, workers=8)
        self._created_at: dict[Key, float] = {}
        self._ends_at: dict[Key, float] = {}
        self._finished: set[Key] = set()
        self._all_finished = asyncio.Event()

    async def run(self) -> None:
        """Create the Workloads at their pace, and return when all have finished."""
        async with asyncio.TaskGroup() as group:
            helpers = [group.create_task(self._informer.run()), group.create_task(self._due.run())]
            await self._informer.synced.wait()
            for queue in QUEUES:
                for size in SIZES:
                    group.create_task(self._submit(queue, size))
            await self._all_finished.wait()
            for helper in helpers:
                helper.cancel()

    async def _submit(self, queue: str, size: str) -> None:
        for number in range(SIZES[size].count):
            await asyncio.sleep(SIZES[size].arrival_seconds)
            key = Key(queue, f"{size}-{number}")
            self._created_at[key] = time.monotonic()
            await self._client.create(WORKLOADS, _workload(key, size))

    def _on_workload(self, key: Key, workload: Json) -> None:
        now, size = time.monotonic(), labels_of(workload)["size"]
        if is_true(workload, "Finished"):
            self._finished.add(key)
            if len(self._finished) == TOTAL:
                self._all_finished.set()
        elif is_true(workload, "Admitted"):
            self.waits[size].setdefault(key, now - self._created_at[key])
            self._ends_at.setdefault(key, now + SIZES[size].run_seconds)
            self._due.add(key)
        else:
            self._ends_at.pop(key, None)

    async def _reconcile(self, key: Key) -> None:
        workload = self._informer.get(key)
        if key in self._finished or key not in self._ends_at:
            return
        if is_true(workload, "Evicted"):
            del workload["status"]["admission"]
            set_condition(workload, "QuotaReserved", False, "Pending", "Its work has stopped", time.time())
            set_condition(workload, "Admitted", False, "NoReservation", "It has no quota", time.time())
            if await self._write(workload):
                self.evictions += 1
        elif (seconds_left := self._ends_at[key] - time.monotonic()) > 0:
            self._due.add_after(key, seconds_left)
        else:
            set_condition(workload, "Finished", True, "Succeeded", "Its time is up", time.time())
            await self._write(workload)

    async def _write(self, workload: Json) -> bool:
        """Write a status, and say whether it was stored. If not, the watch brings the newer version."""
        self.status_writes += 1
        with suppress(ConflictError):
            self._informer.observe(await self._client.replace(WORKLOADS, workload, "status"))
            return True
        return False


async def _status_writes(plane: ControlPlane) -> float:
    """Ask the API server how many writes of a Workload's status it has had, refused ones included."""
    async with open_transport(plane.kubeconfig) as transport:
        url = f"{transport.configuration.host}/metrics"
        async with transport.session.get(url, headers=await transport.headers()) as response:
            lines = (await response.text()).splitlines()
    requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    writes = 0.0
    for family in text_string_to_metric_families(requests):
        for sample in family.samples:
            if (sample.labels["resource"], sample.labels["subresource"]) == ("workloads", "status"):
                writes += sample.value
    return writes


@contextmanager
def _source_of(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "extender"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def _queue(name: str) -> list[Json]:
    quota = {"name": "cpu", "nominalQuota": 20, "borrowingLimit": 100}
    return objects.queue_of_quotas(
        name,
        [quota],
        namespace=name,
        cohortName="all",
        preemption={"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    )


def _workload(key: Key, size: str) -> Json:
    requests = {"cpu": str(SIZES[size].cpu)}
    container = {"name": "main", "image": "example.invalid/app", "resources": {"requests": requests}}
    template = {"spec": {"containers": [container], "restartPolicy": "Never"}}
    return {
        "metadata": {**key._asdict(), "labels": {"size": size}},
        "spec": {
            "queueName": key.namespace,
            "priority": SIZES[size].priority,
            "podSets": [{"name": "main", "count": 1, "template": template}],
        },
    }

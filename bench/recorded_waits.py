"""Record a backlog in the sandbox, replay it on the same queues, and compare the waits with the real ones.

    python bench/recorded_waits.py

The real waits come from the Workloads' own conditions. It exits with 1 if the mean differs by over 20%,
or if the replay starts another number of pods. Each seed takes about five minutes.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import orjson
import yaml

from extender.kube.resources import JOBS, WORKLOADS
from extender.queueing import keys
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.errors import SandboxError
from extender.sandbox.extender import Extender
from extender.sandbox.keys import RUN_SECONDS
from extender.values.conditions import find_condition, is_true
from extender.values.objects import Json, Key, labels_of
from extender.values.timestamps import parse_time

TOLERANCE = 0.2
JOB_COUNT = 48
ARRIVAL_SECONDS = 120
PATIENCE_SECONDS = 900
GPU, MEMORY, TOTAL_MEMORY = "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/total-gpumem"
NODES = [
    NodeGroup(name="t4", cards=[Card(count=4)]),
    NodeGroup(name="a10", cards=[Card(model="NVIDIA A10", memory=23028, count=4)]),
]
QUOTAS = {"red": 4, "green": 3, "blue": 3}  # The cohort has more quota than cards, so both can run out.
# A pod's limits, then the Job's parallelism and completions.
SHAPES = [
    ({GPU: 1}, 1, 1),
    ({GPU: 1, MEMORY: 7000}, 1, 1),
    ({GPU: 2}, 1, 1),
    ({GPU: 1}, 2, 2),
    ({GPU: 1}, 2, 3),
]
COMMAND = [sys.executable, "-m", "extender"]


class Wait(NamedTuple):
    """How long each of a Workload's pods waited for its first admission."""

    queue: str
    pods: int
    seconds: float | None  # None if it never started


def kueue(kind: str, name: str, **fields: object) -> Json:
    return {"apiVersion": WORKLOADS.api_version, "kind": kind, "metadata": {"name": name}, **fields}


def queue_objects() -> list[Json]:
    objects = [kueue("ResourceFlavor", "any")]
    objects += [
        kueue("WorkloadPriorityClass", name, value=value) for name, value in (("low", 0), ("high", 9))
    ]
    for name, quota in QUOTAS.items():
        resources = [{"name": GPU, "nominalQuota": quota}, {"name": TOTAL_MEMORY, "nominalQuota": 10**6}]
        flavor = {"name": "any", "resources": resources}
        spec = {
            "namespaceSelector": {},
            "cohortName": "all",
            "resourceGroups": [{"coveredResources": [GPU, TOTAL_MEMORY], "flavors": [flavor]}],
            "preemption": {"withinClusterQueue": "LowerPriority" if name == "red" else "Never"},
        }
        objects += [
            kueue("ClusterQueue", name, spec=spec),
            kueue("LocalQueue", name, spec={"clusterQueue": name}),
        ]
    return objects


def job(name: str, rng: random.Random, limits: Json, parallelism: int, completions: int) -> Json:
    labels = {
        keys.QUEUE_NAME: rng.choice(list(QUOTAS)),
        keys.PRIORITY_CLASS: "high" if rng.random() < 0.25 else "low",
    }
    container = {"name": "main", "image": "app", "resources": {"limits": limits}}
    template = {
        "metadata": {"annotations": {RUN_SECONDS: str(rng.randint(15, 30))}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    return {
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"parallelism": parallelism, "completions": completions, "template": template},
    }


def schedule(seed: int) -> list[tuple[float, Json]]:
    """List the Jobs with their arrivals, in order. Three can never start, each for another reason."""
    rng = random.Random(seed)
    jobs = [job(f"job-{number}", rng, *rng.choice(SHAPES)) for number in range(JOB_COUNT)]
    jobs += [
        job("never-on-one-node", rng, {GPU: 6}, 1, 1),
        job("never-in-quota", rng, {GPU: 1}, 12, 12),
        job("never-on-one-card", rng, {GPU: 1, MEMORY: 40000}, 1, 1),
    ]
    return sorted(((rng.uniform(0, ARRIVAL_SECONDS), each) for each in jobs), key=lambda pair: pair[0])


@contextmanager
def recording(trace: Path, kubeconfig: Path) -> Iterator[None]:
    arguments = [*COMMAND, "record", str(trace), "--kubeconfig", str(kubeconfig)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            if "Recording" not in (line := recorder.stderr.readline() if recorder.stderr else ""):
                raise SandboxError(f"record did not start: {line}")
            yield
        finally:
            recorder.send_signal(signal.SIGINT)
            recorder.communicate()


def run_jobs(api: BlockingClient, due: list[tuple[float, Json]]) -> list[Wait]:
    """Submit the Jobs, and poll their Workloads until all that can start have finished.

    An eviction overwrites the condition Admitted, so its first time has to be noted while it lasts.
    """
    waits: dict[str, Wait] = {}
    finished: set[str] = set()
    began = time.monotonic()
    while len(finished) < JOB_COUNT or due:
        if (elapsed := time.monotonic() - began) > PATIENCE_SECONDS:
            raise SandboxError(f"only {len(finished)} of {JOB_COUNT} Jobs finished in {PATIENCE_SECONDS} s")
        while due and due[0][0] <= elapsed:
            api.run(api.client.create(JOBS, due.pop(0)[1]))
        for workload in api.items(WORKLOADS, "default"):
            name = labels_of(workload)[keys.JOB_NAME]
            if name not in waits or waits[name].seconds is None:
                waits[name] = wait_of(workload)
            if is_true(workload, "Finished"):
                finished.add(name)
        time.sleep(0.5)
    return list(waits.values())


def wait_of(workload: Json) -> Wait:
    admitted, seconds = find_condition(workload, "Admitted"), None
    if admitted and admitted["status"] == "True":
        created = parse_time(workload["metadata"]["creationTimestamp"])
        seconds = parse_time(admitted["lastTransitionTime"]) - created
    queue = Key("default", workload["spec"]["queueName"])
    return Wait(str(queue), workload["spec"]["podSets"][0]["count"], seconds)


def measure(seed: int, folder: Path) -> tuple[list[Wait], Json]:
    """Return the real waits, and the replay's results by queue."""
    trace, queues = folder / f"trace-{seed}.jsonl", folder / "queues.yaml"
    queues.write_text(yaml.safe_dump_all(queue_objects()))
    with open_sandbox() as sandbox:
        plane = sandbox.control_plane
        sandbox.add_nodes(NODES)
        Extender(plane).deploy()
        plane.apply(queue_objects())
        with recording(trace, plane.kubeconfig):
            waits = run_jobs(plane.api, schedule(seed))
    arguments = [*COMMAND, "replay", "--trace", str(trace), "--queues", str(queues), "--json"]
    summary = orjson.loads(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)
    return waits, summary["results"][0]["queues"]


def report(seed: int, waits: list[Wait], replayed: Json) -> bool:
    """Print a row for each queue and one for all, and say whether the replay is close enough."""
    real: dict[str, list[float]] = defaultdict(list)
    never_started: dict[str, int] = defaultdict(int)
    for queue, pods, seconds in waits:
        if seconds is None:
            never_started[queue] += pods
        else:
            real[queue] += [seconds] * pods
    is_close = False
    for title, names in [*((name, [name]) for name in sorted(real)), ("all", list(real))]:
        real_waits = [seconds for name in names for seconds in real[name]]
        real_counts = len(real_waits), sum(never_started[name] for name in names)
        started, never = (sum(replayed[name][key] for name in names) for key in ("started", "neverStarted"))
        mean = (
            sum(replayed[name]["started"] * replayed[name]["waitSeconds"]["mean"] for name in names) / started
        )
        error = mean / fmean(real_waits) - 1
        counts = f"{real_counts[0]}, {real_counts[1]} | {started}, {never}"
        print(
            f"| {seed} | {title} | {counts} | {fmean(real_waits):.1f} | {mean:.1f} | {error:+.1%} |",
            flush=True,
        )
        is_close = abs(error) <= TOLERANCE and real_counts == (started, never)  # The last row decides.
    return is_close


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="one run for each")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the traces and the queues")
    arguments = parser.parse_args()
    print("| Seed | Queue | Pods started, never started | Replayed | Mean wait, s | Replayed | Difference |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        verdicts = [report(seed, *measure(seed, folder)) for seed in arguments.seeds]
    return int(not all(verdicts))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SandboxError as error:
        sys.exit(str(error))

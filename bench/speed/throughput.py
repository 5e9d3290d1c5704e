"""Pods to Running and Jobs to unsuspended, through the whole sandbox, against Kubernetes without us."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median
from typing import NamedTuple

from bench.speed import objects, probes
from bench.speed.report import Report
from extender.kube.errors import ConflictError
from extender.kube.resources import EVENTS, JOBS, PODS, Resource
from extender.sandbox.audit import audit
from extender.sandbox.cluster import Sandbox, open_sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.values.objects import Json

NODES = 100
POD_COUNT = 400
JOB_COUNT = 300
BURST = 80
PLUGIN_SECONDS = 2  # the pace of HAMi's own
TIMES_PLAIN = 4
TIMES_CREATING = 10
SLICE = {"gpu": 1, "gpumem": 4096, "gpucores": 25}


class _Run(NamedTuple):
    seconds: float
    cpu: dict[str, float]  # seconds, by program


def measure(report: Report, rounds: int) -> None:
    report.heading(f"{NODES} nodes, medians of {rounds} fresh sandboxes")
    plain_runs, slice_runs, beside_runs, writes = zip(*(_pods() for _ in range(rounds)), strict=True)
    plain, sliced, beside = ([run.seconds for run in each] for each in (plain_runs, slice_runs, beside_runs))
    report.ratio(f"{POD_COUNT} slice pods to Running", sliced, "plain pods", plain, "s", TIMES_PLAIN)
    report.ratio("the same, with us installed for both", sliced, "plain pods", beside, "s")
    _report_cpu(report, "plain pods", plain_runs)
    _report_cpu(report, "slice pods", slice_runs)
    report.figure("our writes for each pod", f"{median(writes):.2f}")
    created_runs, released_runs, writes = zip(*(_jobs() for _ in range(rounds)), strict=True)
    created, released = ([run.seconds for run in each] for each in (created_runs, released_runs))
    report.ratio(f"{JOB_COUNT} Jobs to unsuspended", released, "merely created", created, "s", TIMES_CREATING)
    _report_cpu(report, "created Jobs", created_runs)
    _report_cpu(report, "released Jobs", released_runs)
    report.figure("our writes for each Job, its pod's included", f"{median(writes):.2f}")
    _slow_plugin(report)


def _report_cpu(report: Report, name: str, runs: Sequence[_Run]) -> None:
    cpu = (f"{program} {median(run.cpu[program] for run in runs):.1f}" for program in runs[0].cpu)
    report.figure(f"CPU seconds for the {name}", ", ".join(cpu))


@contextmanager
def _sandbox(nodes: int, **more: object) -> Iterator[Sandbox]:
    with open_sandbox() as sandbox:
        sandbox.add_nodes([objects.node_group(number, **more) for number in range(nodes)])
        yield sandbox
        if problems := audit(sandbox.control_plane.api):
            raise RuntimeError(problems)


def _timed(plane: ControlPlane, resource: Resource, made: list[Json], done: Callable[[Json], bool]) -> _Run:
    namespace, client = made[0]["metadata"]["namespace"], plane.api.client
    with suppress(ConflictError):
        plane.add_namespace(namespace)
    creating, before = probes.create_all(client, resource, made), _cpu_by_program(plane)
    seconds = plane.api.run(probes.seconds_until(client, resource, namespace, len(made), done, creating))
    return _Run(seconds, {name: cpu - before[name] for name, cpu in _cpu_by_program(plane).items()})


def _cpu_by_program(plane: ControlPlane) -> dict[str, float]:
    pids = {each.log_file.stem.rstrip("-0123456789"): each.pid for each in plane.workspace.running()}
    pids["nodes and client"] = os.getpid()
    return {name: probes.cpu_seconds(pid) for name, pid in pids.items()}


def _pods_of(limits: Json, number: int, namespace: str) -> list[Json]:
    pods = [objects.pod(f"p{n}", [objects.container(limits)], namespace) for n in range(number)]
    for pod in pods if not limits else ():  # Or `routeCpuPods` would send them to our profile.
        pod["metadata"]["labels"] = {"hami.io/webhook": "ignore"}
    return pods


def _pods() -> tuple[_Run, _Run, _Run, float]:
    with _sandbox(NODES) as sandbox:
        plane = sandbox.control_plane
        extender = probes.extender_for(plane)
        manifests, config = extender.manifests()
        plane.use_scheduler({key: value for key, value in config.items() if key != "extenders"})
        _timed(plane, PODS, _pods_of({}, 20, "warm-plain"), probes.is_running)
        plain = _timed(plane, PODS, _pods_of({}, POD_COUNT, "plain"), probes.is_running)
        extender.install(manifests, config)
        _timed(plane, PODS, _pods_of(SLICE, 20, "warm"), probes.is_running)
        before = probes.writes(extender)
        sliced = _timed(plane, PODS, _pods_of(SLICE, POD_COUNT, "sliced"), probes.is_running)
        writes = (probes.writes(extender) - before) / POD_COUNT
        return (
            plain,
            sliced,
            _timed(plane, PODS, _pods_of({}, POD_COUNT, "beside"), probes.is_running),
            writes,
        )


def _jobs() -> tuple[_Run, _Run, float]:
    with _sandbox(NODES) as sandbox:
        plane = sandbox.control_plane
        idle = [objects.job(f"j{n}", SLICE, namespace="created") for n in range(JOB_COUNT)]
        for job in idle:  # As the webhook would leave them. Otherwise their pods would slow the baseline.
            job["spec"]["suspend"] = True
        created = _timed(plane, JOBS, idle, lambda _: True)
        extender = probes.extender_for(plane)
        extender.deploy()
        plane.add_namespace("team")
        plane.apply(objects.queue("q", JOB_COUNT, "team"))
        before = probes.writes(extender)
        client, jobs = plane.api.client, [objects.job(f"j{n}", SLICE, "q", "team") for n in range(JOB_COUNT)]
        released = _timed(plane, JOBS, jobs, lambda job: not job["spec"]["suspend"])
        plane.api.run(
            probes.seconds_until(client, PODS, "team", JOB_COUNT, probes.is_running, asyncio.sleep(0))
        )
        return created, released, (probes.writes(extender) - before) / JOB_COUNT


def _slow_plugin(report: Report) -> None:
    """A pod for every slot of one node, so that the last bind waits for minutes."""
    with _sandbox(1, allocate_seconds=PLUGIN_SECONDS) as sandbox:
        plane = sandbox.control_plane
        probes.extender_for(plane).deploy()
        seconds = _timed(
            plane, PODS, _pods_of({"gpu": 1, "gpumem": 1000}, BURST, "burst"), probes.is_running
        ).seconds
        timed_out = {
            e["involvedObject"]["name"]
            for e in plane.api.items(EVENTS, "burst")
            if e["reason"] == "FailedScheduling"
        }
    least = BURST * PLUGIN_SECONDS
    text = f"{seconds:.1f} s, of which the plugin {least:.0f} s; {len(timed_out)} pods had to try again"
    report.figure(
        f"{BURST} pods, one node, a {PLUGIN_SECONDS} s plugin",
        text,
        "within 10 s of the plugin, and no time-out",
        seconds <= least + 10 and not timed_out,
    )

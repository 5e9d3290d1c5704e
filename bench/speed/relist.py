"""The longest step of the event loop while every kind is listed again."""

import asyncio
import time

import uvloop

from bench.speed import probes
from bench.speed.cluster import serving
from bench.speed.report import Report
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import Extender


def measure(report: Report, plane: ControlPlane) -> None:
    with serving(report, plane) as extender:
        time.sleep(3)  # for the policy's first tables
        # A restarted API server has forgotten the versions that we ask for, once there is a newer one.
        extender.process.pause()
        plane.add_namespace("newer")
        plane.api_server.restart()
        extender.process.resume()
        before = probes.cpu_seconds(extender.process.pid)
        stall = uvloop.run(probes.longest_stall(extender, _until_quiet(extender)))
        report.figure("CPU for a relist", f"{probes.cpu_seconds(extender.process.pid) - before:.1f} s")
        report.figure("longest step meanwhile", str(stall), "50 ms", stall.busy <= 0.05)


async def _until_quiet(extender: Extender) -> None:
    busy = True
    while busy:
        before = probes.cpu_seconds(extender.process.pid)
        await asyncio.sleep(4)
        busy = probes.cpu_seconds(extender.process.pid) - before > 0.4

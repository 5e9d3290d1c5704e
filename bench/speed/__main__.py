"""python -m bench.speed [latency] [relist] [throughput] [backlog] [worst-case]"""

import argparse
import os
import platform
import sys

from bench.speed import backlog, latency, relist, throughput, worst_case
from bench.speed.report import Report

PARTS = ("latency", "relist", "throughput", "backlog", "worst-case")


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Measure speed and memory. Exits with 1 if a target is missed."
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 1000, 2500, 5000])
    parser.add_argument("--workloads", type=int, nargs="+", default=[1000, 10000])
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
    report, parts = Report(), arguments.parts or PARTS
    if "latency" in parts:
        for nodes in arguments.nodes:
            latency.measure(report, nodes)
    if "relist" in parts:
        relist.measure(report, max(arguments.nodes))
    if "throughput" in parts:
        throughput.measure(report)
    if "backlog" in parts:
        backlog.measure(report, arguments.workloads)
    if "worst-case" in parts:
        worst_case.measure(report)
    return int(report.missed)


sys.exit(main())

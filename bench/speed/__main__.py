"""python -m bench.speed [latency] [relist] [handover] [throughput] [workloads] [backlog] [worst-case]"""

import argparse
import os
import platform
import sys

from bench.speed import backlog, cluster, handover, latency, relist, throughput, workloads, worst_case
from bench.speed.report import Report

PARTS = ("latency", "relist", "handover", "throughput", "workloads", "backlog", "worst-case")


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Measure speed and memory. Exits with 1 if a target is missed."
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 1000, 2500, 5000])
    parser.add_argument("--workloads", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--rounds", type=int, default=5, help="of each ratio, whose median counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
    report, parts = Report(), arguments.parts or PARTS
    for nodes in arguments.nodes:
        chosen = {"latency", "relist", "handover"} if nodes == max(arguments.nodes) else {"latency"}
        if chosen := chosen.intersection(parts):
            _measure_on_cluster(report, chosen, nodes, arguments.rounds)
    if "throughput" in parts:
        throughput.measure(report, arguments.rounds)
    if "workloads" in parts:
        workloads.measure(report, arguments.rounds)
    if "backlog" in parts:
        backlog.measure(report, arguments.workloads)
    if "worst-case" in parts:
        worst_case.measure(report)
    return int(report.missed)


def _measure_on_cluster(report: Report, parts: set[str], nodes: int, rounds: int) -> None:
    """Run the parts that need a populated cluster on the same one, since making it takes minutes."""
    report.heading(cluster.describe(nodes))
    with cluster.populated(nodes) as plane:
        if "relist" in parts:
            relist.measure(report, plane)
        if "handover" in parts:
            handover.measure(report, plane, rounds)
        if "latency" in parts:  # It comes last, because it fills the cluster.
            latency.measure(report, plane, nodes, rounds)


sys.exit(main())

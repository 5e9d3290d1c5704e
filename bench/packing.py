"""Packing on Alibaba's cluster-trace-gpu-v2023, by the protocol of Weng et al. (USENIX ATC 2023).

    python bench/packing.py FOLDER

FOLDER holds the trace's CSV files. It exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import stdev

from extender.devices.settings import DeviceSettings
from extender.replay.comparison import Comparison, ReplayPlan
from extender.replay.contenders import POLICIES, named
from extender.replay.sources import load
from extender.replay.trace import TraceError

# FGD's published allocation at a load of 100%, and the least that ours may be.
TARGETS = {
    "default": (95.23, 96.0),
    "gpushare100": (86.64, 88.0),
    "gpuspec33": (87.84, 95.2),
    "multigpu50": (97.09, 97.4),
    "cpu250": (93.20, 94.5),
}
FGD_TOLERANCE = 0.3
MOST_CPU_SECONDS = 30
SEEDS = range(42, 52)
COLUMNS = (
    "Trace",
    "Policy",
    "90%",
    "100%",
    "130%",
    "SD at 100%",
    "Multi-GPU refused",
    "CPU-only refused",
    "CPU s",
)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def measure(folder: Path, trace: str, policy: str) -> tuple[float, float]:
    """Prints a row, and returns the allocation at a load of 100% and the CPU seconds of one replay."""
    files = folder / "openb_node_list_gpu_node.csv", folder / f"openb_pod_list_{trace}.csv"
    began = time.process_time()
    scenario = load(files, DeviceSettings())
    loaded = time.process_time()
    comparison = Comparison(scenario, [named(policy)], ReplayPlan(seeds=SEEDS))
    (result,) = comparison.run()["results"]
    seconds = loaded - began + (time.process_time() - loaded) / len(SEEDS)
    curve = dict(result["curve"])
    refused = (result["bySize"][size] for size in ("several cards", "cpu only"))
    row(
        trace,
        policy,
        *(f"{curve[at]:.2f}" for at in (90, 100, 130)),
        f"{stdev(run.curve[100] for run in comparison.runs[policy]):.2f}",
        *(f"{100 * pods['refused'] / pods['offered']:.1f}%" if pods["offered"] else "-" for pods in refused),
        f"{seconds:.1f}",
    )
    return curve[100], seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--also", action="append", default=[], choices=POLICIES, help="another policy to list"
    )
    arguments = parser.parse_args()
    print(
        f"% of GPUs allocated by load, seeds {SEEDS[0]} to {SEEDS[-1]}. Refusals are up to a load of 100%.\n"
    )
    header(*COLUMNS)
    policies = dict.fromkeys(("value", "fgd", *arguments.also))
    results = {
        (trace, policy): measure(arguments.folder, trace, policy) for trace in TARGETS for policy in policies
    }
    print()
    header("Trace", "FGD, published", "Our `fgd`", "Target", "`value`", "Verdict")
    failed = False
    for trace, (published, target) in TARGETS.items():
        (ours, seconds), (fgd, _) = results[trace, "value"], results[trace, "fgd"]
        checks = {
            "below the target": ours < target,
            "fgd is not reproduced": abs(fgd - published) > FGD_TOLERANCE,
            "too slow": trace == "default" and seconds > MOST_CPU_SECONDS,
        }
        misses = ", ".join(miss for miss, happened in checks.items() if happened)
        row(trace, f"{published:.2f}", f"{fgd:.2f}", target, f"{ours:.2f}", misses or "met")
        failed |= bool(misses)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TraceError as error:
        sys.exit(str(error))

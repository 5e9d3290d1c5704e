"""Packing while pods come and go, with and without consolidation.

    python -m bench.departures FOLDER

Each folder in FOLDER that has a nodes.csv and a pods.csv is one stream, in the columns of Alibaba's trace.
The column `qos` must put each pod in the queue `multi` or `single`. It exits with 1 if a target is missed.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bench.packing import header, row
from extender.consolidation.settings import ConsolidationSettings
from extender.devices.settings import DeviceSettings
from extender.replay.comparison import Comparison, ReplayPlan
from extender.replay.contenders import Contender, named
from extender.replay.sources import load
from extender.replay.trace import TraceError

CONSOLIDATING = "value, consolidation on"
CONTENDERS = {
    "value": named("value"),
    "fgd": named("fgd"),
    "hami": named("hami"),
    CONSOLIDATING: Contender(CONSOLIDATING, consolidation=ConsolidationSettings(enabled=True)),
}
# By contender and stream, the least % allocated and the longest mean wait of multi-card pods, in seconds.
TARGETS = {
    "value": {"churn-1": (86.5, 7000), "churn-2": (89.0, 10_000)},
    CONSOLIDATING: {"churn-1": (87.0, 1600), "churn-2": (89.5, 4800)},
}
MOST_SINGLE_WAIT = 180


class Figures(NamedTuple):
    allocated: float  # %
    multi_wait: float  # mean seconds
    single_wait: float
    moves: int
    lost: float  # the part of `allocated` that moved pods had to do again


def measure(contender: str, stream: Path) -> Figures:
    scenario = load((stream / "nodes.csv", stream / "pods.csv"), DeviceSettings(), timed=True)
    (result,) = Comparison(scenario, [CONTENDERS[contender]], ReplayPlan("timed")).run()["results"]
    waits = []
    for name in ("multi", "single"):
        queue = result["queues"].get(name)
        if queue is None or queue["neverStarted"]:
            raise TraceError(f"{stream}: the queue {name} has no pods, or pods that never start")
        waits.append(queue["waitSeconds"]["mean"])
    return Figures(result["allocatedPercent"], *waits, result["moves"], result["lostPercent"])


def misses(figures: Figures, least_allocated: float, most_multi_wait: float) -> list[str]:
    checks = {
        "allocation": figures.allocated - figures.lost < least_allocated,
        "the wait of multi-card pods": figures.multi_wait > most_multi_wait,
        "the wait of one-card pods": figures.single_wait >= MOST_SINGLE_WAIT,
    }
    return [name for name, is_missed in checks.items() if is_missed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    streams = sorted(path.parent for path in folder.glob("*/pods.csv"))
    if not streams:
        parser.error(f"no folder in {folder} has a pods.csv")
    cases = list(product(CONTENDERS, streams))
    with ProcessPoolExecutor() as pool:
        results = dict(zip(cases, pool.map(measure, *zip(*cases, strict=True)), strict=True))
    print("% allocated; mean wait of multi-card pods; mean wait of one-card pods\n")
    header("", *(stream.name for stream in streams))
    missed = []
    for contender in CONTENDERS:
        own = {stream.name: results[contender, stream] for stream in streams}
        row(
            contender,
            *(f"{f.allocated:.1f}; {f.multi_wait:,.0f} s; {f.single_wait:,.0f} s" for f in own.values()),
        )
        if contender == CONSOLIDATING:
            row(
                "its moves; the % allocated that was lost work",
                *(f"{f.moves:,}; {f.lost:.1f}" for f in own.values()),
            )
        if targets := {name: target for name, target in TARGETS.get(contender, {}).items() if name in own}:
            cells = {
                name: f"{least:.1f}; {most:,} s; {MOST_SINGLE_WAIT} s"
                for name, (least, most) in targets.items()
            }
            row("its target", *(cells.get(name, "-") for name in own))
            for name, target in targets.items():
                missed += [f"{contender} on {name}: {miss}" for miss in misses(own[name], *target)]
    print("\nAllocation is compared with its target without the lost work.")
    print("\n".join(f"Missed: {miss}" for miss in missed) or "No target is missed.")
    return int(bool(missed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TraceError as error:
        sys.exit(str(error))

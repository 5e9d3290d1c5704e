"""Send pods through two replicas in the sandbox while things break, and audit the result.

    python -m bench.faults 1-20

Each seed gets a control plane of its own and one line of output. It exits with 1 if any seed fails.
"""

import argparse
import logging
import os
import shutil
import sys
import time
from pathlib import Path

import orjson

from bench.faults.run import run
from extender.kube.resources import CLUSTER_QUEUES, JOBS, NODES, PODS, WORKLOADS
from extender.sandbox.cluster import Sandbox, open_sandbox


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def keep_evidence(sandbox: Sandbox, folder: Path) -> None:
    plane = sandbox.control_plane
    folder.mkdir(parents=True, exist_ok=True)
    for log in plane.workspace.folder.glob("*.log"):
        shutil.copy(log, folder)
    for kind in (NODES, PODS, JOBS, WORKLOADS, CLUSTER_QUEUES):
        (folder / f"{kind.plural}.json").write_bytes(orjson.dumps(plane.api.items(kind)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", type=seed_range, help="such as 7 or 1-20")
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--evidence", type=Path, help="keep the logs and objects of failed seeds here")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("extender").setLevel(logging.ERROR)  # The simulated nodes suffer the faults too.
    os.environ.setdefault("GOGC", "400")  # The control plane trades memory for a good part of its CPU.
    failed = 0
    for seed in arguments.seeds:
        began = time.monotonic()
        with open_sandbox() as sandbox:
            result = run(sandbox, seed, arguments.pods, brief=False, say=logging.getLogger("faults").info)
            if result.problems and arguments.evidence:
                keep_evidence(sandbox, arguments.evidence / f"seed-{seed}")
        figures = ", ".join(f"{name} {count}" for name, count in sorted(result.figures.items()))
        verdict = f"FAILED with {len(result.problems)} problems" if result.problems else "passed"
        print(f"seed {seed} {verdict} in {time.monotonic() - began:.0f} s: {figures}", flush=True)
        for problem in result.problems[:20]:
            print(f"  {problem}", flush=True)
        failed += bool(result.problems)
    print(f"{len(arguments.seeds) - failed} of {len(arguments.seeds)} seeds passed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())

"""A sample of Alibaba's trace through the sandbox's real kube-scheduler, against the offline replay.

    python bench/sandbox_replay.py FOLDER

FOLDER holds the CSV files of cluster-trace-gpu-v2023. It exits with 1 if the two differ by over half a point.
"""

import argparse
import random
import sys
import time
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from extender.devices.cards import Node
from extender.devices.settings import DeviceSettings
from extender.kube.resources import PODS
from extender.queueing.settings import QueueingSettings
from extender.replay.contenders import named
from extender.replay.runs import by_load, fill
from extender.replay.scenario import Pod, Scenario
from extender.replay.sources import load
from extender.replay.timed import Clock
from extender.replay.trace import Trace, TraceError
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.errors import SandboxError
from extender.sandbox.extender import Extender
from extender.values.conditions import find_condition
from extender.values.objects import Key

NODES = 60
LOAD = 101  # so that every step that rounds to 100% is taken
TOLERANCE = 0.5
PATIENCE_SECONDS = 60


def described(node: Node) -> NodeGroup:
    return NodeGroup(
        name=node.name,
        cards=[Card(model=card.kind.type, memory=card.kind.memory_mib) for card in node.cards],
        cpu=f"{node.allocatable['cpu']}m",
        memory=node.allocatable["memory"],
    )


def is_placed(api: BlockingClient, pod: Pod) -> bool:
    """Create the pod and wait for kube-scheduler's verdict. A refused pod is dropped, as offline."""
    source, key = pod.source.obj, Key("default", pod.name)
    spec = {
        "schedulerName": "hami-scheduler",
        "containers": [container | {"image": "app"} for container in source["spec"]["containers"]],
    }
    metadata = key._asdict() | {"annotations": source["metadata"]["annotations"]}
    api.run(api.client.create(PODS, {"metadata": metadata, "spec": spec}))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.02)
        obj = api.run(api.client.get(PODS, key))
        if obj["spec"].get("nodeName"):
            return True
        if (find_condition(obj, "PodScheduled") or {}).get("reason") == "Unschedulable":
            api.run(api.client.delete(PODS, key))
            return False
    raise SandboxError(f"{pod.name} was neither placed nor refused in {PATIENCE_SECONDS} s")


def through_kube_scheduler(scenario: Scenario, nodes: Sequence[Node], pods: Sequence[Pod]) -> float:
    with open_sandbox() as sandbox:
        api = sandbox.control_plane.api
        sandbox.add_nodes(map(described, nodes))
        Extender(sandbox.control_plane).deploy()
        shares = [100 * pod.cards / scenario.capacity * is_placed(api, pod) for pod in pods]
        if failed := api.items(PODS, "default", fieldSelector="status.phase=Failed"):
            raise SandboxError(
                f"the nodes rejected {len(failed)} pods, such as {failed[0]['metadata']['name']}"
            )
    return by_load(scenario, pods, list(accumulate(shares)))[100]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44], help="one sample for each")
    arguments = parser.parse_args()
    files = arguments.folder / "openb_node_list_gpu_node.csv", arguments.folder / "openb_pod_list_default.csv"
    whole = load(files, DeviceSettings())
    print(f"% of GPUs allocated at a load of 100%, on {NODES} nodes.\n")
    print("| Seed | GPUs | Pods | kube-scheduler | Offline | Difference | Offline `fgd` | Offline `hami` |")
    print("| --- " * 8 + "|")
    differences = []
    for seed in arguments.seeds:
        sample = dict(random.Random(seed).sample(list(whole.trace.nodes.items()), NODES))
        scenario = Scenario(Trace(sample, whole.trace.pods), whole.devices)
        nodes, pods = scenario.shuffled(130, seed)
        arrived = accumulate(100 * pod.cards / scenario.capacity for pod in pods)
        pods = pods[: sum(percent < LOAD for percent in arrived) + 1]
        nodes.sort(key=lambda node: node.name)  # as the server lists them, since ties go to the first
        offline, fgd, hami = (
            fill(
                scenario,
                named(policy).engine(scenario, nodes, QueueingSettings(), Clock()),
                pods,
                lambda: None,
            ).curve[100]
            for policy in ("value", "fgd", "hami")
        )
        real = through_kube_scheduler(scenario, nodes, pods)
        differences.append(real - offline)
        figures = " | ".join(f"{figure:.2f}" for figure in (real, offline, real - offline, fgd, hami))
        print(f"| {seed} | {scenario.capacity} | {len(pods)} | {figures} |", flush=True)
    print(f"\nMean difference: {fmean(differences):+.2f}")
    return int(max(map(abs, differences)) > TOLERANCE)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (TraceError, SandboxError) as error:
        sys.exit(str(error))

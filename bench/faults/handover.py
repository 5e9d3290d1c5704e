"""How long scheduling stops when the leader goes.

    python -m bench.faults.handover

The clock runs from the signal until a pod created after it is bound. It exits with 1 if a target is missed.
"""

import argparse
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from statistics import median

from bench.faults.work import NODES
from extender.kube.resources import PODS
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.cluster import open_sandbox
from extender.values.objects import Key
from tests.harness import pod, until
from tests.harness.replicas import Replica, Replicas

CASES: dict[str, tuple[Callable[[Replica], object], float]] = {
    "SIGTERM to the pod": (lambda replica: replica.signal(signal.SIGTERM), 3),
    "SIGKILL to the pod": (lambda replica: replica.signal(signal.SIGKILL), 20),
    "SIGKILL to the extender alone": (lambda replica: replica.extender.kill(), 20),
}
PROBE = Key("default", "probe")
_GONE_SECONDS = 0.2  # so that the old leader cannot be the one that binds


def seconds_until_bound(api: BlockingClient, replicas: Replicas, end: Callable[[Replica], object]) -> float:
    """End the leader once both replicas are ready, and time how long the pod `PROBE` stays unbound."""
    until(lambda: all(replica.ready and replica.campaigns() for replica in replicas.all), 120)
    leader, key = replicas.leader(), PROBE
    # The gate lets it past the webhook beforehand, so that only scheduling is timed.
    probe = pod(key.name, gpu=1, spec={"schedulingGates": [{"name": "example.com/later"}]})
    api.run(api.client.create(PODS, probe | {"metadata": key._asdict()}))
    began = time.monotonic()
    end(leader)
    time.sleep(_GONE_SECONDS)
    api.run(api.client.patch(PODS, key, {"spec": {"schedulingGates": None}}))
    while not api.run(api.client.get(PODS, key))["spec"].get("nodeName") and time.monotonic() < began + 120:
        time.sleep(0.03)
    return time.monotonic() - began


def outage(api: BlockingClient, replicas: Replicas, end: Callable[[Replica], object]) -> float:
    leader, key = replicas.leader(), PROBE
    seconds = seconds_until_bound(api, replicas, end)
    until(lambda: api.run(api.client.get(PODS, key))["status"]["phase"] == "Running")
    api.run(api.client.delete(PODS, key, gracePeriodSeconds=0))
    leader.extender.stop()
    leader.revive()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=5)
    times, missed = parser.parse_args().times, False
    print("| The leader gets | Target | Least | Median | Most |\n| --- | --- | --- | --- | --- |")
    with open_sandbox() as sandbox, closing(Replicas(sandbox.control_plane)) as replicas:
        sandbox.add_nodes([NODES])
        replicas.deploy()
        for name, (end, target) in CASES.items():
            seconds = [outage(sandbox.control_plane.api, replicas, end) for _ in range(times)]
            figures = " | ".join(f"{pick(seconds):.1f} s" for pick in (min, median, max))
            print(f"| {name} | {target} s | {figures} |", flush=True)
            missed |= max(seconds) > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

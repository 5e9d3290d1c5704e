"""Watch events at a steady rate, from a process of its own so that it does not delay the timed calls.

python -m bench.speed.churn KUBECONFIG NODES PER_SECOND

On SIGTERM it lets its pods end, and prints the rate that it reached.
"""

import asyncio
import random
import signal
import sys
import time
from pathlib import Path

from bench.speed.objects import bound_pod, node_name
from extender.kube.client import Client, connect
from extender.kube.resources import PODS
from extender.values.objects import key_of

EVENTS_PER_POD = 4  # created, running, marked for deletion, deleted


async def live(client: Client, number: int, node: str) -> None:
    pod = await client.create(PODS, bound_pod(f"churn-{number}", node, [(7, 1, 0)]))
    await client.patch(PODS, key_of(pod), {"status": {"phase": "Running"}}, "status")
    await client.delete(PODS, key_of(pod), gracePeriodSeconds=0)


async def churn(kubeconfig: Path, nodes: int, per_second: float) -> None:
    rng, stop, pods = random.Random(1), asyncio.Event(), 0
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with connect(kubeconfig) as client, asyncio.TaskGroup() as group:
        print("started", flush=True)
        began = time.monotonic()
        while not stop.is_set():
            group.create_task(live(client, pods, node_name(rng.randrange(nodes))))
            pods += 1
            await asyncio.sleep(began + pods * EVENTS_PER_POD / per_second - time.monotonic())
    print(f"rate {pods * EVENTS_PER_POD / (time.monotonic() - began):.0f}", flush=True)


if __name__ == "__main__":
    asyncio.run(churn(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))

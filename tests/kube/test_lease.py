"""The poll of the Lease, while all other calls are stuck."""

import asyncio
import time
from contextlib import closing

from extender.kube.client import connect
from extender.kube.lease import LeasePoller
from extender.kube.resources import PODS
from tests.harness import eventually
from tests.harness.proxy import Proxy
from tests.server.leases import holding

POOL = 100  # the connections that a client opens at most


async def test_a_replica_leads_while_600_binds_wait_for_the_api_server(api):
    stuck, ports = api.proxy(), []
    stuck.pause()

    def route():
        """The connections that the binds open get no answer. Any further one reaches the API server."""
        ports.append(stuck.port if len(ports) < POOL else api.control_plane.api_server.port)
        return ports[-1]

    with closing(Proxy(api.control_plane, route)) as front, holding(api, api.key("lease"), "me_1"):
        async with connect(front.kubeconfig) as client, asyncio.TaskGroup() as group:
            paths = [PODS.path(api.key(f"pod-{number}"), "binding") for number in range(600)]
            binds = [group.create_task(client.call("POST", path, {}, timeout=60)) for path in paths]
            await eventually(lambda: len(ports) == POOL)
            poller = LeasePoller(client, api.key("lease"), "me")
            polling = group.create_task(poller.run())

            await eventually(lambda: poller.history.leading(time.monotonic()))

            assert not any(bind.done() for bind in binds)
            for task in (*binds, polling):
                task.cancel()

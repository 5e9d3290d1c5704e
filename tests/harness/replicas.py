"""Two replicas as the chart runs them, with stand-ins for their kubelets and their Service."""

import os
import random
import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from extender.kube.resources import LEASES
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.probes import answers
from extender.values.objects import Json, Key
from tests.harness.extender import ExtenderUnderTest
from tests.harness.proxy import Proxy
from tests.harness.waiting import until

LEASE = Key("kube-system", "vgpu-extender")
_ELECTION = {
    "resourceNamespace": LEASE.namespace,
    "resourceName": LEASE.name,
    "leaseDuration": "10s",
    "renewDeadline": "7s",
    "retryPeriod": "1s",
}
_PROBE_SECONDS = 1.0
_PROBE_FAILURES = 3
_BACKOFF_SECONDS = 10.0


class Replica:
    """One pod. Its kubelet probes the extender, and stops and restarts the kube-scheduler."""

    def __init__(self, plane: ControlPlane, name: str, extender: ExtenderUnderTest, kubeconfig: Path) -> None:
        self.name = name
        self.extender = extender
        self.ready = False
        self._kubeconfig = kubeconfig
        self._plane = plane
        self._turn = threading.Lock()
        self._supervised = True
        self._closed = threading.Event()
        self._kubelet = threading.Thread(target=self._supervise, name=f"kubelet-{name}", daemon=True)

    def deploy(self, scheduler_config: Json) -> None:
        self.extender.wait_ready()
        server = self._plane.add_scheduler(
            scheduler_config | {"leaderElection": _ELECTION},
            kubeconfig=self._plane.kubeconfig,  # The stock role covers only the stock Lease.
            leader_election=True,
            hostname=self.name,
        )
        self._scheduler, self._scheduler_port = server.process, server.port
        self.ready = True
        self._kubelet.start()

    def campaigns(self) -> bool:
        return answers(self._scheduler_port, tls=self._plane.tls)

    def start_extender(self) -> None:
        flags = ("--lease", LEASE.name, "--lease-identity", self.name)
        self.extender.start(*flags, kubeconfig=self._kubeconfig, wait=False)

    def signal(self, number: signal.Signals) -> None:
        """Kill, terminate or pause the whole pod. Nothing is restarted until `revive`."""
        with self._turn:
            self._supervised = False
            for process in (self.extender.process, self._scheduler):
                if process.running:
                    os.kill(process.pid, number)

    def revive(self) -> None:
        with self._turn:
            for process in (self.extender.process, self._scheduler):
                process.resume()
            if not self.extender.process.running:
                self.start_extender()
            self._supervised = True

    def close(self) -> None:
        self._closed.set()
        if self._kubelet.is_alive():
            self._kubelet.join()
            self._scheduler.kill()
        self.extender.kill()

    def _supervise(self) -> None:
        failures, restart_at, due = 0, 0.0, time.monotonic()
        while not self._closed.wait(due - time.monotonic()):
            due = time.monotonic() + _PROBE_SECONDS
            port = self.extender.metrics_port
            alive = answers(port, "/healthz", timeout=_PROBE_SECONDS)
            self.ready = alive and answers(port, timeout=_PROBE_SECONDS)
            with self._turn:
                running = self._scheduler.running
                failures = failures + 1 if self._supervised and running and not alive else 0
                if failures == _PROBE_FAILURES:
                    self._scheduler.stop()
                # Like kubelet, the first restart is immediate.
                if self._supervised and not self._scheduler.running and time.monotonic() > restart_at:
                    self._scheduler.spawn()
                    failures, restart_at = 0, time.monotonic() + _BACKOFF_SECONDS


class Replicas:
    """Call `deploy`, and `close` whether or not that succeeds."""

    def __init__(
        self, plane: ControlPlane, config: Sequence[str] = (), kubeconfig: Path | None = None
    ) -> None:
        self._plane = plane
        self.all = [
            Replica(plane, name, ExtenderUnderTest(plane, config), kubeconfig or plane.kubeconfig)
            for name in ("replica-a", "replica-b")
        ]
        self._service = Proxy(plane, self._endpoint)

    def deploy(self) -> None:
        manifests = [replica.extender.manifests(self._service.port) for replica in self.all]
        self._plane.apply(manifests[0][0], LEASE.namespace)
        for replica in self.all:
            replica.start_extender()
        for replica, (_, scheduler_config) in zip(self.all, manifests, strict=True):
            replica.deploy(scheduler_config)
        self.leader()

    def leader(self, timeout: float = 60) -> Replica:
        """Wait until the Lease's holder has an extender that schedules."""

        def find() -> Replica | None:
            lease = self._plane.api.run(self._plane.api.client.get(LEASES, LEASE))
            holder = lease["spec"].get("holderIdentity", "").partition("_")[0]
            return next((r for r in self.all if r.name == holder and r.ready and schedules(r.extender)), None)

        return until(find, timeout)

    def other(self, replica: Replica) -> Replica:
        return next(each for each in self.all if each is not replica)

    def close(self) -> None:
        for replica in self.all:
            replica.close()
        self._service.close()

    def _endpoint(self) -> int:
        return random.choice([each for each in self.all if each.ready] or self.all).extender.webhook_port


def obstacle(extender: ExtenderUnderTest) -> str:
    """The Error of a filter call that holds nothing."""
    pod = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main"}]}}
    return extender.call("/filter", {"Pod": pod, "NodeNames": []})["Error"]


def schedules(extender: ExtenderUnderTest) -> bool:
    try:
        return not obstacle(extender)
    except OSError:
        return False

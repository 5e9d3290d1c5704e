"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import copy
import ssl
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from extender.kube.errors import ConflictError
from extender.kube.resources import CRDS, NAMESPACES, SERVICE_ACCOUNTS
from extender.sandbox.binaries import version_of
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.identities import ADMIN, CONTROLLER_MANAGER, SCHEDULER, Identities
from extender.sandbox.probes import answers
from extender.sandbox.processes import HOST, Process, Workspace
from extender.values.objects import Json, Key

# No node-lifecycle: simulated nodes send no heartbeat. No validatingadmissionpolicy-status: it only reports,
# and takes seconds of CPU for each installation of our policies.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbage-collector",
    "horizontal-pod-autoscaler",
    "job",
    "namespace",
    "pod-garbage-collector",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)
_QPS = 1000
# Minor versions of Kubernetes.
_CONSUMABLE_CAPACITY_SINCE = 34
_SCHEDULER_READYZ_SINCE = 31
# kube-scheduler names itself after its host. A user namespace lets anyone give one process another name.
_WITH_HOSTNAME = (
    *("unshare", "--map-root-user", "--uts", sys.executable, "-Sc"),
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])",
)


class Server:
    """One program of the control plane."""

    def __init__(self, process: Process, port: int, tls: ssl.SSLContext, path: str = "/readyz") -> None:
        self.process = process
        self.port = port
        self._tls = tls
        self._path = path

    def start(self) -> None:
        self.process.spawn()
        self.wait_ready()

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: answers(self.port, self._path, self._tls))

    def stop(self) -> None:
        self.process.kill()  # A graceful stop waits for open watches, and nothing here needs one.

    def restart(self) -> None:
        self.stop()
        self.start()


class ControlPlane:
    """Runs etcd and the Kubernetes servers, from the moment it is made.

    Closing the workspace ends them. `close` only drops our own connection.
    """

    def __init__(self, workspace: Workspace, bin_dir: Path, *, consumable_capacity: bool = True) -> None:
        self.workspace = workspace
        self.bin_dir = bin_dir
        self._identities = Identities(workspace.folder)
        self.tls = ssl.create_default_context(cafile=self._identities.certificate_file)
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._minor = int(version_of(bin_dir).split(".")[1])
        gate = f"DRAConsumableCapacity={str(consumable_capacity).lower()}"
        self._gates = gate if self._minor >= _CONSUMABLE_CAPACITY_SINCE else ""
        self._scheduler_config: Json | None = None
        self.scheduler: Server | None = None

        self.etcd_port = workspace.free_port()
        etcd_url = f"http://{HOST}:{self.etcd_port}"
        self.etcd = self._etcd(etcd_url)
        self.api_server = self._api_server(etcd_url)
        self.kubeconfig = self.write_kubeconfig("admin")
        self.controller_manager = self.controller_manager_of(_CONTROLLERS)
        self.etcd.spawn()
        self.api_server.process.spawn()
        self.api = BlockingClient(self.kubeconfig)

    def wait_ready(self) -> None:
        self.api_server.wait_ready()
        self.controller_manager.process.spawn()
        account = Key("default", "default")  # Without it no pod can be created.
        self.controller_manager.process.wait_until(
            lambda: self.api.run(self.api.client.find(SERVICE_ACCOUNTS, account))
        )

    def close(self) -> None:
        self.api.close()

    def write_kubeconfig(self, name: str, *, token: str = "", port: int = 0) -> Path:
        """Write a kubeconfig. By default it is the administrator's, and leads straight to the API server."""
        return self._identities.write_kubeconfig(
            self.workspace.folder / f"{name}.kubeconfig",
            f"https://{HOST}:{port or self.api_server.port}",
            token or self._identities.tokens[ADMIN],
        )

    def service_account_kubeconfig(self, account: Key) -> Path:
        path = SERVICE_ACCOUNTS.path(account, "token")
        granted = self.api.run(self.api.client.call("POST", path, {"spec": {"expirationSeconds": 86400}}))
        return self.write_kubeconfig(f"{account.namespace}_{account.name}", token=granted["status"]["token"])

    def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> None:
        """Create a namespace in which pods can be created at once."""
        client = self.api.client
        self.api.run(client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}}))
        with suppress(ConflictError):
            self.api.run(
                client.create(SERVICE_ACCOUNTS, {"metadata": {"namespace": name, "name": "default"}})
            )

    def apply(self, objects: Iterable[Json], namespace: str = "default") -> None:
        new_kinds = False
        for obj in objects:
            if obj["kind"] == CRDS.kind and not new_kinds:
                new_kinds = not self.api.run(self.api.client.find(CRDS, Key("", obj["metadata"]["name"])))
            self.api.apply(obj, namespace)
        if new_kinds:  # The garbage collector would take 30 s to notice them.
            self.controller_manager.restart()

    def use_scheduler(self, config: Json) -> None:
        """Run the main kube-scheduler from a KubeSchedulerConfiguration, unless it runs from it already."""
        if self.scheduler is not None:
            if config == self._scheduler_config and self.scheduler.process.running:
                return
            self.scheduler.stop()
        self._scheduler_config = copy.deepcopy(config)
        profiles = config.get("profiles") or []
        if all(
            profile.get("schedulerName", "default-scheduler") != "default-scheduler" for profile in profiles
        ):
            profiles = [*profiles, {"schedulerName": "default-scheduler"}]
        self.scheduler = self.add_scheduler({**config, "profiles": profiles})

    def add_scheduler(
        self,
        config: Json,
        *,
        kubeconfig: Path | None = None,
        leader_election: bool = False,
        hostname: str = "",
        wait: bool = True,
    ) -> Server:
        """Start a further kube-scheduler, with only the profiles given."""
        port = self.workspace.free_port()
        kubeconfig = kubeconfig or self.write_kubeconfig(
            "scheduler", token=self._identities.tokens[SCHEDULER]
        )
        connection = {"qps": _QPS, "burst": _QPS, **config.get("clientConnection", {})}
        complete = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **config,
            "clientConnection": {**connection, "kubeconfig": str(kubeconfig)},
            "leaderElection": {**config.get("leaderElection", {}), "leaderElect": leader_election},
        }
        path = self.workspace.folder / f"scheduler-{port}.yaml"
        path.write_text(yaml.safe_dump(complete))
        flags = [
            f"--config={path}",
            f"--feature-gates={self._gates}",
            "--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics",
        ]
        ready_path = "/readyz" if self._minor >= _SCHEDULER_READYZ_SINCE else "/healthz"
        scheduler = self._server("kube-scheduler", port, flags, ready_path)
        if hostname:
            scheduler.process.command = [*_WITH_HOSTNAME, hostname, *scheduler.process.command]
        scheduler.process.spawn()
        if wait:
            scheduler.wait_ready()
        return scheduler

    def _server(self, program: str, port: int, flags: Sequence[str], path: str = "/readyz") -> Server:
        command = [
            self.bin_dir / program,
            f"--bind-address={HOST}",
            f"--secure-port={port}",
            f"--tls-cert-file={self._identities.certificate_file}",
            f"--tls-private-key-file={self._identities.key_file}",
            *flags,
        ]
        return Server(self.workspace.process(program, command), port, self.tls, path)

    def _etcd(self, url: str) -> Process:
        peer_url = f"http://{HOST}:{self.workspace.free_port()}"
        command = [
            self.bin_dir / "etcd",
            f"--data-dir={self.workspace.folder / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        ]
        return self.workspace.process("etcd", command)

    def _api_server(self, etcd_url: str) -> Server:
        flags = [
            f"--etcd-servers={etcd_url}",
            f"--advertise-address={HOST}",
            f"--cert-dir={self.workspace.folder}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Call a Service's endpoints, of which there are none, and never its address outside this machine.
            "--enable-aggregator-routing",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self._identities.token_file}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._identities.key_file}",
            f"--service-account-signing-key-file={self._identities.key_file}",
            "--allow-privileged",
            "--disable-admission-plugins=TaintNodesByCondition",
            # conda-forge's etcd is too old for the progress requests that streaming lists need.
            f"--feature-gates=WatchList=false,{self._gates}",
        ]
        return self._server("kube-apiserver", self.workspace.free_port(), flags)

    def controller_manager_of(self, controllers: Sequence[str]) -> Server:
        """Prepare a kube-controller-manager that runs these controllers. It is not started yet."""
        token = self._identities.tokens[CONTROLLER_MANAGER]
        flags = [
            f"--kubeconfig={self.write_kubeconfig('controller-manager', token=token)}",
            f"--controllers={','.join(f'{name}-controller' for name in controllers)}",
            # As in a real cluster, so that webhooks and policies see each controller's own name.
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--horizontal-pod-autoscaler-sync-period=1s",
            f"--kube-api-qps={_QPS}",
            f"--kube-api-burst={_QPS}",
            f"--feature-gates={self._gates}",
        ]
        return self._server("kube-controller-manager", self.workspace.free_port(), flags, "/healthz")

"""A control plane that real nodes can join.

The sandbox's listens only on loopback and leaves out what looks after nodes and Services.
"""

import secrets
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from extender.kube.errors import ConflictError
from extender.kube.resources import NAMESPACES, SERVICE_ACCOUNTS
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.identities import ADMIN, CONTROLLER_MANAGER, SCHEDULER, Identities
from extender.sandbox.probes import answers
from extender.sandbox.processes import HOST, Process, Workspace
from extender.values.objects import Json, Key
from tests.nodes import network
from tests.nodes.commands import run

_PORT = 443
_ETCD = f"http://{HOST}:2379"


class ControlPlane:
    """Runs etcd, the API server, the controllers and the default scheduler, until the workspace closes."""

    def __init__(self, workspace: Workspace, bin_dir: Path, nodes: Sequence[str]) -> None:
        self.workspace = workspace
        self.bin_dir = bin_dir
        self._identities = Identities(workspace.folder)
        self._certify_addresses()
        self.kubeconfig = self._write_kubeconfig("admin", self._identities.tokens[ADMIN])
        self.node_kubeconfigs = {name: self._add_node_identity(name) for name in nodes}

        self._start_api_server()
        self.api = BlockingClient(self.kubeconfig)
        self._start_controllers()

    def close(self) -> None:
        self.api.close()

    def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> None:
        """Create a namespace in which pods can be created at once."""
        client = self.api.client
        self.api.run(client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}}))
        with suppress(ConflictError):
            self.api.run(client.create(SERVICE_ACCOUNTS, {"metadata": Key(name, "default")._asdict()}))

    def apply(self, objects: Iterable[Json], namespace: str = "default") -> None:
        for obj in objects:
            self.api.apply(obj, namespace)

    def service_account_kubeconfig(self, account: Key) -> Path:
        path = SERVICE_ACCOUNTS.path(account, "token")
        granted = self.api.run(self.api.client.call("POST", path, {"spec": {"expirationSeconds": 86400}}))
        return self._write_kubeconfig(account.name, granted["status"]["token"])

    def _certify_addresses(self) -> None:
        """Replace the certificate by one that also has the addresses which nodes and pods call."""
        names = ",".join(f"IP:{each}" for each in (HOST, network.CONTROL_PLANE, network.API_SERVICE))
        files = ["-key", self._identities.key_file, "-out", self._identities.certificate_file]
        run("openssl", "req", "-x509", *files, "-subj", "/CN=cluster", "-addext", f"subjectAltName={names}")

    def _add_node_identity(self, node: str) -> Path:
        token = secrets.token_hex(16)
        with self._identities.token_file.open("a") as tokens:
            tokens.write(f"{token},system:node:{node},{node},system:nodes\n")
        return self._write_kubeconfig(node, token)

    def _write_kubeconfig(self, name: str, token: str) -> Path:
        path = self.workspace.folder / f"{name}.kubeconfig"
        return self._identities.write_kubeconfig(path, f"https://{network.CONTROL_PLANE}:{_PORT}", token)

    def _start(self, program: str, *flags: str) -> Process:
        process = self.workspace.process(program, [self.bin_dir / program, *flags])
        process.spawn()
        return process

    def _start_api_server(self) -> None:
        key, certificate = self._identities.key_file, self._identities.certificate_file
        self._start(
            "etcd",
            f"--data-dir={self.workspace.folder / 'etcd'}",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            f"--listen-peer-urls=http://{HOST}:2380",
            "--unsafe-no-fsync",
        )
        server = self._start(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            f"--advertise-address={network.CONTROL_PLANE}",
            f"--secure-port={_PORT}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self._identities.token_file}",
            # The chart's kube-scheduler reads both authorities from the cluster.
            f"--client-ca-file={certificate}",
            f"--requestheader-client-ca-file={certificate}",
            "--requestheader-allowed-names=front-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            f"--service-cluster-ip-range={network.SERVICES}",
            "--enable-aggregator-routing",  # Webhooks are called at a pod's address, without kube-proxy.
            "--feature-gates=WatchList=false",  # conda-forge's etcd is too old for it.
        )
        tls = ssl.create_default_context(cafile=certificate)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        server.wait_until(lambda: answers(_PORT, tls=tls), timeout=180)

    def _start_controllers(self) -> None:
        def connection(name: str, user: str) -> list[str]:
            kubeconfig = self._write_kubeconfig(name, self._identities.tokens[user])
            return [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]

        self._start("kube-scheduler", *connection("scheduler", SCHEDULER))
        self._start(
            "kube-controller-manager",
            *connection("controller-manager", CONTROLLER_MANAGER),
            "--use-service-account-credentials",
            f"--root-ca-file={self._identities.certificate_file}",
            f"--flex-volume-plugin-dir={self.workspace.folder / 'volume-plugins'}",
            "--node-monitor-grace-period=30s",  # Not 50 s, which would only make a test wait longer.
            "--kube-api-qps=200",
            "--kube-api-burst=200",
        )

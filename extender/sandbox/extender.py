"""vgpu-extender in the sandbox, installed and run through its own command line as an operator would."""

import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.errors import SandboxError
from extender.sandbox.probes import Reply, answers, request
from extender.sandbox.processes import HOST
from extender.values.objects import Json

_PROGRAM = (sys.executable, "-m", "extender")


class Extender:
    """Runs `vgpu-extender serve` against the sandbox, on ports that stay the same across restarts.

    `config` is a list of flags such as `--config F`, and `program` can be the command of another release.
    `process` has `stop`, `kill`, `pause`, `resume` and `log`.
    """

    def __init__(
        self, control_plane: ControlPlane, config: Sequence[str] = (), program: Sequence[str] = _PROGRAM
    ) -> None:
        self.config = config
        self._program = program
        self._control_plane = control_plane
        workspace = control_plane.workspace
        self.port, self.webhook_port, self.metrics_port = (workspace.free_port() for _ in range(3))
        self.process = workspace.process("vgpu-extender", ())

    def deploy(self) -> None:
        """Apply the manifests, serve, and point the main kube-scheduler at us."""
        self.install(*self.manifests())

    def manifests(self, webhook_port: int = 0) -> tuple[list[Json], Json]:
        """Render the cluster's objects, and the KubeSchedulerConfiguration."""
        cluster, scheduler = self._print_manifests(
            ["cluster", f"--webhook-url=https://{HOST}:{webhook_port or self.webhook_port}", *self.config],
            ["scheduler", f"--url=http://{HOST}:{self.port}", *self.config],
        )
        return documents(cluster), documents(scheduler)[0]

    def install(self, objects: Sequence[Json], scheduler_config: Json) -> None:
        self._control_plane.apply(objects, "kube-system")
        self.start(wait=False)
        self._control_plane.use_scheduler(scheduler_config)
        self.wait_ready()

    def start(self, *flags: str, kubeconfig: Path | None = None, wait: bool = True) -> None:
        self.process.command = [
            *(*self._program, "serve", "--kubeconfig", kubeconfig or self._control_plane.kubeconfig),
            *("--listen", f"{HOST}:{self.port}"),
            *("--webhook-listen", f"{HOST}:{self.webhook_port}"),
            *("--metrics-listen", f"{HOST}:{self.metrics_port}"),
            *self.config,
            *flags,
        ]
        self.process.spawn()
        if wait:
            self.wait_ready()

    def ready(self) -> bool:
        return answers(self.metrics_port)

    def wait_ready(self) -> None:
        self.process.wait_until(self.ready, timeout=60)

    def post(self, path: str, body: Json | bytes) -> Reply:
        """Call a scheduler verb."""
        return request(self.port, path, body)

    def get(self, path: str) -> Reply:
        """Read from the metrics listener."""
        return request(self.metrics_port, path)

    def _print_manifests(self, *commands: list[str]) -> list[str]:
        """Run `manifests` with each list of arguments, all at once, and return what each printed."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self._run_manifests, commands))

    def _run_manifests(self, arguments: list[str]) -> str:
        command = [*self._program, "manifests", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SandboxError(done.stderr.strip())
        return done.stdout


def documents(text: str) -> list[Json]:
    """Parse a stream of YAML documents, without the empty ones."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for document in yaml.load_all(text, loader) if document]

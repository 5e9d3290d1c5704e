"""Prepares the machine, and runs pytest with our arguments inside namespaces of its own."""

import os
import sys
from contextlib import closing
from pathlib import Path

from extender.sandbox.binaries import BIN_DIR_VARIABLE
from extender.sandbox.errors import SandboxError
from extender.sandbox.processes import Workspace
from tests.harness.chart import ROOT
from tests.nodes import packages
from tests.nodes.cache import CACHE, CACHE_HOME
from tests.nodes.namespaces import run_contained
from tests.nodes.prerequisites import unmet_needs
from tests.nodes.supplies import Supplies

_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_PYTEST_OPTIONS = (
    "--override-ini=testpaths=tests/nodes",
    "--confcutdir=tests/nodes",  # The sandbox's fixtures do not apply.
    "-pno:cacheprovider",  # The clone cannot be written to.
    "-pno:hypothesispytest",
)


def main(arguments: list[str]) -> int:
    if needs := unmet_needs():
        raise SandboxError("the tests under real kubelets need:" + "".join(f"\n  - {each}" for each in needs))
    os.umask(0o022)  # The tests read what we prepare as another user.
    supplies = Supplies.prepare()
    with closing(Workspace()) as workspace:
        environment = {
            **{name: os.environ[name] for name in ("TERM", BIN_DIR_VARIABLE) if name in os.environ},
            **supplies.as_environment(),
            "PATH": f"{packages.search_path(supplies.programs)}:{_SYSTEM_PATH}",
            "HOME": str(workspace.folder),
            "TMPDIR": str(workspace.folder),
            "XDG_CACHE_HOME": str(CACHE_HOME.resolve()),
            "LANG": "C.UTF-8",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # No child of ours uses gRPC before it runs another program.
            "GRPC_VERBOSITY": "ERROR",
        }
        python = [Path(sys.prefix), Path(sys.base_prefix)]
        needed = [ROOT, *python, CACHE.parent, supplies.kubernetes, supplies.helm.parent]
        command = [sys.executable, "-m", "pytest", *_PYTEST_OPTIONS, *arguments]
        return run_contained(command, ROOT, environment, workspace.folder, needed)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except SandboxError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

"""What the machine must offer before real kubelets can run on it."""

import os
import platform
import shutil
import stat
import tempfile
from pathlib import Path

from extender.sandbox.errors import SandboxError
from tests.harness.chart import ROOT
from tests.nodes.cache import CACHE_HOME
from tests.nodes.commands import run

RELEASED = "3b5c946"  # The commit from which the upgrade is tested.

_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "memory", "pids"}
_REPLACED_ON_NODES = ("/var/lib", "/var/log", "/run")


def unmet_needs() -> list[str]:
    """Describe each thing that is needed and missing."""
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        return [f"Linux on x86_64, not {platform.system()} on {platform.machine()}"]
    needs = []
    if os.geteuid() != 0:
        needs.append("root, to install packages, build images and map a range of user ids")
    elif refusal := _failure("unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "true"):
        needs.append(f"user, mount, net and pid namespaces, which a container often forbids: {refusal}")
    mounted = {controller for hierarchy in cgroup_hierarchies() for controller in hierarchy}
    if missing := sorted(_CONTROLLERS - mounted):
        needs.append(
            f"cgroup v1, with the controllers {', '.join(missing)}: "
            "boot with systemd.unified_cgroup_hierarchy=0"
        )
    if not shutil.which("apt-get"):
        needs.append("apt-get, as on Debian 12, to fetch containerd and the image builder")
    if refusal := _failure("git", "-C", ROOT, "cat-file", "-e", f"{RELEASED}^{{commit}}"):
        needs.append(f"git, and commit {RELEASED} in this clone (try `git fetch --unshallow`): {refusal}")
    return needs + _unmet_needs_of_folders()


def _unmet_needs_of_folders() -> list[str]:
    needs = []
    if not all(each.stat().st_mode & stat.S_IROTH for each in (ROOT, ROOT / "pyproject.toml")):
        needs.append(f"a clone that every user may read: chmod -R o+rX {ROOT}")
    for variable, folder in (("XDG_CACHE_HOME", CACHE_HOME), ("TMPDIR", Path(tempfile.gettempdir()))):
        if any(folder.resolve().is_relative_to(each) for each in _REPLACED_ON_NODES):
            needs.append(f"{variable} outside {', '.join(_REPLACED_ON_NODES)}, not {folder}")
    return needs


def cgroup_hierarchies() -> list[list[str]]:
    """List the machine's cgroup v1 hierarchies, each as the controllers that are mounted together."""
    fields = [line.split(":")[1] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return [field.split(",") for field in fields if field and not field.startswith("name=")]


def _failure(*command: object) -> str:
    try:
        run(*command)
    except (SandboxError, OSError) as error:
        return str(error).splitlines()[-1]
    return ""

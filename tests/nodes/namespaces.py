"""Linux namespaces, and the set of them that keeps a run away from the machine."""

import os
import stat
import subprocess
from collections.abc import Iterable
from pathlib import Path

from extender.sandbox.errors import SandboxError
from tests.nodes.commands import run

# A run's users and groups are these ids of the machine. useradd and systemd hand out only lower ones.
_FIRST_ID = 1_900_000_000
_ID_COUNT = 65536


class Namespaces:
    """New namespaces of the kinds given, such as `mount` and `net`, in which commands can be run.

    A process that waits for our input keeps them open, so they cannot outlive us.
    """

    def __init__(self, *kinds: str) -> None:
        self._flags = [f"--{kind}" for kind in kinds]
        self._holder = subprocess.Popen(
            ["unshare", *self._flags, "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            raise SandboxError(f"cannot create namespaces of the kinds {', '.join(kinds)}")
        self.pid = self._holder.pid

    def command(self, *words: object) -> list[object]:
        """Return a command line that runs the given one in these namespaces, as the same process."""
        return ["nsenter", f"--target={self.pid}", *self._flags, *words]

    def run(self, *words: object) -> str:
        return run(*self.command(*words))

    def path(self, inside: str) -> Path:
        """Return the path by which we reach a file of these namespaces."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def close(self) -> None:
        self._holder.communicate()


def run_contained(
    command: list[object], cwd: Path, environment: dict[str, str], folder: Path, needed: Iterable[Path]
) -> int:
    """Run a command as the root of new namespaces of every kind, and return its exit code.

    To the machine it is a user who owns nothing but `folder`. It can read the `needed` folders. Its network
    has no way out. When it ends, or we do, the kernel kills all that it has started.
    """
    os.chown(folder, _FIRST_ID, _FIRST_ID)
    mounts, users = Namespaces("mount"), Namespaces("user")
    try:
        _reveal(mounts, [folder, *needed], folder / "revealed")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{users.pid}/{name}").write_text(f"0 {_FIRST_ID} {_ID_COUNT}")
        end_with_us = ["setpriv", "--pdeathsig=KILL"]  # A change of user resets it, so it comes after that.
        unshare = ["unshare", "--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup", "--mount-proc"]
        init = ["--kill-child", f"--wd={cwd}", "catatonit", "--"]
        words = mounts.command(*users.command(*end_with_us, *unshare, *init, *command))
        child = subprocess.Popen([str(word) for word in words], env=environment)
        try:
            return child.wait()
        finally:
            child.kill()
    finally:
        mounts.close()
        users.close()


def is_contained() -> bool:
    """Tell whether this process runs under `run_contained`."""
    return Path("/proc/self/uid_map").read_text().split() == ["0", str(_FIRST_ID), str(_ID_COUNT)]


def _reveal(mounts: Namespaces, folders: Iterable[Path], scratch: Path) -> None:
    """Let any user reach these folders in the mount namespace, even those in a closed one such as /root.

    A closed folder is covered by an open one that has only what was asked for.
    """
    covers: dict[Path, Path] = {}
    for folder in sorted({each.resolve() for each in folders}):
        closed = [parent for parent in folder.parents if not parent.stat().st_mode & stat.S_IXOTH]
        if closed:
            cover = covers.setdefault(closed[-1], scratch / str(len(covers)))
            mounts.run("mount", "--bind", "--mkdir", folder, cover / folder.relative_to(closed[-1]))
    for hidden, cover in covers.items():
        mounts.run("mount", "--rbind", cover, hidden)

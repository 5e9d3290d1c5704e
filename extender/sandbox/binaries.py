"""The control plane's programs: fetched once from conda-forge, or taken from a folder the user names."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from extender.sandbox.errors import SandboxError

BIN_DIR_VARIABLE = "VGPU_EXTENDER_BIN_DIR"
KUBERNETES_VERSION = "1.34.3"

_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")


def control_plane_binaries(bin_dir: Path | None = None) -> Path:
    """Return the folder with etcd, the three Kubernetes servers and kubectl, and fetch them if need be."""
    folder = bin_dir or _named_folder()
    if folder is None:
        packages = [f"kubernetes-{part}=={KUBERNETES_VERSION}" for part in ("server", "client")]
        folder = cached_programs(f"kubernetes-{KUBERNETES_VERSION}", [*packages, "etcd"])
    if missing := [program for program in _PROGRAMS if not os.access(folder / program, os.X_OK)]:
        raise SandboxError(f"{folder} lacks these programs: {', '.join(missing)}")
    return folder.absolute()


@lru_cache
def version_of(folder: Path) -> str:
    """Return the version of the Kubernetes programs in the folder, such as 1.34.3."""
    program = folder / "kube-scheduler"
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    except OSError as error:
        raise SandboxError(f"cannot run {program}: {error.strerror}") from error
    if (found := re.search(r"v(\d+\.\d+\.\d+)", printed)) is None:
        raise SandboxError(f"{program} --version printed no version: {printed!r}")
    return found[1]


def helm_binary() -> Path:
    folder = _named_folder()
    if folder is None or not (folder / "helm").exists():
        folder = cached_programs("helm-3", ["kubernetes-helm>=3.14,<4"])
    return folder / "helm"


def _named_folder() -> Path | None:
    return Path(value) if (value := os.environ.get(BIN_DIR_VARIABLE)) else None


def cached_programs(name: str, packages: Sequence[str]) -> Path:
    """Return the folder with these conda-forge packages' programs. They are fetched once for each name."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vgpu-extender"
    prefix = cache / name
    complete = prefix / ".complete"  # Written last, so an interrupted download starts over.
    if complete.exists():
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another process to finish fetching {name}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _fetch(packages, prefix)
                complete.touch()
    except OSError as error:
        raise SandboxError(f"cannot write to {cache} (XDG_CACHE_HOME moves it): {error}") from error
    return prefix / "bin"


def _fetch(packages: Sequence[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise SandboxError(
            "fetching the sandbox's programs needs the sandbox extra: pip install '.[sandbox]'. "
            f"Or name a folder that has them, with --bin-dir or {BIN_DIR_VARIABLE}."
        ) from error

    downloads = prefix.with_name(f"{prefix.name}.downloads")

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        size = sum(record.size or 0 for record in records)
        print(f"Downloading {len(records)} packages, {size / 1e6:.0f} MB", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)

    print(f"Fetching {', '.join(packages)} from conda-forge into {prefix} (once)", file=sys.stderr)
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class.
        raise SandboxError(f"cannot fetch {', '.join(packages)} from conda-forge: {error}") from error
    shutil.rmtree(downloads)

"""The Debian packages that the tests need."""

import os
import shutil
import sys
from pathlib import Path

from tests.nodes.cache import cached
from tests.nodes.commands import run

# Installed on the machine if their program is missing. None of them starts or enables a service.
_TOOLS = {"buildah": "buildah", "mmdebstrap": "mmdebstrap", "ip": "iproute2", "openssl": "openssl"}
# Only unpacked. Installing containerd would start it on the machine, and could remove Docker's own.
_NODE_PACKAGES = ("busybox-static", "catatonit", "containerd", "containernetworking-plugins", "runc")


def install_tools() -> None:
    if missing := [package for program, package in _TOOLS.items() if not shutil.which(program)]:
        print(f"Installing {', '.join(missing)} with apt-get", file=sys.stderr)
        run("apt-get", "update")
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run(
            "apt-get", "install", "--yes", "--no-install-recommends", "--no-remove", *missing, env=environment
        )


def node_programs() -> Path:
    """Return a folder that has the files of a node's packages, laid out as under `/`."""

    def unpack(folder: Path) -> None:
        run("apt-get", "update")
        run("apt-get", "download", *_NODE_PACKAGES, cwd=folder)
        for archive in list(folder.glob("*.deb")):
            run("dpkg-deb", "--extract", archive, folder)
            archive.unlink()

    return cached("programs", "+".join(_NODE_PACKAGES), unpack)


def search_path(programs: Path) -> str:
    """Return a PATH with the unpacked programs."""
    return os.pathsep.join(str(programs / each) for each in ("usr/bin", "usr/sbin", "bin"))

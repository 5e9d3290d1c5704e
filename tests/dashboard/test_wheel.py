"""What the wheel holds besides Python: the page's files, and the kubectl plugin."""

import os
import subprocess

import pytest

from extender.sandbox.binaries import control_plane_binaries
from tests.cli.test_wheel import CHECKOUT, pip


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "-t", folder, CHECKOUT)
    return folder


def test_kubectl_finds_the_plugin_and_its_help_has_that_name(installed):
    environment = os.environ | {"PATH": str(installed / "bin"), "PYTHONPATH": str(installed)}
    command = [control_plane_binaries() / "kubectl", "vgpu", "status", "--help"]
    printed = subprocess.check_output(command, env=environment, cwd=installed, text=True)
    assert printed.startswith("Usage: kubectl vgpu status ")


def test_the_wheel_has_every_file_of_the_page(installed):
    def files(root):
        return {path.name for path in (root / "extender/dashboard/static").iterdir()}

    assert "index.html" in files(installed)
    assert files(installed) == files(CHECKOUT)

"""Finding the control plane's programs without the network."""

import sys

import pytest

from extender.sandbox.binaries import BIN_DIR_VARIABLE, KUBERNETES_VERSION, control_plane_binaries
from extender.sandbox.errors import SandboxError


def test_a_named_folder_must_hold_every_program(tmp_path, monkeypatch):
    (tmp_path / "etcd").touch(0o755)
    monkeypatch.setenv(BIN_DIR_VARIABLE, str(tmp_path))
    with pytest.raises(SandboxError, match="lacks these programs: kube-apiserver, kube-controller-manager"):
        control_plane_binaries()


def test_only_a_complete_cache_does_without_the_sandbox_extra(tmp_path, monkeypatch):
    prefix = tmp_path / "vgpu-extender" / f"kubernetes-{KUBERNETES_VERSION}"
    prefix.mkdir(parents=True)
    (prefix / "bin").symlink_to(control_plane_binaries())
    monkeypatch.delenv(BIN_DIR_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)

    with pytest.raises(SandboxError, match=r"pip install .*\[sandbox\]"):
        control_plane_binaries()
    (prefix / ".complete").touch()
    assert control_plane_binaries() == prefix / "bin"

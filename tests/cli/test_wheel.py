"""The built package works away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from extender.sandbox.probes import answers
from tests.harness import until

CHECKOUT = Path(__file__).parents[2]


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True
    )


def test_serve_runs_from_an_installed_wheel(api, tmp_path):
    target = tmp_path / "installed"
    pip("wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", tmp_path, CHECKOUT)
    pip("install", "--no-deps", "--no-index", "--no-compile", "--target", target, *tmp_path.glob("*.whl"))
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    where = subprocess.check_output(
        [sys.executable, "-c", "import extender; print(extender.__file__)"], **away
    )
    assert where.decode().startswith(str(target))

    ports = {
        flag: api.control_plane.workspace.free_port()
        for flag in ("listen", "webhook-listen", "metrics-listen")
    }
    flags = [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
    command = [sys.executable, target / "bin/vgpu-extender", "serve", "--kubeconfig", api.kubeconfig, *flags]
    with subprocess.Popen(command, **away) as process:
        try:
            until(lambda: process.poll() is not None or answers(ports["metrics-listen"]), 60)
            assert process.poll() is None
            process.terminate()
            assert process.wait(20) == 0
        finally:
            process.kill()

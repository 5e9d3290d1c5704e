"""The Dockerfile's install steps, run without a container engine. No image is built."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness.chart import ROOT


def normal(requirement):
    return requirement.lower().replace("_", "-")


def test_the_build_stage_installs_a_working_command_from_pinned_packages_only(tmp_path):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] == "!"]
    source, venv = tmp_path / "src", tmp_path / "venv"
    source.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    for instruction, _, rest in (line.partition(" ") for line in lines):
        if instruction == "COPY" and "--from" not in rest:
            for name in rest.split()[:-1]:
                assert name in allowed
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        elif instruction == "RUN":
            # Compiling takes most of the time, and cannot change what is installed.
            command = rest.replace("/opt/venv", str(venv)).replace(" install ", " install --no-compile ")
            subprocess.run(command, shell=True, cwd=source, env=environment, check=True)
    shutil.rmtree(source)

    installed = {
        normal("==".join(each.stem.split("-"))) for each in venv.glob("lib/*/site-packages/*.dist-info")
    }
    pinned = set(map(normal, (ROOT / "constraints.txt").read_text().split()))
    assert [each.partition("==")[0] for each in installed - pinned] == ["vgpu-extender"]
    # `serve` imports all that it needs before it reads the kubeconfig.
    command = [venv / "bin/vgpu-extender", "serve", "--kubeconfig", tmp_path / "none"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "error: cannot use" in done.stderr
    assert "USER 65532:65532" in lines

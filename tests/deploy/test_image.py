"""The Dockerfile's steps, run without a container engine. No image is built."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.harness.chart import CHART, ROOT


def normal(requirement):
    return requirement.lower().replace("_", "-")


def test_the_build_stage_installs_a_working_command_from_pinned_packages_only(tmp_path):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] == "!"]
    source, venv = tmp_path / "src", tmp_path / "venv"
    source.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    final_stage = max(number for number, line in enumerate(lines) if line.startswith("FROM"))
    for instruction, _, rest in (line.partition(" ") for line in lines[:final_stage]):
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

    as_user = lines[lines.index("USER 65532:65532", final_stage) :]
    [check] = [line.removeprefix("RUN ") for line in as_user if line.startswith("RUN ")]
    environment["PATH"] = str(venv / "bin")
    printed = subprocess.check_output(check, shell=True, cwd=tmp_path, env=environment, text=True)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert printed == f"vgpu-extender {chart['appVersion']}\n"

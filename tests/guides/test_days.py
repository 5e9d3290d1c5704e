"""The commands of docs/guides, in their order, on the forty nodes that the first guide names."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from string import Template

import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from extender.manifests.roles import tenant_role
from extender.sandbox.description import Description
from tests.harness import until
from tests.harness.chart import ROOT

_ONLY_READS = ("kubectl vgpu", "kubectl events")


def steps_of(guide):
    """Yield each command with the lines of output that the guide shows for it."""
    text = (ROOT / "docs/guides" / guide).read_text()
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


class Shell:
    def __init__(self, cluster, folder):
        self.folder = folder
        self.path = os.pathsep.join(
            [str(cluster.control_plane.bin_dir), str(Path(sys.executable).parent), os.defpath]
        )
        self.variables = {}
        self.has_run_the_plugin = False

    def follow(self, guide, kubeconfig):
        self.variables = {"PATH": self.path, "HOME": str(self.folder), "KUBECONFIG": str(kubeconfig)}
        for command, shown in steps_of(guide):
            command = command.replace("/tmp/", f"{self.folder}/")  # noqa: PLW2901
            if command.startswith(_ONLY_READS):  # The cluster may not have caught up with the last step.
                until(lambda command=command, shown=shown: self.shows(command, shown))
            elif assignment := re.fullmatch(r"(\w+)=\$\((.*)\)", command):
                self.variables[assignment[1]] = self.run(assignment[2])
            else:
                self.run(command)

    def shows(self, command, shown):
        output = self.run(command)
        pattern = "(?s:.*?)".join(f"^{'.*'.join(map(re.escape, line.split('...')))} *$" for line in shown)
        assert re.search(pattern, output, re.MULTILINE), f"$ {command}\n{output}"
        return True

    def run(self, command):
        """Run it in bash. Once kubectl has found the plugin, that runs in this process, which is quicker."""
        if command.startswith("kubectl vgpu") and self.has_run_the_plugin:
            arguments = shlex.split(Template(command).substitute(self.variables))[2:]
            result = CliRunner().invoke(app, arguments, env=self.variables, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.output
        done = subprocess.run(
            ["bash", "-c", command],
            env=self.variables,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert done.returncode == 0, f"$ {command}\n{done.stderr}"
        self.has_run_the_plugin |= command.startswith("kubectl vgpu")
        return done.stdout


def test_the_set_up_a_tenants_day_and_day_two(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    nodes = yaml.safe_load(Path("deploy/examples/teams/config/nodes.yaml").read_text())
    cluster.sandbox.add_nodes(Description.model_validate(nodes).nodes)
    role = cluster.create(
        tenant_role() | {"metadata": tenant_role()["metadata"] | {"name": "tenant-of-the-guides"}}
    )
    shell = Shell(cluster, tmp_path)
    try:
        shell.follow("teams.md", cluster.kubeconfig)
        shell.follow("tenants.md", tmp_path / "vision.kubeconfig")
        shell.follow("day-two.md", cluster.kubeconfig)
    finally:
        cluster.delete(role)

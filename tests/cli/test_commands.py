"""`serve` and `manifests`: what they print, and how they refuse to start."""

import subprocess
import sys
import tomllib

import pytest
import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from tests.harness.chart import ROOT


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    done = invoke("--version")
    assert (done.exit_code, done.stdout) == (0, f"vgpu-extender {project['version']}\n")


def test_the_scheduler_profile_follows_the_config(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("{schedulerName: gpus, vendors: {nvidia: {resourceCountName: nvidia.com/gpualloc}}}")
    printed = yaml.safe_load(invoke("manifests", "scheduler", "--config", config).stdout)
    ignored = {r["name"] for r in printed["extenders"][0]["managedResources"] if r["ignoredByScheduler"]}
    assert printed["profiles"][0]["schedulerName"] == "gpus"
    assert ignored & {"nvidia.com/gpualloc", "nvidia.com/gpu"} == {"nvidia.com/gpualloc"}


def test_without_queueing_the_cluster_needs_only_the_pod_webhook(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("queueing: {enabled: false}")
    kinds = {
        obj["kind"] for obj in yaml.safe_load_all(invoke("manifests", "cluster", "--config", config).stdout)
    }
    assert kinds & {"MutatingWebhookConfiguration", "CustomResourceDefinition"} == {
        "MutatingWebhookConfiguration"
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve --config missing.yaml", "missing.yaml: No such file"),
        ("serve --listen 8080", "--listen: expected HOST:PORT"),
        ("serve --metrics-listen 127.0.0.1:70000", "--metrics-listen: expected HOST:PORT"),
        ("serve --listen 0.0.0.0:8080", "must be a loopback address"),
        ("serve", "missing.kubeconfig"),
        ("manifests cluster --webhook-url http://127.0.0.1:1", "expected https://HOST:PORT"),
        ("manifests scheduler --url 127.0.0.1:x", "expected http://HOST:PORT"),
    ],
)
def test_a_mistake_stops_the_command_and_is_named(arguments, message):
    kubeconfig = ["--kubeconfig", "missing.kubeconfig"] if arguments.startswith("serve") else []
    command = [sys.executable, "-m", "extender", *arguments.split(), *kubeconfig]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode > 0, message in done.stderr, "Traceback" in done.stderr) == (True, True, False), (
        done.stderr
    )

"""Starting in `mode: dra` on a cluster that cannot serve it."""

import subprocess
import sys

import pytest

from extender.sandbox.cluster import open_sandbox


@pytest.fixture(scope="module")
def without_the_feature():
    with open_sandbox(consumable_capacity=False) as sandbox:
        yield sandbox.control_plane


def test_start_up_names_the_missing_feature_gate(without_the_feature, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("mode: dra\n")
    command = [sys.executable, "-m", "extender", "serve", "--config", config]
    command += ["--kubeconfig", without_the_feature.kubeconfig]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1
    assert "needs the feature gate DRAConsumableCapacity" in result.stderr

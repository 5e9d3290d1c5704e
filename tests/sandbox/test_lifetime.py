"""The sandbox leaves nothing behind, and outlasts a restart of its API server."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from extender.kube.errors import ForbiddenError
from extender.kube.resources import NAMESPACES, NODES, PODS
from extender.sandbox.binaries import control_plane_binaries
from tests.harness import pod, until
from tests.harness.cleanup import sweep

COMMAND = (sys.executable, "-m", "extender", "sandbox", "--no-extender")


def processes_using(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if str(folder) in (command := path.read_text()):
                found.append(Path(command.split("\0")[0]).name)
    return found


@contextmanager
def sandbox_in(folder):
    control_plane_binaries()  # A first download is not what is being waited for.
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(COMMAND, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_command_serves_kubectl_until_ctrl_c_and_leaves_nothing(tmp_path):
    with sandbox_in(tmp_path) as process:
        printed = ""
        while "Ctrl-C" not in printed and (line := process.stdout.readline()):
            printed += line
        instructions = re.findall(r"^  (.+)$", printed, re.MULTILINE)
        shell = {"PATH": os.defpath, "HOME": str(tmp_path.with_name(f"{tmp_path.name}-home"))}
        listing = subprocess.check_output(["sh", "-ec", "\n".join(instructions)], env=shell, text=True)
        assert re.findall(r"(\S+) +Ready", listing) == ["cpu", "dcu", "mixed", "t4"]
        assert "kube-scheduler" in processes_using(tmp_path)

        process.send_signal(signal.SIGINT)

        assert process.wait(30) == 0
        assert processes_using(tmp_path) == []
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_during_start_up_leaves_nothing(tmp_path, ending):
    with sandbox_in(tmp_path) as process:
        until(lambda: "kube-apiserver" in processes_using(tmp_path))
        process.send_signal(ending)
        until(lambda: not processes_using(tmp_path) and not list(tmp_path.iterdir()))


def test_pods_run_after_the_api_server_restarts(api):
    api.add_node("a")
    api.create(pod("p", gpu=1, scheduler="none"))
    api.control_plane.api_server.restart()
    api.bind("p", "a", "GPU-a-0,NVIDIA,1,0:;")
    api.running("p")


def test_a_service_account_has_only_the_rights_it_is_given(api):
    account = api.acting_as(api.kubeconfig_for("reader"))
    with pytest.raises(ForbiddenError, match="reader"):
        account.items(PODS)
    api.kubectl(
        "create", "rolebinding", "r", "--clusterrole=view", f"--serviceaccount={api.namespace}:reader"
    )
    until(lambda: account.kubectl("auth", "can-i", "list", "pods", check=False).strip() == "yes")


def test_clean_up_gets_past_finalizers(api):
    api.add_node("a", cards=0)
    api.patch(api.create(pod("p")), {"metadata": {"finalizers": ["example.com/never"]}})
    sweep(api.control_plane)
    assert api.items(PODS, "") == api.items(NODES) == []
    assert api.find(NAMESPACES, api.namespace) is None

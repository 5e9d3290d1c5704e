"""Helm, and a release whose two containers run as processes."""

import subprocess
from pathlib import Path

import yaml

from extender.kube.resources import CONFIG_MAPS, CRDS, DEPLOYMENTS
from extender.queueing.keys import GROUP
from extender.sandbox.binaries import KUBERNETES_VERSION, helm_binary
from extender.values.objects import Json, Key
from tests.harness.api import Api
from tests.harness.extender import ExtenderUnderTest

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
NAME = "vgpu-extender"


class HelmError(Exception):
    pass


def helm(*arguments: object, values: Json | None = None, kubeconfig: Path = Path("/dev/null")) -> str:
    command = [helm_binary(), f"--kubeconfig={kubeconfig}", *map(str, arguments)]
    command += ["--values=-"] if values else []
    done = subprocess.run(command, input=yaml.dump(values), capture_output=True, text=True, check=False)
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def documents(text: str) -> list[Json]:
    return [each for each in yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if each]


def render(values: Json | None = None, namespace: str = "kube-system", *flags: str) -> list[Json]:
    place = (f"--namespace={namespace}", f"--kube-version={KUBERNETES_VERSION}")
    return documents(helm("template", NAME, CHART, *place, *flags, values=values))


def kueue_crds(api: Api) -> list[Json]:
    return [crd for crd in api.items(CRDS) if crd["spec"]["group"] == GROUP]


class Release:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.namespace = api.add_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
        self.key = Key(self.namespace, NAME)
        self.extender = ExtenderUnderTest(api.control_plane)
        self.webhook_url = f"https://127.0.0.1:{self.extender.webhook_port}"
        self._scheduler = None

    def helm(self, *arguments: object, values: Json | None = None) -> str:
        return helm(
            *arguments, f"--namespace={self.namespace}", values=values, kubeconfig=self.api.kubeconfig
        )

    def start(self, folder: Path) -> None:
        """With the pod's own account, arguments and files. Only the ports are the sandbox's."""
        files = self.api.get(CONFIG_MAPS, self.key)["data"]
        for name, text in files.items():
            (folder / name).write_text(text)
        spec = self.api.get(DEPLOYMENTS, self.key)["spec"]["template"]["spec"]
        account = self.api.kubeconfig_for(spec["serviceAccountName"], self.namespace)
        command, *flags = spec["containers"][0]["args"]
        assert command == "serve"
        flags = [flag.replace(f"/etc/{NAME}", str(folder)) for flag in flags if "listen=" not in flag]
        self.extender.start(*flags, kubeconfig=account, wait=False)
        config = yaml.safe_load(files["scheduler.yaml"].replace(":8080", f":{self.extender.port}"))
        self._scheduler = self.api.add_scheduler(config, kubeconfig=account, leader_election=True)
        self.extender.wait_ready()

    def stop(self) -> None:
        self.extender.kill()
        if self._scheduler is not None:
            self._scheduler.stop()
            for log in (self.extender.take_log(), self._scheduler.process.log()):
                assert "is forbidden" not in log, log
                assert "Traceback" not in log, log
            self._scheduler = None

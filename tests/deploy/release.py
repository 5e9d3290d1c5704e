"""A release whose two containers run as processes."""

from pathlib import Path

import yaml

from extender.kube.resources import CONFIG_MAPS, CRDS, DEPLOYMENTS, WORKLOADS
from extender.queueing.keys import GROUP
from extender.values.objects import Json, Key
from tests.harness import until
from tests.harness.api import Api
from tests.harness.chart import NAME, helm
from tests.harness.extender import ExtenderUnderTest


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

    def install(self, *arguments: object, values: Json | None = None) -> None:
        """Helm returns before the API server serves new CRDs, so wait until discovery lists them."""
        self.helm("install", *arguments, values=values)
        wanted = {crd["metadata"]["name"] for crd in kueue_crds(self.api)}
        until(lambda: not wanted or wanted <= self._served())

    def _served(self) -> set[str]:
        api = self.api.control_plane.api
        listed = api.run(api.client.call("GET", f"/apis/{WORKLOADS.api_version}"))["resources"]
        return {f"{each['name']}.{GROUP}" for each in listed}

    def start(self, folder: Path) -> None:
        """With the pod's own account, arguments and files. Only the ports are the sandbox's."""
        files = self.api.get(CONFIG_MAPS, self.key)["data"]
        for name, text in files.items():
            (folder / name).write_text(text)
        spec = self.api.get(DEPLOYMENTS, self.key)["spec"]["template"]["spec"]
        account = self.api.kubeconfig_for(spec["serviceAccountName"], self.namespace)
        command, *flags = spec["initContainers"][0]["args"]
        assert command == "serve"
        flags = [flag.replace(f"/etc/{NAME}", str(folder)) for flag in flags if "listen=" not in flag]
        self.extender.start(*flags, kubeconfig=account, wait=False)
        listen = next(flag for flag in spec["initContainers"][0]["args"] if flag.startswith("--listen="))
        address = listen.removeprefix("--listen=")
        config = yaml.safe_load(files["scheduler.yaml"].replace(address, f"127.0.0.1:{self.extender.port}"))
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

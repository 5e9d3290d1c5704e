"""Helm, and the chart's ServiceAccount."""

import subprocess
from functools import cache
from pathlib import Path

import yaml

from extender.sandbox.binaries import KUBERNETES_VERSION, helm_binary
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.extender import documents
from extender.values.objects import Json, Key
from tests.kinds.objects import DECLARED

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


def render(
    values: Json | None = None, namespace: str = "kube-system", *flags: str, chart: Path = CHART
) -> list[Json]:
    place = (f"--namespace={namespace}", f"--kube-version={KUBERNETES_VERSION}")
    return documents(helm("template", NAME, chart, *place, *flags, values=values))


def one(objects: list[Json], kind: str) -> Json:
    return next(each for each in objects if each["kind"] == kind)


@cache
def chart_account(control_plane: ControlPlane) -> Path:
    """A kubeconfig with the chart's RBAC for all features. The roles are renamed, to spare a release's."""
    everything = {
        "config": {
            "mode": "dra",
            "podPreemption": True,
            "consolidation": {"enabled": True},
            "queueing": {"kinds": [DECLARED]},
        }
    }
    objects = render(everything, "kube-system", "--show-only=templates/rbac.yaml")
    for obj in objects:
        for named in (obj["metadata"], obj.get("roleRef", {})):
            if obj["kind"] != "ServiceAccount" and named.get("name", "").startswith(NAME):
                named["name"] += "-under-test"
    control_plane.apply(objects, "kube-system")
    return control_plane.service_account_kubeconfig(Key("kube-system", NAME))

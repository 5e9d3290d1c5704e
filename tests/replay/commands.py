"""Running `vgpu-extender replay` on small files."""

import csv
import json
from pathlib import Path

from typer.testing import CliRunner

from extender.cli.main import app
from extender.values.objects import Json

NODES = """\
sn,cpu_milli,memory_mib,gpu,model
small,8000,32768,1,T4
large,64000,262144,2,V100M32
"""
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec
pair,2000,1024,2,1000,
picky,2000,1024,1,300,P100|V100M32
half,2000,1024,1,500,T4|T4
hungry,7000,1024,1,200,
plain,30000,1024,0,0,
"""


API = "kueue.x-k8s.io/v1beta2"
GPU = "nvidia.com/gpu"


def kueue(kind, name, **fields):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name}, **fields}


def team(name, cards, annotations=None, ample=(), **spec):
    """A ClusterQueue and a LocalQueue of one name. The resources in `ample` are covered without a limit."""
    quotas = {GPU: cards} | dict.fromkeys(ample, 10**9)
    flavor = {"name": "any", "resources": [{"name": key, "nominalQuota": quotas[key]} for key in quotas]}
    groups = [{"coveredResources": list(quotas), "flavors": [flavor]}]
    queue = kueue("ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": groups, **spec})
    queue["metadata"]["annotations"] = annotations or {}
    return [queue, kueue("LocalQueue", name, spec={"clusterQueue": name})]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, name: str, content: str | bytes) -> Path:
        (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.path / name

    def csv(self, nodes: str | bytes = NODES, pods: str | bytes = PODS) -> list[object]:
        return ["--nodes", self.write("nodes.csv", nodes), "--pods", self.write("pods.csv", pods)]

    def trace(self, *lines: Json, version: int = 1) -> list[object]:
        header = {"format": "vgpu-extender-trace", "version": version}
        return ["--trace", self.write("trace.jsonl", "".join(json.dumps(x) + "\n" for x in (header, *lines)))]

    def placements(self, *arguments: object) -> list[list[str]]:
        output(*arguments, "--placements", self.path / "out.csv")
        header, *rows = csv.reader((self.path / "out.csv").read_text().splitlines())
        assert header == ["pod", "node", "devices"]
        return rows


def _invoke(arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)


def output(*arguments: object) -> str:
    result = _invoke(arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def warnings(*arguments: object) -> str:
    result = _invoke(arguments)
    assert result.exit_code == 0, result.output
    return result.stderr


def summary(*arguments: object) -> Json:
    return json.loads(output(*arguments, "--json"))


def results(*arguments: object) -> list[Json]:
    return summary(*arguments)["results"]


def failure(*arguments: object) -> str:
    result = _invoke(arguments)
    assert result.exit_code != 0
    return result.stderr

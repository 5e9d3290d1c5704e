"""Running the commands, and a small lab for them to look at."""

import re
from pathlib import Path
from typing import Any

from typer.testing import CliRunner

from extender.cli.main import app
from extender.kube.resources import CLUSTER_QUEUES, LOCAL_QUEUES, RESOURCE_FLAVORS
from tests.harness.api import Api

MEMORY = "nvidia.com/total-gpumem"


def run(kubeconfig: Path, *arguments: object, code: int = 0) -> str:
    result = CliRunner().invoke(
        app, [*map(str, arguments), "--kubeconfig", str(kubeconfig)], catch_exceptions=False
    )
    print(result.output)
    assert result.exit_code == code, result.output
    return result.output


def explain(api, name, kubeconfig=None):
    """The texts by topic."""
    facts = {}
    for line in run(kubeconfig or api.kubeconfig, "explain", f"{api.namespace}/{name}").splitlines():
        topic, text = re.split(r"\s{2,}", line, maxsplit=1)
        facts[topic] = f"{facts.get(topic, '')}\n{text}".strip()
    return facts


def add_queue(api: Api, name: str, memory: int, resource: str = MEMORY, **spec: Any) -> None:
    """A ClusterQueue and a LocalQueue of one name, with this many MiB and plenty of cards."""
    quotas = {"nvidia.com/gpu": 100, resource: memory}
    flavor = {"name": "any", "resources": [{"name": k, "nominalQuota": n} for k, n in quotas.items()]}
    groups = [{"coveredResources": [*quotas], "flavors": [flavor]}]
    if not api.find(RESOURCE_FLAVORS, "any"):
        api.create(RESOURCE_FLAVORS, {"metadata": {"name": "any"}})
    spec = {"namespaceSelector": {}, "resourceGroups": groups} | spec
    api.create(CLUSTER_QUEUES, {"metadata": {"name": name}, "spec": spec})
    api.create(LOCAL_QUEUES, {"metadata": {"name": name}, "spec": {"clusterQueue": name}})

"""Running the commands, and a small lab for them to look at."""

from pathlib import Path
from typing import Any

import orjson
import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from extender.kube.resources import CLUSTER_QUEUES, LOCAL_QUEUES, RESOURCE_FLAVORS
from extender.manifests.roles import tenant_role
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
    """The answer's fields, with its advice as one text, and its facts' texts by topic."""
    printed = run(kubeconfig or api.kubeconfig, "explain", *name.split(), "-n", api.namespace, "--json")
    answer = orjson.loads(printed)
    for fact in answer["facts"]:
        answer[fact["topic"]] = f"{answer.get(fact['topic'], '')}\n{fact['text']}".strip()
    return answer | {"help": " ".join(answer["help"])}


def tenant_of(api):
    """A kubeconfig for the test's namespace, with nothing but the chart's role for tenants."""
    api.create(tenant_role() | {"kind": "Role", "metadata": {"name": "tenant"}})
    api.kubectl(
        "create", "rolebinding", "tenant", "--role=tenant", f"--serviceaccount={api.namespace}:tenant"
    )
    kubeconfig = api.kubeconfig_for("tenant")
    content = yaml.safe_load(kubeconfig.read_text())
    content["contexts"][0]["context"]["namespace"] = api.namespace
    kubeconfig.write_text(yaml.dump(content))
    return kubeconfig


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

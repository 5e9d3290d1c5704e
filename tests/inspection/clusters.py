"""Clusters as HAMi and Kueue leave them, and what `doctor` reports of them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from extender.jobs.framework.metadata import reference_to, workload_name
from extender.kube.resources import CONFIG_MAPS, LEASES, MUTATING_WEBHOOKS, NAMESPACES, WORKLOADS
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget, rule
from extender.queueing import keys
from extender.sync.peers import HAMI, Peer
from extender.values.conditions import set_condition
from extender.values.objects import Json
from tests.harness.api import Api
from tests.inspection.commands import MEMORY


class Report(NamedTuple):
    text: str
    exit_code: int

    def has(self, *, blocks=(), warnings=(), notes=()) -> None:
        """Assert that these, each a part of one line, are all that blocks or warns, and among the notes."""
        for label, expected in (("BLOCKS", blocks), ("Warning", warnings), ("Note", notes)):
            lines = [line for line in self.text.splitlines() if line.startswith(label)]
            for part in expected:
                assert any(part in line for line in lines), f"no {label} with {part!r} in:\n{self.text}"
            assert label == "Note" or len(lines) == len(expected), self.text
        assert self.exit_code == (1 if blocks else 0), self.text


def doctor(api: Api, *flags: str, config: tuple[Path, Json] | None = None) -> Report:
    """Run the command. `config` is a folder for the config file, and its content."""
    arguments = ["doctor", *flags, f"--kubeconfig={api.kubeconfig}"]
    if config is not None:
        (path := config[0] / "config.yaml").write_text(yaml.dump(config[1]))
        arguments.append(f"--config={path}")
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return Report(result.output, result.exit_code)


def add_crds(api: Api) -> None:
    crds = custom_resource_definitions(WebhookTarget("kube-system"))
    for crd in crds:
        crd["spec"]["conversion"] = {"strategy": "None"}
    api.apply(*crds)


def kueue_config(**fields: object) -> str:
    return yaml.dump({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields})


def add_config_map(api: Api, namespace: str, name: str, data: Json) -> None:
    if not api.find(NAMESPACES, namespace):
        api.control_plane.add_namespace(namespace)
    metadata = {"name": name, "namespace": namespace}
    api.apply({"apiVersion": "v1", "kind": CONFIG_MAPS.kind, "metadata": metadata, "data": data})


def add_kueue_config(api: Api, **fields: object) -> None:
    add_config_map(
        api,
        "kueue-system",
        "kueue-manager-config",
        {"controller_manager_config.yaml": kueue_config(**fields)},
    )


def start_peer(api: Api, peer: Peer) -> None:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    spec = {"holderIdentity": "other_1", "renewTime": now, "leaseDurationSeconds": 600}
    api.create(LEASES, {"metadata": {"name": peer.lease}, "spec": spec})


def add_peer_webhook(api: Api, peer: Peer) -> None:
    """Register a webhook with the peer's names and failure policy. It selects no object."""
    name, hook_name, policy = ("kueue-mutating-webhook-configuration", "mpod.kb.io", "Fail")
    if peer is HAMI:
        name, hook_name, policy = ("hami-webhook", "vgpu.hami.io", "Ignore")
    hook = {
        "name": hook_name,
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "failurePolicy": policy,
        "objectSelector": {"matchLabels": {"never": "set"}},
        "rules": [rule("v1", ["pods"])],
        "sideEffects": "None",
    }
    api.create(MUTATING_WEBHOOKS, {"metadata": {"name": name}, "webhooks": [hook]})


def as_kueue(api: Api, job: Json, *conditions: str, admitted: bool = True, priority: int = 0) -> Json:
    """Create a Job of one pod with its Workload, which is charged for the memory that the pod names."""
    job["spec"]["suspend"] = not admitted
    pod = job["spec"]["template"]["spec"]
    pod["schedulerName"] = "hami-scheduler"
    owner = api.create(job)
    metadata = {
        "name": workload_name("batch/v1", "Job", owner),
        "labels": {keys.JOB_UID: owner["metadata"]["uid"]},
        "ownerReferences": [reference_to("batch/v1", "Job", owner) | {"controller": True}],
    }
    pod_set = {"name": "main", "count": 1, "template": {"spec": owner["spec"]["template"]["spec"]}}
    spec = {"queueName": "q", "priority": priority, "podSets": [pod_set]}
    workload = api.create(WORKLOADS, {"metadata": metadata, "spec": spec})
    if not admitted:
        return workload
    usage = {"nvidia.com/gpu": "1", MEMORY: pod["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"]}
    assignment = {"name": "main", "count": 1, "flavors": dict.fromkeys(usage, "any"), "resourceUsage": usage}
    workload["status"] = {"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}}
    for kind in ("QuotaReserved", "Admitted", *conditions):
        set_condition(workload, kind, True, kind, "", datetime.now(UTC).timestamp() - 7200)
    return api.replace(workload, "status")

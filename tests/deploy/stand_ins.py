"""Charts that stand in for Kueue's and HAMi's, and the objects that Kueue 0.18 leaves."""

import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from extender.jobs.framework.metadata import reference_to
from extender.kube.resources import MUTATING_WEBHOOKS, PODS, WORKLOADS
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget, rule
from extender.queueing import keys
from extender.sync.peers import HAMI, KUEUE, Peer
from extender.values.conditions import set_condition
from extender.values.objects import Json
from tests.harness import deployment, job, until
from tests.harness.api import Api
from tests.inspection.commands import MEMORY


def write_hami_chart(folder: Path) -> None:
    """As in HAMi's chart 2.5, the scheduler has one replica whatever the values say."""
    scheduler = _deployment_of(HAMI, "hami-scheduler")
    scheduler["spec"]["template"]["spec"]["nodeSelector"] = "SELECTOR"
    scheduler["spec"]["template"]["spec"]["containers"][0]["command"] = "COMMAND"
    flag = (
        "{{ range $name, $value := .Values.scheduler.nodeLabelSelector }}"
        ", --node-label-selector={{ $name }}={{ $value }}{{ end }}"
    )
    text = yaml.dump(scheduler).replace("SELECTOR", "{{ toJson .Values.scheduler.nodeSelector }}")
    text = text.replace("COMMAND", f"[scheduler{flag}]")
    _write_chart(folder, {"scheduler.yaml": text}, {"scheduler": {"nodeSelector": {}}})


def write_kueue_chart(folder: Path, webhook: Json) -> None:
    """Its controller does nothing. `webhook` is a registration's entry that leads to `suspend_job`."""
    registration = {
        "apiVersion": MUTATING_WEBHOOKS.api_version,
        "kind": MUTATING_WEBHOOKS.kind,
        "metadata": {"name": "kueue-mutating-webhook-configuration", "labels": dict(KUEUE.labels)},
        "webhooks": [webhook | {"rules": [rule("batch/v1", ["jobs"])]}],
    }
    objects = {f"crd/{crd['metadata']['name']}.yaml": crd for crd in _look_alike_crds(webhook)}
    objects |= {
        "webhook.yaml": registration,
        "manager.yaml": _deployment_of(KUEUE, "kueue-controller-manager"),
    }
    _write_chart(folder, {name: yaml.dump(obj) for name, obj in objects.items()}, {})


def suspend_job(request: Json) -> list[Json] | None:
    is_job = request["kind"]["kind"] == "Job"
    return [{"op": "add", "path": "/spec/suspend", "value": True}] if is_job else None


def job_of_kueue(api: Api, name: str, *, admitted: bool) -> None:
    """Create a Job and its Workload. An admission is two hours old, and has no PodsReady condition."""
    owner = api.create(job(name, queue="q", scheduler="hami-scheduler", gpu=1, gpumem=6000))
    pod_set = {"name": "main", "count": 1, "template": {"spec": owner["spec"]["template"]["spec"]}}
    metadata = {
        "name": f"job-{name}-abcde",
        "labels": {keys.JOB_UID: owner["metadata"]["uid"]},
        "finalizers": [keys.RESOURCE_IN_USE],
        "ownerReferences": [reference_to("batch/v1", "Job", owner)],
    }
    spec = {"queueName": "q", "active": True, "priority": 0, "podSets": [pod_set]}
    workload = api.create(WORKLOADS, {"metadata": metadata, "spec": spec})
    if admitted:
        usage = {"nvidia.com/gpu": "1", MEMORY: "6k"}
        assignment = {
            "name": "main",
            "count": 1,
            "flavors": dict.fromkeys(usage, "any"),
            "resourceUsage": usage,
        }
        workload["status"] = {"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}}
        for kind in ("QuotaReserved", "Admitted"):
            set_condition(workload, kind, True, kind, "", time.time() - 7200)
        api.replace(workload, "status")
        api.patch(owner, {"spec": {"suspend": False}})
        api.bind(until(lambda: api.items(PODS))[0], "a", "GPU-a-0,NVIDIA,6000,0:;")


def _deployment_of(peer: Peer, name: str) -> Json:
    made = deployment(name, labels=dict(peer.labels))
    made["spec"]["template"]["metadata"]["labels"] |= dict(peer.labels)
    return made


def _write_chart(folder: Path, templates: dict[str, str], values: Json) -> None:
    (folder / "templates/crd").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(f"apiVersion: v2\nname: {folder.name}\nversion: 0.0.0\n")
    (folder / "values.yaml").write_text(yaml.dump(values))
    for name, text in templates.items():
        (folder / "templates" / name).write_text(text)


def _look_alike_crds(webhook: Json) -> Iterator[Json]:
    """Kueue's names and versions with open schemas, and a conversion webhook that converts nothing."""
    open_schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for crd in custom_resource_definitions(WebhookTarget("none")):
        for version in crd["spec"]["versions"]:
            version["schema"] = open_schema
            version.pop("selectableFields", None)
        crd["spec"]["conversion"] = {"strategy": "None"}
        if crd["spec"]["names"]["kind"] in ("Workload", "ClusterQueue", "LocalQueue"):
            config = webhook["clientConfig"]
            conversion = {"conversionReviewVersions": ["v1"], "clientConfig": config}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": conversion}
        yield crd

"""The chart says what `vgpu-extender manifests` says."""

import runpy

import pytest
import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from extender.sandbox.extender import documents
from extender.sync.peers import HAMI, KUEUE
from tests.harness.chart import CHART, HelmError, one, render

GENERATED = ("apiextensions.k8s.io/v1", "admissionregistration.k8s.io/v1")
KUEUE_HEAD = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
RENAMED = {"resourceCountName": "example.com/gpu", "resourcePriorityName": ""}
HAMI_MAP = {"kind": "ConfigMap", "data": {"device-config.yaml": "hygon: {resourceMemoryName: a.b/c}"}}


def printed(values, namespace, folder):
    """The output of both `manifests` commands."""
    texts = {"config": yaml.dump(values.get("config", {}))}
    texts |= {
        f"{peer}-config": values[key] for peer in ("hami", "kueue") if (key := f"{peer}Config") in values
    }
    flags = []
    for name, text in texts.items():
        (folder / name).write_text(text)
        flags.append(f"--{name}={folder / name}")
    commands = {
        "cluster": [f"--namespace={namespace}", f"--webhook-url={values.get('webhookUrl', '')}"],
        "scheduler": [],
    }
    return {
        name: CliRunner().invoke(app, ["manifests", name, *own, *flags], catch_exceptions=False).stdout
        for name, own in commands.items()
    }


def assert_same(rendered, expected):
    def by_name(objects):
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    ours = by_name(each for each in rendered if each["apiVersion"] in GENERATED)
    wanted = by_name(documents(expected["cluster"]))
    assert ours.keys() == wanted.keys()
    for key, obj in wanted.items():
        assert obj["metadata"].get("labels", {}).items() <= ours[key]["metadata"]["labels"].items()
        assert ours[key] | {"metadata": None} == obj | {"metadata": None}, key
    scheduler = yaml.safe_load(one(rendered, "ConfigMap")["data"]["scheduler.yaml"])
    assert scheduler | {"leaderElection": None} == yaml.safe_load(expected["scheduler"]) | {
        "leaderElection": None
    }


def test_the_generated_files_are_current():
    for path, text in runpy.run_path(str(CHART / "generate.py"))["files"]().items():
        assert (path.read_text() == text) is True, f"{path.name} is out of date: run `make chart`"


@pytest.mark.parametrize(
    ("namespace", "values"),
    [
        ("kube-system", {}),
        ("gpu", {"config": {"queueing": {"enabled": False}, "routeCpuPods": True}}),
        (
            "zone",
            {"config": {"mode": "dra", "queueing": {"requireQueueName": True}}, "webhookUrl": "https://h:1/"},
        ),
        (
            "gpu",
            {
                "config": {
                    "vendors": {"nvidia": RENAMED},
                    "schedulerName": "cards",
                    "trustedServiceAccounts": ["velero/velero", "backup/agent"],
                },
                "hamiConfig": "nvidia: {resourceCountName: a/c, resourceCoreName: a/d, overwriteEnv: true}",
            },
        ),
        ("kube-system", {"hamiConfig": yaml.dump(HAMI_MAP), "kueueConfig": KUEUE_HEAD}),
    ],
)
def test_the_chart_renders_what_manifests_prints(namespace, values, tmp_path):
    assert_same(render(values, namespace), printed(values, namespace, tmp_path))


@pytest.mark.parametrize(
    ("values", "setting"),
    [
        ({"kueueConfig": KUEUE_HEAD + "integrations: {frameworks: [batch/job]}"}, "integrations.frameworks"),
        ({"kueueConfig": KUEUE_HEAD + "manageJobsWithoutQueueName: true"}, "manageJobsWithoutQueueName"),
        ({"hamiConfig": "hygon: {resourceCountName: hygon.com/hcunum}"}, "hygon.resourceCountName"),
        ({"config": {"vendors": {"nvidia": {"allocatedAnnotation": "a.b/c"}}}}, "allocatedAnnotation"),
    ],
)
def test_what_the_chart_cannot_work_out_it_asks_for(values, setting, tmp_path):
    with pytest.raises(HelmError, match=f"{setting}: give it both"):
        render(values)
    expected = printed(values, "kube-system", tmp_path)
    assert_same(render(values | {"manifests": expected}), expected)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"config": {"mode": "mig"}}, "mode"),
        ({"hamiConfig": "a: ["}, "hamiConfig"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, named):
    with pytest.raises(HelmError, match=named):
        render(values)


def test_the_crds_can_be_left_to_another_owner():
    with_crds, without = render(), render({"crds": {"install": False}})
    assert len(with_crds) - len(without) == 6
    assert without == [each for each in with_crds if each["kind"] != "CustomResourceDefinition"]


def test_the_account_may_watch_the_leases_of_both_peers():
    rules = one(render(), "ClusterRole")["rules"]
    leases = next(rule for rule in rules if rule["resources"] == ["leases"])
    assert leases["resourceNames"] == [HAMI.lease, KUEUE.lease]

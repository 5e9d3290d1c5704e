"""The chart says what `vgpu-extender manifests` says."""

import os
import runpy

import pytest
import yaml
from typer.testing import CliRunner

from extender.cli.main import app
from extender.sandbox.extender import documents
from extender.sync.peers import HAMI, KUEUE
from tests.deploy.configurations import NOT_SYSTEM, POOL, config_map, kueue, own_vendor, random_values
from tests.harness.chart import CHART, HelmError, one, render
from tests.harness.device_config import ALL_VENDORS, CHIPS

pytestmark = pytest.mark.usefixtures("untraced")

GENERATED = ("apiextensions.k8s.io/v1", "admissionregistration.k8s.io/v1")
# Set this to try more of them, after changing the manifests or the templates.
RANDOM_CONFIGURATIONS = int(os.environ.get("RANDOM_CONFIGURATIONS", "12"))
RENAMED = {"resourceCountName": "example.com/gpu", "resourcePriorityName": "", "allocatedAnnotation": "a.b/c"}
TABLE = {
    "defaults": {},
    "no queues": {"config": {"queueing": {"enabled": False}, "routeCpuPods": True}},
    "dra": {
        "config": {"mode": "dra", "queueing": {"requireQueueName": True}},
        "hamiConfig": yaml.dump(ALL_VENDORS),
        "webhookUrl": "https://h:1/",
    },
    "pool": {"config": {"pool": POOL}},
    "vendors": {
        "config": {"vendors": {"nvidia": RENAMED, "acme": own_vendor("acme")}, "schedulerName": "cards"},
        "hamiConfig": "nvidia: {resourceCountName: a/c, resourceCoreName: a/d, overwriteEnv: 'false'}",
    },
    "further vendors": {
        "config": {"routeWholeCards": ["amd.com/gpu"], "vendors": {"b": own_vendor("b") | {"word": "Biren"}}},
        "hamiConfig": yaml.dump(ALL_VENDORS),
    },
    "a list of chips, and sections with mistakes": {
        "hamiConfig": yaml.dump(
            {"vnpus": [CHIPS[0] | {"overwriteEnv": True}], "amd": "text", "iluvatars": [{"commonWord": 1}]}
        )
    },
    "config maps": {
        "hamiConfig": config_map("device-config.yaml", "hygon: {resourceCountName: hygon.com/hcunum}"),
        "kueueConfig": config_map("controller_manager_config.yaml", kueue(integrations=None)),
    },
    "all jobs of some namespaces": {
        "kueueConfig": kueue(
            manageJobsWithoutQueueName=True, managedJobsNamespaceSelector={"matchExpressions": [NOT_SYSTEM]}
        )
    },
    "external frameworks": {
        "kueueConfig": kueue(integrations={"frameworks": ["pod"], "externalFrameworks": ["RayJob.v1.ray.io"]})
    },
    "no framework of ours": {"kueueConfig": kueue(integrations={"frameworks": ["example.com/unknown"]})},
}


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


@pytest.mark.parametrize("values", TABLE.values(), ids=TABLE)
def test_the_chart_renders_what_manifests_prints(values, tmp_path):
    assert_same(render(values), printed(values, "kube-system", tmp_path))


@pytest.mark.parametrize("seed", range(RANDOM_CONFIGURATIONS))
def test_it_does_so_for_random_configurations(seed, tmp_path):
    values, namespace = random_values(seed), ("gpu", "kube-system", "zone")[seed % 3]
    assert_same(render(values, namespace), printed(values, namespace, tmp_path))


def test_given_manifests_replace_those_that_the_chart_works_out(tmp_path):
    given = printed(TABLE["vendors"], "kube-system", tmp_path)
    assert_same(render({"manifests": given}), given)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"config": {"mode": "mig"}}, "mode"),
        ({"hamiConfig": "a: ["}, "hamiConfig is not valid YAML"),
        ({"hamiConfig": config_map("other.yaml", "a: b")}, "without the key device-config.yaml"),
        ({"kueueConfig": "nvidia: {}"}, "kueueConfig is neither"),
        ({"config": {"vendors": {"acme": {"word": "ACME"}}}}, "acme needs resourceCountName"),
        ({"config": {"routeWholeCards": ["amd.com/gpu"]}}, "amd.com/gpu is not one of"),
        ({"config": {"mode": "dra", "pool": POOL}}, "not in mode dra"),
        ({"manifests": {"cluster": "a: b"}}, "manifests.cluster is not the output"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, named):
    with pytest.raises(HelmError, match=named):
        render(values)


def test_the_crds_can_be_left_to_another_owner():
    with_crds, without = render(), render({"crds": {"install": False}})
    assert len(with_crds) - len(without) == 9
    assert without == [each for each in with_crds if not each["metadata"]["name"].endswith(".kueue.x-k8s.io")]


def test_the_account_may_watch_the_leases_of_both_peers():
    rules = one(render(), "ClusterRole")["rules"]
    leases = next(rule for rule in rules if rule["resources"] == ["leases"])
    assert leases["resourceNames"] == [HAMI.lease, KUEUE.lease]

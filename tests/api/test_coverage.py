"""Each of Kueue's keys and fields is honoured, warned of or refused by name, as the manual says."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from extender.config.settings import ConfigPaths, load_settings
from extender.jobs.framework.unsupported import ineffective_features, unsupported_features
from extender.kube.resources import CLUSTER_QUEUES, JOBS, WORKLOADS
from extender.queueing import keys
from extender.queueing.model.coverage import (
    FEATURE_GATES,
    FIELDS,
    LABELS_AND_ANNOTATIONS,
    MAX_WARNINGS,
    Support,
)
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.settings import AdmissionFairSharing, FairSharing
from extender.values.conditions import is_true
from extender.webhooks.queue_objects import warn_of_queue
from extender.webhooks.review import Review
from tests.api.objects import group, make, pod_set, quota, refusal, workload
from tests.controllers.admission import active, add_queue
from tests.harness import job, pod, until

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/kueue-coverage.md").read_text()
DEFAULTS = load_settings(ConfigPaths()).queueing


def documented(heading):
    """For each name in the last column of a section's table, the first column."""
    section = MANUAL.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return {name: row[0] for row in rows for name in re.findall("`(.+?)`", row[-1])}


def test_the_manual_shows_the_tables():
    short = {key.removeprefix(f"{keys.GROUP}/"): each for key, each in LABELS_AND_ANNOTATIONS.items()}
    for heading, table in (("Labels and annotations", short), ("Fields", FIELDS)):
        assert documented(heading) == {name: each.support.value for name, each in table.items()}
    gates = {name: "on" if on else "off" for name, on in FEATURE_GATES.items() if on is not None}
    assert documented("Feature gates") == gates


def test_the_tables_have_every_key_that_our_code_uses():
    source = "".join(path.read_text() for path in (ROOT / "extender").rglob("*.py"))
    used = set(re.findall(r'^[A-Z_]+ = f"\{(?:keys\.)?GROUP\}/([a-z-]+)"', source, re.MULTILINE))
    # Gates, finalizers and the names of controllers.
    not_metadata = {"admission", "topology", "resource-in-use", "multikueue", "provisioning-request"}
    assert "queue-name" in used
    assert {f"{keys.GROUP}/{name}" for name in used - not_metadata} <= LABELS_AND_ANNOTATIONS.keys()


def verdict(refusals, warnings, name):
    (message,) = list(refusals) or list(warnings) or [name]
    assert name in message
    return "passes" if message == name else "warning" if "has no effect" in message else "refused"


def expected(coverage):
    return coverage.support.value if coverage.support in (Support.WARNING, Support.REFUSED) else "passes"


def test_each_key_gets_its_verdict_on_a_job_and_on_a_pod():
    for key, coverage in LABELS_AND_ANNOTATIONS.items():
        for obj in (job("j", labels={key: "x"}), pod("p", annotations={key: "x"})):
            assert verdict(unsupported_features(obj), ineffective_features(obj), key) == expected(coverage)


@pytest.mark.parametrize(
    ("obj", "name", "outcome"),
    [
        (job("j", job_spec={"managedBy": f"{keys.GROUP}/multikueue"}), "spec.managedBy", "refused"),
        (job("j", job_spec={"managedBy": "kubernetes.io/job-controller"}), "managedBy", "passes"),
        (job("j", labels={f"{keys.GROUP}/priority": "high"}), f"{keys.GROUP}/priority ", "warning"),
        (job("j", labels={f"provreq.{keys.GROUP}/ttl": "1"}), "/ttl", "passes"),
    ],
)
def test_a_job_is_refused_only_where_kueue_would_act(obj, name, outcome):
    assert verdict(unsupported_features(obj), ineffective_features(obj), name) == outcome


def test_warnings_are_bounded():
    obj = job("j", labels={f"{keys.GROUP}/key-{number}": "" for number in range(100)})
    assert len(ineffective_features(obj)) == len(queue_warnings(obj, DEFAULTS)) == MAX_WARNINGS


async def test_the_writer_of_a_queue_is_warned():
    obj = quota(group(["nvidia.com/gpumem"], nominalQuota="15Gi"), fairSharing={"weight": "1000m"})
    await warn_of_queue(DEFAULTS, review := Review("CREATE", "ClusterQueue", "", {}, obj, None))
    assert [each.partition(" is ")[2] for each in review.warnings] == ["taken as 15360"]
    (warning,) = queue_warnings(make("LocalQueue", "{fairSharing: {weight: 2}}"), DEFAULTS)
    assert warning.message.startswith("fairSharing.weight has no effect, because Kueue's Configuration")


@pytest.mark.parametrize(
    ("kind", "spec", "needs"),
    [
        ("ClusterQueue", "{fairSharing: {weight: 0}}", "fair_sharing"),
        ("Cohort", "{fairSharing: {weight: 500m}}", "fair_sharing"),
        ("LocalQueue", "{fairSharing: {weight: 2}}", "admission_fair_sharing"),
        (
            "ClusterQueue",
            "{admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}}",
            "admission_fair_sharing",
        ),
    ],
)
def test_a_field_of_fair_sharing_gets_a_warning_only_while_its_kind_is_off(kind, spec, needs):
    both = replace(DEFAULTS, fair_sharing=FairSharing(), admission_fair_sharing=AdmissionFairSharing(60))
    assert not queue_warnings(make(kind, spec), both)
    (warning,) = queue_warnings(make(kind, spec), replace(both, **{needs: None}))
    assert warning.reason == "NotConfigured"


def test_the_cluster_refuses_demands_and_warns_of_preferences(cluster):
    add_queue(cluster, concurrentAdmissionPolicy={"migration": {"mode": "TryPreferredFlavors"}})
    active(cluster, CLUSTER_QUEUES, "q", "Ready")
    assert "concurrentAdmissionPolicy has no effect" in until(lambda: cluster.events("q"))[0]["message"]
    elsewhere = job("j", queue="q", job_spec={"managedBy": f"{keys.GROUP}/multikueue"})
    assert "MultiKueue is not supported" in refusal(cluster.create, elsewhere)
    assert not cluster.find(JOBS, "j")

    def warnings(*arguments, obj=None):
        stdin = yaml.safe_dump(obj) if obj else ""
        output = cluster.kubectl(*arguments, "--warnings-as-errors", stdin=stdin, check=False)
        return re.findall("Warning: (.*) has no effect", output)

    def create(name, request, **spec):
        obj = workload(pod_set(topologyRequest=request), name=name, queueName="q", **spec)
        return warnings("create", "-f", "-", obj=obj)

    assert create("prefers", {"preferred": "rack"}) == []
    assert create("gated", {}, preemptionGates=[{"name": "a"}]) == ["spec.preemptionGates"]
    boost = f"{keys.GROUP}/priority-boost"
    assert warnings("annotate", "workload", "prefers", f"{boost}=5") == [boost]
    until(lambda: is_true(cluster.get(WORKLOADS, "gated"), "Admitted"))

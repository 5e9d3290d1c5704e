"""`doctor`, before and after installing."""

import time

import pytest
import yaml

from extender.config.settings import ConfigPaths, load_settings
from extender.inspection.setup_checks import scheduler_config
from extender.kube.resources import CONFIG_MAPS, LEASES, LOCAL_QUEUES, NODES, WORKLOADS
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget
from extender.manifests.scheduler import scheduler_configuration
from extender.values.timestamps import format_time
from tests.harness import pod
from tests.inspection.commands import MEMORY, add_queue, run

SETTINGS = load_settings(ConfigPaths())
KUEUE_CONFIG = """
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
fairSharing: {preemptionStrategies: [LessThanInitialShare]}
"""


def workload(name, queue, owner=None, **amounts):
    template = {"spec": pod(name, **amounts)["spec"]}
    metadata = {"name": name, "ownerReferences": [owner] if owner else []}
    return {
        "metadata": metadata,
        "spec": {"queueName": queue, "podSets": [{"count": 1, "template": template}]},
    }


def test_a_healthy_installation_has_no_findings_until_its_configuration_moves(cluster, tmp_path):
    cluster.add_node("a")
    add_queue(cluster, "q", 1000)
    assert "0 blocking, 0 warnings" in run(cluster.kubeconfig, "doctor")
    (config := tmp_path / "config.yaml").write_text(
        "vendors: {nvidia: {resourceMemoryName: example.com/mem}}"
    )
    (scheduler := tmp_path / "scheduler.yaml").write_text(yaml.dump(scheduler_configuration(SETTINGS, "")))
    text = run(cluster.kubeconfig, "doctor", "--config", config, "--scheduler-config", scheduler, code=1)
    assert "MutatingWebhookConfiguration vgpu-extender does not match" in text
    assert "ignoredByScheduler lack example.com/mem" in text
    config.write_text("mode: dra")
    assert "there is no DeviceClass" in run(cluster.kubeconfig, "doctor", "--config", config, code=1)


def test_all_that_a_move_would_change_is_listed_with_advice(api):
    crds = custom_resource_definitions(WebhookTarget("kube-system"))
    for crd in crds:
        crd["spec"]["conversion"] = {"strategy": "None"}
    api.apply(*crds)
    api.add_node("a", memory=16000)
    api.add_node("silent", cards=0, labels={"gpu": "on"})
    api.patch(NODES, "silent", {"status": {"allocatable": {"cambricon.com/vmlu": "4"}}}, "status")
    api.create(pod("foreign", scheduler="hami-scheduler", limits={"cambricon.com/vmlu": 1}))
    data = {"controller_manager_config.yaml": KUEUE_CONFIG}
    api.create(CONFIG_MAPS, {"metadata": {"name": "kueue-manager-config"}, "data": data})
    now = format_time(time.time()).replace("Z", ".000000Z")
    lease = {"holderIdentity": "other_1", "renewTime": now, "leaseDurationSeconds": 600}
    api.create(LEASES, {"metadata": {"name": "hami-scheduler"}, "spec": lease})
    add_queue(api, "q", 10000)
    add_queue(api, "empty", 1000, namespaceSelector=None)
    add_queue(api, "raw", 1000, "nvidia.com/gpumem")
    add_queue(api, "checked", 1000, admissionChecksStrategy={"admissionChecks": [{"name": "approval"}]})
    api.create(LOCAL_QUEUES, {"metadata": {"name": "lost"}, "spec": {"clusterQueue": "none"}})
    api.create(WORKLOADS, workload("whole", "q", gpu=1))
    ray = {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "r", "uid": "1", "controller": True}
    api.create(WORKLOADS, workload("ray", "q", ray, gpu=1, gpumem=100))

    lines = run(api.kubeconfig, "doctor", "--namespace", api.namespace, code=1).splitlines()

    expected = [
        ("BLOCKS", "peers: HAMi's scheduler is active"),
        ("BLOCKS", "cambricon.com/vmlu asks for Cambricon cards"),
        ("BLOCKS", "RayJob (ray.io/v1)"),
        ("BLOCKS", "ClusterQueue checked can admit nothing: depends on admissionChecks"),
        ("BLOCKS", f"ClusterQueue raw covers nvidia.com/gpumem, but that is charged as {MEMORY}"),
        ("Warning", "kueue-manager-config, controller_manager_config.yaml: fairSharing is not used"),
        ("Warning", "the Cambricon cards of nodes silent"),
        ("Warning", "silent: node unregistered"),
        ("Warning", "ClusterQueue empty can admit nothing: it selects no namespace"),
        ("Warning", f"LocalQueues {api.namespace}/lost can admit nothing"),
        ("Warning", f"ClusterQueue q can never admit {api.namespace}/whole"),
        ("Warning", f"a pod's {MEMORY} goes from 0 to 16000 for 1 Workload"),
    ]
    for level, text in expected:
        [position] = [at for at, line in enumerate(lines) if line.startswith(level) and text in line]
        assert lines[position + 1].strip().startswith("-> ")
    assert lines[-1].endswith("5 blocking, 7 warnings")


@pytest.mark.parametrize(
    ("spoil", "problem", "blocks"),
    [
        (lambda c: c.pop("profiles"), "no profile hami-scheduler", True),
        (lambda c: c.pop("extenders"), "no extender", True),
        (lambda c: c.update(extenders="all"), "not a valid", True),
        (lambda c: c["extenders"][0].pop("bindVerb"), "bindVerb", True),
        (lambda c: c["extenders"][0].update(ignorable=True), "ignorable", True),
        (lambda c: c["extenders"][0].pop("prioritizeVerb"), "prioritizeVerb", False),
        (lambda c: c.pop("percentageOfNodesToScore"), "percentageOfNodesToScore", False),
        (lambda c: c["profiles"][0].pop("plugins"), "outvote packing", False),
    ],
)
def test_a_wrong_scheduler_config_is_named(spoil, problem, blocks):
    config = scheduler_configuration(SETTINGS, "http://127.0.0.1:8080")
    assert not list(scheduler_config(config, "file", SETTINGS))
    spoil(config)
    [finding] = scheduler_config(config, "file", SETTINGS)
    assert (problem in finding.problem, finding.blocks) == (True, blocks)

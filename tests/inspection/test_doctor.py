"""`doctor` on the set-up: configuration, peers, nodes and queues."""

import pytest
import yaml

from extender.config.settings import ConfigPaths, load_settings
from extender.inspection.findings import Level
from extender.inspection.node_checks import vendor_advice
from extender.inspection.scheduler_checks import scheduler_config
from extender.kube.resources import LOCAL_QUEUES, NODES, WORKLOADS
from extender.manifests.scheduler import scheduler_configuration
from extender.sync.peers import HAMI, KUEUE
from tests.api.objects import make
from tests.harness import job, pod
from tests.harness.device_config import ALL_VENDORS, settings_with
from tests.inspection.clusters import (
    add_config_map,
    add_crds,
    add_kueue_config,
    add_peer_webhook,
    as_kueue,
    doctor,
    kueue_config,
    start_peer,
)
from tests.inspection.commands import MEMORY, add_queue, run

# The keys that the charts of Kueue 0.18 and HAMi 2.9 write by default, with fewer vendors and frameworks.
STOCK_KUEUE = {
    "health": {"healthProbeBindAddress": ":8081"},
    "metrics": {"bindAddress": ":8443"},
    "webhook": {"port": 9443},
    "leaderElection": {"leaderElect": True},
    "controller": {"groupKindConcurrency": {"Pod": 5}},
    "clientConnection": {"qps": 50},
    "integrations": {"frameworks": ["batch/job", "ray.io/rayjob", "kubeflow.org/tfjob", "pod", "deployment"]},
}
STOCK_HAMI = {
    "nvidia": {"resourceCountName": "nvidia.com/gpu", "deviceSplitCount": 10, "knownMigGeometries": []},
    "cambricon": {"resourceCountName": "cambricon.com/vmlu"},
    "vnpus": [],
}
SETTINGS = load_settings(ConfigPaths())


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
    add_crds(api)
    api.add_node("a", memory=16000)
    api.add_node("silent", cards=0, labels={"gpu": "on"})
    api.patch(NODES, "silent", {"status": {"allocatable": {"cambricon.com/vmlu": "4"}}}, "status")
    api.create(pod("foreign", scheduler="hami-scheduler", limits={"cambricon.com/vmlu": 1}))
    add_kueue_config(
        api,
        fairSharing={"preemptionStrategies": ["LessThanInitialShare"]},
        featureGates={"AdmissionFairSharing": False},
    )
    start_peer(api, HAMI)
    add_queue(api, "q", 10000, cohortName="lab")
    add_queue(api, "empty", 1000, namespaceSelector=None)
    add_queue(api, "raw", 1000, "nvidia.com/gpumem")
    add_queue(api, "checked", 1000, admissionChecksStrategy={"admissionChecks": [{"name": "approval"}]})
    add_queue(api, "remote", 1000, admissionChecksStrategy={"admissionChecks": [{"name": "multi"}]})
    api.create(make("AdmissionCheck", "{controllerName: example.com/approval}", "approval"))
    api.create(make("AdmissionCheck", "{controllerName: kueue.x-k8s.io/multikueue}", "multi"))
    api.create(LOCAL_QUEUES, {"metadata": {"name": "lost"}, "spec": {"clusterQueue": "none"}})
    api.create(WORKLOADS, workload("whole", "q", gpu=1))
    spark = {
        "apiVersion": "sparkoperator.k8s.io/v1beta2",
        "kind": "SparkApplication",
        "name": "s",
        "uid": "1",
    }
    api.create(WORKLOADS, workload("spark", "q", spark | {"controller": True}, gpu=1, gpumem=100))

    lines = run(api.kubeconfig, "doctor", code=1).splitlines()

    expected = [
        ("BLOCKS", "peers: HAMi's scheduler is active"),
        ("BLOCKS", "cambricon.com/vmlu asks for Cambricon cards"),
        ("BLOCKS", "SparkApplication (sparkoperator.k8s.io/v1beta2)"),
        ("BLOCKS", "ClusterQueue remote can admit nothing: AdmissionCheck multi is MultiKueue's"),
        ("Warning", "ClusterQueue checked can admit nothing: references inactive AdmissionCheck(s)"),
        ("BLOCKS", f"ClusterQueue raw covers nvidia.com/gpumem, but that is charged as {MEMORY}"),
        (
            "Warning",
            "controller_manager_config.yaml: featureGates.AdmissionFairSharing is not used",
        ),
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
    assert lines[-1].endswith("5 blocking, 8 warnings")


def test_a_stock_cluster_is_a_go_for_a_plan_and_gets_no_warning(api, tmp_path):
    add_crds(api)
    api.add_node("a")
    add_kueue_config(api, **STOCK_KUEUE, fairSharing={}, featureGates={"MultiKueue": True})
    add_config_map(api, "hami-system", "hami-scheduler-device", {"device-config.yaml": yaml.dump(STOCK_HAMI)})
    add_queue(api, "q", 10000)
    as_kueue(api, job("running", queue="q", gpu=1, gpumem=6000), "PodsReady")
    as_kueue(api, job("waiting", queue="q", gpu=1, gpumem=6000), admitted=False)
    for peer in (HAMI, KUEUE):
        start_peer(api, peer)
        add_peer_webhook(api, peer)

    report = doctor(api, "--plan")
    assert "hami-scheduler-device and ConfigMap" in report.text
    report.has(notes=["HAMi's scheduler is active", "Kueue is active"])
    doctor(api).has(blocks=["HAMi's scheduler is active", "Kueue is active"])
    doctor(api, config=(tmp_path, {"queueing": {"enabled": False}})).has(blocks=["HAMi's scheduler is"])


@pytest.mark.parametrize(
    ("resource", "mode", "advice"),
    [
        ("cambricon.com/vmlu", "device-plugin", "--hami-config"),
        ("enflame.com/gcu", "device-plugin", "--hami-config"),
        ("cambricon.com/vmlu", "dra", "Use mode device-plugin"),
        ("enflame.com/gcu-memory", "device-plugin", "not supported"),
        ("kunlunxin.com/xpu", "dra", "not supported"),
    ],
)
def test_hamis_file_is_advised_only_where_it_would_help(resource, mode, advice):
    assert advice in vendor_advice(resource, settings_with({}, {"mode": mode}))


def test_whole_cards_are_judged_by_the_plugins_of_their_nodes(api, tmp_path):
    whole = "huawei.com/Ascend310P"
    add_config_map(
        api, "hami-system", "hami-scheduler-device", {"device-config.yaml": yaml.dump(ALL_VENDORS)}
    )
    api.add_node("hami", kind="ascend", model="Ascend310P")
    privileged = pod("privileged", limits={whole: 1}, spec={"nodeSelector": {"no": "node"}})
    privileged["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    api.create(privileged)
    config = {"queueing": {"enabled": False}}
    doctor(api, config=(tmp_path, config)).has(blocks=["is privileged"])

    api.add_node("own", cards=0)
    api.patch(NODES, "own", {"status": {"allocatable": {whole: "4"}}}, "status")
    doctor(api, config=(tmp_path, config)).has(warnings=["plugin on hami, and by the vendor's own on own"])
    doctor(api, config=(tmp_path, config | {"routeWholeCards": [whole], "allowPrivileged": True})).has()


def test_what_a_stopped_peer_leaves_behind_is_named(api, tmp_path):
    add_crds(api)
    api.add_node("a")
    add_kueue_config(api, featureGates={"PartialAdmission": False})
    for peer in (HAMI, KUEUE):
        add_peer_webhook(api, peer)
    doctor(api).has(
        blocks=["Kueue is not active, but these still call it: kueue-mutating-webhook-configuration"],
        warnings=["these still call it: hami-webhook", "PartialAdmission is not used"],
    )
    doctor(api, config=(tmp_path, {"queueing": {"enabled": False}})).has(warnings=["hami-webhook"])


def test_a_plan_is_judged_by_its_own_files_and_otherwise_by_the_installed_ones(api, tmp_path):
    api.add_node("a")
    only_spark = kueue_config(integrations={"frameworks": ["sparkoperator.k8s.io/sparkapplication"]})
    data = {"config.yaml": "queueing: {enabled: false}", "controller_manager_config.yaml": only_spark}
    add_config_map(api, "ours", "vgpu-extender", data)
    doctor(api, "--namespace=ours", "--plan").has()
    doctor(api, "--namespace=ours", "--plan", config=(tmp_path, {"queueing": {"enabled": True}})).has(
        blocks=["queues nothing"]
    )
    doctor(api, "--namespace=ours", config=(tmp_path, {"queueing": {"enabled": True}})).has(
        blocks=[
            "not a valid KubeScheduler",
            "MutatingWebhookConfiguration vgpu-extender is missing",
        ]
    )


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
    assert (problem in finding.text, finding.level is Level.BLOCKS) == (True, blocks)

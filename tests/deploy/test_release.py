"""The chart on a real API server."""

import yaml

from extender.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    DEPLOYMENTS,
    LEASES,
    MUTATING_WEBHOOKS,
    PODS,
    PRIORITY_CLASSES,
    RESOURCE_FLAVORS,
    WORKLOAD_PRIORITY_CLASSES,
)
from extender.queueing.keys import PRIORITY_CLASS
from extender.sandbox.audit import audit
from extender.sandbox.binaries import version_of
from tests.controllers.jobs.queues import condition, running_pods
from tests.deploy.release import kueue_crds
from tests.harness import job, pod, until
from tests.harness.chart import CHART, NAME
from tests.inspection.commands import add_queue, run


def test_it_installs_with_defaults_upgrades_rolls_back_and_leaves_its_crds(api, release):
    def state():
        config = yaml.safe_load(api.get(CONFIG_MAPS, release.key)["data"]["config.yaml"])
        hook = api.get(MUTATING_WEBHOOKS, NAME)["webhooks"][0]
        pods = api.get(DEPLOYMENTS, release.key)["spec"]["template"]["metadata"]["annotations"]
        return config, hook["matchConditions"], pods["checksum/config"], hook["clientConfig"].get("caBundle")

    release.install(NAME, CHART)
    # The namespace enforces the restricted Pod Security Standard.
    pods = until(lambda: len(found := api.items(PODS, release.namespace)) == 2 and found)
    assert pods[0]["spec"]["containers"][0]["image"].endswith(f":v{version_of(api.control_plane.bin_dir)}")
    api.create(RESOURCE_FLAVORS, {"metadata": {"name": "kept"}})
    api.patch(
        MUTATING_WEBHOOKS, NAME, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Q0E="}]
    )
    installed = state()

    renamed = {"vendors": {"nvidia": {"resourceMemoryName": "example.com/memory"}}}
    # A takeover by the first release left this CRD to Kueue.
    of_kueue = {
        "labels": {"app.kubernetes.io/name": "kueue"},
        "annotations": {"meta.helm.sh/release-name": "kueue"},
    }
    api.patch(CRDS, "topologies.kueue.x-k8s.io", {"metadata": of_kueue})
    assert "--take-ownership" in run(api.kubeconfig, "doctor", "--plan")
    release.helm("upgrade", NAME, CHART, "--take-ownership", values={"config": renamed})
    upgraded = state()
    assert [old == new for old, new in zip(installed, upgraded, strict=True)] == [False, False, False, True]
    text = run(api.kubeconfig, "doctor", "--kueue-config", "unread.yaml", code=1)  # No replica runs.
    assert f"ConfigMap {release.key}, in place of the flags" in text
    assert "--take-ownership" not in text

    release.helm("rollback", NAME)
    assert state() == installed

    release.helm("uninstall", NAME)
    assert not api.find(MUTATING_WEBHOOKS, NAME)
    assert len(kueue_crds(api)) == 9
    assert api.find(RESOURCE_FLAVORS, "kept")


def test_its_account_and_scheduler_config_bind_queue_and_preempt(api, release, tmp_path):
    values = {"webhookUrl": release.webhook_url, "replicas": 0, "config": {"podPreemption": True}}
    release.install(NAME, CHART, values=values)
    release.start(tmp_path)
    api.add_node("a", cards=2, memory=16000)
    add_queue(api, "q", 16000, preemption={"withinClusterQueue": "LowerPriority"})
    api.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    api.create(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})

    api.running(api.create(pod("plain", gpu=1, gpumem=16000)))
    assert api.get(LEASES, release.key)["spec"]["leaseDurationSeconds"] == 10
    api.create(job("low", queue="q", gpu=1, gpumem=16000))
    running_pods(api, "low", 1)
    api.create(job("high", queue="q", labels={PRIORITY_CLASS: "urgent"}, gpu=1, gpumem=16000))
    running_pods(api, "high", 1)
    condition(api, "low", "Preempted")
    api.running(api.create(pod("urgent", gpu=1, gpumem=16000, spec={"priorityClassName": "urgent"})))
    assert not api.find(PODS, "plain")
    assert not audit(api.control_plane.api)

    ours = f"--as=system:serviceaccount:{release.namespace}:{NAME}"
    assert "yes" in api.kubectl("auth", "can-i", "get", "leases/a", "--namespace=kube-node-lease", ours)
    assert "yes" in api.kubectl("auth", "can-i", "list", "events", "--all-namespaces", ours)
    for role in ("view", "edit"):
        api.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
        assert "job-low" in api.kubectl("get", "localqueues,workloads", f"--as={role}")
    assert "no" in api.kubectl("auth", "can-i", "patch", "workloads", "--as=edit", check=False)
    assert "yes" in api.kubectl("auth", "can-i", "create", "questions.vgpu-extender.internal", "--as=view")
    inspector = api.kubeconfig_for("inspector")
    binding = ("clusterrolebinding", "inspector")
    api.kubectl(
        "create", *binding, f"--clusterrole={NAME}-inspector", f"--serviceaccount={api.namespace}:inspector"
    )
    try:
        assert "1 Workload admitted, 1 waiting" in run(inspector, "status")
        assert f"preempted by Workload {api.namespace}/job-high" in run(
            inspector, "explain", f"{api.namespace}/low"
        )
    finally:
        api.kubectl("delete", *binding)

"""The chart's pods: their probes, ports, security contexts and rollouts."""

import shutil

import pytest
import yaml

from extender.kube.resources import CONFIG_MAPS, DEPLOYMENTS, PODS
from extender.sandbox.probes import answers, request
from extender.values.conditions import is_true
from tests.harness import stays, until
from tests.harness.chart import CHART, NAME, HelmError, one, render

NO_QUEUES = {"config": {"queueing": {"enabled": False}}}  # Quicker to install.


def pod_spec(objects):
    return one(objects, "Deployment")["spec"]["template"]["spec"]


def containers(spec):
    [extender], [scheduler] = spec["initContainers"], spec["containers"]
    return extender, scheduler


@pytest.mark.parametrize(
    ("version", "given", "tag", "ready_path"),
    [
        ("v1.31.4-eks-2d5f260", "", "v1.31.4", "/readyz"),
        ("v1.33.4+k3s1", "", "v1.33.4", "/readyz"),
        ("1.34", "", "v1.34.0", "/readyz"),  # As Argo CD gives it.
        ("1.30.3", "", "v1.30.3", "/healthz"),
        ("1.31.4", "v1.30.9-ours", "v1.30.9-ours", "/healthz"),
        ("1.31.4", "stable", "stable", "/readyz"),
    ],
)
def test_kube_scheduler_gets_a_usable_tag_and_a_probe_that_it_serves(version, given, tag, ready_path):
    rendered = render({"kubeScheduler": {"image": {"tag": given}}}, "gpu", f"--kube-version={version}")
    _, scheduler = containers(pod_spec(rendered))
    assert scheduler["image"].endswith(f"/kube-scheduler:{tag}")
    assert scheduler["readinessProbe"]["httpGet"]["path"] == ready_path


def test_a_cluster_without_admission_policies_is_refused():
    with pytest.raises(HelmError, match=r"requires kubeVersion: >=1\.30"):
        render({}, "gpu", "--kube-version=1.29.4")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, (9443, 9395, 8080, 10259)),
        ({"ports": {"webhook": 10250}}, (10250, 9395, 8080, 10259)),
        ({"hostNetwork": True}, (9443, 9395, 9396, 9397)),
        (
            {"hostNetwork": True, "ports": {"webhook": 1, "metrics": 2, "extender": 3, "kubeScheduler": 4}},
            (1, 2, 3, 4),
        ),
    ],
)
def test_everything_that_uses_a_port_follows_its_value(values, expected):
    webhook, metrics, verbs, secure = expected
    rendered = render(values | {"podMonitor": {"enabled": True}})
    extender, scheduler = containers(pod_spec(rendered))
    assert {flag for flag in extender["args"] if "listen=" in flag} == {
        f"--listen=127.0.0.1:{verbs}",
        f"--webhook-listen=0.0.0.0:{webhook}",
        f"--metrics-listen=0.0.0.0:{metrics}",
    }
    config = yaml.safe_load(one(rendered, "ConfigMap")["data"]["scheduler.yaml"])
    assert {each["urlPrefix"].removesuffix("/cpu") for each in config["extenders"]} == {
        f"http://127.0.0.1:{verbs}"
    }
    assert f"--secure-port={secure}" in scheduler["command"]
    assert scheduler.pop("readinessProbe")["httpGet"]["port"] == secure
    probes = [probe for each in (extender, scheduler) for key, probe in each.items() if key.endswith("Probe")]
    assert {probe["httpGet"]["port"] for probe in probes} == {metrics}
    declared = {port["name"]: port["containerPort"] for port in scheduler["ports"]}
    assert tuple(declared.values()) == expected
    served = [declared[port["targetPort"]] for port in one(rendered, "Service")["spec"]["ports"]]
    assert served == [webhook, metrics]
    [scraped] = one(rendered, "PodMonitor")["spec"]["podMetricsEndpoints"]
    assert (declared[scraped["port"]], scraped["honorLabels"]) == (metrics, True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"hostNetwork": True, "ports": {"webhook": 10250}}, "ports.webhook: 10250 is used by the kubelet"),
        ({"hostNetwork": True, "ports": {"kubeScheduler": 10259}}, "used by the cluster's kube-scheduler"),
        ({"ports": {"webhook": 8080}}, "ports.webhook: 8080 is used by ports.extender"),
    ],
)
def test_a_port_that_is_in_use_is_refused(values, message):
    with pytest.raises(HelmError, match=message):
        render(values)


def test_null_leaves_the_choice_of_user_to_the_platform():
    values = {
        "podSecurityContext": {"runAsUser": None, "runAsGroup": None},
        "containerSecurityContext": {"readOnlyRootFilesystem": None},
    }
    spec = pod_spec(render(values))
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    for container in containers(spec):
        assert container["securityContext"].keys() == {"allowPrivilegeEscalation", "capabilities"}
    assert pod_spec(render({"podSecurityContext": None}))["securityContext"] == {}


def test_the_values_of_the_first_release_give_the_same_objects(tmp_path):
    """`helm upgrade --reuse-values` puts them in place of this chart's defaults."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((chart / "values.yaml").read_text())
    for newer in ("crds", "hostNetwork", "ports", "podSecurityContext", "containerSecurityContext"):
        del values[newer]
    (chart / "values.yaml").write_text(yaml.dump(values))
    assert render(chart=chart) == render()


def test_an_extender_that_cannot_sync_keeps_kube_scheduler_from_starting_or_going_on(api, release):
    extender, scheduler = containers(pod_spec(render()))
    assert extender["restartPolicy"] == "Always"
    assert "startupProbe" not in scheduler  # It would put off the liveness probe.
    paths = [probe["httpGet"]["path"] for probe in (extender["startupProbe"], scheduler["livenessProbe"])]

    release.extender.start(kubeconfig=api.kubeconfig_for("may-list-nothing"), wait=False)
    port = release.extender.metrics_port
    until(lambda: answers(port, extender["livenessProbe"]["httpGet"]["path"]))
    assert [request(port, path).status for path in paths] == [503, 503]


def test_a_kube_scheduler_that_cannot_sync_is_not_ready(api):
    _, container = containers(pod_spec(render()))
    scheduler = api.control_plane.add_scheduler(
        {}, kubeconfig=api.kubeconfig_for("may-list-nothing"), leader_election=True, wait=False
    )
    try:
        tls = api.control_plane.tls
        until(lambda: answers(scheduler.port, "/healthz", tls))
        stays(lambda: not answers(scheduler.port, container["readinessProbe"]["httpGet"]["path"], tls))
    finally:
        scheduler.stop()


def nodes_after_rollout(api, release):
    def finished():
        deployment = api.get(DEPLOYMENTS, release.key)
        status = deployment["status"]
        assert status["observedGeneration"] == deployment["metadata"]["generation"]
        assert status["replicas"] == status["updatedReplicas"] == 2
        pods = api.items(PODS, release.namespace)
        assert [is_true(each, "Ready") for each in pods] == [True, True]
        return sorted(each["spec"]["nodeName"] for each in pods)

    return until(finished)


def test_replicas_that_share_a_node_part_at_the_next_rollout(api, release):
    api.add_node("a", cards=0, cpu=8)
    release.install(NAME, CHART, values=NO_QUEUES)
    assert nodes_after_rollout(api, release) == ["a", "a"]
    api.add_node("b", cards=0, cpu=64)  # Its size draws both new pods.
    release.helm("upgrade", NAME, CHART, values=NO_QUEUES | {"logLevel": "debug"})
    assert nodes_after_rollout(api, release) == ["a", "b"]


def test_with_the_hosts_network_a_rollout_needs_no_spare_node(api, release):
    api.kubectl("label", "namespace", release.namespace, "pod-security.kubernetes.io/enforce-")
    for name in "ab":
        api.add_node(name, cards=0)
    values = NO_QUEUES | {"hostNetwork": True}
    release.install(NAME, CHART, values=values)
    assert nodes_after_rollout(api, release) == ["a", "b"]
    release.helm("upgrade", NAME, CHART, values=values | {"ports": {"extender": 9400}})
    assert nodes_after_rollout(api, release) == ["a", "b"]
    assert ":9400" in api.get(CONFIG_MAPS, release.key)["data"]["scheduler.yaml"]

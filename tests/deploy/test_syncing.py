"""The chart as Argo CD uses it: rendered without a cluster, applied, and compared with what is live."""

import json
from base64 import b64encode
from datetime import UTC, datetime

import yaml

from extender.kube.resources import CRDS, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from extender.sandbox.binaries import version_of
from extender.webhooks.ca_bundle import CONVERTED_CRDS
from extender.webhooks.certificates import bundle, renewed
from tests.harness.chart import NAME, one, render

# These are compared as a whole, so even a default that the API server adds is a difference.
ATOMIC = (".rules", ".matchConstraints")


def differences(wanted, live, path=""):
    """List the places where the live object lacks what was applied, or has another value."""
    if wanted == live:
        return []
    if not path.endswith(ATOMIC):
        if isinstance(wanted, dict) and isinstance(live, dict):
            return [
                found for key in wanted for found in differences(wanted[key], live.get(key), f"{path}.{key}")
            ]
        if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
            return [
                found for pair in zip(wanted, live, strict=True) for found in differences(*pair, f"{path}[]")
            ]
    return [f"{path}: {wanted!r} became {live!r}"]


def test_a_second_sync_finds_nothing_to_heal_and_keeps_the_ca_bundle(api, release):
    minor_version = version_of(api.control_plane.bin_dir).rpartition(".")[0]
    rendered = render({"replicas": 0}, release.namespace, f"--kube-version={minor_version}")
    text = yaml.dump_all(rendered)

    def kubectl(*arguments):
        # Objects name their own namespaces, and kubectl refuses any that differs from a --namespace.
        return api.kubectl(*arguments, "--namespace=", "--filename=-", stdin=text)

    def live():
        return json.loads(kubectl("get", "--output=json"))["items"]

    def applied_parts(objects):
        return [{key: obj[key] for key in obj.keys() - {"metadata", "status"}} for obj in objects]

    certificate = bundle(renewed([], datetime.now(UTC)))
    try:
        kubectl("apply")
        add = {"op": "add", "value": b64encode(certificate).decode()}
        for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
            api.patch(resource, NAME, [add | {"path": "/webhooks/0/clientConfig/caBundle"}])
        for name in CONVERTED_CRDS:
            api.patch(CRDS, name, [add | {"path": "/spec/conversion/webhook/clientConfig/caBundle"}])
        before = live()
        assert differences(rendered, before) == []
        for how in ([], ["--server-side"]):
            kubectl("apply", *how)
            assert applied_parts(live()) == applied_parts(before)
    finally:
        kubectl("delete", "--ignore-not-found")


def test_neither_helm_nor_argo_cd_may_delete_a_crd_that_holds_objects():
    crd = next(each for each in render() if each["metadata"]["name"] == "workloads.kueue.x-k8s.io")
    annotations = crd["metadata"]["annotations"]
    assert annotations["helm.sh/resource-policy"] == "keep"
    assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"


def test_a_field_that_kubernetes_1_30_would_drop_is_left_out():
    assert "selectableFields" not in str(render({}, "gpu", "--kube-version=1.30"))
    assert "selectableFields" in str(render({}, "gpu", "--kube-version=1.31"))


def test_a_value_stands_in_for_looking_at_the_stored_versions():
    """Listing queues that are stored in v1beta1 takes our own webhook, before any replica is ready."""
    assert one(render({"publishNotReadyAddresses": True}), "Service")["spec"]["publishNotReadyAddresses"]
    assert "publishNotReadyAddresses" not in one(render(), "Service")["spec"]

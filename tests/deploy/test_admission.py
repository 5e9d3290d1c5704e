"""The chart's webhooks and guards on a real API server. No replica runs, so a fail-closed call is refused."""

import pytest
import yaml

from extender.kube.errors import ForbiddenError
from extender.kube.resources import CONFIG_MAPS, MUTATING_WEBHOOKS
from extender.manifests.inputs import inputs_for
from extender.manifests.pod_webhooks import pod_webhooks
from extender.manifests.registration import WebhookTarget
from tests.deploy.configurations import kueue
from tests.harness import job, pod, until
from tests.harness.chart import CHART, NAME
from tests.harness.device_config import settings_with
from tests.server.accounts import account, guarded_tenant

ALLOCATION = {"hami.io/vgpu-devices-allocated": "GPU-a-0,NVIDIA,3000,30:;"}


def webhook_for(api, obj, namespace=None):
    """Name the fail-closed webhook to which a new object is sent, if there is one."""
    flags = (f"--namespace={namespace or api.namespace}", "--dry-run=server", "--filename=-")
    text = api.kubectl("create", *flags, stdin=yaml.dump(obj), check=False)
    if "created (server dry run)" in text:
        return None
    assert 'failed calling webhook "' in text, text
    return text.split('failed calling webhook "')[1].split(".")[0]


def profiles(api, release):
    config = yaml.safe_load(api.get(CONFIG_MAPS, release.key)["data"]["scheduler.yaml"])
    return [profile["schedulerName"] for profile in config["profiles"]]


def test_a_pool_leaves_other_namespaces_to_hamis_scheduler_until_it_is_lifted(api, release):
    inside, outside = api.namespace, api.add_namespace()
    values = {"replicas": 0, "crds": {"install": False}}
    pool = {"nodeSelector": {"pool": "new"}, "namespaces": [inside]}
    release.install(NAME, CHART, values=values | {"config": {"pool": pool}})
    assert profiles(api, release) == ["vgpu-extender"]
    guarded_tenant(api)
    until(lambda: webhook_for(api, pod("p", gpu=1)))
    for scheduler in ("default-scheduler", "hami-scheduler", "vgpu-extender"):
        assert webhook_for(api, pod("p", gpu=1, scheduler=scheduler)) == "cards"
        assert webhook_for(api, pod("p", gpu=1, scheduler=scheduler), outside) is None
    assert webhook_for(api, job("j", queue="q")) == "hold-jobs"
    assert webhook_for(api, job("j", queue="q"), outside) is None

    hami = account(api, "hami", ["pods", "pods/binding"], kind="ClusterRole")
    ours, theirs = (
        api.create(pod("bound", scheduler="none") | {"metadata": {"name": "bound", "namespace": namespace}})
        for namespace in (inside, outside)
    )
    with pytest.raises(ForbiddenError, match="guard-pods"):
        hami.annotate(ours, ALLOCATION)
    with pytest.raises(ForbiddenError, match="guard-bindings"):
        hami.bind(ours, "a", "GPU-a-0,NVIDIA,3000,30:;", lock=False)
    hami.annotate(theirs, ALLOCATION)
    hami.bind(theirs, "a", "GPU-a-0,NVIDIA,3000,30:;", lock=False)
    assert api.get(theirs)["spec"]["nodeName"] == "a"

    release.helm("upgrade", NAME, CHART, values=values)
    assert profiles(api, release) == ["hami-scheduler", "vgpu-extender"]
    until(lambda: webhook_for(api, pod("p", gpu=1, scheduler="vgpu-extender"), outside) == "cards")
    assert webhook_for(api, pod("p", gpu=1, scheduler="another")) is None


def test_whole_cards_that_a_vendors_own_plugin_may_serve_do_not_depend_on_us(api):
    settings = settings_with(config={"routeWholeCards": ["birentech.com/gpu"]})
    hooks = pod_webhooks(inputs_for(settings, WebhookTarget("kube-system")))
    assert [hook["failurePolicy"] for hook in hooks] == ["Fail", "Ignore"]
    telling = [hook | {"failurePolicy": "Fail"} for hook in hooks]  # So a call to either one shows.
    api.create(MUTATING_WEBHOOKS, {"metadata": {"name": "pod-webhooks"}, "webhooks": telling})
    until(lambda: webhook_for(api, pod("p", gpu=1)))
    for resource, scheduler, hook in [
        ("amd.com/gpu", "", "plain-pods"),
        ("amd.com/gpu", "hami-scheduler", "cards"),
        ("amd.com/gpumem", "", "cards"),
        ("birentech.com/gpu", "", "cards"),
        ("metax-tech.com/gpu", "", None),
        ("huawei.com/Ascend310P-memory", "volcano", None),
    ]:
        assert webhook_for(api, pod("p", limits={resource: 1}, scheduler=scheduler)) == hook, resource


def test_kueues_namespace_selector_and_frameworks_decide_what_is_queued(api, release):
    chosen = api.add_namespace({"queued": "true"})
    config = kueue(
        manageJobsWithoutQueueName=True,
        managedJobsNamespaceSelector={"matchLabels": {"queued": "true"}},
        integrations={"frameworks": ["pod"]},
    )
    release.install(NAME, CHART, values={"replicas": 0, "crds": {"install": False}, "kueueConfig": config})
    assert until(lambda: webhook_for(api, pod("p"), chosen)) == "hold-pods"
    assert webhook_for(api, pod("p")) is None
    assert webhook_for(api, job("j"), chosen) is None

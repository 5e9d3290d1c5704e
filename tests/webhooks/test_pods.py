"""The pod webhook, behind the real API server."""

import json
import ssl
from base64 import b64decode
from contextlib import closing
from dataclasses import replace
from http.client import HTTPSConnection

import pytest

from extender.config.settings import ConfigPaths, load_settings
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.nvidia import NVIDIA
from extender.kube.errors import ApiError
from extender.kube.resources import MUTATING_WEBHOOKS
from extender.sync.mode import DevicePluginMode
from extender.webhooks.pods import PodHook
from extender.webhooks.review import Review
from extender.webhooks.routes import MAX_BODY_BYTES
from tests.harness import container, job, pod
from tests.scheduler.mutations import NOT_CALLS, mutations, rich_pod

IGNORE = {"hami.io/webhook": "ignore"}


def limits(obj):
    written = obj["spec"]["containers"][0]["resources"].get("limits", {})
    return {name.partition("/")[2]: value for name, value in written.items()}


def test_pods_with_cards_get_our_profile_and_hamis_defaults(cluster):
    cases = [
        ({"containers": [container(dcu=1), container("b", gpu=1)]}, {"dcunum": "1"}, "two vendors' cards"),
        ({"gpu": 1}, {"gpu": "1"}, ""),
        ({"gpumem": 3000}, {"gpu": "1", "gpumem": "3k"}, ""),
        ({"gpumem": "4Gi"}, {"gpu": "1", "gpumem": "4096"}, "4Gi is taken as 4096"),
        ({"gpumem": 10, "gpucores": 150}, {"gpu": "1", "gpumem": "10", "gpucores": "100"}, "taken as 100"),
        ({"dcu": 1, "annotations": {"vgpu-extender/movable": "yes"}}, {"dcunum": "1"}, "will not be moved"),
        (
            {"dcu": 1, "annotations": {"hami.io/node-scheduler-policy": "pack"}},
            {"dcunum": "1"},
            "default policy",
        ),
    ]
    for n, (asked, written, _) in enumerate(cases):
        created = cluster.create(pod(f"p{n}", **asked))
        assert (limits(created), created["spec"]["schedulerName"]) == (written, "hami-scheduler")
    manifest = json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [pod(f"w{n}", **c[0]) for n, c in enumerate(cases)]}
    )
    # With this flag kubectl fails on warnings, and so we get to see them.
    output = cluster.kubectl("create", "-f-", "--warnings-as-errors", stdin=manifest, check=False)
    assert all(warning in output for _, _, warning in cases)
    assert output.count("Warning:") == 5


def test_other_pods_are_left_alone(cluster):
    elsewhere = pod("elsewhere", gpumem=100)
    elsewhere["metadata"]["namespace"] = cluster.add_namespace(IGNORE)
    for obj in (
        pod("plain"),
        pod("zero", gpu=0),
        pod("ignored", gpumem=100, labels=IGNORE),
        pod("other", gpumem=100, scheduler="other"),
        elsewhere,
    ):
        created = cluster.create(obj)
        assert limits(created) == limits(obj)
        assert created["spec"]["schedulerName"] == obj["spec"].get("schedulerName", "default-scheduler")


def test_what_can_never_run_is_refused_at_creation(cluster):
    privileged = container("root") | {"securityContext": {"privileged": True}}
    for asked, message in [
        ({"gpumem_percentage": 120}, "must be from 0 to 100"),
        ({"dcu": 2, "dcumem": 1000}, "only one DCU can be sliced.*hygon.com/dcumem"),
        ({"init": [container("load", dcu=1, dcumem=1000)]}, "init container.*hygon.com/dcumem"),
        ({"gpu": 1, "spec": {"nodeName": "a"}}, "pod has node assigned"),
        ({"gpu": 1, "init": [privileged]}, "container root is privileged"),
        ({"limits": {"cambricon.com/vmlu": 1}, "scheduler": "hami-scheduler"}, "Cambricon"),
        ({"gpu": 1, "limits": {"huawei.com/Ascend910B": 1}}, "Ascend cards"),
    ]:
        with pytest.raises(ApiError, match=message):
            cluster.create(pod("p", **asked))


def test_a_copy_of_a_running_pod_loses_its_allocation_and_gets_its_own(cluster):
    cluster.add_node("a", cards=2)
    first = cluster.running(cluster.create(pod("first", gpu=1)))
    copy = cluster.create(
        pod("copy", gpu=1, **{part: first["metadata"][part] for part in ("labels", "annotations")})
    )
    assert not [
        key for part in ("labels", "annotations") for key in copy["metadata"].get(part, ()) if "hami" in key
    ]
    assert cluster.slices(cluster.running(copy)) != cluster.slices(first)


async def test_environment_and_runtime_class_follow_hamis_config_and_are_written_once():
    vendor = replace(NVIDIA, overwrite_env=True, core_policy="force", runtime_class_name="nvidia")
    hook = PodHook(
        replace(load_settings(ConfigPaths()), devices=DeviceSettings((vendor,))), DevicePluginMode()
    )
    obj = pod("p", containers=[container(gpu=1, limits={"nvidia.com/priority": 1}), container("plain")])
    for _ in range(2):
        await hook.mutate(Review("CREATE", "Pod", "default", {}, obj, None))
    assert obj["spec"]["runtimeClassName"] == "nvidia"
    assert [[f"{v['name']}={v['value']}" for v in each["env"]] for each in obj["spec"]["containers"]] == [
        ["CUDA_TASK_PRIORITY=1", "GPU_CORE_UTILIZATION_POLICY=force"],
        ["GPU_CORE_UTILIZATION_POLICY=force", "NVIDIA_VISIBLE_DEVICES=none"],
    ]


def test_a_broken_review_gets_a_4xx(cluster):
    authority = cluster.get(MUTATING_WEBHOOKS, "vgpu-extender")["webhooks"][0]["clientConfig"]["caBundle"]
    tls = ssl.create_default_context(cadata=b64decode(authority).decode())
    port = cluster.extender.webhook_port

    def review(kind, obj):
        return {
            "request": {
                "uid": "u",
                "operation": "CREATE",
                "kind": {"kind": kind},
                "namespace": cluster.namespace,
                "userInfo": {"username": "me"},
                "object": obj,
            }
        }

    queue = {
        "apiVersion": "kueue.x-k8s.io/v1beta1",
        "kind": "ClusterQueue",
        "metadata": {},
        "spec": {"cohort": "c"},
    }
    valid = {
        "/mutate-pod": review("Pod", rich_pod()),
        "/mutate-queued": review("Pod", pod("p", queue="q", gpu=1)),
        "/validate-queued": review("Job", job("j", queue="q", job_spec={"suspend": True})),
        "/mutate-workload": review("Workload", {"metadata": {}, "spec": {"podSets": [{"count": 1}]}}),
        "/convert": {
            "request": {"uid": "u", "desiredAPIVersion": "kueue.x-k8s.io/v1beta2", "objects": [queue]}
        },
    }
    faults = []
    with closing(HTTPSConnection("127.0.0.1", port, timeout=10, context=tls)) as connection:

        def status(path, body):
            connection.request("POST", path, body)
            with connection.getresponse() as response:
                response.read()
                return response.status

        for path, call in valid.items():
            assert status(path, json.dumps(call)) == 200, path
            # A ConversionReview has a way of its own to report a failure.
            refused = {200, 400} if path == "/convert" else {400}
            assert {status(path, body) for body in NOT_CALLS} == refused, path
            faults += [
                f"{path}: {change}"
                for change, body in mutations(call)
                if status(path, body) not in (200, 400)
            ]
        assert status("/mutate-pod", b" " * (MAX_BODY_BYTES + 1)) == 413
    assert not faults, "\n".join(faults)


def test_while_we_are_down_only_pods_with_cards_are_blocked(cluster):
    cluster.add_node("a")
    cluster.extender.kill()
    for asked in ({"gpu": 1}, {"dcu": 1}, {"init": [container("load", gpumem=100)]}):
        with pytest.raises(ApiError, match="failed calling webhook"):
            cluster.create(pod("blocked", **asked))
    cluster.running(
        cluster.create(pod("plain", cpu=1, annotations={"hami.io/node-scheduler-policy": "spread"}))
    )
    cluster.create(pod("zero", gpu=0))
    cluster.create(pod("ignored", gpu=1, labels=IGNORE, scheduler="none"))

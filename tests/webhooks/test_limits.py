"""The webhooks under large and absurd input."""

import base64
import io
from dataclasses import replace

import orjson
import pytest
from aiohttp.test_utils import TestClient, TestServer

from extender.config.settings import ConfigPaths, load_settings
from extender.kube.errors import ApiError
from extender.sync.mode import DevicePluginMode
from extender.values import selectors
from extender.webhooks import routes
from extender.webhooks.pods import PodHook
from tests.controllers.admission import add_queue, pending, start
from tests.harness import container, job, pod


@pytest.fixture
async def post():
    hook = PodHook(
        replace(load_settings(ConfigPaths()), scheduler_name="ours", route_cpu_pods=True), DevicePluginMode()
    )
    async with TestClient(TestServer(routes.webhook_app({"/mutate-pod": hook.mutate}))) as client:

        async def send(path, body):
            response = await client.post(path, data=io.BytesIO(body) if isinstance(body, bytes) else body)
            return response.status, await response.text()

        yield send


async def verdict(post, obj, old=None):
    status, text = await post(
        "/mutate-pod", orjson.dumps({"request": {"uid": "u", "object": obj, "oldObject": old}})
    )
    assert status == 200, text
    return orjson.loads(text)["response"]


def term(values=1, expressions=1, value="node"):
    expression = {"key": "kubernetes.io/hostname", "operator": "In", "values": [value] * values}
    return {"matchExpressions": [expression] * expressions}


def required(*terms):
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": affinity}}


def preferred(*terms):
    weighted = [{"weight": 1, "preference": each} for each in terms]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": weighted}}}


RULES_PAST_A_LIMIT = [
    ({"nodeSelector": {f"k{n}": "v" for n in range(2001)}}, "at most 2000 requirements"),
    ({"tolerations": [{"operator": "Exists"}] * 257}, "at most 256 tolerations"),
    *(
        (affinity(*terms), message)
        for affinity in (required, preferred)
        for terms, message in [
            ([{}] * 1001, "at most 1000 terms"),
            ([term(expressions=1001)] * 2, "at most 2000 requirements"),
            ([term(values=10_001)] * 2, "at most 20000 values"),
            ([term(value="9" * 254)], "at most 253 characters"),
        ]
    ),
]


@pytest.mark.parametrize(("spec", "message"), RULES_PAST_A_LIMIT)
async def test_node_rules_past_a_limit_are_refused_only_with_cards(post, spec, message):
    assert message in (await verdict(post, pod("p", gpu=1, spec=spec)))["status"]["message"]
    assert (await verdict(post, pod("p", cpu=1, spec=spec)))["allowed"]


async def test_a_list_of_5000_hosts_is_accepted(post):
    spec = required(term(values=5000))
    assert (await verdict(post, pod("p", gpu=1, spec=spec)))["allowed"]
    assert selectors.parse_node_rules(spec).selects("a", {"kubernetes.io/hostname": "node"})


async def test_too_many_containers_are_refused_only_with_cards(post):
    plain = [container(cpu=1)] * 2000
    refused = await verdict(post, pod("p", containers=[*plain, container(gpu=1)]))
    assert "at most 1024 containers" in refused["status"]["message"]
    left_alone = await verdict(post, pod("p", containers=plain))
    assert (left_alone["allowed"], "patch" in left_alone) == (True, False)


async def test_the_largest_review_gets_its_patch(post):
    env = [{"name": f"V{n:06}"} for n in range(3 * 2**20 // 19)]
    obj = pod("p", containers=[container(gpumem=1000) | {"env": env}])  # It is given a count.
    patch = orjson.loads(base64.b64decode((await verdict(post, obj, obj))["patch"]))
    values = {operation["path"]: operation["value"] for operation in patch}
    assert values["/spec/schedulerName"] == "ours"
    assert values["/spec/containers"][0]["env"] == env


@pytest.mark.parametrize(
    ("path", "unit", "count", "message"),
    [
        ("/mutate-pod", b" ", 30_000_000, "at most 8 MiB"),
        ("/convert", b" ", routes.MAX_CONVERSION_BYTES + 1, "at most 32 MiB"),
        ("/convert", b"{},", 10_000_000, "at most 3000000 commas"),
    ],
)
async def test_a_body_past_a_limit_is_refused_undecoded(post, monkeypatch, path, unit, count, message):
    monkeypatch.delattr(routes, "decode_in_steps")
    status, text = await post(path, unit * count)
    assert (status, message in text) == (413, True)


async def test_a_body_of_unstated_length_has_the_same_limit(post):
    async def chunks():
        for _ in range(9):
            yield b" " * 2**20

    assert await post("/mutate-pod", chunks()) == (413, "a review may have at most 8 MiB (8388608 bytes)\n")


async def test_a_list_larger_than_any_admission_review_is_converted(post):
    def queues(version, field):
        common = {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": "ClusterQueue"}
        return [common | {"metadata": {"name": "q" * 900}, "spec": {field: str(n)}} for n in range(10_000)]

    request = {"desiredAPIVersion": "kueue.x-k8s.io/v1beta2", "objects": queues("v1beta1", "cohort")}
    _, text = await post("/convert", orjson.dumps({"request": request}))
    assert orjson.loads(text)["response"]["convertedObjects"] == queues("v1beta2", "cohortName")


def test_absurd_figures_are_refused_while_everyone_else_runs(cluster):
    for name in "ab":
        cluster.add_node(name)
    for asked in ({"gpu": "1e40"}, {"gpu": "1e400"}, {"gpumem": "1e40"}, {"gpu": 1, "cpu": "1e400"}):
        with pytest.raises(ApiError, match=r"denied the request.*(at most|limit of)"):
            cluster.create(pod("absurd", **asked))
    bypassing = {"labels": {"hami.io/webhook": "ignore"}, "scheduler": "hami-scheduler"}
    largest = {"gpu": 1, "gpumem": 2**24}
    cluster.unschedulable(cluster.create(pod("largest", **largest)), "needs 16777216 MiB")
    cluster.create(pod("bypassing", gpu="1e40", **bypassing))
    cluster.unschedulable("bypassing", "at most 10000")
    cluster.running(cluster.create(pod("ordinary", gpumem=1000)))
    add_queue(cluster)
    absurd = job("absurd", queue="q", gpu="1e40")
    with pytest.raises(ApiError, match="at most 10000"):
        cluster.create(absurd)
    absurd["spec"]["template"]["metadata"]["labels"] |= bypassing["labels"]
    cluster.create(absurd)
    pending(cluster, "absurd", "at most 10000")
    start(cluster, "next", gpu=1, gpumem=1000)

"""The worst inputs at the edges: those past a limit, and the largest that each limit accepts.

A case builds its input at a given size and returns a callable that handles it once. Build it anew for each
measurement, since the product caches what it has read. A callable that pauses returns its longest step.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import orjson
from aiohttp.test_utils import TestServer

from bench.speed.worst_case.timing import collecting_as_the_server_does
from extender.config.files import ConfigError, validate
from extender.config.settings import ConfigPaths, load_settings
from extender.devices import allocations, filters, requests
from extender.devices.cards import CardKind
from extender.devices.settings import DeviceSettings
from extender.devices.slices import RequestError
from extender.devices.vendors.mig_formats import MAX_RECORDS, MIG_ALLOCATIONS
from extender.devices.vendors.nvidia import NVIDIA
from extender.kube.large_json import decode_in_steps
from extender.kube.pacing import run_paced
from extender.replay.comparison import Comparison, ReplayPlan
from extender.replay.contenders import named
from extender.replay.objects import node_object, pod_object
from extender.replay.scenario import Scenario
from extender.replay.trace import Trace, TraceError, TracePod
from extender.sandbox.description import Description
from extender.sync.mode import DevicePluginMode
from extender.sync.pods import read_pod
from extender.values import selectors
from extender.values.objects import Json, Key
from extender.webhooks import routes
from extender.webhooks.pods import PodHook

Case = Callable[[], object]

_DEVICES = DeviceSettings()
_ONE_CARD = {"name": "main", "resources": {"limits": {NVIDIA.count_resource: "1"}}}
_MIB = 2**20


def _refused(error: type[Exception], text: str, work: Case) -> Case:
    def run() -> None:
        try:
            work()
        except error as refusal:
            if text not in str(refusal):
                raise AssertionError(f"the refusal does not name the limit: {refusal}") from refusal
        else:
            raise AssertionError("the input was accepted")

    return run


def _read(containers: list[Json], annotations: dict[str, str]) -> requests.PodRequest:
    return requests.read_request({"containers": containers}, annotations, _DEVICES)


def _sized_container(number: int) -> Json:
    """No two have the same quantities, so that no cache helps."""
    amounts = {"cpu": f"{number + 1}m", "memory": f"{number + 1}Ki"}
    return {"name": f"c{number}", "resources": {"limits": amounts, "requests": dict(amounts)}}


def absurd_count(exponent: int) -> Case:
    container = {"name": "main", "resources": {"limits": {NVIDIA.count_resource: f"1e{exponent}"}}}
    return _refused(RequestError, NVIDIA.count_resource, partial(_read, [container], {}))


def too_many_types(count: int) -> Case:
    annotations = {NVIDIA.use_type_annotation: ",".join(f"T{n}" for n in range(count))}
    return _refused(RequestError, str(filters.MAX_TYPES), partial(_read, [_ONE_CARD], annotations))


def most_types(count: int) -> Case:
    """Both lists are full, and are matched against 50 models."""
    types = ",".join(f"{n}-".ljust(filters.MAX_ENTRY_LENGTH, "x") for n in range(count - 1))
    annotations = {NVIDIA.use_type_annotation: f"{types},A", NVIDIA.nouse_type_annotation: f"{types},B"}
    kinds = [CardKind(NVIDIA, f"NVIDIA A{n}", 1000) for n in range(50)]

    def run() -> None:
        [wanted] = _read([_ONE_CARD], annotations).slices
        assert all(map(wanted.filter.accepts_kind, kinds))

    return run


def most_uuids(count: int) -> Case:
    uuids = ",".join(f"GPU-{n:036}" for n in range(count))
    annotations = {NVIDIA.use_uuid_annotation: uuids, NVIDIA.nouse_uuid_annotation: uuids}

    def run() -> None:
        request = _read([_ONE_CARD] * requests.MAX_DEVICE_CONTAINERS, annotations)
        hash(request)
        assert len(request.slices[0].filter.use_uuids) == count

    return run


def most_containers(count: int) -> Case:
    containers = [_ONE_CARD, *map(_sized_container, range(count - 1))]

    def run() -> None:
        assert _read(containers, {}).container_count == count

    return run


def most_node_rules(values: int) -> Case:
    """Terms, requirements and values are all at their limits together."""
    terms = values * selectors.MAX_TERMS // selectors.MAX_VALUES
    each = selectors.MAX_VALUES // selectors.MAX_REQUIREMENTS
    expression = {"key": "k", "operator": "In", "values": [f"node-{n}" for n in range(each)]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [expression] * 2}] * terms}
    spec = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}

    def run() -> None:
        assert len(selectors.parse_node_rules(spec).terms) == terms

    return run


def _bound_pod(containers: list[Json], allocation: str, *, readable: bool, records: str = "") -> Case:
    metadata = {
        "namespace": "default",
        "uid": "u",
        "resourceVersion": "1",
        "creationTimestamp": "2025-01-01T00:00:00Z",
        "annotations": {NVIDIA.allocated_annotation: allocation}
        | ({MIG_ALLOCATIONS: records} if records else {}),
    }
    pod = {"metadata": metadata, "spec": {"nodeName": "a", "containers": containers}}

    def run() -> None:
        booking = read_pod(Key("default", "p"), pod, _DEVICES, ("ours",)).booking
        assert booking is not None
        assert booking.usage if readable else booking.unnamed

    return run


def bound_pod_of_many_containers(count: int) -> Case:
    return _bound_pod([_ONE_CARD, *map(_sized_container, range(count))], "a,NVIDIA,1,0:;", readable=True)


def bound_pod_of_many_resources(count: int) -> Case:
    container = {"name": "wide", "resources": {"limits": {f"a/r{n}": str(n) for n in range(count)}}}
    return _bound_pod([_ONE_CARD, container], "a,NVIDIA,1,0:;", readable=True)


def forged_allocation(count: int) -> Case:
    text = "".join(f"GPU-{n % 128},NVIDIA,9999999999,9999999999:" for n in range(count))
    return _bound_pod([_ONE_CARD], text, readable=count <= allocations.MAX_SLICES)


def _longest_step(work: Callable[[], Awaitable[None]]) -> float:
    """Run the work with the server's garbage collection, and return the most CPU of one turn of the loop."""

    async def watch() -> float:
        task = asyncio.ensure_future(work())
        longest, before = 0.0, time.thread_time()
        while not task.done():
            await asyncio.sleep(0)
            now = time.thread_time()
            longest, before = max(longest, now - before), now
        task.result()
        return longest

    with collecting_as_the_server_does():
        return asyncio.run(watch())


def _webhook_call(path: str, review: Json, status: int, text: bytes) -> Case:
    """Post a review over loopback, from another thread so that only the server's CPU is counted."""
    body = orjson.dumps(review)

    def post(port: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", path, body)
            response = connection.getresponse()
            assert (response.status, text in response.read()) == (status, True)

    async def call() -> None:
        hook = PodHook(
            replace(load_settings(ConfigPaths()), scheduler_name="ours", route_cpu_pods=True),
            DevicePluginMode(),
        )
        async with TestServer(routes.webhook_app({"/mutate-pod": hook.mutate})) as server:
            await asyncio.to_thread(post, server.port)

    return partial(_longest_step, call)


def _pod_review(containers: list[Json], *, update: bool = False) -> Json:
    pod = {"metadata": {"name": "p"}, "spec": {"containers": containers}}
    return {"request": {"uid": "u", "object": pod, "oldObject": pod if update else None}}


def _container_with_env(size: int) -> Json:
    return _ONE_CARD | {"env": [{"name": f"V{n:06}"} for n in range(size // 19)]}


def oversized_body(size: int) -> Case:
    """At a tenth of 30 MB the body is within the limit, and gets an answer."""
    review = _pod_review([_container_with_env(size)])
    if size > routes.MAX_BODY_BYTES:
        return _webhook_call("/mutate-pod", review, 413, str(routes.MAX_BODY_BYTES).encode())
    return _webhook_call("/mutate-pod", review, 200, b'"patch"')


def review_of_many_variables(size: int) -> Case:
    return _webhook_call(
        "/mutate-pod", _pod_review([_container_with_env(size)], update=True), 200, b'"patch"'
    )


def review_of_many_containers(size: int) -> Case:
    containers = [_sized_container(n) for n in range(size // 125)]
    return _webhook_call("/mutate-pod", _pod_review(containers, update=True), 200, b'"allowed":true')


def review_of_many_resources(count: int) -> Case:
    amounts = {f"a/{n}": "1" for n in range(count)}
    container = {"name": "wide", "resources": {"limits": amounts, "requests": amounts}}
    return _webhook_call("/mutate-pod", _pod_review([container]), 200, b'"allowed":true')


def conversion_of_a_list(count: int) -> Case:
    fields = {f"f:field{n}": {} for n in range(25)}
    queue = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "LocalQueue",
        "metadata": {"name": "q", "managedFields": [{"fieldsV1": fields}], "annotations": {"a": "x" * 400}},
        "status": {"flavorsUsage": [{"name": "f", "resources": [{"name": "cpu", "total": "1"}]}]},
    }
    request = {"uid": "u", "desiredAPIVersion": "kueue.x-k8s.io/v1beta1", "objects": [queue] * count}
    return _webhook_call("/convert", {"request": request}, 200, b'"flavorUsage"')


def page_of_large_pods(count: int) -> Case:
    """The client decodes a page of a list, and a watch event, in this way."""
    body = orjson.dumps({"items": [{"spec": {"containers": [_container_with_env(3 * _MIB)]}}] * count})
    pages = []  # Freeing a page is the informer's work.

    async def decode() -> None:
        pages.append(await run_paced(decode_in_steps([body])))
        assert len(pages[-1]["items"]) == count

    return partial(_longest_step, decode)


def huge_sandbox(count: int) -> Case:
    content = {"nodes": [{"name": "a", "replicas": count}]}
    return _refused(ConfigError, "10000", partial(validate, Description, content, Path("nodes.yaml")))


def trace_of_one_tiny_pod(node_count: int) -> Case:
    trace = Trace()
    for number in range(node_count):
        name = f"node-{number}"
        trace.nodes[name] = node_object(NVIDIA, name, 64_000, 262_144, [("T4", 15360)] * 2), "nodes"
    trace.pods.append(TracePod(pod_object("tiny", 0, 0, {NVIDIA.memory_resource: 1}, {}, ""), "pods"))
    return _refused(
        TraceError,
        "at most 1,000",
        lambda: Comparison(Scenario(trace, _DEVICES), [named("value")], ReplayPlan()).run(),
    )


def forged_mig_records(count: int) -> Case:
    placed = {"profile": "1g.5gb", "placement": {"start": 0, "size": 1}}
    records = [{"deviceIndex": n, "gpuUUID": f"GPU-{n % 128}"} | placed for n in range(count)]
    text = "".join(f"GPU-{n % 128},NVIDIA,1,1:" for n in range(count))
    return _bound_pod([_ONE_CARD], text, readable=True, records=orjson.dumps(records).decode())


CASES: dict[str, tuple[int, Callable[[int], Case]]] = {
    "a card count of 1e400": (400, absurd_count),
    "30,000 card types": (30_000, too_many_types),
    "the most card types": (filters.MAX_TYPES, most_types),
    "the most UUIDs": (filters.MAX_UUIDS, most_uuids),
    "the most containers": (requests.MAX_CONTAINERS, most_containers),
    "the largest node affinity": (selectors.MAX_VALUES, most_node_rules),
    # These two fill the 1.5 MiB that etcd stores of one object.
    "a bound pod of 10,000 containers": (10_000, bound_pod_of_many_containers),
    "a bound pod of 80,000 resources": (80_000, bound_pod_of_many_resources),
    "a forged allocation of 300,000 slices": (300_000, forged_allocation),
    "the largest allocation": (allocations.MAX_SLICES, forged_allocation),
    "the most MIG records": (MAX_RECORDS, forged_mig_records),
    "a webhook body of 30 MB": (30_000_000, oversized_body),
    "a review of two 3 MiB pods, in variables": (3 * _MIB, review_of_many_variables),
    "a review of two 3 MiB pods, in containers": (3 * _MIB, review_of_many_containers),
    "a review of a container with 200,000 resources": (200_000, review_of_many_resources),
    "a conversion of 30,000 LocalQueues": (30_000, conversion_of_a_list),
    "a page of ten 3 MiB pods": (10, page_of_large_pods),
    "a sandbox of 1e9 nodes": (10**9, huge_sandbox),
    "a trace of one 1 MiB pod": (10, trace_of_one_tiny_pod),
}

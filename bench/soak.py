"""Whether the server's memory stays flat over many pod lifetimes.

    python -m bench.soak

The real server runs in this process, and is called over HTTP. A real API server would take hours, so a
small store stands in for it, and this file plays kube-scheduler, kubelet and the Job controller.
It exits with 1 if memory grows by more than 2% between a fifth of the run and its end.
"""

import argparse
import asyncio
import gc
import random
import socket
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import uvloop

from bench.faults import work
from extender.config.settings import ConfigPaths, load_settings
from extender.jobs.framework.registry import KINDS
from extender.kube import resources as r
from extender.kube.client import Client, WriteGuard
from extender.kube.errors import ConflictError, NotFoundError
from extender.queueing.keys import WORKLOAD
from extender.sandbox import hami
from extender.sandbox.nodes import objects_of
from extender.server.listeners import Address
from extender.server.process import Options, Process
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.timestamps import format_time
from tests.harness import job, pod

TOLERANCE = 1.02
_AT_ONCE = 32
_CHECKPOINTS = 10
# Sizes that never repeat would spend most of the run filling bounded caches, which would hide a leak.
_SIZES = range(1000, 9000, 250)


def merged(obj: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    obj = obj if isinstance(obj, dict) else {}
    return {k: merged(obj.get(k), v) if k in patch else v for k, v in (obj | patch).items() if v is not None}


def selected(obj: Json, query: Mapping[str, str]) -> bool:
    label, _, value = query.get("labelSelector", "").partition("=")
    name = query.get("fieldSelector", "").partition("=")[2]
    return labels_of(obj).get(label, "") == value and name in ("", key_of(obj).name)


class Store(Client):
    """Versions, preconditions, finalizers and watches. It keeps nothing of what has been deleted."""

    def __init__(self) -> None:
        super().__init__(None, "soak")
        self.objects: defaultdict[str, dict[Key, Json]] = defaultdict(dict)
        self._version = 1
        self._watches: defaultdict[str, list[asyncio.Queue[bytes]]] = defaultdict(list)

    def guarded(self, guard: WriteGuard) -> Client:
        return self

    async def call(self, method: str, path: str, body: Any = None, **options: Any) -> Json:
        await asyncio.sleep(0)
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" and parts[2:] else ("", parts)
        plural, name, subresource = (*parts, "", "")[:3]
        if method == "GET" and not name:
            items = [obj for obj in self.objects[plural].values() if selected(obj, options["query"])]
            answer = {"metadata": {"resourceVersion": str(self._version)}, "items": items}
        elif plural == "events":
            answer = {}
        elif "dryRun" in options.get("query", {}):
            answer = body
        elif not name:
            if key_of(body) in self.objects[plural]:
                raise ConflictError(409, path)
            made = {"uid": str(uuid.uuid4()), "creationTimestamp": format_time(time.time()), "generation": 1}
            answer = self._put(plural, merged(body, {"metadata": made}))
        elif (answer := self.objects[plural].get(Key(namespace, name))) is None:
            raise NotFoundError(404, path)
        elif method != "GET":
            answer = self._put(plural, self._written(method, subresource, answer, body))
        return orjson.loads(orjson.dumps(answer))

    def _written(self, method: str, subresource: str, obj: Json, body: Json) -> Json:
        if (body.get("metadata") or {}).get("resourceVersion") not in (
            None,
            obj["metadata"]["resourceVersion"],
        ):
            raise ConflictError(409, "the object has changed")
        if method == "DELETE":
            return merged(obj, {"metadata": {"deletionTimestamp": format_time(time.time())}})
        if subresource == "binding":
            return merged(obj, {"metadata": body["metadata"], "spec": {"nodeName": body["target"]["name"]}})
        return merged(obj, body) if method == "PATCH" else body

    def _put(self, plural: str, obj: Json) -> Json:
        self._version += 1
        obj = merged(obj, {"metadata": {"resourceVersion": str(self._version)}})
        gone = "deletionTimestamp" in obj["metadata"] and not obj["metadata"].get("finalizers")
        self.objects[plural][key_of(obj)] = obj
        if gone:
            del self.objects[plural][key_of(obj)]
        event = orjson.dumps({"type": "DELETED" if gone else "MODIFIED", "object": obj})
        for watch in self._watches[plural]:
            watch.put_nowait(event)
        return obj

    async def watch(
        self, resource: r.Resource, version: str, _: str = "", **query: str
    ) -> AsyncGenerator[Json]:
        self._watches[resource.plural].append(events := asyncio.Queue())
        while True:
            if selected((event := orjson.loads(await events.get()))["object"], query):
                yield event

    async def once(self, resource: r.Resource, key: Key, holds: Callable[[Json], object]) -> Json:
        async with asyncio.timeout(120):
            while not holds(obj := self.objects[resource.plural][key]):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return obj


class Lives:
    """Plain and queued pods and Jobs that run, and pods that are deleted after a refusal or with a hold."""

    def __init__(self, store: Store, session: aiohttp.ClientSession) -> None:
        self._store = store
        self._session = session
        self._rng = random.Random(1)

    async def live(self, numbers: Iterator[int]) -> None:
        store, rng = self._store, self._rng
        for number in numbers:
            fate = rng.choices(("plain", "queued", "job", "refused", "abandoned"), (10, 4, 2, 2, 2))[0]
            size = 2 * work.CARD_MIB if fate == "refused" else rng.choice(_SIZES)
            queue = rng.choice(work.QUEUES) if fate in ("queued", "job") else ""
            key = Key(work.NAMESPACE, f"p{number}")
            obj = (job if fate == "job" else pod)(
                key.name, queue=queue, scheduler="hami-scheduler", gpu=1, gpumem=size
            )
            obj["metadata"]["namespace"] = key.namespace
            if queue:
                next(kind for kind in KINDS if kind.kind == obj["kind"]).suspend(obj)
            if fate == "job":
                await store.create(r.JOBS, obj)
                started = await store.once(r.JOBS, key, lambda job: not job["spec"]["suspend"])
                obj = merged(started["spec"]["template"], {"metadata": key._asdict()})
            await store.create(r.PODS, obj | {"status": {"phase": "Pending"}})
            obj = await store.once(r.PODS, key, lambda pod: not pod["spec"].get("schedulingGates"))
            if fate in ("refused", "abandoned"):
                await self._call("filter", Pod=obj, NodeNames=work.NODES.names)
            else:
                await self._run(key, await self._schedule(obj))
            await store.delete(r.PODS, key)
            if fate == "job":
                await store.delete(r.JOBS, key)
            if queue:
                await store.delete(r.WORKLOADS, Key(key.namespace, annotations_of(obj)[WORKLOAD]))

    async def _schedule(self, obj: Json) -> str:
        key, uid = key_of(obj), obj["metadata"]["uid"]
        async with asyncio.timeout(120):
            while True:
                if names := (await self._call("filter", Pod=obj, NodeNames=work.NODES.names))["NodeNames"]:
                    scores = await self._call("prioritize", Pod=obj, NodeNames=names)
                    node = max(scores, key=lambda each: each["Score"])["Host"] if scores else names[0]
                    bind = {"PodNamespace": key.namespace, "PodName": key.name, "PodUID": uid, "Node": node}
                    if not (await self._call("bind", **bind))["Error"]:
                        return node
                await asyncio.sleep(0.05)

    async def _run(self, key: Key, node: str) -> None:
        served = {"metadata": {"annotations": {hami.NVIDIA.to_allocate: ";"}}, "status": {"phase": "Running"}}
        await self._store.patch(r.PODS, key, served)
        await self._store.patch(r.NODES, Key("", node), {"metadata": {"annotations": {hami.LOCK: None}}})
        await self._store.patch(r.PODS, key, {"status": {"phase": "Succeeded"}})

    async def _call(self, verb: str, **body: object) -> Any:
        async with self._session.post(f"/{verb}", data=orjson.dumps(body), raise_for_status=True) as answer:
            return orjson.loads(await answer.read())


def free_address() -> Address:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return Address(*probe.getsockname())


def memory() -> tuple[float, int]:
    """Resident MiB, and Python's live blocks, in which a leak of one object per pod would stand out."""
    gc.collect()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024, sys.getallocatedblocks()


async def soak(pods: int) -> bool:
    store, stop, listen = Store(), asyncio.Event(), free_address()
    await store.create(r.NAMESPACES, {"metadata": {"name": work.NAMESPACE}})
    kinds = {each.kind: each for each in vars(r).values() if isinstance(each, r.Resource)}
    for obj in (*objects_of(work.NODES), *work.queues()):
        scope = {"namespace": work.NAMESPACE} if obj["kind"] == r.LOCAL_QUEUES.kind else {}
        await store.create(kinds[obj["kind"]], merged(obj, {"metadata": scope}))
    paths = ConfigPaths()
    options = Options(None, "kube-system", paths, listen, free_address(), free_address(), None, "", "soak")
    samples = []
    print("| Pod lifetimes | Resident MiB | Python blocks |\n| --- | --- | --- |")
    async with (
        asyncio.TaskGroup() as group,
        aiohttp.ClientSession(f"http://127.0.0.1:{listen.port}") as session,
    ):
        group.create_task(Process(store, load_settings(paths), options).run(stop))
        await asyncio.sleep(3)
        lives, step = Lives(store, session), pods // _CHECKPOINTS
        for done in range(step, pods + 1, step):
            numbers = iter(range(done - step, done))
            await asyncio.gather(*(lives.live(numbers) for _ in range(_AT_ONCE)))
            await asyncio.sleep(1)
            samples.append(memory())
            print(f"| {done} | {samples[-1][0]:.1f} | {samples[-1][1]} |", flush=True)
        stop.set()
    return all(last <= TOLERANCE * early for early, last in zip(samples[1], samples[-1], strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pods", type=int, default=100_000)
    sys.exit(not uvloop.run(soak(parser.parse_args().pods)))

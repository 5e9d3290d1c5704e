"""The API client for code that has no event loop: the sandbox itself, tests and benchmarks."""

import asyncio
import threading
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from extender.kube.client import connect
from extender.kube.errors import NotFoundError
from extender.kube.resources import CRDS, Resource
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of

T = TypeVar("T")


class BlockingClient:
    """Lets code without an event loop call the API server, as in `run(client.get(...))`.

    Its `client` lives on an event loop in a thread of its own.
    """

    def __init__(self, kubeconfig: Path, agent: str = "sandbox") -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name=agent, daemon=True)
        self._thread.start()
        self._stack = AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []
        self._resources: dict[tuple[str, str], tuple[Resource, bool]] = {}
        self.client = self.run(self._stack.enter_async_context(connect(kubeconfig, agent)))

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def run_all(self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Run calls side by side, a few at a time. The first failure is raised once all have ended."""

        async def gather() -> list[T]:
            turns = asyncio.Semaphore(16)

            async def in_turn(coroutine: Coroutine[Any, Any, T]) -> T:
                async with turns:
                    return await coroutine

            tasks = [asyncio.create_task(in_turn(coroutine)) for coroutine in coroutines]
            await asyncio.gather(*tasks, return_exceptions=True)
            return [task.result() for task in tasks]

        return self.run(gather())

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine in the background until `close`."""
        self._loop.call_soon_threadsafe(lambda: self._tasks.append(self._loop.create_task(coroutine)))

    def items(self, resource: Resource, namespace: str = "", **query: str) -> list[Json]:
        return self.run(self.client.items(resource, namespace, **query))

    def discover(self, api_version: str, kind: str) -> tuple[Resource, bool]:
        """Find the resource that serves a kind, and whether it is namespaced."""
        if (api_version, kind) not in self._resources:
            path = Resource(api_version, "", "").path(Key("", ""))
            for entry in self.run(self.client.call("GET", path))["resources"]:
                if "/" not in entry["name"]:
                    resource = Resource(api_version, entry["kind"], entry["name"])
                    self._resources[api_version, resource.kind] = resource, entry["namespaced"]
        if (api_version, kind) not in self._resources:
            raise NotFoundError(404, f"the API server has no kind {kind} in {api_version}")
        return self._resources[api_version, kind]

    def apply(self, obj: Json, namespace: str = "default") -> Json:
        """Server-side apply. A CRD is served by the time this returns."""
        resource, namespaced = self.discover(obj["apiVersion"], obj["kind"])
        key = key_of(obj)
        key = Key((key.namespace or namespace) if namespaced else "", key.name)
        return self.run(self._apply(resource, key, obj))

    async def _apply(self, resource: Resource, key: Key, obj: Json) -> Json:
        applied = await self.client.call(
            "PATCH",
            resource.path(key),
            obj,
            query={"fieldManager": "sandbox", "force": "true", "fieldValidation": "Strict"},
            content_type="application/apply-patch+yaml",
        )
        async with asyncio.timeout(30):
            while resource == CRDS and not is_true(applied, "Established"):
                await asyncio.sleep(0.02)
                applied = await self.client.get(CRDS, key)
        return applied

    def close(self) -> None:
        self.run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._stack.aclose()

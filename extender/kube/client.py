"""A small API client over raw JSON. Errors are mapped, and throttled calls retried, here alone."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from aiohttp.abc import AbstractStreamWriter

from extender.kube.credentials import Transport, open_transport
from extender.kube.errors import ApiError, NotFoundError, NotLeadingError, UncertainError, error_for
from extender.kube.large_json import decode_in_steps
from extender.kube.pacing import Pacer, run_paced
from extender.kube.resources import Resource
from extender.values.objects import Json, Key, key_of

TIMEOUT = 15.0
_PAGE_SIZE = 100
_THROTTLED_ATTEMPTS = 6
_JSON = "application/json"

# Awaited before each write. It returns a check, which must still be true just before the bytes go out.
WriteGuard = Callable[[], Awaitable[Callable[[], bool]]]


class _GuardedBody(aiohttp.BytesPayload):
    """A request body that is sent only if we may still write.

    aiohttp writes a body once it has a connection, which is the last moment at which a request can be
    stopped.
    """

    def __init__(self, data: bytes, allowed: Callable[[], bool]) -> None:
        super().__init__(data)
        self._allowed = allowed

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if not self._allowed():
            raise NotLeadingError
        await super().write_with_length(writer, content_length)


class LineSplitter:
    """Finds the lines of a stream. A line stays a list of chunks, so that a long one is never copied."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[list[bytes]]:
        """Return the lines that end in this chunk."""
        *ends, rest = chunk.split(b"\n")
        lines = []
        for end in ends:
            lines.append([*self._unfinished, end])
            self._unfinished = []
        if rest:
            self._unfinished.append(rest)
        return lines


class Client:
    """Reads, writes and watches Kubernetes objects as plain JSON. A failed call raises an `ApiError`."""

    def __init__(self, transport: Transport, agent: str, guard: WriteGuard | None = None) -> None:
        self._guard = guard
        self._transport = transport
        self._agent = agent
        self.calls: Counter[tuple[str, int]] = Counter()  # by method and status; 0 is no answer

    def guarded(self, guard: WriteGuard) -> "Client":
        """Return a client on the same connections that asks the guard before each write."""
        client = Client(self._transport, self._agent, guard)
        client.calls = self.calls
        return client

    def reserved(self) -> "Client":
        """Return a client on connections of its own, whose calls never wait behind this one's."""
        transport = replace(self._transport, session=self._transport.reserved_session)
        client = Client(transport, self._agent, self._guard)
        client.calls = self.calls
        return client

    async def get(self, resource: Resource, key: Key) -> Json:
        return await self.call("GET", resource.path(key))

    async def find(self, resource: Resource, key: Key) -> Json | None:
        """Get an object, or None if it does not exist."""
        try:
            return await self.get(resource, key)
        except NotFoundError:
            return None

    async def pages(self, resource: Resource, namespace: str = "", **query: str) -> AsyncIterator[Json]:
        """List objects consistently, page by page. `query` takes `labelSelector` and `fieldSelector`."""
        query["limit"] = str(_PAGE_SIZE)
        path, accept = resource.path(Key(namespace, "")), _accept(resource, "PartialObjectMetadataList")
        while True:
            page = await self.call("GET", path, query=query, accept=accept, timeout=60)
            page["items"] = page.get("items") or []
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def items(self, resource: Resource, namespace: str = "", **query: str) -> list[Json]:
        return [item async for page in self.pages(resource, namespace, **query) for item in page["items"]]

    async def create(self, resource: Resource, obj: Json, **query: str) -> Json:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        path = resource.path(Key(obj["metadata"].get("namespace", ""), ""))
        return await self.call("POST", path, body, query=query)

    async def replace(self, resource: Resource, obj: Json, subresource: str = "") -> Json:
        """Write the whole object. Its `resourceVersion` is the precondition."""
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        return await self.call("PUT", resource.path(key_of(obj), subresource), body)

    async def patch(
        self, resource: Resource, key: Key, patch: Json | list[Json], subresource: str = ""
    ) -> Json:
        """Patch an object. A mapping is sent as a merge patch, and a list as a JSON patch."""
        flavor = "json" if isinstance(patch, list) else "merge"
        path = resource.path(key, subresource)
        return await self.call("PATCH", path, patch, content_type=f"application/{flavor}-patch+json")

    async def delete(self, resource: Resource, key: Key, uid: str = "", **options: Any) -> None:
        """Delete an object, if it is still there. `options` are DeleteOptions fields."""
        if uid:
            options["preconditions"] = {"uid": uid}
        try:
            await self.call("DELETE", resource.path(key), options)
        except NotFoundError:
            return

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = TIMEOUT,
        attempts: int = _THROTTLED_ATTEMPTS,
    ) -> Json:
        """Make one call and decode its answer. A throttled call is tried up to `attempts` times."""
        data = None if body is None else orjson.dumps(body)
        limit = aiohttp.ClientTimeout(total=timeout)
        formats = {"Content-Type": content_type, "Accept": accept}
        while True:
            attempts -= 1
            payload = await self._payload(method, data)
            try:
                async with self._send(method, path, query, payload, formats, limit) as response:
                    chunks = [chunk async for chunk in response.content.iter_any()]
            except NotLeadingError:
                if attempts <= 0:
                    raise
                continue  # The right to write ran out during the wait for a connection, and may be renewed.
            if response.status < 300:
                return await _decode(chunks)
            # Only a 429 is known to have changed nothing, so only it is safe to repeat for a write.
            if response.status != 429 or attempts <= 0:
                raise _failure(response.status, b"".join(chunks))
            wait = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(wait) if wait.isdecimal() else 0.5, 5) * random.uniform(0.5, 1))

    async def watch(
        self, resource: Resource, version: str, namespace: str = "", **query: str
    ) -> AsyncGenerator[Json]:
        """Yield the events after `version`, until the server ends the watch."""
        seconds = random.randint(300, 600)
        query |= {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(seconds)
        # Bookmarks come about once a minute, so a longer silence means a dead connection.
        limit = aiohttp.ClientTimeout(total=seconds + 30, sock_connect=10, sock_read=150)
        path = resource.path(Key(namespace, ""))
        formats = {"Accept": _accept(resource, "PartialObjectMetadata")}
        async with self._send("GET", path, query, None, formats, limit) as response:
            if response.status != 200:
                raise _failure(response.status, await response.read())
            lines, pacer = LineSplitter(), Pacer()
            async for chunk in response.content.iter_chunked(2**16):
                for line in lines.feed(chunk):
                    event = await _decode(line)
                    if event["type"] == "ERROR":
                        raise error_for(event["object"].get("code", 500), event["object"].get("message", ""))
                    if len(line) > 2:
                        await pacer.pause()  # The caller's work on a large event gets a step of its own.
                    yield event
                    if pacer.is_due():
                        await pacer.pause()  # A backlog must not starve the request handlers.

    async def _payload(self, method: str, data: bytes | None) -> bytes | _GuardedBody | None:
        """Return the body to send. For a guarded write, wait for the guard first."""
        if self._guard is None or method == "GET":
            return data
        allowed = await self._guard()
        if not allowed():
            raise NotLeadingError
        return _GuardedBody(data or b"{}", allowed)

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        data: bytes | _GuardedBody | None,
        formats: Mapping[str, str],
        limit: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request. A network failure, also while the answer is read, becomes an `UncertainError`."""
        configuration = self._transport.configuration
        headers = await self._transport.headers()
        headers |= {**formats, "User-Agent": self._agent, "Accept-Encoding": "identity"}
        try:
            async with self._transport.session.request(
                method,
                configuration.host.rstrip("/") + path,
                params=query,
                data=data,
                headers=headers,
                timeout=limit,
                proxy=configuration.proxy,
                server_hostname=configuration.tls_server_name,
            ) as response:
                self.calls[method, response.status] += 1
                yield response
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error.__cause__, NotLeadingError):
                raise NotLeadingError from None
            self.calls[method, 0] += 1
            cause = str(error) or type(error).__name__
            raise UncertainError(0, f"no answer from the API server to {method} {path}: {cause}") from error


@asynccontextmanager
async def connect(kubeconfig: Path | None, agent: str = "vgpu-extender") -> AsyncIterator[Client]:
    async with open_transport(kubeconfig) as transport:
        yield Client(transport, agent)


def _accept(resource: Resource, partial_kind: str) -> str:
    return f"{_JSON};as={partial_kind};g=meta.k8s.io;v=v1" if resource.metadata_only else _JSON


async def _decode(chunks: list[bytes]) -> Json:
    try:
        decoded: Json = await run_paced(decode_in_steps(chunks))
    except ValueError as error:
        start = b"".join(chunks[:2])[:80]
        raise UncertainError(0, f"the API server's answer is not JSON: {start!r}") from error
    return decoded


def _failure(status: int, content: bytes) -> ApiError:
    try:
        message = orjson.loads(content)["message"]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        message = f"HTTP {status}: {content[:200].decode(errors='replace').strip()}"
    return error_for(status, message)

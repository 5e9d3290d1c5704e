"""A loopback HTTP proxy between the extenders and the API server, which misbehaves on demand."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
import orjson
import yaml
from aiohttp import web

from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.processes import HOST

THROTTLED, FAILED, LOST = "429s", "500s", "lost replies"
CALM = dict.fromkeys((THROTTLED, FAILED, LOST), 0.005)


class FaultyProxy:
    def __init__(self, plane: ControlPlane, rng: random.Random) -> None:
        self.rates: dict[str, float] = {}  # the share of calls that meets each fault
        self.injected: Counter[str] = Counter()
        self._plane = plane
        self._rng = rng
        self._port = plane.workspace.free_port()
        self._watches: dict[asyncio.Transport, str] = {}
        self._expired: Counter[str] = Counter()
        config = yaml.safe_load(plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://{HOST}:{self._port}"}
        self.kubeconfig = plane.workspace.folder / f"faulty-{self._port}.kubeconfig"
        self.kubeconfig.write_text(yaml.safe_dump(config))

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        connector = aiohttp.TCPConnector(ssl=self._plane.tls, limit=0)
        url = f"https://{HOST}:{self._plane.api_server.port}"
        async with aiohttp.ClientSession(
            url, connector=connector, timeout=aiohttp.ClientTimeout()
        ) as session:
            self._session = session
            runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, HOST, self._port).start()
            try:
                yield
            finally:
                await runner.cleanup()

    def cut_watches(self, *, expire: bool) -> None:
        """With `expire`, each is told on its return that its version is too old."""
        for transport, path in list(self._watches.items()):
            if not transport.is_closing():
                self._expired[path] += expire
                self.injected["cut watches"] += 1
                transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        transport = request.transport
        with suppress(aiohttp.ClientError, OSError):
            if transport is not None and (response := await self._answer(request, transport)) is not None:
                return response
        if transport is not None:
            transport.abort()
        return web.Response()

    async def _answer(
        self, request: web.BaseRequest, transport: asyncio.Transport
    ) -> web.StreamResponse | None:
        body, watching = await request.read(), "watch" in request.query
        if watching and self._expired[request.path] > 0:
            self._expired[request.path] -= 1
            self.injected["410s"] += 1
            return web.Response(body=orjson.dumps({"type": "ERROR", "object": _status(410)}) + b"\n")
        fault = next((name for name, rate in self.rates.items() if self._rng.random() < rate), "")
        if fault:
            self.injected[fault] += 1
        if fault == THROTTLED:
            return web.json_response(_status(429), status=429, headers={"Retry-After": "1"})
        # Half of the 500s come after the API server has done the work.
        if fault == FAILED and self._rng.random() < 0.5:
            return web.json_response(_status(500), status=500)
        passed_on = ("Authorization", "Content-Type", "Accept", "Accept-Encoding")
        headers = {name: request.headers[name] for name in passed_on if name in request.headers}
        async with self._session.request(
            request.method, request.rel_url, data=body, headers=headers
        ) as answer:
            if fault:
                return web.json_response(_status(500), status=500) if fault == FAILED else None
            if not watching:
                return web.Response(body=await answer.read(), status=answer.status)
            stream = web.StreamResponse(status=answer.status)
            await stream.prepare(request)
            self._watches[transport] = request.path
            try:
                async for chunk in answer.content.iter_any():
                    await stream.write(chunk)
            finally:
                del self._watches[transport]
            return stream


def _status(code: int) -> dict[str, object]:
    return {"kind": "Status", "code": code, "message": f"injected {code}"}

"""The dashboard's routes: the page's files, and the three questions that the page asks."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath

import orjson
from aiohttp import web

from extender.answers.errors import QuestionError
from extender.answers.explanation import Explanation
from extender.dashboard.guards import add_security_headers, refuse_strangers
from extender.dashboard.snapshots import Snapshots
from extender.inspection.explain import Target
from extender.kube.errors import ApiError, ForbiddenError, NotFoundError

Explainer = Callable[[Target], Awaitable[Explanation]]

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")  # Names become part of a path on the API server.


def dashboard_app(snapshots: Snapshots, explain: Explainer) -> web.Application:
    routes = _Routes(snapshots, explain)
    app = web.Application(middlewares=[refuse_strangers])
    app.on_response_prepare.append(add_security_headers)
    app.router.add_get("/", routes.file)
    app.router.add_get("/static/{name}", routes.file)
    app.router.add_get("/api/overview", routes.overview)
    app.router.add_get("/api/node", routes.node)
    app.router.add_get("/api/explanation", routes.explanation)
    return app


class _Routes:
    def __init__(self, snapshots: Snapshots, explain: Explainer) -> None:
        self._snapshots = snapshots
        self._explain = explain
        self._explaining = asyncio.Lock()  # One search at a time, however many pages are open.
        self._files = {
            file.name: file.read_bytes()
            for file in (files("extender.dashboard") / "static").iterdir()
            if PurePath(file.name).suffix in _CONTENT_TYPES
        }

    async def file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound
        content_type = _CONTENT_TYPES[PurePath(name).suffix]
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8")

    async def overview(self, request: web.Request) -> web.Response:
        """Say how fresh the data is, and send the overview unless the page has this `version` already."""
        snapshots = self._snapshots
        await snapshots.refresh()
        answer: dict[str, object] = {
            "whyStale": snapshots.why_stale,
            "ageSeconds": round(snapshots.age_seconds),
        }
        latest = snapshots.latest
        if latest.version != request.query.get("version"):
            answer |= {"version": latest.version, "overview": orjson.Fragment(latest.overview)}
        return _json(orjson.dumps(answer))

    async def node(self, request: web.Request) -> web.Response:
        """Send one node's cards and slices, as of the latest overview."""
        name, latest = request.query.get("name", ""), self._snapshots.latest
        if name not in latest.nodes:
            raise web.HTTPNotFound(text=f"The map has no node {name!r}.")
        return _json(latest.nodes[name])

    async def explanation(self, request: web.Request) -> web.Response:
        """Send what `explain --json` prints for a Workload or a pod."""
        kind, namespace, name = (request.query.get(key, "") for key in ("kind", "namespace", "name"))
        if kind not in ("workload", "pod"):
            raise web.HTTPBadRequest(text=f"kind: expected workload or pod, not {kind!r}")
        for key, value in (("namespace", namespace), ("name", name)):
            if not _OBJECT_NAME.fullmatch(value):
                raise web.HTTPBadRequest(text=f"{key}: expected a Kubernetes name, not {value!r}")
        try:
            async with self._explaining:
                explanation = await self._explain(Target(namespace, name, kind))
        except NotFoundError as error:
            raise web.HTTPNotFound(text=str(error)) from error
        except ForbiddenError as error:
            raise web.HTTPForbidden(text=str(error)) from error
        except (ApiError, QuestionError) as error:
            raise web.HTTPBadGateway(text=str(error)) from error
        return _json(orjson.dumps(explanation.as_json()))


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")

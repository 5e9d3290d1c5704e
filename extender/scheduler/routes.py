"""The HTTP side of the extender protocol."""

from collections.abc import Awaitable, Callable

import orjson
from aiohttp import web

from extender.kube.pacing import run_paced
from extender.placement.refusals import Refusal
from extender.scheduler.binding import Binder, BindError
from extender.scheduler.calls import (
    MAX_BODY_BYTES,
    CallError,
    LongCall,
    read_bind_call,
    read_envelope_in_steps,
    read_long_call,
    read_nodes_call,
    read_pod_field,
    reading,
)
from extender.scheduler.handlers import ExtenderHandlers
from extender.scheduler.preemption import PodPreemptor
from extender.values.objects import Json

Verb = Callable[[Json], Awaitable[object]]
ShortCut = Callable[[LongCall], list[Json] | None]  # answers in place of a verb, or returns None


def scheduler_app(
    handlers: ExtenderHandlers, binder: Binder, preemptor: PodPreemptor, obstacle: Callable[[], str]
) -> web.Application:
    """Build the routes that kube-scheduler calls.

    `obstacle` says why we cannot schedule now, if so. kube-scheduler retries such an `Error` on a timer.
    """

    async def filter_(envelope: Json) -> object:
        call = read_nodes_call(envelope)
        return {"Error": reason} if (reason := obstacle()) else handlers.filter(call)

    async def prioritize(envelope: Json) -> object:
        call = read_nodes_call(envelope)
        return [] if obstacle() else handlers.prioritize(call)

    async def prioritize_plain(envelope: Json) -> object:
        call = read_nodes_call(envelope)
        return [] if obstacle() else handlers.prioritize_plain(call)

    async def bind(envelope: Json) -> object:
        call = read_bind_call(envelope)
        if reason := obstacle():
            return {"Error": reason}
        try:
            await binder.bind(*call)
        except BindError as error:
            return {"Error": str(error).replace("%", " percent")}
        return {"Error": ""}

    async def preempt(envelope: Json) -> object:
        obj, proposals = read_pod_field(envelope), _read_victims(envelope)
        pod = handlers.read(obj)
        accepted = {}
        if not isinstance(pod, Refusal) and not obstacle():
            accepted = await preemptor.check_proposals(
                pod, obj["spec"], {n: v[0] for n, v in proposals.items()}
            )
        return {
            "NodeNameToMetaVictims": {
                node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": proposals[node][1]}
                for node, uids in accepted.items()
            }
        }

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    routes: dict[str, Verb] = {
        "/filter": filter_,
        "/prioritize": prioritize,
        "/cpu/prioritize": prioritize_plain,
        "/bind": bind,
        "/preempt": preempt,
    }
    short_cuts: dict[str, ShortCut] = {
        "/prioritize": lambda call: [] if obstacle() else handlers.prioritize_without_names(call),
        "/cpu/prioritize": handlers.prioritize_plain_without_names,
    }
    for path, verb in routes.items():
        app.router.add_post(path, _handler(verb, short_cuts.get(path)))
    return app


def _read_victims(envelope: Json) -> dict[str, tuple[list[str], int]]:
    """Read by node the victims' UIDs, and how many budgets they violate."""
    with reading("the victims"):
        nodes = envelope.get("nodenametometavictims") or envelope.get("nodenametovictims") or {}
        return {
            node: (
                [str(pod.get("UID") or pod["metadata"]["uid"]) for pod in (victims or {}).get("Pods") or ()],
                int((victims or {}).get("NumPDBViolations") or 0) % 2**63,
            )
            for node, victims in nodes.items()
        }


def _handler(verb: Verb, short_cut: ShortCut | None) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        too_large = {"Error": f"the body is larger than {MAX_BODY_BYTES} bytes"}
        if (request.content_length or 0) > MAX_BODY_BYTES:
            return _reply(too_large, 413)
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _reply(too_large, 413)
        except (web.RequestPayloadError, ConnectionError) as error:
            return _reply({"Error": f"the body cannot be read: {error}"}, 400)
        try:
            long_call = read_long_call(body) if short_cut else None
            answer: object = short_cut(long_call) if short_cut and long_call else None
            if answer is None:
                answer = await verb(await run_paced(read_envelope_in_steps([body])))
            return _reply(answer)
        except (CallError, orjson.JSONEncodeError) as error:
            return _reply({"Error": str(error)}, 400)

    return handle


def _reply(content: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(content), status=status, content_type="application/json")

"""The HTTPS side of the webhooks."""

from collections.abc import Awaitable, Callable, Mapping

import orjson
from aiohttp import web

from extender.kube.errors import ApiError
from extender.values.objects import Json
from extender.webhooks.conversion import convert
from extender.webhooks.review import Hook, answer

# An AdmissionReview holds two objects of at most 3 MiB. A ConversionReview can hold a whole list.
MAX_BODY_BYTES = 32 * 2**20


def webhook_app(hooks: Mapping[str, Hook]) -> web.Application:
    async def conversion(review: Json) -> Json:
        return convert(review)

    def admission(hook: Hook) -> Callable[[Json], Awaitable[Json]]:
        return lambda review: answer(review["request"], hook)

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/convert", _handler(conversion))
    for path, hook in hooks.items():
        app.router.add_post(path, _handler(admission(hook)))
    return app


def _handler(respond: Callable[[Json], Awaitable[Json]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            reply = orjson.dumps(await respond(orjson.loads(await request.read())))
        except ApiError as error:  # The registration's failurePolicy decides.
            return web.Response(status=503, text=f"a look-up failed: {error}\n")
        # The API server sends only objects that it has decoded, so these come from some other caller.
        except (
            AttributeError,
            KeyError,
            TypeError,
            ValueError,
            web.RequestPayloadError,
            ConnectionError,
        ) as error:
            return web.Response(status=400, text=f"not a well-formed review: {error!r:.200}\n")
        return web.Response(body=reply, content_type="application/json")

    return handle

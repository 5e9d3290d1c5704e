"""The HTTPS side of the webhooks."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from aiohttp import web

from extender.kube.errors import ApiError
from extender.kube.large_json import Leftovers, decode_in_steps, encode_in_pieces
from extender.kube.pacing import Pacer, run_paced
from extender.values.objects import Json
from extender.values.steps import Steps
from extender.webhooks.conversion import convert
from extender.webhooks.queue_objects import FINALIZER_PATH, add_finalizer
from extender.webhooks.review import Hook, answer

# An AdmissionReview has two objects of at most 3 MiB. A ConversionReview can have a whole list.
MAX_BODY_BYTES = 8 * 2**20
MAX_CONVERSION_BYTES = 32 * 2**20
# Memory goes by values, not bytes. They are counted before decoding, as commas and opening brackets.
MAX_BODY_VALUES = 3_000_000

QUESTION_PATH = "/answer"

_WRITE_BYTES = 2**18
# The API server sends only objects that it has decoded, so these mean that the caller is someone else.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)

# Takes a body's chunks and returns the reply's. What it decodes, it notes in the leftovers.
Responder = Callable[[list[bytes], Leftovers], Awaitable[list[bytes]]]


class _TooLargeError(Exception):
    """A body is past a limit. The message names it."""


async def _close_after_question(request: web.Request, response: web.StreamResponse) -> None:
    """Make the API server connect anew, so that a question which met a standby can reach the leader next."""
    if request.path == QUESTION_PATH:
        response.force_close()
        response.headers["Connection"] = "close"


def webhook_app(hooks: Mapping[str, Hook]) -> web.Application:
    """Serve each admission hook at its path, and the conversion and the finalizer, which need no settings."""
    app = web.Application()
    app.on_response_prepare.append(_close_after_question)
    app.router.add_post("/convert", partial(_handle, _respond_to_conversion, MAX_CONVERSION_BYTES))
    for path, hook in {FINALIZER_PATH: add_finalizer, **hooks}.items():
        app.router.add_post(path, partial(_handle, partial(_respond_to_admission, hook), MAX_BODY_BYTES))
    return app


async def _handle(respond: Responder, most_bytes: int, request: web.Request) -> web.StreamResponse:
    """Answer one call. Reading, decoding, freeing and writing all pause, since a tenant chooses the size."""
    leftovers = Leftovers()
    try:
        reply = await respond(await _read_body(request, most_bytes), leftovers)
    except _TooLargeError as error:
        return web.Response(status=413, text=f"{error}\n")
    except ApiError as error:  # The registration's failurePolicy decides.
        return web.Response(status=503, text=f"a look-up failed: {error}\n")
    except (*_MALFORMED, web.RequestPayloadError, ConnectionError) as error:
        return web.Response(status=400, text=f"not a well-formed review: {error!r:.200}\n")
    finally:
        await run_paced(leftovers.free())
    return await _write_reply(request, reply)


async def _read_body(request: web.Request, most_bytes: int) -> list[bytes]:
    too_long = f"a review may have at most {most_bytes // 2**20} MiB ({most_bytes} bytes)"
    if (request.content_length or 0) > most_bytes:
        raise _TooLargeError(too_long)
    chunks = []
    size = values = 0
    pacer = Pacer()
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        values += chunk.count(b",") + chunk.count(b"{") + chunk.count(b"[")
        if size > most_bytes:
            raise _TooLargeError(too_long)
        if values > MAX_BODY_VALUES:
            raise _TooLargeError(f"a review may have at most {MAX_BODY_VALUES} commas and opening brackets")
        if pacer.is_due():
            await pacer.pause()
    return chunks


async def _respond_to_admission(hook: Hook, body: list[bytes], leftovers: Leftovers) -> list[bytes]:
    review = await run_paced(decode_in_steps(body, leftovers))
    copy = await run_paced(decode_in_steps(body, leftovers))
    reply = await answer(review["request"], copy["request"]["object"], hook)
    return await run_paced(_encode(reply, levels=0))


async def _respond_to_conversion(body: list[bytes], leftovers: Leftovers) -> list[bytes]:
    review = await run_paced(decode_in_steps(body, leftovers))
    reply = await run_paced(convert(review))
    chunks = await run_paced(_encode(reply, levels=3))  # One converted object at a time.
    await run_paced(_empty(reply["response"].get("convertedObjects", [])))
    return chunks


def _empty(objects: list[Json]) -> Steps[None]:
    while objects:
        objects.pop()
        yield 0


def _encode(reply: Json, levels: int) -> Steps[list[bytes]]:
    """Encode a reply as chunks of at most `_WRITE_BYTES`."""
    chunks = []
    buffer = bytearray()
    for piece in encode_in_pieces(reply, levels):
        buffer += piece
        while len(buffer) > _WRITE_BYTES:
            chunks.append(bytes(buffer[:_WRITE_BYTES]))
            del buffer[:_WRITE_BYTES]
            yield 1
        yield 0
    return [*chunks, bytes(buffer)]


async def _write_reply(request: web.Request, chunks: list[bytes]) -> web.StreamResponse:
    """Send a reply. A long one goes chunk by chunk, because TLS encrypts each write in one step."""
    if len(chunks) == 1:
        return web.Response(body=chunks[0], content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    response.content_length = sum(map(len, chunks))
    with suppress(ConnectionError):  # The API server has given up on the call.
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0)
    return response

"""The least that an extender can do: parse the call, pass every node, and give one score.

python -m bench.speed.floor PORT
"""

import sys

import orjson
import uvloop
from aiohttp import web


async def filter_(request: web.Request) -> web.Response:
    names = orjson.loads(await request.read())["NodeNames"]
    return web.Response(body=orjson.dumps({"NodeNames": names}), content_type="application/json")


async def prioritize(request: web.Request) -> web.Response:
    names = orjson.loads(await request.read())["NodeNames"]
    return web.Response(body=orjson.dumps([{"Host": names[0], "Score": 10}]), content_type="application/json")


async def prioritize_plain(request: web.Request) -> web.Response:
    orjson.loads(await request.read())
    return web.Response(body=b"[]", content_type="application/json")


async def readyz(_: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**28)
    app.add_routes(
        [
            web.post("/filter", filter_),
            web.post("/prioritize", prioritize),
            web.post("/cpu/prioritize", prioritize_plain),
            web.get("/readyz", readyz),
        ]
    )
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())

"""Who gets an answer from the dashboard, and where it may listen."""

import re
from importlib.resources import files

import pytest
from aiohttp import test_utils, web
from typer.testing import CliRunner

from extender.cli.main import app
from extender.dashboard.guards import add_security_headers, refuse_strangers


async def hello(_request):
    return web.Response(text="hello")


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {}, 200),
        ("GET", {"Host": "localhost:9000"}, 200),
        ("GET", {"Host": "[::1]:8090"}, 200),
        ("GET", {"Host": "LOCALHOST"}, 200),
        ("GET", {"Sec-Fetch-Site": "none"}, 200),
        (
            "GET",
            {"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"},
            200,
        ),
        ("GET", {"Host": "rebound.example:8090"}, 403),
        ("GET", {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ("GET", {"Host": "localhost.example"}, 403),
        ("GET", {"Host": "127.0.0.1.example"}, 403),
        ("GET", {"Host": "192.0.2.1"}, 403),
        ("GET", {"Origin": "https://other.example"}, 403),
        ("GET", {"Origin": "null"}, 403),
        ("GET", {"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site"}, 403),
        ("POST", {}, 405),
        ("DELETE", {}, 405),
        ("OPTIONS", {}, 405),
    ],
)
async def test_only_a_get_from_its_own_page_is_answered(method, headers, status):
    guarded = web.Application(middlewares=[refuse_strangers])
    guarded.on_response_prepare.append(add_security_headers)
    guarded.router.add_route("*", "/", hello)
    async with test_utils.TestClient(test_utils.TestServer(guarded, host="127.0.0.1")) as client:
        response = await client.request(method, "/", headers=headers)
        assert (response.status, await response.text() == "hello") == (status, status == 200)
        assert "default-src 'none'; script-src 'self';" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("listen", "message"),
    [
        ("0.0.0.0:8090", "must be a loopback address"),
        ("[::]:8090", "must be a loopback address"),
        ("8090", "--listen: expected HOST:PORT"),
        ("127.0.0.1:8090", "missing.kubeconfig"),
    ],
)
def test_a_mistake_stops_the_command_before_it_listens(listen, message):
    done = CliRunner().invoke(app, ["dashboard", "--listen", listen, "--kubeconfig", "missing.kubeconfig"])
    assert (done.exit_code, message in done.stderr) == (1, True), done.output


def test_the_page_names_no_other_site():
    texts = [file.read_text() for file in (files("extender.dashboard") / "static").iterdir()]
    assert re.findall(r"\w+://[^\s\"']+", "\n".join(texts)) == ["http://www.w3.org/2000/svg"]  # a namespace

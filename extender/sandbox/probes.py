"""Plain HTTP calls to our own children on loopback, past any proxy in the environment."""

import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple

import orjson

from extender.sandbox.processes import HOST
from extender.values.objects import Json


class Reply(NamedTuple):
    """The status and body of an HTTP answer."""

    status: int
    text: str


def request(
    port: int,
    path: str,
    body: Json | bytes | None = None,
    tls: ssl.SSLContext | None = None,
    timeout: float = 60,
) -> Reply:
    """Send a GET or, with a body, a POST."""
    connection = (
        HTTPSConnection(HOST, port, timeout=timeout, context=tls)
        if tls
        else HTTPConnection(HOST, port, timeout=timeout)
    )
    content = orjson.dumps(body) if isinstance(body, dict) else body
    with closing(connection):
        connection.request(
            "GET" if body is None else "POST", path, content, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        return Reply(response.status, response.read().decode(errors="replace"))


def answers(port: int, path: str = "/readyz", tls: ssl.SSLContext | None = None, timeout: float = 60) -> bool:
    try:
        return request(port, path, tls=tls, timeout=timeout).status == 200
    except (OSError, HTTPException):
        return False

"""Keeping other web sites away from the dashboard, which reads the cluster with its user's credentials.

Listening on loopback is not enough, since any page in the user's browser can send requests there.
"""

import ipaddress
import re

from aiohttp import web
from aiohttp.typedefs import Handler

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:]+)\]|(?P<name>[a-z0-9.]+))(?::[0-9]{1,5})?")

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two the browser refuses to parse any string as markup, even for our own scripts.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@web.middleware
async def refuse_strangers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Pass on only a GET that comes from the dashboard's own page, the address bar or a local program."""
    host = request.headers.get("Host", "").lower()
    if not _names_loopback(host):
        raise web.HTTPForbidden(text="The dashboard answers only as localhost or a loopback address.")
    own_origin = f"http://{host}"
    is_own_origin = request.headers.get("Origin", own_origin) == own_origin
    is_own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    if not (is_own_origin and is_own_site):
        raise web.HTTPForbidden(
            text="The dashboard answers no other site. Type its address into the browser."
        )
    if request.method != "GET":
        raise web.HTTPMethodNotAllowed(request.method, ["GET"], text="The dashboard is read-only.")
    return await handler(request)


async def add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _names_loopback(host: str) -> bool:
    """Whether a Host header is one that no DNS record can point at us. The port may be a tunnel's."""
    found = _HOST.fullmatch(host)
    if found is None:
        return False
    name = found["ipv6"] or found["name"]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"

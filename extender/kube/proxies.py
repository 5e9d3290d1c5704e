"""Which proxy the environment names for an API server, by the rules of client-go."""

import os
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def environment_proxy(server: str) -> str | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY give for this URL, if any."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or _DEFAULT_PORTS.get(url.scheme)
    proxy = _variable(f"{url.scheme}_proxy")
    address = _address(host)
    if not proxy or host == "localhost" or (address is not None and address.is_loopback):
        return None
    for entry in _variable("no_proxy").lower().split(","):
        if _matches(entry.strip(), host, str(port)):
            return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _matches(entry: str, host: str, port: str) -> bool:
    """Whether an entry of NO_PROXY covers the server. It is `*`, a CIDR, or a host with an optional port."""
    if entry == "*":
        return True
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    name, wanted_port = _split_port(entry)
    if not name or wanted_port not in ("", port):
        return False
    if address is not None:
        return address == _address(name)
    if name.startswith((".", "*.")):  # These cover subdomains only.
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _split_port(entry: str) -> tuple[str, str]:
    if ":" not in entry or _address(entry) is not None:
        return entry, ""
    name, _, port = entry.rpartition(":")
    return name.strip("[]"), port

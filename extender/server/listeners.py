"""Addresses, and serving on them."""

import ipaddress
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from aiohttp import web


class StartError(Exception):
    """Why the process cannot start. The message is ready to print."""


class Address(NamedTuple):
    """A host and a port to listen on."""

    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_address(text: str, flag: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65536):
        raise StartError(f"{flag}: expected HOST:PORT with a port from 1 to 65535, not {text!r}")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def verbs_tls(
    address: Address, certificate: Path | None, key: Path | None, client_ca: Path | None
) -> ssl.SSLContext | None:
    """Build the TLS context for kube-scheduler's calls, which requires client certificates.

    Without certificates it returns None, and only a loopback address is allowed.
    """
    flags = "--tls-cert, --tls-key and --client-ca"
    if certificate is None or key is None or client_ca is None:
        if certificate or key or client_ca:
            raise StartError(f"{flags} must be given together")
        if not address.is_loopback:
            raise StartError(
                "--listen: whoever reaches /bind can bind any pod, "
                f"so it must be a loopback address unless {flags} are given"
            )
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # It trusts none of the system's authorities.
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(client_ca)
    except OSError as error:
        raise StartError(f"--client-ca: cannot use {client_ca}: {error.strerror}") from error
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise StartError(
            f"--tls-cert, --tls-key: cannot use {certificate} and {key}: {error.strerror}"
        ) from error
    return context


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve an application for the length of the block."""
    # A bind must stop waiting when kube-scheduler hangs up, since that gives the pod's cpu to others.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise StartError(f"cannot listen on {address.host}:{address.port}: {error.strerror}") from error
        yield
    finally:
        await runner.cleanup()

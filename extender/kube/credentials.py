"""Credentials and transport, from a kubeconfig or the pod's service account."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp


class CredentialsError(Exception):
    """The kubeconfig or the service account cannot be used. The message is ready to print."""


@dataclass(frozen=True)
class Transport:
    """An HTTP session to the API server, with the configuration that has its address and credentials."""

    session: aiohttp.ClientSession
    configuration: Any

    async def headers(self) -> dict[str, str]:
        # Asked for on every call, because tokens rotate.
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}


def environment_proxy(server: str) -> str | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY give for this URL, if any."""
    url = urlsplit(server)
    return None if proxy_bypass(url.hostname or "") else getproxies().get(url.scheme)


@asynccontextmanager
async def open_transport(kubeconfig: Path | None) -> AsyncIterator[Transport]:
    """Connect with the given kubeconfig, or else the pod's service account or the default kubeconfig."""
    # The package takes half a second to import, which offline commands should not pay.
    from kubernetes_asyncio import client, config

    configuration = client.Configuration()
    async with AsyncExitStack() as stack:
        try:
            if kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=configuration)
            else:
                loader = await config.load_kube_config(
                    str(kubeconfig) if kubeconfig else None,
                    client_configuration=configuration,
                    persist_config=False,
                )
                stack.callback(asyncio.create_task(config.refresh_token(loader, configuration)).cancel)
            # Left to aiohttp, the environment is read in a thread for every call.
            configuration.trust_env = False
            configuration.proxy = configuration.proxy or environment_proxy(configuration.host or "")
            api = await stack.enter_async_context(client.ApiClient(configuration))
        except Exception as error:  # The loader lets YAML, TLS and file errors through as they are.
            raise CredentialsError(f"cannot use {kubeconfig or 'the default kubeconfig'}: {error}") from error
        yield Transport(api.rest_client.pool_manager, configuration)

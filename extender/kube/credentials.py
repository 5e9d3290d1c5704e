"""Credentials and transport, from a kubeconfig or the pod's service account."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from extender.kube.exec_plugin import ExecPlugin
from extender.kube.proxies import environment_proxy

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

# Returns a new value for the Authorization header, or None if the last one still serves.
_Refresh = Callable[[], Awaitable[str | None]]


class CredentialsError(Exception):
    """The kubeconfig or the service account cannot be used. The message is ready to print."""


@dataclass(frozen=True)
class Transport:
    """HTTP sessions to the API server, with the configuration that has its address and credentials."""

    session: aiohttp.ClientSession
    reserved_session: aiohttp.ClientSession  # It shares no connection with `session`.
    configuration: Any

    async def headers(self) -> dict[str, str]:
        # Asked for on every call, because tokens rotate.
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}


@asynccontextmanager
async def open_transport(kubeconfig: Path | None) -> AsyncIterator[Transport]:
    """Connect as kubectl does: with this file, else $KUBECONFIG or ~/.kube/config, else the pod's account."""
    # The package takes half a second to import, which offline commands should not pay.
    from kubernetes_asyncio import client, config

    files = _files(kubeconfig)
    in_pod = kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ and not _any_exists(files)
    configuration = client.Configuration()
    async with AsyncExitStack() as stack:
        try:
            if in_pod:
                config.load_incluster_config(client_configuration=configuration)
            elif refresh := await _load_kubeconfig(files, configuration):
                stack.callback(asyncio.create_task(_keep_fresh(refresh, configuration)).cancel)
            # Left to aiohttp, the environment is read in a thread for every call.
            configuration.trust_env = False
            configuration.proxy = configuration.proxy or environment_proxy(configuration.host or "")
            shared = await stack.enter_async_context(client.ApiClient(configuration))
            reserved = await stack.enter_async_context(client.ApiClient(configuration))
        except Exception as error:  # The loader lets YAML, TLS and file errors through as they are.
            source = "the pod's service account" if in_pod else files
            raise CredentialsError(f"cannot use {source}: {error}") from error
        yield Transport(shared.rest_client.pool_manager, reserved.rest_client.pool_manager, configuration)


def current_namespace(kubeconfig: Path | None) -> str:
    """Return the namespace that kubectl would use. Call it once `open_transport` has accepted the file."""
    files = _files(kubeconfig)
    if not _any_exists(files):
        return _OWN_NAMESPACE.read_text().strip()
    return str(_loader(files)[1].current_context["context"].get("namespace") or "default")


def _files(kubeconfig: Path | None) -> str:
    return str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")


def _any_exists(files: str) -> bool:
    return any(os.path.exists(os.path.expanduser(name)) for name in files.split(os.pathsep))  # noqa: PTH110, PTH111


def _loader(files: str) -> tuple[Any, Any]:
    """Merge a list of files, and return the result and a loader for its current context."""
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merger: Any = KubeConfigMerger(files)
    # kubectl takes the current context from the first file that has one, and the package from the last.
    contexts = (content.get("current-context") for content in merger.config_files.values())
    return merger, KubeConfigLoader(merger.config, next(filter(None, contexts), None), config_base_path=None)


async def _load_kubeconfig(files: str, configuration: Any) -> _Refresh | None:
    """Fill in the configuration from a list of files, and return what renews its token, if anything does."""
    if not _any_exists(files):
        raise FileNotFoundError("there is no such file")
    merger, loader = _loader(files)
    entry = merger.config["users"].get_with_name(loader.current_context["context"].get("user"), safe=True)
    user = (entry.value.get("user") if entry else None) or {}
    refresh: _Refresh | None = loader.load_gcp_token if loader.provider == "gcp" else None
    if section := user.pop("exec", None):
        plugin = ExecPlugin(section, Path(entry.path).parent.absolute())
        user.update(await plugin.credentials())
        refresh = partial(_token_from, plugin) if "token" in user else None
    await loader.load_and_set(configuration)
    return refresh


async def _token_from(plugin: ExecPlugin) -> str | None:
    return f"Bearer {(await plugin.credentials())['token']}" if plugin.is_due() else None


async def _keep_fresh(refresh: _Refresh, configuration: Any) -> None:
    while True:
        await asyncio.sleep(_REFRESH_SECONDS)
        try:
            if token := await refresh():
                configuration.api_key["BearerToken"] = token
        except Exception as error:
            log.warning("cannot renew the token for the API server, and will try again: %s", error)

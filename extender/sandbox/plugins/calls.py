"""What all plugins share: how Allocate fails, and how it talks to the API server."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from extender.kube.client import Client
from extender.kube.errors import ApiError, UncertainError
from extender.kube.resources import NODES, PODS
from extender.values.objects import Json, Key, key_of

T = TypeVar("T")


class AllocateError(Exception):
    """Allocate has failed. Kubelet fails the pod with this message."""


class WrongPodError(AllocateError):
    """Allocate has spent the slices of another pod than the one that the kubelet was admitting."""


async def read_node(client: Client, name: str) -> Json:
    return await persist(lambda: client.get(NODES, Key("", name)))


async def read_pod(client: Client, key: Key) -> Json:
    return await persist(lambda: client.get(PODS, key))


async def annotate(client: Client, pod: Json, annotations: dict[str, str], *, guard: str = "uid") -> Json:
    """Write annotations, and return the pod. This fails if the metadata field `guard` has changed."""
    patch = {"metadata": {guard: pod["metadata"][guard], "annotations": annotations}}
    return await persist(lambda: client.patch(PODS, key_of(pod), patch))


async def persist(call: Callable[[], Awaitable[T]]) -> T:
    """Sit out an API server outage. A half-served pod cannot start over, and these calls can be repeated."""
    while True:
        try:
            return await call()
        except UncertainError:
            await asyncio.sleep(0.2)
        except ApiError as error:
            if error.status not in (401, 429):  # A server that is just starting gives these.
                raise
            await asyncio.sleep(0.2)

"""The informers of one process, shared so that each kind is watched once."""

import asyncio
from collections.abc import Iterator

from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.resources import Resource
from extender.values.bus import Bus


class Informers:
    """Components ask for what they need in their constructors, before `run`."""

    def __init__(self, client: Client, bus: Bus | None = None) -> None:
        """With a `bus`, an object on which a subscriber fails is published there as `SetAside`."""
        self._bus = bus
        self._client = client
        self._informers: dict[object, Informer] = {}

    def of(self, resource: Resource, *, keep: bool = False, namespace: str = "", **query: str) -> Informer:
        identity = (resource, namespace, *sorted(query.items()))
        if identity not in self._informers:
            self._informers[identity] = Informer(
                self._client, resource, keep=keep, namespace=namespace, bus=self._bus, **query
            )
        informer = self._informers[identity]
        informer.keep |= keep
        return informer

    def __iter__(self) -> Iterator[Informer]:
        return iter(self._informers.values())

    def unsynced(self) -> list[str]:
        return [each.resource.plural for each in self._informers.values() if not each.synced.is_set()]

    async def synced(self) -> None:
        for informer in self._informers.values():
            await informer.synced.wait()

    async def relist(self) -> None:
        """Catch up with everything written before this call."""
        for informer in self._informers.values():
            await informer.relist()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in self._informers.values():
                group.create_task(informer.run(), name=f"watch-{informer.resource.plural}")

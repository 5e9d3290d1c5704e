"""The informers of one process, shared so that each kind is watched once."""

import asyncio
from collections.abc import Iterator

from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.optional_informer import OptionalInformer, TolerantInformer
from extender.kube.resources import CRD_NAMES, Resource
from extender.values.bus import Bus


class Informers:
    """Components ask for what they need in their constructors, before `run`."""

    def __init__(self, client: Client, bus: Bus | None = None) -> None:
        """With a `bus`, an object on which a subscriber fails is published there as `SetAside`."""
        self._bus = bus
        self._client = client
        self._informers: dict[object, Informer] = {}
        self._crds: TolerantInformer | None = None

    def of(self, resource: Resource, *, keep: bool = False, namespace: str = "", **query: str) -> Informer:
        identity = (resource, namespace, *sorted(query.items()))
        if identity not in self._informers:
            self._informers[identity] = Informer(
                self._client, resource, keep=keep, namespace=namespace, bus=self._bus, **query
            )
        informer = self._informers[identity]
        informer.keep |= keep
        return informer

    def of_optional(self, resource: Resource) -> Informer:
        """Return an informer that keeps the objects of a kind whose CRD may be missing."""
        if self._crds is None:
            self._crds = TolerantInformer(self._client, CRD_NAMES, bus=self._bus)
            self._informers[CRD_NAMES] = self._crds
        if resource not in self._informers:
            self._informers[resource] = OptionalInformer(
                self._client, resource, self._crds, keep=True, bus=self._bus
            )
        return self._informers[resource]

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

"""Watching a kind whose CRD belongs to somebody else, and may come and go."""

import asyncio
import logging
import time
from typing import Any

from extender.kube.client import Client
from extender.kube.errors import ApiError, NotFoundError
from extender.kube.informer import Informer
from extender.kube.resources import Resource
from extender.values.objects import Json, Key

log = logging.getLogger(__name__)

# An API server takes a moment to serve a new CRD. One that is still not served then lacks our version.
_SERVING_SECONDS = 30


class TolerantInformer(Informer):
    """An informer that the process does not wait for if its kind cannot be listed. The watch goes on trying.

    Its subscribers must not take an object's absence for proof that it is gone.
    """

    failure: ApiError | None = None  # of the last list

    async def relist(self) -> None:
        try:
            await super().relist()
        except ApiError as error:
            if self.failure is None:
                log.warning("cannot list %s: %s", self.resource.plural, error)
            self.failure, self._is_listed = error, False
            self.synced.set()
        else:
            self.failure = None


class OptionalInformer(TolerantInformer):
    """Makes no call while the kind's CRD is missing, and takes the kind up when `crds` shows it."""

    def __init__(self, client: Client, resource: Resource, crds: TolerantInformer, **options: Any) -> None:
        super().__init__(client, resource, **options)
        self._crds = crds
        self._crd_key = Key("", f"{resource.plural}.{resource.api_version.partition('/')[0]}")
        self._crd_changed = asyncio.Event()
        self._crd_changed_at = time.monotonic()
        crds.subscribe(self._on_crd)

    async def relist(self) -> None:
        await self._crds.synced.wait()
        if self._may_be_served():
            await super().relist()
        else:
            self.failure = None
            self._remove_all()
            self.synced.set()

    async def _back_off(self, error: ApiError | None, failures: int) -> None:
        if self.failure is not None:  # It has been logged.
            await super()._back_off(None, failures)
        elif not isinstance(error, NotFoundError):
            await super()._back_off(error, failures)
        elif self._crd_key in self._crds and time.monotonic() < self._crd_changed_at + _SERVING_SECONDS:
            await super()._back_off(None, failures)
        else:
            await self._wait_for_crd()
        self._is_listed &= self._may_be_served()

    def _may_be_served(self) -> bool:
        return self._crd_key in self._crds or self._crds.failure is not None

    async def _wait_for_crd(self) -> None:
        """Wait for the CRD's next change, unless it has had one since the last wait."""
        if self._crd_key not in self._crds:
            self._remove_all()
        await self._crd_changed.wait()
        self._crd_changed.clear()

    def _on_crd(self, key: Key, _: Json | None) -> None:
        if key == self._crd_key:
            self._crd_changed_at = time.monotonic()
            self._crd_changed.set()

"""List, then watch, and tell subscribers of every change once and in order."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import NamedTuple

import orjson

from extender.kube.client import Client
from extender.kube.errors import ApiError, ExpiredError, NotFoundError
from extender.kube.pacing import Pacer
from extender.kube.resources import Resource
from extender.values.bus import Bus, SetAside
from extender.values.objects import Json, Key, key_of

log = logging.getLogger(__name__)

# Gets the object, or None once it is gone. It must neither change nor keep the object.
Subscriber = Callable[[Key, Json | None], None]

_LASTING_SECONDS = 120


class _Seen(NamedTuple):
    uid: str
    version: int
    content: bytes


class Informer:
    """Lists and watches one kind of object, and passes each change to its subscribers.

    A name that is reused arrives as a deletion and then an addition. With `keep` it also caches the objects.
    It does so as bytes, which take a sixth of the memory and give the garbage collector no work.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        *,
        keep: bool = False,
        namespace: str = "",
        bus: Bus | None = None,
        **query: str,
    ) -> None:
        self.resource = resource
        self.synced = asyncio.Event()
        self.version = 0  # Every change up to here has been delivered.
        self.is_served = False  # The kind has been listed, and has not been found missing since.
        self._client = client
        self._bus = bus
        self.keep = keep
        self._namespace = namespace
        self._query = query
        self._seen: dict[Key, _Seen] = {}
        self._withheld: dict[Key, Json | None] = {}
        self._unlisted: dict[object, set[Key]] = {}  # for each list under way
        self._subscribers: list[Subscriber] = []
        self._is_listed = False  # A watch can go on from `version`.

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.append(subscriber)

    def __contains__(self, key: object) -> bool:
        return key in self._seen

    def __iter__(self) -> Iterator[Key]:
        return iter(list(self._seen))

    def get(self, key: Key) -> Json | None:
        """Return a private copy of the cached object, without `managedFields`. It needs `keep`."""
        seen = self._seen.get(key)
        return None if seen is None else orjson.loads(seen.content)

    def forget(self, key: Key) -> None:
        """Free one record and tell nobody, once the informer is no longer needed."""
        del self._seen[key]

    def observe(self, obj: Json) -> None:
        """Take in the answer to a write or a read, ahead of the watch."""
        # Once the watch has passed this version, the object may have been deleted since.
        if _version(obj) > self.version:
            self._update(obj)

    @contextmanager
    def withholding(self, key: Key) -> Iterator[None]:
        """Keep news of the object from the cache and the subscribers until the block ends.

        They then get only its latest version. It lets a writer order the news of writes that overlap.
        """
        self._withheld.setdefault(key, None)
        try:
            yield
        finally:
            if obj := self._withheld.pop(key, None):
                self._take_in(key, obj)

    async def run(self) -> None:
        """Watch until cancelled, and list again whenever the watch cannot be resumed."""
        self._is_listed = False
        failures, was_missing = 0, False
        while True:
            began = time.monotonic()
            failure: ApiError | None = None
            try:
                if not self._is_listed:
                    await self.relist()
                if self._is_listed:
                    async with aclosing(
                        self._client.watch(self.resource, str(self.version), self._namespace, **self._query)
                    ) as events:
                        async for event in events:
                            failures = 0
                            self._apply(event)
                else:
                    failure = NotFoundError(404, "it could not be listed")
            except ApiError as error:
                failure = error
                has_expired = isinstance(error, ExpiredError | NotFoundError)
                if has_expired or "Too large resource version" in str(error):
                    self._is_listed = False
            if failure is not None:
                # The tries while a kind was not served say nothing of its watch, now that it is.
                is_missing = isinstance(failure, NotFoundError)
                is_new_run = (was_missing and not is_missing) or time.monotonic() - began > _LASTING_SECONDS
                failures, was_missing = 1 if is_new_run else failures + 1, is_missing
            await self._back_off(failure, failures)

    async def _back_off(self, error: ApiError | None, failures: int) -> None:
        """Wait before the next watch. One failure is routine. A run of them is reported now and then."""
        if error is not None:
            level = logging.WARNING if failures % 20 == 3 else logging.DEBUG
            log.log(level, "cannot watch %s: %s", self.resource.plural, error)
        # Watches break together, and their TLS handshakes would add up to one long step.
        await asyncio.sleep(min(0.2 * 2 ** min(failures, 4), 2) * random.uniform(0.1, 1))

    async def relist(self) -> None:
        """Catch up with everything written before this call. Safe while the watch runs."""
        # Struck off one by one, since comparing two whole sets at the end would stop the process too long.
        unlisted = self._unlisted[name := object()] = set(self._seen)
        unlisted.update(self._withheld)
        version = 0
        try:
            async for page in self._pages():
                version = _version(page)
                items = page["items"]
                items.reverse()
                pacer = Pacer()
                while items:  # Popped, so that they are freed in steps too.
                    self.observe(obj := items.pop())
                    unlisted.discard(key_of(obj))
                    if pacer.is_due() or not items:
                        await pacer.pause()
        finally:
            del self._unlisted[name]
        for key in unlisted:
            self._remove(key, version)
        self.version = max(self.version, version)
        self._is_listed = self.is_served = version > 0
        self.synced.set()

    async def _pages(self) -> AsyncIterator[Json]:
        try:
            async for page in self._client.pages(self.resource, self._namespace, **self._query):
                yield page
        except NotFoundError:
            self._remove_all()  # A kind that is not installed has no objects. `run` keeps trying.

    def _remove_all(self) -> None:
        self._is_listed = self.is_served = False
        for key, seen in list(self._seen.items()):
            self._remove(key, seen.version)

    def _apply(self, event: Json) -> None:
        obj = event["object"]
        version = _version(obj)
        if version <= self.version:
            return
        if event["type"] == "DELETED":
            self._remove(key_of(obj), version)
        elif event["type"] != "BOOKMARK":
            self._update(obj)
        self.version = version

    def _update(self, obj: Json) -> None:
        key = key_of(obj)
        if key not in self._seen and not self._withheld.get(key):
            for unlisted in self._unlisted.values():
                unlisted.add(key)  # A watch that lags can bring an object that the list no longer has.
        if key in self._withheld:
            self._withheld[key] = max(obj, self._withheld[key] or obj, key=_version)
        else:
            self._take_in(key, obj)

    def _take_in(self, key: Key, obj: Json) -> None:
        metadata, version, seen = obj["metadata"], _version(obj), self._seen.get(key)
        if seen is not None and seen.version >= version:
            return
        if seen is not None and seen.uid != metadata["uid"]:
            self._remove(key, version)
        metadata.pop("managedFields", None)
        # orjson leaves spare room in its result, which the copy gives back.
        content = bytes(memoryview(orjson.dumps(obj))) if self.keep else b""
        self._seen[key] = _Seen(metadata["uid"], version, content)
        self._notify(key, obj)

    def _remove(self, key: Key, version: int) -> None:
        if (withheld := self._withheld.get(key)) and _version(withheld) <= version:
            self._withheld[key] = None
        seen = self._seen.get(key)
        if seen is not None and seen.version <= version:
            del self._seen[key]
            self._notify(key, None)

    def _notify(self, key: Key, obj: Json | None) -> None:
        for subscriber in self._subscribers:
            try:
                subscriber(key, obj)
            except Exception as error:  # One odd object must not stop the news of all the others.
                if self._bus is None:
                    log.exception("cannot take in %s %s", self.resource.kind, key)
                else:
                    uid = obj["metadata"]["uid"] if obj else ""
                    self._bus.publish(
                        SetAside(self.resource.api_version, self.resource.kind, key, uid, error)
                    )


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])

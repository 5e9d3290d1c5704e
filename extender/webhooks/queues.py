"""The hooks that hold queued objects back until they are admitted, and check their labels."""

import time

from extender.jobs.framework import validation
from extender.jobs.framework.job import Kind
from extender.jobs.framework.metadata import controller_of, mark, queue_of
from extender.jobs.framework.scope import KINDS, MAX_ANCESTORS, POD, Scope
from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.kube.resources import JOBS, LOCAL_QUEUES, NAMESPACES, Resource
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.webhooks.review import DeniedError, Review

_DEFAULT_QUEUE = "default"
_ABSENCE_SECONDS = 1.0
_KINDS = {kind.kind: kind for kind in KINDS}


class QueueHooks:
    def __init__(
        self, client: Client, informers: Informers, settings: QueueingSettings, namespace: str
    ) -> None:
        self._client = client
        self._require_queue_name = settings.require_queue_name
        self._scope = Scope(settings, namespace)
        self._local_queues = informers.of(LOCAL_QUEUES)
        self._last_absence = "", 0.0  # the namespace, and until when it spares pods a look-up
        self._namespaces = informers.of(NAMESPACES, keep=True) if self._scope.selector else None
        self._parents = {
            name: informers.of(Resource(kind.api_version, name, kind.plural), keep=True)
            for name, kind in self._scope.kinds.items()
            if kind.covers_children
        }

    async def mutate(self, review: Review) -> None:
        obj, kind = review.object, await self._kind(review)
        creating = review.old_object is None
        if kind is None or not (creating or kind.resuspend_on):
            return
        if self._scope.is_marked(kind.kind, obj) and self._scope.gating_owner(obj):
            kind.suspend(obj)
            return
        # A pod that names its node cannot wait, and a default must not make it invalid.
        may_default = creating and not queue_of(obj) and not obj["spec"].get("nodeName")
        if may_default and await self._has_default_queue(review):
            mark(obj, "labels", keys.QUEUE_NAME, _DEFAULT_QUEUE)
        if self._scope.asks_for_queue(obj):
            kind.suspend(obj)

    async def validate(self, review: Review) -> None:
        obj, old, kind = review.object, review.old_object, await self._kind(review)
        if kind is None:
            return
        if (
            self._require_queue_name
            and kind.kind == JOBS.kind
            and not queue_of(obj)
            and (not old or queue_of(old))
        ):
            raise DeniedError(
                f"metadata.labels[{keys.QUEUE_NAME}]: a Job in namespace {review.namespace} must name a "
                f"LocalQueue; `kubectl get localqueues -n {review.namespace}` lists them"
            )
        queued = (
            self._scope.asks_for_queue(obj) or queue_of(old or {}) or self._scope.is_marked(kind.kind, obj)
        )
        if queued and (faults := validation.validate(kind, obj, old)):
            raise DeniedError("; ".join(faults))

    async def _kind(self, review: Review) -> Kind | None:
        """The object's kind, or None if the object is none of our business."""
        obj, kind = review.object, _KINDS.get(review.kind)
        if kind is None or not self._scope.handles(kind.kind, obj):
            return None
        if "kubernetes.io/config.mirror" in annotations_of(obj):  # A kubelet runs it already.
            return None
        if not await self._covers(review.namespace) or await self._has_queued_ancestor(obj, review.namespace):
            return None
        return kind

    async def _covers(self, namespace: str) -> bool:
        if self._namespaces is None:
            return self._scope.covers(namespace, {})
        key = Key("", namespace)
        if (cached := self._namespaces.get(key)) and self._scope.covers(namespace, labels_of(cached)):
            return True
        # The API server sends only what matches the selector, so the cache is probably behind.
        return self._scope.covers(namespace, labels_of(await self._client.find(NAMESPACES, key) or {}))

    async def _has_queued_ancestor(self, obj: Json, namespace: str) -> bool:
        for _ in range(MAX_ANCESTORS):
            if (parent := self._scope.covering_parent(obj)) is None:
                break
            kind, reference = parent
            owner = await self._find(
                self._parents[kind.kind], Key(namespace, reference["name"]), reference["uid"]
            )
            if owner is None:
                break
            if self._scope.asks_for_queue(owner):
                return True
            obj = owner
        return False

    async def _find(self, informer: Informer, key: Key, uid: str) -> Json | None:
        found = informer.get(key)
        if found is None or found["metadata"]["uid"] != uid:
            found = await self._client.find(informer.resource, key)
        return found if found and found["metadata"]["uid"] == uid else None

    async def _has_default_queue(self, review: Review) -> bool:
        key = Key(review.namespace, _DEFAULT_QUEUE)
        if key in self._local_queues:
            return True
        # The queue may be in the same file as the object. Pods from controllers, or in a burst, are too many
        # to ask for.
        namespace, until = self._last_absence
        burst = namespace == review.namespace and time.monotonic() < until
        if (
            review.kind == POD
            and (burst or controller_of(review.object))
            and self._local_queues.synced.is_set()
        ):
            return False
        if await self._client.find(LOCAL_QUEUES, key) is not None:
            self._last_absence = "", 0.0
            return True
        if review.kind == POD:
            self._last_absence = review.namespace, time.monotonic() + _ABSENCE_SECONDS
        return False

"""The webhooks that suspend queued objects until they are admitted, and validate their labels."""

import time
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from extender.jobs.framework import validation
from extender.jobs.framework.admission_gates import admission_gates_of
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import controller_of, mark, queue_of
from extender.jobs.framework.registry import KUBERNETES_KINDS
from extender.jobs.framework.scope import MAX_ANCESTORS, POD, Scope
from extender.jobs.framework.templates import MAX_POD_SETS
from extender.jobs.framework.unsupported import ineffective_features
from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.kube.resources import JOBS, LOCAL_QUEUES, NAMESPACES, WORKLOADS
from extender.queueing import keys
from extender.queueing.kind_rows import InvalidJobError
from extender.queueing.settings import QueueingSettings
from extender.sync.kinds import informer_of
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.paths import format_location
from extender.webhooks.pods import PodHook, has_opted_out
from extender.webhooks.review import DeniedError, Review

VALIDATE_OWNER_PATH = "/validate-owner"

_DEFAULT_QUEUE = "default"
_ABSENCE_SECONDS = 1.0
_KINDS = {kind.kind: kind for kind in KUBERNETES_KINDS}


class _Absence(NamedTuple):
    """A namespace was found to have no default queue. For a moment, its pods are spared another look-up."""

    namespace: str
    trusted_until: float


class QueueHooks:
    """Answers the AdmissionReviews for every kind of job. What differs between kinds is in their `Kind`."""

    def __init__(
        self,
        client: Client,
        informers: Informers,
        settings: QueueingSettings,
        namespace: str,
        pods: PodHook,
        trusted_accounts: Iterable[str] = (),
    ) -> None:
        self._client = client
        self._pods = pods
        self._trusted_users = {f"system:serviceaccount:{each.replace('/', ':')}" for each in trusted_accounts}
        self._require_queue_name = settings.require_queue_name
        self._scope = Scope(settings, namespace)
        self._local_queues = informers.of(LOCAL_QUEUES)
        self._last_absence: _Absence | None = None
        self._namespaces = informers.of(NAMESPACES, keep=True) if self._scope.selector else None
        self._workloads = informers.of(WORKLOADS)
        self._parents = {
            name: informer_of(informers, kind)
            for name, kind in self._scope.watched_kinds.items()
            if kind.covers_children
        }

    async def mutate(self, review: Review) -> None:
        """Give a new object the default queue if it names none, and suspend an object that is queued."""
        obj, kind = review.object, await self._kind_in_scope(review)
        creating = review.old_object is None
        if kind is None:
            return
        if review.old_object is not None and not kind.resuspend_on:
            kind.keep_marks(obj, review.old_object)
            return
        if self._scope.is_marked(kind.name, obj) and self._scope.has_gating_ancestor(obj):
            kind.suspend(obj)
            return
        # A pod that names its node cannot wait, and a default must not make it invalid.
        may_default = (
            creating and not queue_of(obj) and not (kind.name == POD and obj["spec"].get("nodeName"))
        )
        if may_default and await self._has_default_queue(review):
            mark(obj, "labels", keys.QUEUE_NAME, _DEFAULT_QUEUE)
        if self._scope.asks_for_queue(obj):
            kind.suspend(obj)

    async def validate(self, review: Review) -> None:
        """Refuse a Job that has to name a queue and does not, and a queued object that breaks a rule."""
        obj, old, kind = review.object, review.old_object, await self._kind_in_scope(review)
        if kind is None:
            return
        must_name_queue = self._require_queue_name and kind.name == JOBS.kind
        never_named_queue = old is not None and not queue_of(old)  # It is older than the rule.
        if must_name_queue and not queue_of(obj) and not never_named_queue:
            raise DeniedError(
                f"metadata.labels[{keys.QUEUE_NAME}]: a Job in namespace {review.namespace} must name a "
                f"LocalQueue; `kubectl get localqueues -n {review.namespace}` lists them"
            )
        queued = (
            self._scope.asks_for_queue(obj) or queue_of(old or {}) or self._scope.is_marked(kind.name, obj)
        )
        if not queued:
            return
        if old is None and (parent := self._scope.external_parent(kind.name, obj)):
            # The registration keeps from us whatever the framework's own controller sends.
            raise DeniedError(
                f"metadata.ownerReferences: a {kind.kind} that belongs to a {parent['kind']} is not queued "
                f"again, so only a sender that may write workloads/status in {review.namespace} can create it"
            )
        if reasons := validation.validate(kind, obj, old):
            raise DeniedError("; ".join(reasons))
        await self._check_templates(review, kind)
        if old is None:
            review.warnings += (*ineffective_features(obj, kind.list_templates(obj)), *kind.warn(obj))
        if kind.load is None and kind.kind != POD and admission_gates_of(obj):
            review.warnings.append(
                f"{keys.ADMISSION_GATED_BY} has no effect on a {kind.kind}, whose pods are queued one by "
                "one; put it in the pod template"
            )

    async def validate_owner(self, review: Review) -> None:
        """Refuse a child of a queued custom job. The registration keeps from us what its operator sends."""
        kind, owner = self._kind_of(review), controller_of(review.object)
        if kind and owner and await self._has_queued_ancestor(kind, review.object, review.namespace):
            raise DeniedError(
                f"metadata.ownerReferences: a {kind.kind} that belongs to a queued {owner['kind']} is not "
                "queued again, so only the operator of that kind can create it"
            )

    async def _check_templates(self, review: Review, kind: Kind) -> None:
        """Refuse work whose pods the pod webhook would refuse. Admitted, it would hold cards in vain."""
        reason = await self._why_pods_are_refused(kind, review.object)
        if not reason:
            return
        if review.old_object and await self._why_pods_are_refused(kind, review.old_object):
            return
        if not has_opted_out(await self._client.find(NAMESPACES, Key("", review.namespace)) or {}):
            raise DeniedError(reason)

    async def _why_pods_are_refused(self, kind: Kind, obj: Json) -> str:
        try:
            templates = list(islice(kind.templates_of(obj), MAX_POD_SETS))
        except InvalidJobError as error:
            return str(error)
        for location, template in templates:
            if "spec" in template and (reason := await self._pods.why_refused(template)):
                return f"{format_location(location)}: its pods would be refused: {reason}"
        return ""

    def _kind_of(self, review: Review) -> Kind | None:
        """Find the object's kind. A declared kind may have the name of one of Kubernetes' own."""
        api_version = review.object.get("apiVersion", "")
        if "." in api_version:
            return self._scope.kind_of({"apiVersion": api_version, "kind": review.kind})
        return _KINDS.get(review.kind)

    async def _kind_in_scope(self, review: Review) -> Kind | None:
        """Return the object's kind, or None if the object is never queued, whatever its labels say."""
        obj, kind = review.object, self._kind_of(review)
        if kind is None or not self._scope.handles(kind.name, obj):
            return None
        if "kubernetes.io/config.mirror" in annotations_of(obj):  # A kubelet runs it already.
            return None
        is_trusted = review.user.get("username") in self._trusted_users
        if self._scope.external_parent(kind.name, review.old_object or obj) and (
            review.old_object or is_trusted
        ):
            return None
        if self._scope.makes_pods_of_groups(kind.name, obj) or not await self._covers(review.namespace):
            return None
        return None if await self._has_queued_ancestor(kind, obj, review.namespace) else kind

    async def _covers(self, namespace: str) -> bool:
        """Whether objects are queued in this namespace."""
        if self._namespaces is None:
            return self._scope.covers(namespace, {})
        key = Key("", namespace)
        if (cached := self._namespaces.get(key)) and self._scope.covers(namespace, labels_of(cached)):
            return True
        # The API server sends only what matches the selector, so the cache is probably behind.
        return self._scope.covers(namespace, labels_of(await self._client.find(NAMESPACES, key) or {}))

    async def _has_queued_ancestor(self, child: Kind, obj: Json, namespace: str) -> bool:
        """Whether the object runs on the Workload of its controller, or of one further up."""
        for _ in range(MAX_ANCESTORS):
            if (parent := self._scope.covering_parent(obj)) is None:
                break
            kind, reference = parent
            owner = await self._find(
                self._parents[kind.name], Key(namespace, reference["name"]), reference["uid"]
            )
            if owner is None:
                break
            if self._scope.covers_child(child.name, kind, owner, self._workloads):
                return True
            obj = owner
        return False

    async def _find(self, informer: Informer, key: Key, uid: str) -> Json | None:
        """Return the object with this UID, from the API server if the cache does not have it yet."""
        found = informer.get(key)
        if found is None or found["metadata"]["uid"] != uid:
            found = await self._client.find(informer.resource, key)
        return found if found and found["metadata"]["uid"] == uid else None

    async def _has_default_queue(self, review: Review) -> bool:
        """Whether the namespace has a LocalQueue called `default`.

        The queue may have come in the same file as the object, and be too new for the cache. So the API
        server is asked too, except for pods that come in great numbers.
        """
        key = Key(review.namespace, _DEFAULT_QUEUE)
        if key in self._local_queues:
            return True
        if self._is_one_of_many_pods(review) and self._local_queues.synced.is_set():
            return False
        if await self._client.find(LOCAL_QUEUES, key) is not None:
            self._last_absence = None
            return True
        if review.kind == POD:
            self._last_absence = _Absence(review.namespace, time.monotonic() + _ABSENCE_SECONDS)
        return False

    def _is_one_of_many_pods(self, review: Review) -> bool:
        """Whether this is a pod that a controller made, or one that closely follows another."""
        if review.kind != POD:
            return False
        if controller_of(review.object):
            return True
        last = self._last_absence
        if last is None or last.namespace != review.namespace:
            return False
        return time.monotonic() < last.trusted_until
